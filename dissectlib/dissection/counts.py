"""Pixel counts, image by image. Every statistic is a sum of these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

_CHUNK = 1 << 22  # entries summed at a time


@dataclass(frozen=True)
class Counts:
    areas: sparse.csr_array  # (image, unit): pixels in the unit's mask
    truths: sparse.csr_array  # (image, concept): pixels that show the concept
    overlaps: sparse.csr_array  # (image, unit · concepts + concept): pixels in both
    present: np.ndarray  # (image, category): whether the image counts in that category's unions

    def totals(self, images: Sequence[int] | np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In int64: intersect (unit, concept), activation (unit, category) and truth (concept), over these images."""
        count, units = self.areas.shape
        weights = np.ones(count, np.int64) if images is None else np.bincount(images, minlength=count)
        intersect = weighted_sum(weights[None], self.overlaps).reshape(units, -1)
        return (
            intersect,
            weighted_sum(self.present.T * weights, self.areas).T,
            weighted_sum(weights[None], self.truths)[0],
        )


def ratio(intersect: np.ndarray, union: np.ndarray) -> np.ndarray:
    return np.divide(intersect, union, out=np.zeros(np.broadcast(intersect, union).shape), where=union > 0)


def weighted_sum(weights: np.ndarray, matrix: sparse.csr_array) -> np.ndarray:
    """weights @ matrix, widening only a part of the matrix to the weights' type at a time."""
    step = max(1, matrix.shape[0] * _CHUNK // max(matrix.nnz, 1))
    total = np.zeros((len(weights), matrix.shape[1]), weights.dtype)
    for start in range(0, matrix.shape[0], step):
        total += weights[:, start : start + step] @ (
            matrix if step >= matrix.shape[0] else matrix[start : start + step]
        )
    return total


def from_rows(lengths: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    """A sparse matrix that shares the memory of its columns and values."""
    starts = np.concatenate([[0], np.cumsum(lengths)])
    if columns.dtype == np.int32 and starts[-1] < 2**31:
        starts = starts.astype(np.int32)
    return sparse.csr_array((values, columns, starts), shape=(len(lengths), width))
