"""A layer's cells as samples: each position in each image is one row, with a column for each unit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dissectlib.counting.blocks import read_block, require_finite, split_blocks
from dissectlib.progress import track


def cells_of(maps: Any, title: str, width: int = 0) -> Iterator[np.ndarray]:
    """All the cells (cell, unit), a block of images at a time. There is room for `width` more values for each."""
    images, units, rows, columns = maps.shape
    for block in track(split_blocks(images, 2 * (units + width) * rows * columns), title):
        part = read_block(maps, block).astype(np.float32, copy=False)
        require_finite(part, getattr(maps, "layer", "maps"), [str(image) for image in block])
        yield np.moveaxis(part, 1, -1).reshape(-1, units)


class Moments:
    """The mean of rows that come in blocks, and their covariance: in `full`, or only its diagonal."""

    def __init__(self, *, full: bool) -> None:
        self.count, self._full = 0, full
        self._first, self._sum, self._squares = np.zeros((3, 1))

    def add(self, rows: np.ndarray) -> None:
        self._first = self._first if self.count else rows[0].astype(np.float64)
        moved = rows - self._first  # which keeps a large mean from swamping the spread
        self.count, self._sum = self.count + len(rows), self._sum + moved.sum(0)
        self._squares = self._squares + (moved.T @ moved if self._full else np.einsum("ij,ij->j", moved, moved))

    def mean(self) -> np.ndarray:
        return self._first + self._sum / self.count

    def covariance(self) -> np.ndarray:
        mean = self._sum / self.count
        return self._squares / self.count - (np.outer(mean, mean) if self._full else mean**2)
