"""What the demo's objects lie on: scenes, materials, textures and plain colour."""

import colorsys
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageOps

from dissectlib.concepts.demo.cutouts import photograph

Box = tuple[int, int, int, int]

# A photograph, the box that crops come from, and a tint for those that are grey.
MATERIALS: dict[str, tuple[str, Box, str | None]] = {
    "brick": ("brick", (0, 0, 512, 512), "#a8502f"),
    "grass": ("grass", (0, 0, 512, 512), "#5b8f35"),
    "gravel": ("gravel", (0, 0, 512, 512), "#8d867a"),
    "wood": ("coffee", (480, 0, 600, 330), None),
    "fur": ("chelsea", (105, 0, 320, 84), None),
    "foliage": ("china", (375, 320, 640, 427), None),
    "fabric": ("astronaut", (48, 270, 132, 470), None),
}
PHOTOGRAPHED_SCENES: dict[str, tuple[str, Box]] = {
    "space": ("hubble_deep_field", (0, 0, 700, 700)),
    "lake": ("china", (372, 130, 640, 427)),
    "dusk": ("rocket", (340, 110, 640, 427)),
    "garden": ("flower", (450, 0, 640, 427)),
}
# What stands above the horizon, and what lies below it.
COMPOSED_SCENES = {"meadow": ("sky", "grass"), "courtyard": ("brick", "gravel")}
SCENES = (*PHOTOGRAPHED_SCENES, *COMPOSED_SCENES)


def _wave(t: np.ndarray) -> np.ndarray:
    return np.abs(t % 1 - 0.5) * 2


