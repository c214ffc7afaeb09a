"""Formats with one file of boxes or polygons for each image: YOLO's text, and Pascal VOC's XML."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags

from dissectlib.concepts.pictures import find_files, find_pictures, opened
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.concepts.sources import shapes
from dissectlib.concepts.sources.arguments import Category, InputPath
from dissectlib.concepts.sources.names import read_names
from dissectlib.errors import InputError
from dissectlib.settings import read_yaml
from dissectlib.tables import read_text

_Read = Callable[[Path, int, int], Iterator[tuple[str, np.ndarray]]]  # a file, height and width → names and polygons


def yolo(root: InputPath, names: InputPath | list[str], category: Category = "object") -> Source:
    """Each image's labels lie beside it, or at its place in a folder `labels` beside `images`."""
    known = {index: name[0] for index, name in read_names(names, first=0).names.items() if name}
    with_keypoints = isinstance(names, Path) and names.suffix in (".yaml", ".yml") and "kpt_shape" in read_yaml(names)

    def read(path: Path, height: int, width: int) -> Iterator[tuple[str, np.ndarray]]:
        for line in filter(str.strip, read_text(path).splitlines()):
            index, *values = map(float, line.split())
            if index not in known:
                raise ValueError(f"class {index:g} has no name. YOLO counts its names from 0")
            if len(values) in (4, 5) or with_keypoints:  # a fifth number is a confidence
                x, y, across, down = values[:4]
                polygon = shapes.box(x - across / 2, y - down / 2, across, down)
            elif len(values) >= 6 and len(values) % 2 == 0:
                polygon = np.reshape(values, (-1, 2))
            else:
                raise ValueError(f"{line!r} is neither a box nor a polygon")
            if np.abs(polygon).max() > 2:
                raise ValueError(f"{line!r} is in pixels, but YOLO's numbers are shares of the image")
            yield known[int(index)], polygon * (width, height)

    files = [path for path in find_files(root) if path.suffix.lower() == ".txt" and path != names]
    found = {_place(path, root): path for path in files}
    pairs = [(path, found.get(_place(path, root))) for path in find_pictures(root)]
    paired = {label for _, label in pairs}
    _require_images([path for path in files if path not in paired and is_yolo_file(path)])
    return _source(pairs, root, read, category, [names] if isinstance(names, Path) else [])


def _place(path: Path, root: Path) -> tuple[str, ...]:
    """What an image's path and its labels' have in common."""
    *folders, stem = path.relative_to(root).with_suffix("").parts
    return (*(name for name in folders if name.lower() not in ("images", "labels")), stem)


def is_yolo_file(path: Path) -> bool:
    with path.open("rb") as file:
        words = file.read(4096).lstrip(b"\xef\xbb\xbf \r\n").partition(b"\n")[0].split()
    return len(words) >= 5 and all(word[:1] in b"0123456789.-" for word in words)


def voc_xml(images: InputPath, annotations: InputPath, category: Category = "object") -> Source:
    """An XML file belongs to the image of its name: the one beside it, if there are several."""
    named, labels = defaultdict(list), {}
    for path in (pictures := find_pictures(images)):
        named[path.stem].append(path)
    for path in find_files(annotations):
        if path.suffix.lower() == ".xml":
            fits = [each for each in named[path.stem] if each.parent == path.parent] or named[path.stem]
            _require_images([path] * (len(fits) != 1))
            labels[fits[0]] = path
    return _source([(path, labels.get(path)) for path in pictures], images, _read_xml, category, [])


def _read_xml(path: Path, height: int, width: int) -> Iterator[tuple[str, np.ndarray]]:
    def numbers(node: Any, *tags: str) -> list[float]:
        return [float(node.findtext(tag)) for tag in tags]

    tree = ElementTree.parse(path)
    stated = [float(tree.findtext(f"size/{side}") or 0) for side in ("height", "width")]
    if all(stated) and stated != [height, width]:
        raise ValueError(f"it is for an image of {stated[1]:g} × {stated[0]:g} px, but its image is {width} × {height}")
    for thing in tree.iterfind("object"):
        name = (thing.findtext("name") or "").strip() or "unnamed"
        if (turned := thing.find("robndbox")) is not None:
            x, y, across, down, angle = numbers(turned, "cx", "cy", "w", "h", "angle")
            yield name, shapes.box(x - across / 2, y - down / 2, across, down, np.degrees(angle))
        elif len(points := [float(n.text or "") for n in thing.iterfind("polygon//*") if n.tag[0] in "xy"]) >= 6:
            yield name, np.reshape(points, (-1, 2))
        else:
            left, top, right, bottom = numbers(thing.find("bndbox"), "xmin", "ymin", "xmax", "ymax")
            degrees = float(thing.findtext("attributes/attribute[name='rotation']/value") or 0)
            yield name, shapes.box(left, top, right - left, bottom - top, degrees)


def _require_images(strays: Sequence[Path]) -> None:
    if strays:
        raise InputError(f"{strays[0]}: these labels fit no one image by their name. Add the image, or remove them.")


def _source(pairs: list[tuple[Path, Path | None]], root: Path, read: _Read, category: str, files: list[Path]) -> Source:
    notes: list[str] = []

    def regions(picture: Path, label: Path | None) -> Iterator[Region]:
        if label is None:
            return iter(())
        with opened(picture) as file:
            is_turned = file.getexif().get(ExifTags.Base.Orientation, 1) > 4
            height, width = file.size if is_turned else file.size[::-1]
        drawn = defaultdict(list)
        try:
            for name, polygon in read(label, height, width):
                drawn[name, label].append(shapes.encode([polygon], height, width))
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, ElementTree.ParseError) as error:
            raise InputError(f"{label} cannot be read as boxes or polygons: {error}. Mend or remove it.") from None
        return shapes.regions(drawn, category, notes)

    samples = [
        Sample(
            path.relative_to(root).as_posix(),
            path,
            functools.partial(regions, path, label),
            files=(label,) if label else (),
        )
        for path, label in pairs
    ]
    return Source(samples, files, (category,), notes=notes)
