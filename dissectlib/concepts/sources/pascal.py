"""Pascal-Part and Pascal-Context: MATLAB files that annotate VOC's photographs."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from dissectlib.concepts.pictures import is_visible
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.concepts.sources.arguments import InputPath
from dissectlib.concepts.sources.names import require_names
from dissectlib.concepts.sources.planes import read_mat, split_plane
from dissectlib.errors import InputError

# Pascal-Part's abbreviations, without their positions.
_PARTS = {
    r"[lr](eye|ear|wing|horn|hand|foot)": r"\1",
    r"[lr]ebrow": "eyebrow",
    r".*(leg|arm)": r"\1",
    r"[lr][fb]pa": "paw",
    r"[lr][fb]ho": "hoof",
    r"[fb]wheel": "wheel",
    r"(left|right)mirror": "mirror",
    r"[fb]liplate": "license plate",
    r"chainwheel": "chain wheel",
    r"(front|back|left|right)side": "",
    r"roofside": "roof",
    r"hroofside": "head roof",
    r"croofside": "coach roof",
    r"h.+side": "head",
    r"c.+side": "coach",
}


def part_name(raw: str) -> str:
    name = re.sub(r"_\d+$", "", raw)
    return next((match.expand(word) for rule, word in _PARTS.items() if (match := re.fullmatch(rule, name))), name)


def pascal_part(root: InputPath, images: InputPath | None = None, objects: bool = False) -> Source:
    """Broden takes only the parts from this source; `objects` adds their owners."""
    read = functools.partial(_parts, objects=objects)
    samples, files = _samples(root / "Annotations_Part", images or root / "JPEGImages", read)
    return Source(samples, files, ("part", "object") if objects else ("part",), published=True)


def pascal_context(
    root: InputPath, images: InputPath | None = None, names: InputPath | None = None, parts: InputPath | None = None
) -> Source:
    """With `parts`, the folder of Pascal-Part's files, each photograph gets both in one row, as in Broden."""
    listing = names or root / "labels.txt"
    known = {index: () if name == ("unknown",) else name for index, name in require_names(listing).items()}
    part_files = {path.name: path for path in _mat_files(parts)} if parts else {}

    def regions(path: Path) -> Iterator[Region]:
        yield from split_plane(read_mat(path, "LabelMap"), known, "object", path)
        if path.name in part_files:
            yield from _parts(part_files[path.name], objects=False)

    samples, files = _samples(root / "trainval", images or root / "JPEGImages", regions)
    categories = ("object", "part") if parts else ("object",)
    return Source(samples, [listing, *files, *part_files.values()], categories, published=True)


def _mat_files(folder: Path) -> list[Path]:
    if not (files := sorted(filter(is_visible, folder.glob("*.mat")))):
        raise InputError(f"{folder} holds no .mat files. Check the path.")
    return files


def _samples(folder: Path, images: Path, read: Callable[[Path], Iterator[Region]]) -> tuple[list[Sample], list[Path]]:
    files = _mat_files(folder)
    return [Sample(f"{p.stem}.jpg", images / f"{p.stem}.jpg", functools.partial(read, p)) for p in files], files


def _parts(path: Path, objects: bool) -> Iterator[Region]:
    """Parts are painted in file order, later over earlier, so an eye is not also head."""
    names: dict[str, int] = {}
    plane = None
    try:
        for thing in np.atleast_1d(read_mat(path, "anno").objects):
            if objects:
                yield Region("object", (getattr(thing, "class"),), thing.mask > 0, path)
            for part in np.atleast_1d(thing.parts):
                plane = np.zeros(part.mask.shape, np.uint8) if plane is None else plane
                plane[part.mask > 0] = names.setdefault(part_name(part.part_name), len(names) + 1)
    except (AttributeError, IndexError) as error:
        raise InputError(f"{path} is not a Pascal-Part file ({error}). Replace it.") from None
    if plane is not None:
        yield from split_plane(plane, {index: (name,) if name else () for name, index in names.items()}, "part", path)
