"""Pictures of concepts, of units, and of where the two meet."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.names import plain
from dissectlib.dissection.geometry import Axis, upsample
from dissectlib.dissection.result import Dissection
from dissectlib.views.charts import CATEGORY_COLORS, GREY, category_color, in_order
from dissectlib.views.pictures import Strip, highlight, painted, sheet


def show_samples(concepts: ConceptSet, *, count: int = 8, seed: int = 0) -> Image.Image:
    """For each category, `count` of its concepts, each on an image where it is large."""
    rng, strips = np.random.default_rng(seed), []
    areas = concepts.areas
    for category in in_order(list(areas["category"].unique())):
        own, tiles = areas[areas["category"] == category], []
        for name in rng.permutation(own["concept"].unique())[:count]:
            image = rng.choice(own[own["concept"] == name].nlargest(10, "pixels")["image"])
            tiles.append((highlight(concepts.image(image), concepts.masks(image)[name]), plain(name)))
        strips.append(Strip(category, tiles, category_color(category)))
    return sheet(strips)


def unit_strip(
    result: Dissection,
    units: pd.DataFrame,
    unit: int,
    concepts: ConceptSet,
    count: int,
    title: str = "",
    side: int = 112,
) -> Strip:
    masks = result.top_masks(unit)[:count]
    tiles = [
        highlight(concepts.image(image), mask, side)
        for image, mask in zip(result._top.images[unit], masks, strict=False)
    ]
    label, category, iou, _ = units.loc[unit]
    if pd.isna(label):
        return Strip(title or f"{result.layer} unit {unit}: no label", tiles, GREY)
    return Strip(
        title or f"{result.layer} unit {unit}: {plain(label)} ({category}), IoU {iou:.3f}",
        tiles,
        category_color(category),
    )


def show_units(
    units: Sequence[tuple[Dissection, int]],
    *,
    concepts: ConceptSet | None = None,
    titles: Sequence[str] = (),
    heading: str = "",
    images: int = 4,
    columns: int = 2,
) -> Image.Image:
    """The top images of each (result, unit), lit where it fires. `titles` replace the labels."""
    known = {result: (result.units, result._photographs(concepts)) for result in {result for result, _ in units}}
    named = zip(units, list(titles) or [""] * len(units), strict=True)
    strips = [unit_strip(r, known[r][0], int(unit), known[r][1], images, title) for (r, unit), title in named]
    return sheet(strips, columns=columns, heading=heading)


def overlap_sheet(
    result: Dissection, maps: Any, unit: int, concept: str, concepts: ConceptSet, count: int
) -> Image.Image:
    concept = concepts.find(concept)
    column = list(result._concepts["name"]).index(concept)
    rows, columns = (Axis(*axis) for axis in result.settings["geometry"])
    largest = np.argsort(-result._counts.truths[:, [column]].toarray()[:, 0], kind="stable")

    def tile(image: int) -> tuple[Image.Image, str]:
        fired = upsample(maps[image][unit], (rows, columns)) > result._thresholds[unit]
        truth = concepts.masks(image).get(concept, np.zeros_like(fired))
        regions = {CATEGORY_COLORS["texture"]: fired, CATEGORY_COLORS["object"]: truth, "#ffffff": fired & truth}
        return painted(concepts.image(image), regions, 148), f"{(fired & truth).sum():,} / {(fired | truth).sum():,} px"

    tiles = [[tile(image) for image in images[:count]] for images in (result._top.images[result._unit(unit)], largest)]
    key = "Orange: the unit only. Blue: the concept only. White: both."
    first = f"Unit {unit} and {plain(concept)}: IoU {result._iou[unit, column]:.3f}. On the unit's top images. {key}"
    return sheet([Strip(first, tiles[0]), Strip("On the images with most of the concept", tiles[1])])


def show_grids(grids: Mapping[str, np.ndarray]) -> Figure:
    """Small arrays side by side, with their values written in: for cases worked by hand."""
    figure = Figure(figsize=(2.3 * len(grids), 2.6), layout="constrained")
    for axes, (title, grid) in zip(figure.subplots(1, len(grids), squeeze=False)[0], grids.items(), strict=True):
        values = np.asarray(grid, float)
        top = max(values.max(), 1e-9)
        axes.pcolormesh(
            values, cmap="Blues", vmin=min(0, values.min()), vmax=1.15 * top, edgecolor="#d5dbe1", linewidth=0.5
        )
        for (y, x), value in np.ndenumerate(values if np.asarray(grid).dtype != bool else []):
            color = "white" if value > 0.6 * top else "black"
            axes.text(
                x + 0.5,
                y + 0.5,
                f"{value:.2g}",
                ha="center",
                va="center",
                color=color,
                fontsize=min(10, 50 / len(values)),
            )
        axes.set(xticks=[], yticks=[], aspect=1, ylim=(len(values), 0))
        axes.set_title(title, fontsize=10)
    return figure