def _noise(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    waves = rng.normal(size=(12, 3))
    return sum(np.sin(a * x + b * y + 3 * phase) for a, b, phase in waves) / np.sqrt(6)


def _cell_edges(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The distance to the nearest border between random cells."""
    jitter = rng.random((16, 16, 2))
    distances = []
    for down, across in np.ndindex(3, 3):
        row, column = np.floor(y).astype(int) + down - 1, np.floor(x).astype(int) + across - 1
        offset = jitter[row % 16, column % 16]
        distances.append(np.hypot(column + offset[..., 0] - x, row + offset[..., 1] - y))
    first, second = np.sort(distances, axis=0)[:2]
    return second - first


def _hexagon_edges(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    def reach(shift: float) -> np.ndarray:
        across, down = _wave(x + shift) / 2, _wave(y / 3**0.5 + shift) * 3**0.5 / 2
        return np.maximum(across, across / 2 + down * 3**0.5 / 2)

    return np.minimum(reach(0), reach(0.5))


# The share of ink at each point; x and y count periods of the pattern.
TEXTURES: dict[str, Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]] = {
    "striped": lambda x, y, rng: (_wave(x * 1.5) - 0.5) * 8 + 0.5,
    "dotted": lambda x, y, rng: (0.55 - np.hypot(_wave(x), _wave(y))) * 12,
    "checkered": lambda x, y, rng: np.sin(x * np.pi) * np.sin(y * np.pi) * 30 + 0.5,
    "grid": lambda x, y, rng: (0.2 - np.minimum(_wave(x), _wave(y))) * 12,
    "zigzag": lambda x, y, rng: (_wave(y + 0.8 * _wave(x / 1.4)) - 0.5) * 8 + 0.5,
    "wavy": lambda x, y, rng: (_wave(y * 1.6 + 0.6 * np.sin(x * 2.6)) - 0.5) * 4 + 0.5,
    "spiral": lambda x, y, rng: (_wave(np.hypot(x, y) * 1.3 + np.arctan2(y, x) / np.pi) - 0.5) * 8 + 0.5,
    "honeycomb": lambda x, y, rng: (_hexagon_edges(x / 1.2, y / 1.2) - 0.41) * 25,
    "plaid": lambda x, y, rng: sum((_wave(t / 2) > 0.55) * 0.35 + (_wave(t / 2) < 0.08) * 0.5 for t in (x, y)) + 0 * x,
    "woven": lambda x, y, rng: np.where((np.floor(x) + np.floor(y)) % 2, _wave(3 * x), _wave(3 * y)),
    "scaly": lambda x, y, rng: np.hypot(_wave(x + np.floor(y * 1.6) / 2) / 2, y * 1.6 % 1 * 0.62) * 2 % 1.1,
    "marbled": lambda x, y, rng: _wave(x / 2 + 0.7 * _noise(x, y, rng) + 0.1 * _noise(4 * x, 4 * y, rng)) ** 3,
    "cracked": lambda x, y, rng: 1.3 - _cell_edges(x / 1.2, y / 1.2, rng) * 14,
    "speckled": lambda x, y, rng: (_noise(14 * x, 14 * y, rng) - 1.1) * 4,
    "blotchy": lambda x, y, rng: (_noise(2.5 * x, 2.5 * y, rng) - 0.3) * 5,
    "starry": lambda x, y, rng: (
        (
            0.55
            + 0.25 * np.cos(5 * np.arctan2(y / 1.5 % 1 - 0.5, x / 1.5 % 1 - 0.5))
            - np.hypot(_wave(x / 1.5), _wave(y / 1.5))
        )
        * 14
    ),
}


def _color(hue: float, lightness: float, saturation: float) -> np.ndarray:
    return np.array(colorsys.hls_to_rgb(hue % 1, lightness, saturation)) * 255


def _blend(paper: np.ndarray, ink: np.ndarray, share: np.ndarray) -> Image.Image:
    return Image.fromarray((paper + (ink - paper) * np.clip(share, 0, 1)[..., None]).astype(np.uint8))


def plain(size: int, rng: np.random.Generator) -> Image.Image:
    hue, lightness = rng.random(), rng.uniform(0.45, 0.85)
    slope = np.linspace(0, 1, size)[:, None].repeat(size, 1)
    return _blend(_color(hue, lightness + 0.08, 0.55), _color(hue + 0.04, lightness - 0.08, 0.55), slope)


def texture(name: str, size: int, rng: np.random.Generator) -> Image.Image:
    down, across = (np.indices((size, size), np.float32) / size - rng.uniform(0.3, 0.7, (2, 1, 1))) * rng.uniform(5, 10)
    angle = rng.uniform(0, np.pi) if name == "striped" else rng.normal(0, 0.25)
    x, y = across * np.cos(angle) + down * np.sin(angle), down * np.cos(angle) - across * np.sin(angle)
    hue = rng.random()
    light = _color(hue, rng.uniform(0.72, 0.93), rng.uniform(0.3, 0.8))
    dark = _color(hue + rng.normal(0, 0.12), rng.uniform(0.15, 0.45), rng.uniform(0.3, 0.85))
    paper, ink = (light, dark) if rng.random() < 0.65 else (dark, light)
    return _blend(paper, ink, TEXTURES[name](x, y, rng))


def _crop(name: str, box: Box, size: int, rng: np.random.Generator, least: float) -> Image.Image:
    left, top, right, bottom = box
    side = min(right - left, bottom - top) * rng.uniform(least, 1)
    x, y = rng.uniform(left, right - side), rng.uniform(top, bottom - side)
    picture = photograph(name).resize((size, size), Image.Resampling.BICUBIC, (x, y, x + side, y + side))
    return ImageOps.mirror(picture) if rng.random() < 0.5 else picture


def material(name: str, size: int, rng: np.random.Generator) -> Image.Image:
    source, box, tint = MATERIALS[name]
    picture = _crop(source, box, size, rng, 0.4 if tint else 0.8)
    return ImageOps.colorize(picture.convert("L"), "black", "white", tint) if tint else picture


def scene(name: str, size: int, rng: np.random.Generator) -> tuple[Image.Image, dict[str, np.ndarray]]:
    """A scene, and the masks of the materials in it."""
    if name in PHOTOGRAPHED_SCENES:
        return _crop(*PHOTOGRAPHED_SCENES[name], size, rng, 0.7), {}
    above, below = COMPOSED_SCENES[name]
    y, x = np.indices((size, size)) / size
    hills = 0.05 * np.sin(x * rng.uniform(3, 7) + rng.uniform(0, 7)) if above == "sky" else 0
    ground = y > rng.uniform(0.4, 0.65) + hills
    if above == "sky":
        clouds = y * 1.2 + 0.25 * _noise(4 * x, 12 * y, rng)
        top, masks = _blend(_color(0.58, 0.6, 0.75), _color(0.58, 0.96, 0.6), clouds), {below: ground}
    else:
        top, masks = material(above, size, rng), {above: ~ground, below: ground}
    return Image.composite(material(below, size, rng), top, Image.fromarray(ground)), masks
