"""The spool: a layer's high activations, kept on disk until its thresholds are known.

A unit's mask cannot be drawn before its threshold T is known, and T depends on every image. To avoid a second pass
through the network, the spool keeps the few cells that could turn out to lie above T, and their neighbours.

T is the unit's k-th largest activation, and k is known from the start. The k-th largest of the images seen so far
can only be lower, so it is a safe bound whatever the order of the images. It rises with every batch, and whenever the
files have grown by half they are pruned. There is one file for each block of images, so a broken-off run can resume.
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from dissectlib import cache
from dissectlib.counting import kernels
from dissectlib.counting.blocks import read_block, require_finite, split_blocks
from dissectlib.counting.bounds import RisingBound
from dissectlib.counting.selection import alongside, cell_type, select
from dissectlib.counting.spooled import SpooledBlock, joined, read, write
from dissectlib.counting.thresholds import kth_largest, rank_of_threshold
from dissectlib.processes import Processes
from dissectlib.progress import track
from dissectlib.threads import core_count, threaded

Result = TypeVar("Result")
_GROWTH = 1.5
_BATCH_VALUES = 1 << 21  # of stored maps, taken at a time


class Batch(NamedTuple):
    """Which images some maps belong to."""

    number: int  # of their block
    block: range
    first: int  # their place in the block


def disk_needed(shape: Sequence[int], block: int, quantile: float) -> float:
    """The most bytes that a spool can take: if every high value stood alone, and kept all eight of its neighbours."""
    return 8 * math.prod(shape[1:]) * min(shape[0], shape[0] * 9 * quantile * _GROWTH + 2 * block)


class Spool:
    """The spool for maps of `shape` (image, unit, height, width), with whatever blocks its folder holds already."""

    def __init__(
        self, folder: Path, layer: str, shape: Sequence[int], quantile: float, image_names: Sequence[str]
    ) -> None:
        self.folder, self.layer, self._image_names = cache.make_folder(folder), layer, image_names
        images, self.units, self.height, self.width = shape
        self._bound = RisingBound(self.units, rank_of_threshold(quantile, images * self.height * self.width))
        self.sizes: dict[int, int] = {}  # the number of cells stored, by block
        self._begun: dict[int, dict[int, SpooledBlock]] = {}  # the batches of blocks that are not yet whole
        self._joining, self._pruning = threading.Lock(), threading.Lock()
        for path in folder.glob("*.cells"):
            try:
                self._bound.add(*(stored := self._read(int(path.stem))))
                self.sizes[int(path.stem)] = len(stored.maps.values)
            except ValueError:  # cut off by a power failure; it is computed again
                path.unlink()
        self._pruned_size = self._least_size = 5 * self._bound.k * self.units  # high values, and some neighbours

    def add(self, batch: Batch, maps: torch.Tensor) -> None:
        """Keep what matters of a batch's maps, and store its block once that is whole. Any thread may call this."""
        kept = SpooledBlock(*select(maps, bound := self._bound.values), bound)
        start = batch.block.start + batch.first
        require_finite(kept.peaks, self.layer, self._image_names[start : start + len(maps)])
        self._bound.add(*kept)
        with self._joining:
            (parts := self._begun.setdefault(batch.number, {}))[batch.first] = kept
            if sum(len(part.peaks) for part in parts.values()) < len(batch.block):
                return
            del self._begun[batch.number]
        self._write(batch.number, whole := joined(parts))
        with self._pruning:
            self.sizes[batch.number] = len(whole.maps.values)
            if sum(self.sizes.values()) > _GROWTH * self._pruned_size:
                self.sizes = dict(self.each(self._prune))
                self._pruned_size = max(self._least_size, sum(self.sizes.values()))

    def fill(self, maps: Any, blocks: Mapping[int, range]) -> None:
        """Add those of the `blocks` that are still missing, from the maps of the whole set."""
        shape = self.units, self.height, self.width
        step = max(1, _BATCH_VALUES // math.prod(shape))

        def batches() -> Iterator[tuple[Batch, dict[str, torch.Tensor]]]:
            for number in track([number for number in blocks if number not in self.sizes], f"Reading {self.layer}"):
                whole = read_block(maps, blocks[number])
                for first in range(0, len(whole), step):
                    part = np.array(whole[first : first + step], np.float32, order="C").reshape(-1, *shape)
                    yield Batch(number, blocks[number], first), {self.layer: torch.from_numpy(part)}

        alongside(lambda batch, _layer, part: self.add(batch, part), batches())

    def each(self, work: Callable[[int, SpooledBlock], Result]) -> Iterator[Result]:
        """Do some work on every block, on threads, and give the results in order."""
        return threaded(lambda block: work(block, self._read(block)), sorted(self.sizes))

    def thresholds(self, processes: Processes) -> np.ndarray:
        """Each unit's k-th largest value over the spools of all the processes."""
        low, high = (processes.combine(ordinals, "MAX") for ordinals in (self._bound.low, self._bound.high))
        return kth_largest(self._bound.k, low, high, lambda *bins: processes.combine(self._histogram(*bins), "SUM"))

    def _histogram(self, low: np.ndarray, shift: np.ndarray) -> np.ndarray:
        def count(blocks: list[int]) -> np.ndarray:
            counts = np.zeros((self.units, kernels.BINS + 1), np.int64)
            for block in blocks:
                kernels.histogram(self._read(block).maps, low, shift, counts)
            return counts

        shares = min(core_count(), 8)
        return np.sum(list(threaded(count, [list(self.sizes)[first::shares] for first in range(shares)])), axis=0)

    def _prune(self, block: int, stored: SpooledBlock) -> tuple[int, int]:
        left = kernels.prune(stored.maps, stored.peaks, bound := self._bound.values, self.height, self.width)
        self._write(block, SpooledBlock(left, stored.peaks, bound))
        return block, len(left.values)

    def _read(self, block: int) -> SpooledBlock:
        return read(self.folder / f"{block}.cells", self.units, cell_type(self.height * self.width))

    def _write(self, block: int, stored: SpooledBlock) -> None:
        write(self.folder / f"{block}.cells", stored)


@contextmanager
def spooled(maps: Any, layer: str, image_names: Sequence[str], quantile: float) -> Iterator[Spool]:
    """A temporary spool of maps (image, unit, height, width) or (image, unit)."""
    shape = (*map(int, maps.shape), 1, 1)[:4]
    blocks = split_blocks(shape[0], math.prod(shape[1:]))
    cache.require_space(disk_needed(shape, len(blocks[0]), quantile), "Dissecting")
    with cache.scratch() as folder:
        spool = Spool(folder, layer, shape, quantile, image_names)
        spool.fill(maps, dict(enumerate(blocks)))
        yield spool
