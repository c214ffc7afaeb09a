"""The 11 basic colour names of van de Weijer, Schmid, Verbeek and Larlus (2009).

Broden names colours through a learned 32 × 32 × 32 table, which is not ours to ship. The default table comes from a
linear model on CIELAB terms, fitted to agree with it (scripts/fit_colors.py).
"""

import functools
from pathlib import Path

import numpy as np

from dissectlib.errors import InputError

# In the order of the values in Broden's table.
NAMES = ("black", "blue", "brown", "grey", "green", "orange", "pink", "purple", "red", "white", "yellow")
WEIGHTS = Path(__file__).with_name("colors.txt")


def cell_terms() -> np.ndarray:
    """The model's inputs at the centre of each of the table's cells."""
    from skimage.color import rgb2lab

    centres = (np.indices((32, 32, 32)).reshape(3, -1).T * 8 + 3.5) / 255
    light, a, b = (rgb2lab(centres) / 50 - (1, 0, 0)).T
    chroma, hue = np.hypot(a, b), np.arctan2(b, a)
    terms = [np.ones_like(light), light, light**2, a, b, chroma, np.sqrt(chroma), light * a, light * b, light * chroma]
    return np.stack([*terms, chroma * np.cos(2 * hue), chroma * np.sin(2 * hue)], axis=1)


@functools.cache
def fitted_table() -> np.ndarray:
    return (cell_terms() @ np.loadtxt(WEIGHTS).T).argmax(1).astype(np.uint8).reshape(32, 32, 32)


def read_color_table(path: Path) -> np.ndarray:
    """Broden's own w2color.npy."""
    try:
        table = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError):
        table = None
    if not isinstance(table, np.ndarray) or table.shape != (32, 32, 32) or not np.isin(table, range(11)).all():
        raise InputError(f"{path} is missing or is not Broden's w2color.npy (32 × 32 × 32 values from 0 to 10).")
    return table.astype(np.uint8)


def name_colors(pixels: np.ndarray, table: np.ndarray) -> np.ndarray:
    """For each RGB pixel, the place of its name in NAMES."""
    return table[pixels[..., 0] >> 3, pixels[..., 1] >> 3, pixels[..., 2] >> 3]
