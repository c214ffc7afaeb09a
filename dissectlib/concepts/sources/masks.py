"""A user's own masks: planes of indices with a list of names, or binary masks in a folder per concept."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from dissectlib.concepts.pictures import find_pictures, opened
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.concepts.sources.arguments import Category, InputPath
from dissectlib.concepts.sources.names import NameList, read_names
from dissectlib.concepts.sources.planes import read_pixels, split_plane
from dissectlib.errors import InputError

_VOID, _VOID_COLOUR = 255, (224, 224, 192)  # VOC's borders


def masks(
    images: InputPath,
    masks: InputPath,
    names: InputPath | list[str] | None = None,
    category: Category = "object",
    suffix: str = "_mask",
) -> Source:
    ending = re.compile(rf"{re.escape(suffix.lower())}([_-]?\d+)?$")
    files = find_pictures(masks)
    notes: list[str] = []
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
    found: dict[Path, list[Path]] = defaultdict(list)
    chosen = suffix != "_mask" and any(ending.search(path.stem.lower()) for path in files)
    for path, fits in pair(photographs, images, files, masks, ending).items():
        if len(fits) == 1:
            found[fits[0]].append(path)
        elif not fits and chosen and not ending.search(path.stem.lower()):
            notes.append(f"A picture among the masks that does not end in {suffix} was left out.")
        else:
            cause = f"fits both {fits[0]} and {fits[1]}" if fits else f"has no image of its name in {images}"
            raise InputError(f"{path}: this mask {cause}. Match the names and folders, or set `suffix`.")

    listed = None if names is None else read_names(names)
    last = len(listed.names) if listed and listed.is_guess else 0
    if listed and last > 1 and not any((read_pixels(path) == last).any() for each in found.values() for path in each):
        notes.append(
            f"{listed.names[1][0]!r} is taken as index 1, but no mask holds the last index, {last}. "
            "If the list of names starts at 0 or with a title, number its lines: `0: name`."
        )

    def regions(paths: Sequence[Path]) -> Iterator[Region]:
        for path in paths:
            if listed is None:
                yield Region(category, (path.relative_to(masks).parts[0],), _binary(path, notes), path)
            else:
                yield from _indexed(path, listed, category, notes)

    samples = [
        Sample(
            path.relative_to(images).as_posix(), path, functools.partial(regions, found[path]), files=(*found[path],)
        )
        for path in photographs
    ]
    return Source(samples, [names] if isinstance(names, Path) else [], (category,), notes=notes)


def pair(
    photographs: list[Path], images: Path, files: list[Path], masks: Path, ending: re.Pattern[str]
) -> dict[Path, list[Path]]:
    """The photographs that each mask fits by its name, without any ending that all of either kind have."""
    owners: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    theirs, ours = _shared_ending(photographs), _shared_ending(files)
    for path in photographs:
        *folders, stem = _parts(path, images)
        for name in {stem, stem.removesuffix(theirs)}:
            for place in {tuple(folders), ("",) * bool(folders)}:
                owners[*place, name].append(path)
    fits = {}
    for path in files:
        *folders, stem = _parts(path, masks)
        stems, places = (stem, ending.sub("", stem), stem.removesuffix(ours)), [folders, folders[1:], [""], []]
        fits[path] = next((owners[key] for place in places for name in stems if (key := (*place, name)) in owners), [])
    return fits


def _shared_ending(paths: list[Path]) -> str:
    """Such as `_leftImg8bit`. One that starts with a digit is a part of the name."""
    shared = os.path.commonprefix([path.stem.lower()[::-1] for path in paths])[::-1]  # noqa: RUF071 (names, not paths)
    return (
        found[0] if (found := re.search(r"([_.-][a-z][a-z0-9]*)+$", shared if len(paths) > 1 else shared[1:])) else ""
    )


def _parts(path: Path, root: Path) -> tuple[str, ...]:
    return tuple(unicodedata.normalize("NFC", part).lower() for part in path.relative_to(root).with_suffix("").parts)


def _is_lossy(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg", ".jfif")


def _palette(path: Path) -> np.ndarray | None:
    with opened(path) as picture:
        return np.reshape(picture.getpalette() or (), (-1, 3)) if picture.mode == "P" else None


def _binary(path: Path, notes: list[str]) -> np.ndarray:
    if _is_lossy(path):
        return read_pixels(path, "L") > 127
    pixels = read_pixels(path, None if (palette := _palette(path)) is None or palette[0].max() < 128 else "L")
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4) and np.ptp(pixels[..., -1]):  # painted on a transparent layer
        pixels = pixels[..., -1]
    elif pixels.ndim == 3:
        pixels = pixels[..., : 1 if pixels.shape[2] == 2 else 3].max(2)
    top = float(pixels.max())
    faint = (pixels > 0) & (pixels <= top / 2)
    if not faint.any():
        return pixels > 0
    # Things that are told apart by their values fill areas with one value each. Noise and soft edges do not.
    solid = ndimage.maximum_filter(pixels, 3) == ndimage.minimum_filter(pixels, 3)
    floor = top / 16 if top >= 64 else 0
    if (solid & faint & (pixels > floor)).sum() > faint.sum() / 4:
        notes.append("A binary mask held areas of several values, which were all taken as the concept.")
        return pixels > floor
    notes.append("A binary mask held noise or soft edges, and only its pixels above half of its white were taken.")
    return pixels > (top if 1 < top < 16 and not (solid & (pixels > 0)).any() else top / 2)


def is_binary(path: Path) -> bool:
    """Whether a mask holds one kind of thing: hardly any pixels but those near 0 and near its highest value."""
    pixels = read_pixels(path)
    values = (pixels[..., :3].max(2) if pixels.ndim == 3 else pixels).astype(np.float32)
    if values.max() < 200:
        return values.max() <= 1 or (values.max() < 16 and _is_lossy(path))
    solid = ndimage.maximum_filter(values, 5) == ndimage.minimum_filter(values, 5)
    is_grey = pixels.ndim == 2 or np.ptp(pixels[..., :3], axis=2).max() < 32
    return (
        bool(is_grey and (_is_lossy(path) or len(set(np.unique(values[solid])) - {0}) <= 1)) and _palette(path) is None
    )


def _indexed(path: Path, listed: NameList, category: str, notes: list[str]) -> Iterator[Region]:
    names, plane = listed.names, read_pixels(path)
    things = [name for index, name in names.items() if index and name]
    if listed.colours and (plane.ndim == 3 or _palette(path) is not None):
        return split_plane(_by_colour(path, listed), {_VOID: (), **names}, category, path)
    if plane.ndim == 3 and (plane.shape[2] == 2 or (plane[..., :3] == plane[..., :1]).all()):
        plane = plane[..., 0]
    # VOC marks borders with 255, but with one concept whose own index is absent it is the white of a binary mask.
    if len(things) == 1 and (_is_lossy(path) or (plane.max() >= 200 and is_binary(path))):
        own = next(index for index, name in names.items() if index and name)
        if _is_lossy(path) or plane.ndim == 3 or set(np.unique(plane)) - {0, _VOID} != {own}:
            return iter([Region(category, things[0], _binary(path, notes), path)])
    if plane.ndim == 3 or _is_lossy(path):
        raise InputError(
            f"{path} is in colour or JPEG, so it holds no indices. Save it as a grey or palette PNG, or list each "
            "name with its colour: `cat:250,50,83`."
        )
    binary = len(things) == 1 and not ((plane != 0) & (plane != _VOID)).any()
    return split_plane(plane, {_VOID: things[0] if binary else (), **names}, category, path)


def _by_colour(path: Path, listed: NameList) -> np.ndarray:
    pixels = read_pixels(path, "RGB")
    codes, places = np.unique(pixels @ np.array([1 << 16, 1 << 8, 1]), return_inverse=True)
    known = {(0, 0, 0): -1, _VOID_COLOUR: -1, **listed.colours}
    colours = [(code >> 16, code >> 8 & 255, code & 255) for code in codes.tolist()]
    if strays := [colour for colour in colours if colour not in known]:
        raise InputError(f"{path} holds the colour {strays[0]}, which has no name. Add it to the list of names.")
    return np.array([known[colour] % (_VOID + 1) for colour in colours])[places].reshape(pixels.shape[:2])
