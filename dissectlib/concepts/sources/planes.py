"""What the readers share: planes of indices, and the lists that name them."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageOps
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from dissectlib.concepts.pictures import opened
from dissectlib.concepts.samples import Region
from dissectlib.errors import InputError
from dissectlib.tables import numbers, read_lines, read_table

Names = Mapping[int, tuple[str, ...]]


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


def synonyms(text: str) -> tuple[str, ...]:
    return tuple(name for part in re.split(r"[,;\t]", text) if (name := part.strip().strip('"').strip()))


def read_numbered_names(path: Path) -> Names | None:
    """Names under their indices, from a table or from lines such as `3: sky`. None if the list has no numbers."""
    table = None
    with contextlib.suppress(InputError):
        table = read_table(path, [("index", "idx", "id", "number", "value"), ("name", "label", "class")])
    if table is not None:
        pairs = list(zip(numbers(table, "index", whole=True), table["name"], strict=True))
    else:
        lines = read_lines(path)
        matches = [re.fullmatch(r'"?([0-9]+)"?(?:\s*[:,;=]\s*|[.)]?\s+)(.+)', line) for line in lines]
        if 2 * sum(map(bool, matches)) < max(1, len(matches)) or (not matches[-1] and sum(map(bool, matches)) == 1):
            return None
        first = next(place for place, match in enumerate(matches) if match)  # what stands above it is a title
        if stray := [line for line, match in zip(lines[first:], matches[first:], strict=True) if not match]:
            raise InputError(f"{path}: the line {stray[0]!r} has no index, unlike the others. Write `3: name`.")
        pairs = [(int(match[1]), match[2]) for match in matches if match]
    names: dict[int, tuple[str, ...]] = {}
    for index, text in pairs:
        if names.setdefault(index, synonyms(text)) != synonyms(text) or not names[index]:
            raise InputError(f"{path}: index {index} has two names, or none. Give it one line with its name.")
    return names


def require_names(path: Path) -> Names:
    if (names := read_numbered_names(path)) is None:
        raise InputError(f"{path} does not list names with their indices. Restore the data set's own file.")
    return names
