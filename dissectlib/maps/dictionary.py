"""Dictionaries: ways of writing a cell's activations as a sum of directions, each with a weight.

Each position in each image is a cell, and is one sample: a row with a column for each unit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dissectlib.counting.blocks import read_block, require_finite, split_blocks
from dissectlib.loops import track

METHODS = {"autoencoder": "a sparse autoencoder", "nmf": "NMF", "pca": "PCA"}
_SOLVING_STEPS = 30


class Dictionary(nn.Module):
    """Takes cells (cell, unit), and gives their weights (cell, direction). A cell is about centre + weights · atoms."""

    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self, method: str, count: int, units: int, active: int = 0) -> None:
        super().__init__()
        self.method, self.active = method, active
        self.atoms = nn.Parameter(torch.zeros(count, units))
        self.register_buffer("centre", torch.zeros(units))
        self.register_buffer("scale", torch.ones(()))  # a cell's usual length, so that one learning rate suits all
        if method == "autoencoder":
            self.encoder, self.bias = nn.Parameter(torch.zeros(count, units)), nn.Parameter(torch.zeros(count))

    def directions(self) -> torch.Tensor:
        """(direction, unit), each of length 1 unless it was given."""
        if self.method == "matrix":
            return self.atoms
        return functional.normalize(self.atoms.abs() if self.method == "nmf" else self.atoms, dim=1)

    def forward(self, cells: torch.Tensor) -> torch.Tensor:
        if self.method == "autoencoder":
            weights, chosen = self._largest(cells)
            return cells.new_zeros(len(cells), len(self.atoms)).scatter(1, chosen, weights)
        if self.method == "nmf":
            return _non_negative_weights(cells, self.directions().detach())
        return (cells - self.centre) @ self.directions().T

    def errors(self, cells: torch.Tensor) -> torch.Tensor:
        """What the sum of the directions leaves over of each cell."""
        if self.method != "autoencoder":
            return cells - self.centre - self(cells) @ self.directions()
        weights, chosen = self._largest(cells)
        rebuilt = functional.embedding_bag(chosen, self.directions(), per_sample_weights=weights, mode="sum")
        return cells - self.centre - rebuilt

    def _largest(self, cells: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        weights, chosen = torch.addmm(self.bias * self.scale, cells - self.centre, self.encoder.T).topk(self.active)
        return weights.relu(), chosen


def _non_negative_weights(cells: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
    """Least squares with no weight below 0, by ADMM. The steps are fixed, so that no cell depends on its batch."""
    inverse = torch.linalg.inv(directions @ directions.T + 0.5 * torch.eye(len(directions)).to(cells))
    free = cells @ directions.T @ inverse
    weights, excess = free.relu(), torch.zeros_like(free)
    for _ in range(_SOLVING_STEPS):
        wanted = torch.addmm(free + excess, weights - excess, inverse, alpha=0.5)
        weights, excess = wanted.relu(), wanted.clamp(max=0)
    return weights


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
