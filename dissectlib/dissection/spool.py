"""One layer's high activations on disk, a file per block of images, and the exact thresholds that follow from them.

T is a unit's k-th largest activation, and k is known from the start. The k-th largest of the blocks seen so far can
only be lower, so it is a safe bound whatever the order of the images: no pilot run is needed, and no unit is ever
redone. Whenever the files have grown by half, the bound is raised and they are pruned.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from dissectlib import cache
from dissectlib.dissection import kernels
from dissectlib.dissection.team import Arrays, Team
from dissectlib.errors import InputError
from dissectlib.progress import core_count, threaded

Result = TypeVar("Result")
STORED = ("ids", "ends", "cells", "values")
_GROWTH = 1.5


def _ranks(values: np.ndarray) -> np.ndarray:
    """Integers in the order of these float32 values, one apart for neighbouring floats."""
    bits = values.view(np.int32)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)


def _floats(ranks: np.ndarray) -> np.ndarray:
    return _ranks(ranks.astype(np.int32)).astype(np.int32).view(np.float32)


def rank_of_threshold(quantile: float, values: int) -> int:
    """T is the k-th largest value. The quantile counts as the decimal typed: in floating point, 0.29 · 100 < 29."""
    return math.floor(Fraction(str(quantile)) * values) + 1


def disk_needed(shape: Sequence[int], block: int, quantile: float) -> float:
    """Bytes, if every high value stood alone and kept all eight of its neighbours."""
    return 8 * math.prod(shape[1:]) * min(shape[0], shape[0] * 9 * quantile * _GROWTH + 2 * block)


def split_blocks(images: int, values_per_image: int) -> list[range]:
    """Blocks of 64 images, or of as many as keep their maps within 128 MB."""
    size = max(1, min(64, (1 << 25) // values_per_image))
    return [range(start, min(start + size, images)) for start in range(0, images, size)]


def require_finite(maps: np.ndarray, layer: str, names: Sequence[str]) -> None:
    if not np.isfinite(maps).all():
        image, unit = np.argwhere(~np.isfinite(maps))[0][:2]
        raise InputError(
            f"Layer {layer!r} gives NaN or infinity for the image {names[image]} (unit {unit}). "
            "Check the weights, the mean and the deviation."
        )


class Spool:
    def __init__(self, folder: Path, shape: Sequence[int], quantile: float) -> None:
        """A spool for maps of `shape` (image, unit, height, width), with whatever blocks the folder holds already."""
        self.folder = cache.make_folder(folder)
        images, self.units, self.height, self.width = shape
        self.k = rank_of_threshold(quantile, images * self.height * self.width)
        self.bound = np.full(self.units, -np.inf, np.float32)
        self.highest = self.bound.copy()
        self.sizes: dict[int, int] = {}  # cells stored, by block
        for path in folder.glob("*.block"):
            try:
                self._note(int(path.stem), load_file(path))
            except SafetensorError:  # cut off by a power failure; it is computed again
                path.unlink()
        self._pruned_size = self._least_size = 3 * self.k * self.units  # high values, and their share of neighbours

    def add(self, block: int, maps: np.ndarray, layer: str, names: Sequence[str]) -> None:
        """Store what matters of one block's maps."""
        maps = np.require(maps, np.float32, "C").reshape(len(maps), self.units, -1)
        peaks = kernels.peaks(maps)
        require_finite(peaks, layer, names)
        cells = np.empty(maps.size, np.uint16 if maps.shape[2] <= 1 << 16 else np.uint32)
        values = np.empty(maps.size, np.float32)
        ids, ends = kernels.sift(maps, peaks, self.bound, self.width, cells, values)
        size = ends[-1] if len(ends) else 0
        stored = dict(zip(STORED, (ids, ends, cells[:size], values[:size]), strict=True))
        stored |= {"peaks": peaks, "bound": self.bound}
        self._write(block, stored)
        self._note(block, stored)
        if sum(self.sizes.values()) > _GROWTH * self._pruned_size:
            self.bound = self.thresholds(Team(), slack=1.1)
            self.sizes = dict(self.each(self._prune))
            self._pruned_size = max(self._least_size, sum(self.sizes.values()))

    def each(self, work: Callable[[int, Arrays], Result]) -> Iterator[Result]:
        """`work` on every block, in order, on threads."""
        return threaded(lambda block: work(block, self._read(block)), sorted(self.sizes))

    def thresholds(self, team: Team, slack: float = 0) -> np.ndarray:
        """Each unit's k-th largest value over the team's spools, exactly, by at most four narrowing histograms.

        With `slack`, it settles for a lower value that at most slack · k values reach.
        """
        low, high = team.combine(_ranks(self.bound), "MAX"), team.combine(_ranks(self.highest), "MAX")
        while (unsettled := low < high).any():  # T lies from low to high, and every value above low is stored
            shift = np.frexp(np.maximum(high - low - 1, 0) // kernels.BINS)[1].astype(np.int64)
            above = team.combine(self._histogram(low, shift), "SUM")[:, ::-1].cumsum(1)[:, ::-1]
            reached = (above >= self.k).sum(1)  # the bins up to and including T's
            start = low + ((reached - 1) << shift)
            high = np.where(unsettled, np.where(reached, np.minimum(high, start + (1 << shift)), low), high)
            low = np.where(unsettled & (reached > 0), start + 1, low)
            high = np.where(above[np.arange(self.units), reached - 1] <= slack * self.k, low, high) if slack else high
        return _floats(low) + np.float32(0)  # -0.0 becomes 0.0

    def _histogram(self, low: np.ndarray, shift: np.ndarray) -> np.ndarray:
        def count(blocks: list[int]) -> np.ndarray:
            counts = np.zeros((self.units, kernels.BINS + 2), np.int64)
            for stored in map(self._read, blocks):
                kernels.histogram(stored["ids"], stored["ends"], stored["values"].view(np.int32), low, shift, counts)
            return counts[:, 1:]

        shares = min(core_count(), 8)
        return np.sum(list(threaded(count, [list(self.sizes)[first::shares] for first in range(shares)])), axis=0)

    def _read(self, block: int) -> Arrays:
        return load_file(self.folder / f"{block}.block")

    def _prune(self, block: int, stored: Arrays) -> tuple[int, int]:
        ids, ends, cells, values = (stored[name] for name in STORED)
        maps, size = kernels.prune(ids, ends, cells, values, self.bound, self.height, self.width)
        left = {"ids": ids[:maps], "ends": ends[:maps], "cells": cells[:size], "values": values[:size]}
        self._write(block, stored | left | {"bound": self.bound})
        return block, size

    def _write(self, block: int, stored: Arrays) -> None:
        with cache.atomic(self.folder / f"{block}.block", exclusive=True) as draft:
            save_file(stored, draft)

    def _note(self, block: int, stored: Arrays) -> None:
        self.sizes[block] = len(stored["values"])
        self.bound = np.maximum(self.bound, stored["bound"])
        self.highest = np.maximum(self.highest, stored["peaks"].max(0))
