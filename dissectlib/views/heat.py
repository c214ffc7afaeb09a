"""Units as heat maps, for where a mask would be empty or say nothing, and units found by a phrase."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd
from PIL import Image

from dissectlib.counting.blocks import read_block
from dissectlib.dissection.result import Dissection
from dissectlib.errors import InputError
from dissectlib.maps.maps import Maps
from dissectlib.naming.names import search_units
from dissectlib.sampling import unit_numbers
from dissectlib.views.controls import Explorer
from dissectlib.views.pictures import Strip, check_scale, glow, sheet
from dissectlib.words.encoder import SIGLIP


def strength(maps: Maps, image: int, unit: int, size: tuple[int, int]) -> np.ndarray:
    """One map at this size, from 0 at its lowest to 1 at its highest. A flat map is 1 everywhere."""
    grid = maps[int(image), unit]
    return maps.geometry(size).upsample((grid - grid.min()) / np.ptp(grid) if np.ptp(grid) else grid * 0 + 1).clip(0, 1)


def one_map(maps: Any, image: int, unit: int) -> np.ndarray:
    """From anything that can be sliced by image."""
    return np.atleast_2d(read_block(maps, range(image, image + 1))[0, unit])


def require_source(maps: Any, result: Dissection) -> None:
    unit = int(np.argmax(result.top.peaks[:, 0]))
    if maps is not None and not (
        tuple(maps.shape[:2]) == (result.counts.images, result.counts.units)
        and np.isclose(one_map(maps, result.top.images[unit, 0], unit).max(), result.top.peaks[unit, 0], rtol=0.01)
    ):
        raise InputError(
            f"These are not the maps that {result.layer} was dissected from. Give those, or dissect these."
        )


def show_heat_maps(
    maps: Maps,
    units: Sequence[int],
    *,
    names: pd.DataFrame | None = None,
    titles: Sequence[str] = (),
    heading: str = "",
    images: int = 4,
    columns: int = 2,
    scale: int = 1,
) -> Image.Image:
    """Draw the images on which some units are most active on average, each brightest where the unit is.

    Args:
        maps: The `Maps` of the units' layer.
        units: The units' numbers.
        names: The table of `name_units`, for the titles. A unit that is not explained is shown as unnamed.
        titles: A title for each unit, in place of those.
        heading: A line above them all.
        images: The number of images for each unit.
        columns: The number of units side by side.
        scale: How many times as many pixels to draw in each direction. 3 is enough for print.
    """
    check_scale(scale)

    def title(unit: int) -> str:
        if names is None:
            return f"{maps.layer} unit {unit}"
        phrase, held_out, chance, explained = names.loc[unit, ["phrase", "held_out", "chance", "explained"]]
        return f"unit {unit}: {phrase if explained else 'unnamed'} (r = {held_out:.2f}, chance {chance:.2f})"

    chosen, strips = unit_numbers(units, maps.shape[1], maps.layer).tolist() if len(units) else [], []
    for unit, text in zip(chosen, list(titles) or map(title, chosen), strict=True):
        top = np.argsort(-maps.means[:, unit], kind="stable")[:images]
        strips.append(
            Strip(text, [glow(maps.concepts.image(i), strength(maps, i, unit, (56, 56)), 112 * scale) for i in top])
        )
    return sheet(strips, columns=columns, heading=heading, scale=scale)


def phrase_finder(maps: Maps, *, phrase: str = "stripes", encoder: str | Path = SIGLIP) -> Explorer:
    """Type any phrase and press Enter, to see the units that answer to it.

    Args:
        maps: The `Maps` of a layer.
        phrase: The phrase to start with.
        encoder: The name or folder of a CLIP or SigLIP model on Hugging Face.
    """

    def draw(phrase: str) -> Image.Image:
        if not phrase.strip():
            raise InputError("Type a phrase, and press Enter.")
        found = search_units(maps, phrase, encoder=encoder)
        best = found[found["answers"]].head(6)
        heading = (
            f"{found['answers'].sum()} units answer to “{phrase}” beyond chance (r = {found['chance'].iloc[0]:.2f})"
        )
        titles = [f"unit {unit}: r = {correlation:.2f}" for unit, correlation in best["correlation"].items()]
        return show_heat_maps(maps, list(best.index), titles=titles, heading=heading)

    return Explorer("Phrase finder", draw, phrase=ipywidgets.Text(phrase, continuous_update=False))
