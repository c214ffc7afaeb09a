"""Random rotations of a layer's basis, and fractions of them."""

from typing import Any

import numpy as np
from scipy import linalg, stats

from dissectlib.dissection.maps import read_block
from dissectlib.errors import InputError

_MAX_UNITS = 8_192


class Rotation:
    """A matrix Q drawn uniformly from SO(n), and the shortest path to it from the identity."""

    def __init__(self, units: int, *, seed: int = 0) -> None:
        if not 1 <= units <= _MAX_UNITS:
            raise InputError(f"A rotation of {units} units is outside the limits of 1 to {_MAX_UNITS:,}.")
        self.matrix = stats.special_ortho_group.rvs(units, random_state=seed) if units > 1 else np.eye(1)
        # In its real Schur basis, Q turns pairs of axes, each by an angle of its own. With odd n, one axis stays.
        blocks, self._basis = linalg.schur(self.matrix)
        self._pairs = np.flatnonzero(np.diag(blocks, -1))
        self._angles = np.arctan2(blocks[self._pairs + 1, self._pairs], blocks[self._pairs, self._pairs])

    def power(self, alpha: float) -> np.ndarray:
        """Q^α: the identity at 0, and Q at 1."""
        first, second = self._basis[:, self._pairs], self._basis[:, self._pairs + 1]
        cos, sin = np.cos(alpha * self._angles) - 1, np.sin(alpha * self._angles)
        return (
            np.eye(len(self.matrix)) + (first * cos + second * sin) @ first.T + (second * cos - first * sin) @ second.T
        )

    def apply(self, maps: Any, alpha: float) -> "Rotated":
        """Maps with Q^α applied at every position, computed block by block as `dissect_maps` or `blockwise` asks."""
        if len(maps.shape) != 4 or maps.shape[1] != len(self.matrix):
            raise InputError(f"This rotation needs maps (image, {len(self.matrix)}, height, width), not {maps.shape}.")
        return Rotated(maps, self.power(alpha).astype(np.float32))


class Rotated:
    def __init__(self, maps: Any, matrix: np.ndarray) -> None:
        self._maps, self._matrix, self.shape = maps, matrix, tuple(maps.shape)

    def __getitem__(self, images: slice) -> np.ndarray:
        block = read_block(self._maps, range(self.shape[0])[images])
        return np.tensordot(self._matrix, block, (1, 1)).swapaxes(0, 1)
