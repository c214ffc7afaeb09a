"""Pictures of concepts, of units, and of where the two meet."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.loading import load_concepts
from dissectlib.concepts.names import plain
from dissectlib.dissection.given import dissect_maps
from dissectlib.dissection.result import Dissection
from dissectlib.labels import LabelTables
from dissectlib.maps.maps import Maps
from dissectlib.study.phrases import read_phrases
from dissectlib.views.charts import CATEGORY_COLORS, GREY, category_color, finished, in_order
from dissectlib.views.heat import one_map, require_source, strength
from dissectlib.views.pictures import Strip, check_scale, glow, heat, highlight, painted, scaled, sheet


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


def _overlap(image: np.ndarray, fired: np.ndarray, truth: np.ndarray, side: int = 148) -> tuple[Image.Image, str]:
    regions = {CATEGORY_COLORS["texture"]: fired, CATEGORY_COLORS["object"]: truth, "#ffffff": fired & truth}
    return painted(image, regions, side), f"{(fired & truth).sum():,} / {(fired | truth).sum():,} px"


def overlap_sheet(
    result: Dissection, maps: Any, unit: int, concept: str, concepts: ConceptSet, count: int
) -> Image.Image:
    """Only images that the IoU counts are shown."""
    concept = concept if concept in result.iou else concepts.find(concept)
    column = list(result.concept_table["name"]).index(concept)
    areas, category = result.counts.concept_areas[:, [column]].toarray()[:, 0], result.concept_table["category"][column]
    largest, top = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)], result.top.images[unit]
    counted = top[result.counts.present[top, result.counts.category[column]]]

    def tile(image: int) -> tuple[Image.Image, str]:
        fired = result.geometry.upsample(one_map(maps, image, unit)) > result.thresholds[unit]
        return _overlap(concepts.image(image), fired, concepts.masks(image).get(concept, np.zeros_like(fired)))

    heading = f"Unit {unit} and {plain(concept, category)}: IoU {result.iou[concept][unit]:.3f}. "
    heading += "Orange: the unit only. Blue: the concept only. White: both."
    left_out = f" ({len(top) - len(counted)} of the top {len(top)} have no {category} labels, and do not count)"
    titles = "On the unit's top images" + left_out * (len(counted) < len(top)), "On the images with most of the concept"
    strips = [Strip(title, list(map(tile, own[:count]))) for title, own in zip(titles, (counted, largest), strict=True)]
    return sheet(strips, heading=heading, least_width=720)


def show_method() -> Image.Image:
    """Draw the steps of Network Dissection, for a made-up unit that responds to purple, on the teaching set."""
    concepts = load_concepts("demo", count=100)
    purple = (np.exp(-np.square((concepts.image(i) - np.array([90, 40, 150])) / 50).sum(-1)) for i in range(100))
    maps = np.array([each.reshape(1, 14, 16, 14, 16).mean((2, 4)) for each in purple], np.float32)
    result, strips = dissect_maps(maps, concepts, quantile=0.02), list[Strip]()
    label, iou, threshold = result.units.loc[0, ["label", "iou", "threshold"]]
    for image, fired in zip(result.top.images[0, :2], result.top_masks(0), strict=False):
        pixels, truth = concepts.image(image), concepts.masks(image)[label]
        photograph = Image.fromarray(scaled(pixels, 180))
        tiles = [
            (photograph, "1. An image"),
            (heat(maps[int(image), 0], 0, 1.5 * threshold, photograph), "2. One unit's response"),
            (highlight(pixels, fired, 180), "3. Where it is strongest"),
            (highlight(pixels, truth, 180), f"4. What is marked {plain(label)}"),
            (_overlap(pixels, fired, truth, 180)[0], "5. Their overlap, in white"),
        ]
        strips.append(Strip("", tiles))
    heading = (
        f"Over all the images, this unit overlaps best with “{plain(label)}” (score {iou:.2f}), so that is its label."
    )
    return sheet(strips, heading=heading)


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
