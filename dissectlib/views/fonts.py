"""Fonts for names in any script. The figures' own font has Latin, Greek and Cyrillic, and little else."""

import functools
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

_OWN = str(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf")


@functools.cache
def _characters(path: str) -> frozenset[str]:
    with suppress(OSError, RuntimeError):
        if (font := FT2Font(path)).scalable:
            return frozenset(map(chr, font.get_charmap()))
    return frozenset()


@functools.cache
def _installed() -> list[str]:
    """Asked of the system itself, because Matplotlib's list misses a font that was installed since it was made."""
    return sorted(font_manager.findSystemFonts(), key=lambda path: ("Regular" not in path, "Sans" not in path, path))


def font_file(text: str) -> str:
    """A font that can draw this text. Where there is none, a warning says what to install."""
    wanted = {character for character in text if character.isprintable() and not character.isspace()}
    if not (missing := wanted - _characters(_OWN)):
        return _OWN
    if fitting := [path for path in _installed() if missing <= _characters(path)]:
        return next((path for path in fitting if wanted <= _characters(path)), fitting[0])
    warnings.warn(
        "Some names are in a script that no installed font can draw, so figures show boxes for them. Install Noto Sans "
        "for that script (on Debian: fonts-noto-core, or fonts-noto-cjk for Chinese, Japanese and Korean).",
        stacklevel=1,
    )
    return _OWN


def families(texts: Iterable[object]) -> list[str]:
    """The font families with which Matplotlib can draw all of these."""
    return [*matplotlib.rcParams["font.family"], *map(_family, sorted({font_file(str(x)) for x in texts} - {_OWN}))]


@functools.cache
def _family(path: str) -> str:
    font_manager.fontManager.addfont(path)
    return FT2Font(path).family_name
