"""Sources whose labels cover whole images, and sources with no labels."""

import functools
import re
from collections.abc import Sequence

from dissectlib.concepts.pictures import find_pictures
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.concepts.sources.arguments import Category, InputPath
from dissectlib.errors import InputError
from dissectlib.tables import read_lines


def _whole(category: str, names: Sequence[str]) -> list[Region]:
    return [Region(category, (name,)) for name in names]


def folders(root: InputPath, category: Category = "class") -> Source:
    """Each image is labelled by the folder below `root` that holds it. One that lies in `root` itself has no label."""
    samples = []
    for path in find_pictures(root):
        file = path.relative_to(root)
        samples.append(Sample(file.as_posix(), path, functools.partial(_whole, category, file.parts[:-1][:1])))
    return Source(samples, categories=(category,))


def dtd(root: InputPath, category: Category = "texture") -> Source:
    """The textures on disk, with all their joint attributes; without that list, with their folders' names."""
    images, listing = root / "images", root / "labels" / "labels_joint_anno.txt"
    if not listing.exists():
        return folders(images, category)
    attributes = {file: names for file, *names in (re.split(r"[\s,;]+", line) for line in read_lines(listing))}
    samples = []
    for path in find_pictures(images):
        if (file := path.relative_to(images).as_posix()) not in attributes:
            raise InputError(f"{listing} does not list {file}. Add its line, or remove the image.")
        samples.append(Sample(file, path, functools.partial(_whole, category, attributes[file])))
    return Source(samples, [listing], (category,), published=True)
