"""The notebooks' interactive views."""

import functools
from collections.abc import Mapping
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd
from PIL import Image

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.names import plain, resolve
from dissectlib.counting.blocks import blockwise
from dissectlib.counting.thresholds import rank_of_threshold
from dissectlib.dissection.given import maps_geometry
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import CUT, check_cut
from dissectlib.errors import InputError, nearest
from dissectlib.maps.rotation import Rotation
from dissectlib.views.charts import GREY, category_color, in_order
from dissectlib.views.controls import Explorer, Pager, choice, slider
from dissectlib.views.galleries import overlap_sheet, unit_strip
from dissectlib.views.heat import require_source
from dissectlib.views.pictures import Strip, heat, highlight, scaled, sheet


def _threshold(values: np.ndarray, quantile: float) -> float:
    rank = rank_of_threshold(quantile, values.size)
    return float(np.partition(values, -rank, axis=None)[-rank])


def _own_sets(results: Mapping[str, Dissection], concepts: ConceptSet | None) -> dict[str, ConceptSet]:
    """The set that each result was computed on. The one that is given must be that of some result."""
    marks = {name: str(result.settings["data"]["fingerprint"]) for name, result in results.items()}
    is_used = isinstance(concepts, ConceptSet) and concepts.fingerprint() in marks.values()
    sets = {concepts.fingerprint(): concepts} if concepts and is_used else {}
    for name, mark in marks.items():
        if mark not in sets:
            sets[mark] = results[name].photographs(None if is_used else concepts)
    return {name: sets[mark] for name, mark in marks.items()}


def concept_browser(concepts: ConceptSet) -> Explorer:
    """Browse a set's concepts and their masks.

    Args:
        concepts: The `ConceptSet`.
    """
    areas = concepts.areas
    names = areas.drop_duplicates("concept").sort_values("concept").set_index("concept")["category"]
    options = [(f"{plain(n, c)} ({c})", n) for c in in_order(list(names.unique())) for n in names.index[names == c]]
    pager = Pager()

    def draw(concept: str | None, page: int) -> Image.Image:
        images = areas.loc[areas["concept"] == concept, "image"]
        if concept is None:
            return sheet([], heading=f"{concepts.name} has no concepts.")
        tiles = [
            (highlight(concepts.image(i), concepts.masks(i)[concept], 148), f"image {i}") for i in pager.rows(images)
        ]
        title = f"{plain(concept, names[concept])}: in {len(images):,} images"
        return sheet([Strip(title, tiles, category_color(names[concept]))])

    return Explorer("Concept browser", draw, concept=choice(options), page=pager)


def threshold_explorer(maps: Any, concepts: ConceptSet, *, unit: int = 0, quantile: float = 0.005) -> Explorer:
    """Pick a unit and one of its top images, and see its mask change as you drag the quantile.

    Args:
        maps: `Maps`, or an array of shape (image, unit, height, width).
        concepts: The `ConceptSet` of those images.
        unit: The unit shown at first.
        quantile: The share of its activations that lie above the threshold at first.
    """
    geometry = maps_geometry(maps, concepts.mask_size)
    own = functools.lru_cache(1)(lambda unit: blockwise(maps, lambda block: block[:, unit]))

    def draw(unit: int, rank: int, quantile: float) -> Image.Image:
        values = own(unit)
        position = int(np.argsort(-values.max((1, 2)), kind="stable")[rank - 1])
        image, threshold = concepts.image(position), _threshold(values, quantile)
        photograph, mask = Image.fromarray(scaled(image, 224)), geometry.upsample(values[position]) > threshold
        tiles = [
            (photograph, f"image {position}"),
            (
                heat(values[position], values.min(), values.max(), photograph),
                f"its map, peaking at {values[position].max():.3g}",
            ),
            (highlight(image, mask, 224), f"above T: {mask.mean():.1%} of the image"),
        ]
        above = (values > threshold).mean()
        ties = f" ({quantile:.2%} were asked for, but many equal T)" * bool(
            (values == threshold).sum() > 1 and above < 0.98 * quantile
        )
        return sheet(
            [Strip(f"Unit {unit}: {above:.2%} of its activations lie above T = {threshold:.3g}{ties}", tiles)],
            least_width=720,
        )

    share = ipywidgets.FloatLogSlider(quantile, min=-4, max=-0.3, step=0.05, readout_format=".4f")
    return Explorer(
        "Threshold explorer", draw, unit=slider(maps.shape[1], unit), rank=slider(len(concepts), 1, 1), quantile=share
    )


