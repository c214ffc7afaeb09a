"""What a source hands to the builder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dissectlib.concepts.pictures import Levels


class Region(NamedTuple):
    """A source's label and where it lies in one image."""

    category: str
    names: tuple[str, ...]  # synonyms, the usual one first
    mask: np.ndarray | None = None  # boolean at the picture's size; None for the whole image
    file: Path | None = None  # where the mask came from, for messages


@dataclass(frozen=True)
class Sample:
    """One image. Nothing is decoded until the builder asks."""

    file: str  # its name within the source, with forward slashes
    picture: Path | Callable[[], Image.Image]
    regions: Callable[[], Iterable[Region]] = tuple
    facts: dict[str, str] = field(default_factory=dict)  # for metadata.csv
    files: tuple[Path, ...] = ()  # that hold its labels and no other image's
    annotations: int = 0  # how many there are, if several may make one region


@dataclass(frozen=True)
class Source:
    samples: list[Sample]
    files: list[Path] = field(default_factory=list)  # all that it reads besides the samples' own files
    categories: tuple[str, ...] = ()  # those that `exhaustive` speaks for
    name: str = ""
    settings: str = ""  # its entry in the recipe, paths aside
    exhaustive: bool = False
    white: int = 0  # the white level of 16-bit images; 0 to find it
    masks_follow: str = "viewer"  # or "file": the frame in which masks of EXIF-rotated photographs were drawn
    scaled_masks: bool = False  # masks may have another size than their pictures
    settled_names: bool = False  # the names are a finished set's, and no rule rewrites them
    published: bool = False  # the names are those of a public set, for which the built-in rules were written
    levels: Levels | None = None  # found by the build
    unused: tuple[str, ...] = ()  # names that the source lists, but gives to nothing
    notes: list[str] = field(default_factory=list)  # a sentence for each value that reading changes or leaves out
