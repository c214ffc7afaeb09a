"""Boxes and polygons as masks. They wait as compressed runs of pixels, which take little memory."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from dissectlib.concepts.pictures import MAX_PIXELS
from dissectlib.concepts.samples import Region
from dissectlib.errors import InputError

# pycocotools still hands NumPy an array in the manner of NumPy 1.
warnings.filterwarnings("ignore", "__array__ implementation doesn't accept a copy", module="pycocotools")

Runs = dict[str, Any]
EMPTY = "An annotation that covers no pixel of its image was left out."


def box(left: float, top: float, width: float, height: float, degrees: float = 0) -> np.ndarray:
    """The corners (corner, x or y) of a box, turned clockwise about its centre."""
    corners = np.array([[left, top], [left, top + height], [left + width, top + height], [left + width, top]], float)
    if not degrees:
        return corners
    cos, sin, centre = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), corners.mean(0)
    return centre + (corners - centre) @ np.array([[cos, sin], [-sin, cos]])


def encode(polygons: Sequence[np.ndarray], height: int, width: int) -> Runs:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"its image is empty or over the limit of {MAX_PIXELS // 10**6} megapixels")
    if not all(np.abs(polygon).max() < 10 * (height + width) for polygon in polygons):
        raise ValueError("it lies far outside its image")
    return rle.merge(rle.frPyObjects([polygon.ravel().tolist() for polygon in polygons], height, width))


def regions(shapes: Mapping[tuple[str, Path], list[Runs]], category: str, notes: list[str]) -> Iterator[Region]:
    """One region for all the shapes of each name and file."""
    for (name, path), masks in shapes.items():
        try:
            mask = rle.decode(rle.merge(masks))
        except ValueError:
            mask = np.empty(0)
        if not mask.size:
            raise InputError(
                f"{path}: masks of {name!r} in one image are damaged or differ in size. Export them again."
            )
        notes += [EMPTY for runs in masks if not rle.area(runs)]
        yield Region(category, (name,), mask.view(bool), path)
