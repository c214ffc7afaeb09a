"""Where a map's cells lie on a mask."""

from typing import NamedTuple

import numpy as np

from dissectlib.errors import InputError

UPSAMPLINGS = ("bilinear", "receptive-field")


class Axis(NamedTuple):
    """Cell i of `cells` is anchored at pixel first + i·step of `pixels`. Beyond the outer anchors, values are held."""

    cells: int
    pixels: int
    first: float
    step: float

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """For each pixel, the cell before it and how far it lies towards the next."""
        position = np.clip((np.arange(self.pixels) - self.first) / self.step, 0, self.cells - 1)
        return position.astype(np.int64), position % 1

    def runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for the tally: each cell's first pixel, and each pixel's weight."""
        before, weight = self.weights()
        return np.searchsorted(before, np.arange(self.cells + 1)), weight


Geometry = tuple[Axis, Axis]


def resized(grid: tuple[int, ...], mask_size: tuple[int, int]) -> Geometry:
    """The anchors of a plain resize (`align_corners=False`)."""
    rows, columns = (Axis(n, m, (m / n - 1) / 2, m / n) for n, m in zip(grid, mask_size, strict=True))
    return rows, columns


def anchored(cells: int, pixels: int, input_pixels: int, offset: float, size: float, step: float) -> Axis:
    """Anchors at the centres of the receptive fields: on whole mask pixels, as in the paper, where that is possible."""
    ratio = max(1, round(input_pixels / pixels))
    if input_pixels // ratio != pixels:
        scale = input_pixels / pixels
        return Axis(cells, pixels, (offset + size / 2) / scale - 0.5, step / scale)
    centre = size // 2 + offset
    return Axis(cells, pixels, float(centre / ratio if step % ratio else centre // ratio), float(step / ratio))


def upsample(maps: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Maps (…, height, width) at mask size. For looking at a few; the tally never does this."""
    maps = np.asarray(maps, np.float64)
    for axis in geometry:
        before, weight = axis.weights()
        maps = maps.swapaxes(-1, -2)
        maps = maps[..., before] + (maps[..., np.minimum(before + 1, axis.cells - 1)] - maps[..., before]) * weight
    return maps


def check_settings(quantile: float, upsampling: str) -> None:
    if not 0 < quantile < 1:
        raise InputError(f"quantile is {quantile}, but it is the share of activations above T, such as 0.005.")
    if quantile > 0.9:
        raise InputError(
            f"quantile is the share of activations above T. For the top {1 - quantile:.1%}, give {1 - quantile:g}."
        )
    if upsampling not in UPSAMPLINGS:
        raise InputError(f"upsampling is {upsampling!r}, but must be {' or '.join(map(repr, UPSAMPLINGS))}.")
