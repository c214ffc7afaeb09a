"""Plain arrays of maps: checking that their axes are in our order, and changing them as they are read."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dissectlib.counting.blocks import read_block, read_images, split_blocks
from dissectlib.errors import InputError


class Change(NamedTuple):
    description: str  # in words, for a result's settings
    key: str  # a digest that tells it from every other change
    units: int  # that it gives
    apply: Callable[[np.ndarray], np.ndarray]  # to maps (image, unit, height, width)
    learnt_on: frozenset[str] = frozenset()  # the digests of the images that it was fitted to


@dataclass(frozen=True)
class ChangedArray:
    """An array of maps with a change that is applied to each part as it is read."""

    maps: Any
    change: Change

    @property
    def shape(self) -> tuple[int, ...]:
        return self.maps.shape[0], self.change.units, *self.maps.shape[2:]

    def __getitem__(self, images: Any) -> np.ndarray:
        part = read_images(self.maps, images)
        return self.change.apply(part) if part.ndim == 4 else self.change.apply(part[None])[0]


def check_order(maps: Any, shape: tuple[int, ...], image_size: tuple[int, int]) -> None:
    height, width = image_size

    def is_grid(rows: int, columns: int) -> bool:
        return abs(rows * width - columns * height) < max(height, width)

    as_given, cure = is_grid(*shape[2:]), "Move the units to the second axis, so that the axes are (image, unit, "
    cure += "height, width)."
    if not as_given and is_grid(shape[3], shape[2]):
        message = f"The maps have the shape {shape}, but the images are {height} px high and {width} px wide."
        warnings.warn(f"{message} Height and width look transposed: height must come first.", stacklevel=3)
    elif shape[1] > 1 and (is_grid(*shape[1:3]) or is_grid(shape[1], shape[3])):
        sample = read_block(maps, split_blocks(shape[0], math.prod(shape[1:]))[0])
        first, *later = (_smoothness(np.nan_to_num(sample.astype(np.float64)), axis) for axis in (1, 2, 3))
        if min(later) > 0.2 > first:
            return
        message = f"The maps have the shape {shape}, which looks channels-last"
        long_last_axis = shape[3] >= 16 and shape[3] / shape[2] > 3 * width / height
        if long_last_axis or (first > 0.2 > min(later) and min(shape[1:]) > 3):
            raise InputError(f"{message}. {cure}")
        if not as_given:
            warnings.warn(f"{message}, but they are read as {shape[1]} units. If that is wrong: {cure}", stacklevel=3)


def _smoothness(sample: np.ndarray, axis: int) -> float:
    """How much more alike neighbours are than distant values: 0 for units, and up to 1 for positions."""
    values = np.moveaxis(sample - sample.mean(0) * (len(sample) > 1), axis, 0)
    if len(values) < 3:
        return 0
    near, far = (abs(values[gap:] - values[:-gap]).mean() for gap in (1, max(2, len(values) // 2)))
    return float(1 - (near / far) ** 2) if far else 0
