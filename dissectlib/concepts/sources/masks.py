"""A user's own masks: planes of indices with a list of names, or binary masks in a folder per concept."""

import functools
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dissectlib.concepts.pictures import find_pictures
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.concepts.sources.arguments import Category, InputPath
from dissectlib.concepts.sources.planes import (
    Names,
    read_numbered_names,
    read_pixels,
    split_plane,
    synonyms,
)
from dissectlib.errors import InputError
from dissectlib.tables import read_lines

_BACKGROUND = re.compile(r"_*(background|bg|void|none|unlabell?ed)_*", re.IGNORECASE)
_VOID = 255


def masks(
    images: InputPath,
    masks: InputPath,
    names: InputPath | list[str] | None = None,
    category: Category = "object",
    suffix: str = "_mask",
) -> Source:
    ending = re.compile(rf"{re.escape(suffix.lower())}([_-]?\d+)?$")
    files = find_pictures(masks)
    if images.is_relative_to(masks):
        files = [path for path in files if ending.search(path.stem.lower()) or not path.is_relative_to(images)]
    is_mask = set(files)
    photographs = [path for path in find_pictures(images) if path not in is_mask]
    if not files:
        raise InputError(f"{masks} holds no masks. If they lie beside the images, give their ending as `suffix`.")
    if names is None and (loose := [path for path in files if path.parent == masks]):
        raise InputError(
            f"{loose[0]}: nothing names this mask. Give `names`, or put it in a folder named for its concept."
        )

    owners: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in photographs:
        parts = _parts(path, images)
        owners[parts].append(path)
        if len(parts) > 1:
            owners["", parts[-1]].append(path)
    found: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        *folders, stem = _parts(path, masks)
        stems, places = (stem, ending.sub("", stem)), [folders, folders[1:], [""], []]
        fits = next((owners[key] for place in places for name in stems if (key := (*place, name)) in owners), [])
        if len(fits) != 1:
            cause = f"fits both {fits[0]} and {fits[1]}" if fits else f"has no image of its name in {images}"
            raise InputError(f"{path}: this mask {cause}. Match the names and folders, or set `suffix`.")
        found[fits[0]].append(path)

    named = None if names is None else _names(names, files)

    def regions(paths: Sequence[Path]) -> Iterator[Region]:
        for path in paths:
            if named is None:
                yield Region(category, (path.relative_to(masks).parts[0],), _binary(path), path)
            else:
                yield from _indexed(path, named, category)

    samples = [Sample(p.relative_to(images).as_posix(), p, functools.partial(regions, found[p])) for p in photographs]
    return Source(samples, files + ([names] if isinstance(names, Path) else []), (category,))


def _parts(path: Path, root: Path) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", part).lower() for part in path.relative_to(root).with_suffix("").parts)


def _is_lossy(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")


def _binary(path: Path) -> np.ndarray:
    if _is_lossy(path):
        return read_pixels(path, "L") > 127
    pixels = read_pixels(path)
    if pixels.ndim == 2:
        return pixels > 0
    if pixels.shape[2] in (2, 4) and np.ptp(pixels[..., -1]):  # painted on a transparent layer
        return pixels[..., -1] > 127
    return pixels[..., : 1 if pixels.shape[2] == 2 else 3].max(2) > 0


def _indexed(path: Path, names: Names, category: str) -> Iterator[Region]:
    plane = read_pixels(path)
    if plane.ndim == 3 and (plane.shape[2] == 2 or (plane[..., :3] == plane[..., :1]).all()):
        plane = plane[..., 0]
    things = [name for index, name in names.items() if index]
    if len(things) == 1 and _is_lossy(path):
        return iter([Region(category, things[0], _binary(path), path)])
    if plane.ndim == 3 or _is_lossy(path):
        raise InputError(f"{path} is in colour or JPEG, so it holds no indices. Save it as a grey or palette PNG.")
    # VOC marks borders with 255, but with one concept and no other value it is the white of a binary mask.
    binary = len(things) == 1 and not ((plane != 0) & (plane != _VOID)).any()
    return split_plane(plane, {_VOID: things[0] if binary else (), **names}, category, path)


def _names(names: Path | list[str], files: Sequence[Path]) -> Names:
    """A list without numbers counts from 0 if it starts with the background, and otherwise from 1."""
    if isinstance(names, Path) and (numbered := read_numbered_names(names)):
        return numbered
    lines = [synonyms(line) for line in (read_lines(names) if isinstance(names, Path) else names) if synonyms(line)]
    if not lines:
        raise InputError(f"{names} lists no names. Write one on each line.")
    if _BACKGROUND.fullmatch(lines[0][0]):
        return dict(enumerate(lines[1:], 1))
    if len(lines) > 1 and not any((read_pixels(path) == len(lines)).any() for path in files):
        warnings.warn(
            f"{names}: {lines[0][0]!r} is taken as index 1, but no mask holds the last index, {len(lines)}. "
            "If the list starts at 0 or with a title, number its lines: `0: name`.",
            stacklevel=1,
        )
    return dict(enumerate(lines, 1))
