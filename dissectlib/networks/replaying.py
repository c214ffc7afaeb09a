"""Running only the later part of a network again: the modules before it give the answers that they gave before."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from dissectlib.networks.feeding import PreparedModule
from dissectlib.networks.running import Tap, scores_of, tapped
from dissectlib.networks.tracing import tensors_in

Rerun = Callable[[Callable[[torch.Tensor], torch.Tensor]], torch.Tensor]


class _Answer:
    """What one call of a module returned. It is copied anew only after a later step has changed it in place."""

    def __init__(self, output: Any) -> None:
        self._kept, self._lent = tree_map_only(torch.Tensor, torch.clone, output), None
        self._versions: list[int] | None = None

    def _now(self) -> list[int]:
        return [tensor._version for _, tensor in tensors_in(self._lent)]  # noqa: SLF001 (torch's count of such changes)

    def lend(self) -> Any:
        if self._versions != self._now():
            self._lent = tree_map_only(torch.Tensor, torch.clone, self._kept)
            self._versions = self._now()
        return self._lent


def _neighbours(module: torch.nn.Module, name: str) -> set[torch.nn.Module]:
    """The named module, and all that stand beside it or beside one of the modules that hold it."""
    steps = name.split(".")
    holders = [module.get_submodule(".".join(steps[:depth])) for depth in range(len(steps))]
    return {child for holder in holders for child in holder.children()} - set(holders)


@contextmanager
def _diverted(parts: set[torch.nn.Module], call: Callable[[torch.nn.Module, Callable[[], Any]], Any]) -> Iterator[None]:
    """Send each module's `forward` through `call`, which gets the module and a function that really runs it."""

    def diversion(part: torch.nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *inputs, **options: call(part, lambda: forward(*inputs, **options))

    own = {part: vars(part).get("forward") for part in parts if hasattr(part, "forward")}
    try:
        for part in own:
            vars(part)["forward"] = diversion(part, part.forward)
        yield
    finally:
        for part, forward in own.items():
            vars(part).pop("forward", None)
            vars(part).update({"forward": forward} if forward else {})


def rerunner(network: PreparedModule, tap: Tap, batch: torch.Tensor) -> tuple[torch.Tensor, Rerun]:
    """A batch's scores, and a function that gives them again with the tapped tensor changed."""
    answers: defaultdict[torch.nn.Module, list[_Answer]] = defaultdict(list)
    reached: list[Tap] = []

    def record(part: torch.nn.Module, run: Callable[[], Any]) -> Any:
        output = run()
        if not reached:
            answers[part].append(_Answer(output))
        return output

    def rerun(change: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        waiting = {part: list(each) for part, each in answers.items()}
        replaying = _diverted(set(waiting), lambda part, run: waiting[part].pop(0).lend() if waiting[part] else run())
        with replaying, tapped(network.module, [tap], lambda _, output: change(output)):
            return scores_of(network, batch.clone()).float()

    with torch.no_grad():
        recording = _diverted(_neighbours(network.module, tap.module), record)
        with recording, tapped(network.module, [tap], lambda *_: reached.append(tap)):
            intact = scores_of(network, batch.clone()).float().clone()
        # A module may do more than return its answer, such as filling a list. Then the whole network must run.
        try:
            is_faithful = torch.allclose(rerun(lambda output: output), intact, rtol=1e-5, atol=1e-7)
        except Exception:
            is_faithful = False
    if not is_faithful:
        answers.clear()
    return intact, rerun
