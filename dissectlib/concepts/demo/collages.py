"""Composing the demo's images. Each depends only on the seed and its own number."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

from dissectlib import cache
from dissectlib.concepts import colors
from dissectlib.concepts.building import Plan, write_set
from dissectlib.concepts.demo import backdrops
from dissectlib.concepts.demo.cutouts import OBJECTS, cut_out
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.tables import write_table

GROUPS = ("east", "west")
# The chance that an image with this object is in the first group. It is one half for images with no object.
SKEWS = {
    "cat": 0.9,
    "rocket": 0.85,
    "pagoda": 0.75,
    "coin": 0.6,
    "badge": 0.5,
    "helmet": 0.5,
    "flag": 0.4,
    "shuttle": 0.25,
    "flower": 0.15,
    "cup": 0.1,
}
_OBJECT_SHARE = 0.55
_BEHIND_OBJECTS = {"scene": 0.55, "plain": 0.2, "material": 0.2, "texture": 0.05}
_ALONE = {"texture": 0.68, "material": 0.2, "scene": 0.12}
_CHOICES = {"scene": backdrops.SCENES, "material": tuple(backdrops.MATERIALS), "texture": tuple(backdrops.TEXTURES)}


def demo_folder(seed: int, size: tuple[int, int], count: int) -> Path:
    """The demo set in the cache, generated if need be."""

    def fill(folder: Path) -> None:
        samples = [_sample(seed, number, max(size)) for number in range(count)]
        write_set(Plan([Source(samples, name="collage")], size, colors.fitted_table()), folder)
        skews = pd.DataFrame({"concept": list(SKEWS), "group": GROUPS[0], "planted_ratio": list(SKEWS.values())})
        write_table(skews, folder / "planted_skews.csv")

    return cache.entry("sets", ("demo", seed, size, count), fill)


def _sample(seed: int, number: int, size: int) -> Sample:
    rng = np.random.default_rng([seed, number, 0])
    thing = str(rng.choice(list(OBJECTS))) if rng.random() < _OBJECT_SHARE else ""
    odds = _BEHIND_OBJECTS if thing else _ALONE
    kind = str(rng.choice(list(odds), p=list(odds.values())))
    backdrop = str(rng.choice(_CHOICES.get(kind, ("",))))
    group = GROUPS[rng.random() >= SKEWS.get(thing, 0.5)]
    recipe = (seed, number, size, thing, kind, backdrop)
    return Sample(f"{number:05}", lambda: _compose(*recipe)[0], lambda: _compose(*recipe)[1], {"group": group})


@functools.lru_cache(maxsize=32)  # the builder asks for the picture, and then for its regions
def _compose(
    seed: int, number: int, size: int, thing: str, kind: str, backdrop: str
) -> tuple[Image.Image, list[Region]]:
    rng = np.random.default_rng([seed, number, 1])
    materials: dict[str, np.ndarray] = {}
    if kind == "scene":
        picture, materials = backdrops.scene(backdrop, size, rng)
    elif kind == "material":
        picture, materials = backdrops.material(backdrop, size, rng), {backdrop: np.ones((size, size), bool)}
    else:
        picture = backdrops.texture(backdrop, size, rng) if kind == "texture" else backdrops.plain(size, rng)

    regions, uncovered = [], np.ones((size, size), bool)
    if thing:
        layer, parts = _place(thing, size, rng)
        picture = Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")
        uncovered = np.asarray(layer)[..., 3] < 128
        regions.append(Region("object", (thing,), ~uncovered))
        regions += [Region("part", (part,), parts == code) for code, part in enumerate(OBJECTS[thing].parts, 1)]
    regions += [Region("material", (name,), mask & uncovered) for name, mask in materials.items()]
    if kind in ("scene", "texture"):
        regions.append(Region(kind, (backdrop,), uncovered if kind == "texture" else None))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Color):
        picture = enhancer(picture).enhance(rng.uniform(0.88, 1.12))
    return picture, regions


def _place(thing: str, size: int, rng: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """An object scaled, flipped, turned and moved at random: as a layer, and as a plane of its parts."""
    layers = cut_out(thing)
    scale = size * rng.uniform(0.5, 0.8) / max(layers[0].size)
    shape = (max(1, round(layers[0].width * scale)), max(1, round(layers[0].height * scale)))
    flip, angle, across, down = rng.random() < 0.5, rng.uniform(-25, 25), rng.random(), rng.random()
    placed = []
    for layer, resampling in zip(layers, (Image.Resampling.BICUBIC, Image.Resampling.NEAREST), strict=True):
        # One axis at a time: versions of Pillow differ in which they take first, and so in their rounding.
        layer = layer.resize((shape[0], layer.height), resampling).resize(shape, resampling)
        layer = layer.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else layer
        layer = layer.rotate(angle, resampling, expand=True)
        placed.append(Image.new(layer.mode, (size, size)))
        placed[-1].paste(layer, (round((size - layer.width) * across), round((size - layer.height) * down)))
    return placed[0], np.asarray(placed[1])
