"""The spool: a layer's high activations, kept on disk until its thresholds are known.

A unit's mask cannot be drawn before its threshold T is known, and T depends on every image. To avoid a second pass
through the network, the spool keeps the few cells that could turn out to lie above T, and their neighbours.

T is the unit's k-th largest activation, and k is known from the start. The k-th largest of the images seen so far
can only be lower, so it is a safe bound whatever the order of the images. Whenever the files have grown by half, the
bound is raised and they are pruned. There is one file for each block of images, so a broken-off run can resume.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from dissectlib import cache
from dissectlib.counting import kernels
from dissectlib.counting.blocks import read_block, require_finite, split_blocks
from dissectlib.counting.kernels import SparseMaps
from dissectlib.counting.thresholds import kth_largest, rank_of_threshold, to_ordinals
from dissectlib.processes import Processes
from dissectlib.progress import track
from dissectlib.threads import core_count, threaded

Result = TypeVar("Result")
_GROWTH = 1.5


class SpooledBlock(NamedTuple):
    """What is kept of one block of images."""

    maps: SparseMaps
    peaks: np.ndarray  # (image, unit): the highest value of each map
    bound: np.ndarray  # (unit): every cell above this is in `maps`


def disk_needed(shape: Sequence[int], block: int, quantile: float) -> float:
    """The most bytes that a spool can take: if every high value stood alone, and kept all eight of its neighbours."""
    return 8 * math.prod(shape[1:]) * min(shape[0], shape[0] * 9 * quantile * _GROWTH + 2 * block)


class Spool:
    """The spool for maps of `shape` (image, unit, height, width), with whatever blocks its folder holds already."""

    def __init__(self, folder: Path, layer: str, shape: Sequence[int], quantile: float) -> None:
        self.folder, self.layer = cache.make_folder(folder), layer
        images, self.units, self.height, self.width = shape
        self.k = rank_of_threshold(quantile, images * self.height * self.width)
        self.bound = np.full(self.units, -np.inf, np.float32)
        self.highest = self.bound.copy()
        self.sizes: dict[int, int] = {}  # the number of cells stored, by block
        for path in folder.glob("*.block"):
            try:
                self._note(int(path.stem), self._read(int(path.stem)))
            except SafetensorError:  # cut off by a power failure; it is computed again
                path.unlink()
        self._pruned_size = self._least_size = 3 * self.k * self.units  # high values, and their share of neighbours

    def add(self, block: int, maps: np.ndarray, image_names: Sequence[str]) -> None:
        """Store what matters of one block's maps."""
        maps = np.require(maps, np.float32, "C").reshape(len(maps), self.units, -1)
        peaks = kernels.peaks(maps)
        require_finite(peaks, self.layer, image_names)
        cells = np.empty(maps.size, np.uint16 if maps.shape[2] <= 1 << 16 else np.uint32)
        kept = kernels.select(maps, peaks, self.bound, self.width, cells, np.empty(maps.size, np.float32))
        self._write(block, stored := SpooledBlock(kept, peaks, self.bound))
        self._note(block, stored)
        if sum(self.sizes.values()) > _GROWTH * self._pruned_size:
            self.bound = self.thresholds(Processes(), slack=1.1)
            self.sizes = dict(self.each(self._prune))
            self._pruned_size = max(self._least_size, sum(self.sizes.values()))

    def fill(self, maps: Any, blocks: Mapping[int, range], image_names: Sequence[str]) -> None:
        """Add those of the `blocks` that are still missing, from the maps of the whole set."""
        for number in track([number for number in blocks if number not in self.sizes], f"Reading {self.layer}"):
            block = blocks[number]
            self.add(number, read_block(maps, block), image_names[block.start : block.stop])

    def each(self, work: Callable[[int, SpooledBlock], Result]) -> Iterator[Result]:
        """Do some work on every block, on threads, and give the results in order."""
        return threaded(lambda block: work(block, self._read(block)), sorted(self.sizes))

    def thresholds(self, processes: Processes, slack: float = 0) -> np.ndarray:
        """Each unit's k-th largest value over the spools of all the processes."""
        low, high = (processes.combine(to_ordinals(values), "MAX") for values in (self.bound, self.highest))
        return kth_largest(self.k, low, high, lambda *bins: processes.combine(self._histogram(*bins), "SUM"), slack)

    def _histogram(self, low: np.ndarray, shift: np.ndarray) -> np.ndarray:
        def count(blocks: list[int]) -> np.ndarray:
            counts = np.zeros((self.units, kernels.BINS + 2), np.int64)
            for block in blocks:
                kernels.histogram(self._read(block).maps, low, shift, counts)
            return counts[:, 1:]

        shares = min(core_count(), 8)
        return np.sum(list(threaded(count, [list(self.sizes)[first::shares] for first in range(shares)])), axis=0)

    def _prune(self, block: int, stored: SpooledBlock) -> tuple[int, int]:
        left = kernels.prune(stored.maps, self.bound, self.height, self.width)
        self._write(block, SpooledBlock(left, stored.peaks, self.bound))
        return block, len(left.values)

    def _read(self, block: int) -> SpooledBlock:
        arrays = load_file(self.folder / f"{block}.block")
        return SpooledBlock(
            SparseMaps(*(arrays[name] for name in SparseMaps._fields)), arrays["peaks"], arrays["bound"]
        )

    def _write(self, block: int, stored: SpooledBlock) -> None:
        with cache.atomic(self.folder / f"{block}.block", exclusive=True) as draft:
            draft.write_bytes(save(stored.maps._asdict() | {"peaks": stored.peaks, "bound": stored.bound}))

    def _note(self, block: int, stored: SpooledBlock) -> None:
        self.sizes[block] = len(stored.maps.values)
        self.bound = np.maximum(self.bound, stored.bound)
        self.highest = np.maximum(self.highest, stored.peaks.max(0))


@contextmanager
def spooled(maps: Any, layer: str, image_names: Sequence[str], quantile: float) -> Iterator[Spool]:
    """A temporary spool of maps (image, unit, height, width) or (image, unit)."""
    shape = (*map(int, maps.shape), 1, 1)[:4]
    blocks = split_blocks(shape[0], math.prod(shape[1:]))
    cache.require_space(disk_needed(shape, len(blocks[0]), quantile), "Dissecting")
    with cache.scratch() as folder:
        spool = Spool(folder, layer, shape, quantile)
        spool.fill(maps, dict(enumerate(blocks)), image_names)
        yield spool
