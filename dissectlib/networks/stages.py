"""Choosing the layers to dissect when the user names none: the outputs of stages or blocks, as they run."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import torch

from dissectlib.networks.calls import Call

Grid = tuple[int, ...]


def default_calls(module: torch.nn.Module, root: Call, grid: Callable[[Call], Grid | None]) -> list[Call]:
    """The last four stages, or four evenly spaced blocks of a network that has only one.

    A stage is the part of a network that works on one grid. `grid` gives that of a call's output, if it has one.
    """
    parts = dict(module.named_modules())

    def matrices(call: Call) -> int:
        return sum(weight.ndim > 1 for name, weight in parts[call.module].named_parameters() if "weight" in name)

    def is_block(call: Call) -> bool:
        return bool(grid(call)) and matrices(call) > 1 and not re.search("stem|embed", call.module)

    def holds_stages(call: Call) -> bool:
        """Whether it is a container around several stages, or a stage that ends in the next one's grid."""
        grids = [grid(child) for child in call.children if grid(child)]
        numbered = [child for child in call.children if child.module.rpartition(".")[2].isdigit()]
        listed = {grid(child) for child in numbered if is_block(child)}
        # Attention may pool its keys to other grids, but it ends on the grid on which it began.
        if listed - {grid(call)} or (grids and len(set(grids)) > 2 + (grids[0] == grids[-1])):
            return True
        return any(matrices(child) > 3 and holds_stages(child) for child in call.children)

    def steps(call: Call) -> Iterator[Call]:
        for child in call.children:
            yield from steps(child) if not grid(child) or holds_stages(child) else [child]

    found = list(steps(root))
    found = [call for call in found if re.match(r"(model\.)?backbone", call.module)] or found
    stages = _last_on_each_grid([call for call in found if is_block(call)], grid)
    if len(stages) > 1:
        return stages[-4:]
    siblings = defaultdict(list)
    for call in _descendants(root):
        if stages and is_block(call) and grid(call) == grid(stages[0]):
            siblings[call.parent, type(parts[call.module])].append(call)
    blocks = max(siblings.values(), key=lambda calls: sum(map(matrices, calls)) * (len(calls) > 1), default=[])
    learned = {grid(call) for call in found if matrices(call)}
    if len(blocks) > 3 or (len(blocks) > 1 and len(learned) == 1):
        return list(dict.fromkeys(blocks[math.ceil(len(blocks) * quarter / 4) - 1] for quarter in (1, 2, 3, 4)))
    plain = [call for call in found if grid(call) in learned and "Pool" not in type(parts[call.module]).__name__]
    plain = [call for call in plain if call in stages or grid(call) not in map(grid, stages)]
    return _last_on_each_grid(plain, grid)[-4:]


def _last_on_each_grid(calls: list[Call], grid: Callable[[Call], Grid | None]) -> list[Call]:
    last = {grid(call): call for call in calls}
    return [call for call in calls if last[grid(call)] is call]


def _descendants(call: Call) -> Iterator[Call]:
    for child in call.children:
        yield child
        yield from _descendants(child)
