"""Naming a network's layers. One pass on a single image shows what each module returns, and how often."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from dissectlib import cache
from dissectlib.errors import InputError, nearest
from dissectlib.networks.feeding import PreparedModule
from dissectlib.networks.running import Layer, borrowed, feed
from dissectlib.networks.tracing import Field, Tracer, tensors_in

LAYOUTS = ("channels_first", "channels_last")
_NAME = re.compile(r"(.*?)(?:#(\d+))?((?:\[[^\]]*\])*)", re.DOTALL)


class _Output(NamedTuple):
    shape: tuple[int, ...]
    field: Field | None
    identity: int


class Survey:
    """The layers of a network at one image size, named `module`, `module#2` (call) or `module[0]` (output)."""

    def __init__(self, network: PreparedModule, image_size: int | tuple[int, int]) -> None:
        self.network = network
        image_size = (image_size, image_size) if isinstance(image_size, int) else image_size
        for size in (
            [network.size] if network.size else dict.fromkeys([image_size, network.hints.native_size or image_size])
        ):
            self.size = size
            try:
                self._run()
                return
            except InputError:
                raise
            except (RuntimeError, AssertionError, ValueError) as error:
                cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{network.name} fails on an image of {self.size[1]} × {self.size[0]} px ({cause}). "
            "Give the size that it takes, as size= of load_network or --size."
        )

    def _run(self) -> None:
        module = self.network.module
        device = next(module.parameters(), torch.empty(0)).device
        pixels = np.random.default_rng(0).integers(256, size=(1, *self.size, 3), dtype=np.uint8)
        image = feed(module, self.network.prepare(pixels), device).contiguous()
        tracer = Tracer(image)
        self._calls: dict[str, list[dict[str, _Output]]] = defaultdict(list)  # in the order in which modules finish

        def hook(name: str) -> Callable[..., None]:
            def record(_module: torch.nn.Module, _inputs: Any, output: Any) -> None:
                found = {path: _Output(tuple(t.shape), tracer.field(t), id(t)) for path, t in tensors_in(output)}
                # What does not depend on the image, such as a padding mask or a position code, is no layer.
                self._calls[name].append({path: each for path, each in found.items() if each.field} or found)

            return record

        with borrowed(module, device), ExitStack() as hooks:
            for name, part in module.named_modules():
                if isinstance(part, torch.jit.ScriptModule):
                    raise InputError(
                        f"{self.network.name} is TorchScript, whose layers are closed. Give the nn.Module."
                    )
                if name:
                    hooks.enter_context(part.register_forward_hook(hook(name)))
            with torch.no_grad(), tracer:
                module(image)
        self._computation = tracer.sha.hexdigest()

    def key(self) -> str:
        """Covers what the network's fingerprint does not: the computation, and the size that it ran at."""
        kinds = [(name, type(part).__name__) for name, part in self.network.module.named_modules()]
        return cache.digest(self._computation, kinds, self.size)

    def resolve(self, names: str | Sequence[str] | None) -> list[Layer]:
        """The named layers, or the default ones."""
        names = [names] if isinstance(names, str) else list(dict.fromkeys(names or self._defaults()))
        if not names:
            raise InputError(
                f"{self.network.name} has no evident stages. Name some of: {', '.join(self.table().index)}."
            )
        return [self._layer(str(name)) for name in names]

    def table(self) -> pd.DataFrame:
        defaults = {self.network.hints.aliases.get(name, name) for name in self._defaults()}
        aliases = {name: alias for alias, name in self.network.hints.aliases.items()}
        kinds = {name: type(part).__name__ for name, part in self.network.module.named_modules()}
        rows = [
            (x.name, kinds[x.module], *x.shape, x.name in defaults, aliases.get(x.name, "")) for x in self._readable()
        ]
        columns = ["layer", "kind", "units", "height", "width", "default", "alias"]
        return pd.DataFrame(rows, columns=columns).set_index("layer")

    def _readable(self) -> list[Layer]:
        layers = []
        for module, calls in self._calls.items():
            for call, outputs in enumerate(calls, 1):
                for path in outputs:
                    with suppress(InputError):
                        layers.append(self._layer(module + f"#{call}" * (len(calls) > 1) + path * (len(outputs) > 1)))
        return layers

    def _layer(self, name: str) -> Layer:
        match = _NAME.fullmatch(self.network.hints.aliases.get(name, name))
        assert match
        module, call, path = match[1], int(match[2] or 0), match[3]
        where = f"Layer {name!r} of {self.network.name}"
        if module not in self._calls:
            idle = module and module in dict(self.network.module.named_modules())
            valid = nearest(name, [*self._calls, *self.network.hints.aliases])
            raise InputError(f"{where} {'never runs' if idle else 'does not exist'}. The nearest valid names: {valid}.")
        calls = self._calls[module]
        if call > len(calls) or (len(calls) > 1 and not call):
            raise InputError(
                f"{where} runs {len(calls)} times in a pass. Choose one: '{module}#1' to '{module}#{len(calls)}'."
            )
        outputs = calls[max(call, 1) - 1]
        if not path and len(outputs) == 1:
            (path,) = outputs
        if path not in outputs:
            stem = module + f"#{call}" * bool(call)
            choices = ", ".join(f"'{stem}{path}' {output.shape[1:]}" for path, output in outputs.items())
            raise InputError(f"{where} returns {len(outputs)} tensors. Choose one: {choices or 'there is none'}.")
        layout, shape = self._arrange(outputs[path], where)
        return Layer(name, module, max(call, 1), path, layout, shape, outputs[path].field)

    def _arrange(self, output: _Output, where: str) -> tuple[str, tuple[int, int, int]]:
        shape, field = output.shape[1:], output.field
        if output.shape[:1] != (1,) or not 1 <= len(shape) <= 3 or 0 in shape:
            raise InputError(f"{where} gives {output.shape} for one image, which is no set of maps. Choose another.")
        if len(shape) == 1:
            return "flat", (shape[0], 1, 1)
        if len(shape) == 2:
            return "tokens", (shape[1], *self._token_grid(shape[0], field, where))
        readings = {"channels_first": (shape[0], shape[1], shape[2]), "channels_last": (shape[2], shape[0], shape[1])}
        if field and field.upright:
            return "channels_first", readings["channels_first"]
        fitting = [layout for layout, reading in readings.items() if field and reading[1:] in _halvings(field.grid)]
        fitting = fitting or [layout for layout, reading in readings.items() if self._has_aspect(*reading[1:])]
        if len(fitting) == 1 and (field is None or field.grid != self.size or not self.network.hints.layout):
            return fitting[0], readings[fitting[0]]
        if self.network.hints.layout:
            return self.network.hints.layout, readings[self.network.hints.layout]
        raise InputError(
            f"{where} gives {shape}, and it is not evident which axis holds the units. "
            "Say so with layout='channels_first' or 'channels_last' in load_network, or --layout."
        )

    def _has_aspect(self, height: int, width: int) -> bool:
        return abs(height * self.size[1] - width * self.size[0]) < max(self.size)

    def _token_grid(self, count: int, field: Field | None, where: str) -> tuple[int, int]:
        prefix = self.network.hints.prefix_tokens
        grids = _halvings(field.grid) if field else []
        if prefix is not None and (field is None or field.grid == self.size):  # patches cut without a convolution
            height = round(math.sqrt(max(count - prefix, 1) * self.size[0] / self.size[1])) or 1
            grids = [(height, max(1, round(height * self.size[1] / self.size[0])))]
        for height, width in grids:
            if count - height * width in (0, prefix):
                return height, width
        raise InputError(
            f"{where} gives {count} tokens, which fill no grid of its patches. If class or register tokens come first, "
            "give their number as prefix_tokens= of load_network or --prefix-tokens; if not, choose another layer."
        )

    def _defaults(self) -> list[str]:
        """A CNN's last four stages, or four evenly spaced blocks of a transformer."""
        if self.network.hints.defaults:
            return list(self.network.hints.defaults)
        layers = [layer for layer in self._readable() if layer.shape[1:] != (1, 1)]
        layers = [layer for layer in layers if "backbone" in layer.module] or layers
        parts = dict(self.network.module.named_modules())
        learned = [layer for layer in layers if list(parts[layer.module].parameters(recurse=False))]
        stages: list[Layer] = []
        for grid in dict.fromkeys(layer.shape[1:] for layer in learned):
            same = [
                layer
                for layer in layers
                if layer.shape[1:] == grid and "Pool" not in type(parts[layer.module]).__name__
            ]
            # The last to finish, unless it is a container around earlier stages, or only the start of the next block.
            own = [layer for layer in same if not any(stage.module.startswith(f"{layer.module}.") for stage in stages)]
            whole = [layer for layer in own if sum(p.ndim > 1 for p in parts[layer.module].parameters()) > 1]
            stages += (whole or own)[-1:]
        if len(stages) == 1:
            blocks = defaultdict(list)
            for layer in layers:
                if layer.layout == "tokens" and (parent := layer.module.rpartition(".")[0]):
                    blocks[parent, type(parts[layer.module])].append(layer)
            if len(longest := max(blocks.values(), key=len, default=[])) > 1:
                stages = [longest[math.ceil(len(longest) * quarter / 4) - 1] for quarter in (1, 2, 3, 4)]
        return list(dict.fromkeys(layer.name for layer in stages[-4:]))


def _halvings(grid: tuple[int, ...]) -> list[tuple[int, int]]:
    """A grid of patches, and what merging them in pairs makes of it."""
    return [(math.ceil(grid[0] / 2**times), math.ceil(grid[-1] / 2**times)) for times in range(4)]
