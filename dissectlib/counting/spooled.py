"""What the spool keeps of one block of images, and its file.

The file is three lengths and then the bare arrays, which can be read and written without holding Python's global lock.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dissectlib import cache
from dissectlib.counting.kernels import SparseMaps


class SpooledBlock(NamedTuple):
    maps: SparseMaps
    peaks: np.ndarray  # (image, unit): the highest value of each map
    bound: np.ndarray  # (unit): every cell above this is in `maps`


def joined(batches: Mapping[int, SpooledBlock]) -> SpooledBlock:
    """A block from its batches, which are given by their places in it."""
    firsts = sorted(batches)
    maps, peaks, bounds = zip(*(batches[first] for first in firsts), strict=True)
    starts = np.cumsum([0, *(len(each.values) for each in maps[:-1])]).tolist()
    moved = [
        each._replace(ids=each.ids + first * len(bounds[0]), ends=each.ends + start)
        for each, first, start in zip(maps, firsts, starts, strict=True)
    ]
    whole = SparseMaps(*map(np.concatenate, zip(*moved, strict=True)))
    return SpooledBlock(whole, np.concatenate(peaks), np.max(bounds, axis=0))


def write(path: Path, block: SpooledBlock) -> None:
    ids, ends, cells, values = block.maps
    lengths = np.array([len(block.peaks), len(ids), len(values)], np.int32)
    with cache.atomic(path) as draft, draft.open("wb") as file:
        file.writelines(array.data for array in (lengths, block.bound, block.peaks, ids, ends, values, cells))


def read(path: Path, units: int, cell_type: type) -> SpooledBlock:
    """Raises ValueError for a file that is cut off, or that was never filled."""
    content = np.fromfile(path, np.uint8)
    images, maps, entries = content[:12].view(np.int32).tolist()
    edges = list(accumulate(4 * count for count in (3, units, images * units, maps, maps, entries)))
    bound, peaks, ids, ends, values, cells = (content[start:end] for start, end in pairwise([*edges, None]))
    if not images or len(content) != edges[-1] + entries * np.dtype(cell_type).itemsize:
        raise ValueError(f"{path} is damaged.")
    kept = SparseMaps(ids.view(np.int32), ends.view(np.int32), cells.view(cell_type), values.view(np.float32))
    return SpooledBlock(kept, peaks.view(np.float32).reshape(images, units), bound.view(np.float32))
