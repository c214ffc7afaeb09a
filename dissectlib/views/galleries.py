"""Pictures of concepts, of units, and of where the two meet."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.names import plain
from dissectlib.dissection.result import Dissection
from dissectlib.labels import LabelTables
from dissectlib.maps.maps import Maps
from dissectlib.study.phrases import read_phrases
from dissectlib.views.charts import CATEGORY_COLORS, GREY, category_color, finished, in_order
from dissectlib.views.heat import require_source, strength
from dissectlib.views.pictures import Strip, check_scale, glow, highlight, painted, sheet


def show_samples(concepts: ConceptSet, *, count: int = 8, seed: int = 0, scale: int = 1) -> Image.Image:
    """Draw some concepts of each category, each on an image where it is large.

    Args:
        concepts: The `ConceptSet`.
        count: The number of concepts in each category.
        seed: For choosing them.
        scale: How many times as many pixels to draw in each direction. 3 is enough for print.
    """
    check_scale(scale)
    rng, strips = np.random.default_rng(seed), []
    areas = concepts.areas
    for category in in_order(list(areas["category"].unique())):
        own, tiles = areas[areas["category"] == category], []
        for name in rng.permutation(own["concept"].unique())[:count]:
            image = rng.choice(own[own["concept"] == name].nlargest(10, "pixels")["image"])
            tiles.append(
                (highlight(concepts.image(image), concepts.masks(image)[name], 112 * scale), plain(name, category))
            )
        strips.append(Strip(category, tiles, category_color(category)))
    return sheet(strips, scale=scale)


def unit_strip(
    result: Dissection,
    units: pd.DataFrame,
    unit: int,
    concepts: ConceptSet,
    count: int,
    title: str = "",
    side: int = 112,
    maps: Maps | None = None,
) -> Strip:
    masks = result.top_masks(unit)[:count]
    tiles = [
        highlight(concepts.image(image), mask, side)
        if maps is None or mask.any() != mask.all()
        else glow(concepts.image(image), strength(maps, image, unit, (56, 56)), side)
        for image, mask in zip(result.top.images[unit], masks, strict=False)
    ]
    label, category, iou = units.loc[unit, ["label", "category", "iou"]]
    if pd.isna(label):
        return Strip(title or f"{result.layer} unit {unit}: no label", tiles, GREY)
    return Strip(
        title or f"{result.layer} unit {unit}: {plain(label, category)} ({category}), IoU {iou:.3f}",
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
    labels: LabelTables = (),
    maps: Maps | None = None,
    scale: int = 1,
) -> Image.Image:
    """Draw the top images of some units, lit where the unit fires.

    Args:
        units: Pairs of a `Dissection` and the number of one of its units.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
        titles: A title for each unit, in place of its label.
        heading: A line above them all.
        images: The number of images for each unit, up to 15.
        columns: The number of units side by side.
        labels: Tables of labels, as for `read_labels`. Each unit is then titled with what their sources call it.
        maps: The `Maps` that the result came from. An empty or a full mask then gives way to a heat map.
        scale: How many times as many pixels to draw in each direction. 3 is enough for print.
    """
    check_scale(scale)
    for result in dict(units) if maps else ():
        require_source(maps, result)
    known = {result: (result.units, result.photographs(concepts)) for result in dict(units)}
    said = read_phrases(labels, list(known))

    def title(result: Dissection, unit: int) -> str:
        own = said[(said["result"] == list(known).index(result)) & (said["unit"] == unit)]
        phrases = "; ".join(own["phrase"] + " (" + own["source"] + ")") if len(own) else "no label"
        return f"{result.layer} unit {unit}: {phrases}" if len(said) else ""

    named = zip(units, list(titles) or [title(*each) for each in units], strict=True)
    strips = [
        unit_strip(r, known[r][0], int(unit), known[r][1], images, title, 112 * scale, maps)
        for (r, unit), title in named
    ]
    return sheet(strips, columns=columns, heading=heading, scale=scale)


def overlap_sheet(
    result: Dissection, maps: Any, unit: int, concept: str, concepts: ConceptSet, count: int
) -> Image.Image:
    concept = concepts.find(concept)
    column = list(result.concept_table["name"]).index(concept)
    largest = np.argsort(-result.counts.concept_areas[:, [column]].toarray()[:, 0], kind="stable")

    def tile(image: int) -> tuple[Image.Image, str]:
        fired = result.geometry.upsample(maps[image][unit]) > result.thresholds[unit]
        truth = concepts.masks(image).get(concept, np.zeros_like(fired))
        regions = {CATEGORY_COLORS["texture"]: fired, CATEGORY_COLORS["object"]: truth, "#ffffff": fired & truth}
        return painted(concepts.image(image), regions, 148), f"{(fired & truth).sum():,} / {(fired | truth).sum():,} px"

    tiles = [[tile(image) for image in images[:count]] for images in (result.top_images(unit)["image"], largest)]
    key = "Orange: the unit only. Blue: the concept only. White: both."
    shown = plain(concept, result.concept_table["category"][column])
    first = f"Unit {unit} and {shown}: IoU {result.iou[concept][unit]:.3f}. On the unit's top images. {key}"
    return sheet([Strip(first, tiles[0]), Strip("On the images with most of the concept", tiles[1])])


def show_grids(grids: Mapping[str, np.ndarray], *, ax: Axes | Sequence[Axes] | None = None) -> Figure:
    """Draw small arrays side by side with their values written in, for cases that are worked by hand.

    Args:
        grids: Arrays of shape (height, width), by title.
        ax: Matplotlib axes for each array, or one that they share. By default, those of a new figure.
    """
    count = len(grids)
    if isinstance(ax, Axes):
        ax.set_axis_off()
        ax = [ax.inset_axes((place / count, 0, 0.9 / count, 1)) for place in range(count)]
    new = Figure(figsize=(2.3 * count, 2.6), layout="constrained")
    for axes, (title, grid) in zip(
        new.subplots(1, count, squeeze=False)[0] if ax is None else ax, grids.items(), strict=True
    ):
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
    cells = [
        (title, *place, value) for title, grid in grids.items() for place, value in np.ndenumerate(1 * np.asarray(grid))
    ]
    return finished(axes, pd.DataFrame(cells, columns=["grid", "row", "column", "value"]))
