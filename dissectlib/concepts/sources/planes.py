"""What the readers share: planes of indices and the files that hold them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageOps
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from dissectlib.concepts.pictures import opened
from dissectlib.concepts.samples import Region
from dissectlib.concepts.sources.names import Names
from dissectlib.errors import InputError


def read_pixels(path: Path, mode: str | None = None) -> np.ndarray:
    """A mask file's values; for a palette image, its indices."""
    with opened(path) as picture:
        ImageOps.exif_transpose(picture, in_place=True)
        return np.asarray(picture.convert(mode) if mode else picture)


def read_mat(path: Path, variable: str) -> Any:
    try:
        return loadmat(path, squeeze_me=True, struct_as_record=False)[variable]
    except (OSError, ValueError, KeyError, TypeError, IndexError, MatReadError) as error:
        raise InputError(f"{path} is not a MATLAB file with `{variable}` in it ({error}). Replace it.") from None


def split_plane(plane: np.ndarray, names: Names, category: str, path: Path) -> Iterator[Region]:
    """A region for each index in a plane. Index 0 needs no name, and an index with an empty one is skipped."""
    if plane.dtype.kind not in "iub" or plane.min() < 0:
        raise InputError(f"{path} holds fractions or negative values, not indices. Save it as an 8- or 16-bit PNG.")
    for index in np.flatnonzero(np.bincount(plane.ravel())).tolist():
        if index and index not in names:
            raise InputError(f"{path} holds index {index}, which has no name. Add it to the list of names.")
        if names.get(index):
            yield Region(category, names[index], plane == index, path)