def overlap_explorer(result: Dissection, maps: Any, *, concepts: ConceptSet | None = None) -> Explorer:
    """Paint the intersection and the union of any unit with any concept.

    Args:
        result: A `Dissection`.
        maps: The maps that it was made from, as `Maps` or an array.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
    """
    require_source(maps, result)
    photographs, best = result.photographs(concepts), result.iou.to_numpy().argmax(1)
    names = list(result.concept_table["name"])

    def draw(unit: int, concept: str) -> Image.Image:
        return overlap_sheet(result, maps, unit, concept or names[best[unit]], photographs, 6)

    options = [("the unit's label", ""), *((name, name) for name in sorted(names))]
    return Explorer(
        "Overlap explorer", draw, unit=slider(len(best), result.units["iou"].idxmax()), concept=choice(options)
    )


def unit_browser(
    results: Mapping[str, Dissection], *, concepts: ConceptSet | None = None, cut: float = CUT
) -> Explorer:
    """Search and filter the units of some layers, and move the IoU cut.

    Args:
        results: `Dissection`s, by the name of their layer.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
        cut: The IoU above which a unit is a detector, from 0 to 1.
    """
    check_cut(cut)
    sets = _own_sets(results, concepts)
    known = {name: (result.units, sets[name]) for name, result in results.items()}
    pager = Pager()

    def draw(layer: str, search: str, category: str, cut: float, page: int) -> Image.Image:
        units, photographs = known[layer]
        wanted = search.strip().lower()
        fits = [
            wanted in plain(label, "").lower() or wanted == str(unit)
            for unit, label in units["label"].fillna("").items()
        ]
        found = units[np.array(fits) & (units["iou"] > cut) & ((units["category"] == category) | (category == "all"))]
        shown = pager.rows(found.sort_values("iou", ascending=False)).index
        strips = [unit_strip(results[layer], units, unit, photographs, 4) for unit in shown]
        return sheet(strips, columns=2, heading=f"{len(found):,} of {len(units):,} units match")

    categories = ["all", *in_order([name for result in results.values() for name in result.categories])]
    return Explorer(
        "Unit browser",
        draw,
        layer=choice(results, list(results)[-1]),
        search=ipywidgets.Text(placeholder="a label, or a unit's number"),
        category=choice(categories),
        cut=ipywidgets.FloatSlider(cut, min=0, max=max(0.4, cut), step=0.001, readout_format=".3f"),
        page=pager,
    )


def rotation_explorer(
    maps: Any, rotation: Rotation, concepts: ConceptSet, *, unit: int = 0, quantile: float = 0.005
) -> Explorer:
    """See a unit's top images change as you drag α, the fraction of a rotation.

    Args:
        maps: `Maps`, or an array of shape (image, unit, height, width).
        rotation: A `Rotation` of as many units.
        concepts: The `ConceptSet` of those images.
        unit: The unit shown at first.
        quantile: The share of its activations that lie above the threshold.
    """
    geometry = maps_geometry(maps, concepts.mask_size)

    def draw(unit: int, alpha: float) -> Image.Image:
        row = rotation.power(alpha)[unit].astype(np.float32)
        values = blockwise(
            maps, lambda block: (row @ block.reshape(len(block), len(row), -1)).reshape(-1, *block.shape[2:])
        )
        threshold, images = _threshold(values, quantile), np.argsort(-values.max((1, 2)), kind="stable")[:8]
        tiles = [highlight(concepts.image(image), geometry.upsample(values[image]) > threshold) for image in images]
        return sheet([Strip(f"Unit {unit} at α = {alpha:.2f}: cosine {row[unit]:.2f} with its original axis", tiles)])

    alpha = ipywidgets.FloatSlider(0, min=0, max=1, step=0.05, description="α")
    return Explorer("Rotation explorer", draw, unit=slider(maps.shape[1], unit), alpha=alpha)


def detector_finder(
    results: Mapping[str, Dissection],
    *,
    concept: str | None = None,
    concepts: ConceptSet | None = None,
    cut: float = CUT,
) -> Explorer:
    """Pick a concept, and see its best unit in each of several layers or networks.

    Args:
        results: `Dissection`s, by the names to show.
        concept: The concept shown at first.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
        cut: The IoU above which a unit is a detector, from 0 to 1.
    """
    check_cut(cut)
    sets, tables = _own_sets(results, concepts), {name: (r.units, r.iou) for name, r in results.items()}
    options = sorted({name for _, iou in tables.values() for name in iou.columns})

    def draw(concept: str) -> Image.Image:
        strips = []
        for name, (units, iou) in tables.items():
            if concept not in iou:
                strips.append(Strip(f"not in its set: {name}", [], GREY))
                continue
            unit, score = iou[concept].idxmax(), iou[concept].max()
            strip = unit_strip(results[name], units, unit, sets[name], 2, f"IoU {score:.2f}, unit {unit}: {name}", 136)
            strips.append(strip if score > cut and units["label"][unit] == concept else strip._replace(color=GREY))
        return sheet(strips, columns=4)

    return Explorer(
        "Detector finder", draw, concept=choice(options, concept and resolve(concept, options, "These results' set"))
    )


def word_finder(result: Dissection, names: pd.DataFrame, *, concepts: ConceptSet | None = None) -> Explorer:
    """Type a word, and see the filters that have it among their words.

    Args:
        result: The `Dissection` of the filters' layer, for their top images.
        names: The table of `Explainer.explain`.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
    """
    photographs, units = result.photographs(concepts), result.units
    places = names["words"].explode().dropna().rename("word").to_frame()
    places["place"] = places.groupby(level=0).cumcount()
    pager = Pager()

    def draw(word: str, page: int) -> Image.Image:
        found = places[places["word"] == " ".join(word.lower().split())].sort_values("place", kind="stable")
        if found.empty:
            raise InputError(f"No filter has the word {word!r}. The nearest are: {nearest(word, set(places['word']))}.")
        titles = {unit: f"unit {unit}: {', '.join(names['words'][unit][:5])}" for unit in pager.rows(found).index}
        return sheet(
            [unit_strip(result, units, unit, photographs, 4, title) for unit, title in titles.items()], columns=2
        )

    word = ipywidgets.Text(next(iter(names["word"].mode()), ""))
    return Explorer("Word finder", draw, word=word, page=pager)


def group_browser(
    result: Dissection,
    filters: pd.DataFrame,
    names: pd.DataFrame,
    *,
    concepts: ConceptSet | None = None,
    caveat: str = "",
) -> Explorer:
    """Browse the filters that separate two groups of images.

    Args:
        result: The `Dissection` of the filters' layer, for their top images.
        filters: The table of `compare_groups`.
        names: The table of `Explainer.explain`.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
        caveat: A line to show above the pictures.
    """
    photographs, units = result.photographs(concepts), result.units
    pager = Pager()

    def draw(favours: str, page: int) -> Image.Image:
        strips = []
        for unit, row in pager.rows(filters[filters["favours"] == favours]).iterrows():
            rates = f"{row['first_rate']:.0%} against {row['second_rate']:.0%}"
            doubt = "" if row["reported"] else " (may be chance)"
            title = f"unit {unit}, {rates}{doubt}: {', '.join(names['words'][unit][:3])}"
            strips.append(unit_strip(result, units, unit, photographs, 4, title))
        return sheet(strips, columns=2, heading=caveat)

    return Explorer("Group browser", draw, favours=choice(sorted(set(filters["favours"]))), page=pager)
