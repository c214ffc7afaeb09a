"""The notebooks' interactive views."""

import functools
import io
from collections.abc import Mapping
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd
from PIL import Image

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.names import plain
from dissectlib.concepts.pictures import read_photograph
from dissectlib.counting.blocks import blockwise
from dissectlib.counting.thresholds import rank_of_threshold
from dissectlib.dissection.given import maps_geometry
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import CUT
from dissectlib.effects.firing import PhotographReader
from dissectlib.errors import InputError, nearest
from dissectlib.maps.rotation import Rotation
from dissectlib.networks.devices import Device
from dissectlib.networks.loading import Model
from dissectlib.views.charts import GREY, category_color, in_order
from dissectlib.views.controls import Explorer, choice, slider
from dissectlib.views.galleries import overlap_sheet, unit_strip
from dissectlib.views.pictures import Strip, heat, highlight, scaled, sheet

_PAGE = 6


def _page(table: Any, page: int, size: int = _PAGE) -> Any:
    """A page of a table's rows. Past the end, it is the last page."""
    start = min(page - 1, max(len(table) - 1, 0) // size) * size
    return table.iloc[start : start + size]


def _threshold(values: np.ndarray, quantile: float) -> float:
    rank = rank_of_threshold(quantile, values.size)
    return float(np.partition(values, -rank, axis=None)[-rank])


def concept_browser(concepts: ConceptSet) -> Explorer:
    """Browse a set's concepts and their masks.

    Args:
        concepts: The `ConceptSet`.
    """
    areas = concepts.areas
    names = areas.drop_duplicates("concept").sort_values("concept").set_index("concept")["category"]
    options = [(f"{plain(n, c)} ({c})", n) for c in in_order(list(names.unique())) for n in names.index[names == c]]

    def draw(concept: str | None, page: int) -> Image.Image:
        images = areas.loc[areas["concept"] == concept, "image"]
        if concept is None:
            return sheet([], heading=f"{concepts.name} has no concepts.")
        tiles = [
            (highlight(concepts.image(i), concepts.masks(i)[concept], 148), f"image {i}") for i in _page(images, page)
        ]
        title = f"{plain(concept, names[concept])}: in {len(images):,} images"
        return sheet([Strip(title, tiles, category_color(names[concept]))])

    return Explorer("Concept browser", draw, concept=choice(options), page=slider(20, 1, 1))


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
        return sheet(
            [Strip(f"Unit {unit}: the top {quantile:.2%} of its activations lie above T = {threshold:.3g}", tiles)]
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
    photographs, best = result.photographs(concepts), result.iou.to_numpy().argmax(1)
    names = list(result.concept_table["name"])

    def draw(unit: int, concept: str) -> Image.Image:
        return overlap_sheet(result, maps, unit, concept or names[best[unit]], photographs, 6)

    options = [("the unit's label", ""), *((name, name) for name in sorted(names))]
    return Explorer(
        "Overlap explorer", draw, unit=slider(len(best), result.units["iou"].idxmax()), concept=choice(options)
    )


def unit_browser(results: Mapping[str, Dissection], *, concepts: ConceptSet | None = None) -> Explorer:
    """Search and filter the units of some layers, and move the IoU cut.

    Args:
        results: `Dissection`s, by the name of their layer.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
    """
    known = {name: (result.units, result.photographs(concepts)) for name, result in results.items()}

    def draw(layer: str, search: str, category: str, cut: float, page: int) -> Image.Image:
        units, photographs = known[layer]
        wanted = search.strip().lower()
        fits = [
            wanted in plain(label, "").lower() or wanted == str(unit)
            for unit, label in units["label"].fillna("").items()
        ]
        found = units[np.array(fits) & (units["iou"] > cut) & ((units["category"] == category) | (category == "all"))]
        shown = _page(found.sort_values("iou", ascending=False), page).index
        strips = [unit_strip(results[layer], units, unit, photographs, 4) for unit in shown]
        return sheet(strips, columns=2, heading=f"{len(found):,} of {len(units):,} units match")

    categories = ["all", *in_order([name for result in results.values() for name in result.categories])]
    return Explorer(
        "Unit browser",
        draw,
        layer=choice(results, list(results)[-1]),
        search=ipywidgets.Text(placeholder="a label, or a unit's number"),
        category=choice(categories),
        cut=ipywidgets.FloatSlider(CUT, min=0, max=0.4, step=0.005, readout_format=".3f"),
        page=slider(-(-max(len(units) for units, _ in known.values()) // _PAGE), 1, 1),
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
    results: Mapping[str, Dissection], *, concept: str | None = None, concepts: ConceptSet | None = None
) -> Explorer:
    """Pick a concept, and see its best unit in each of several layers or networks.

    Args:
        results: `Dissection`s on one set, by the names to show.
        concept: The concept shown at first.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
    """
    first = next(iter(results.values()))
    photographs, tables = first.photographs(concepts), {name: (r.units, r.iou) for name, r in results.items()}

    def draw(concept: str) -> Image.Image:
        strips = []
        for name, (units, iou) in tables.items():
            unit, score = iou[concept].idxmax(), iou[concept].max()
            strip = unit_strip(
                results[name], units, unit, photographs, 2, f"IoU {score:.2f}, unit {unit}: {name}", side=136
            )
            strips.append(
                strip._replace(color=strip.color if score > CUT and units["label"][unit] == concept else GREY)
            )
        return sheet(strips, columns=4)

    return Explorer(
        "Detector finder", draw, concept=choice(sorted(first.iou.columns), concept and photographs.find(concept))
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

    def draw(word: str, page: int) -> Image.Image:
        found = places[places["word"] == " ".join(word.lower().split())].sort_values("place", kind="stable")
        if found.empty:
            raise InputError(f"No filter has the word {word!r}. The nearest are: {nearest(word, set(places['word']))}.")
        titles = {unit: f"unit {unit}: {', '.join(names['words'][unit][:5])}" for unit in _page(found, page).index}
        return sheet(
            [unit_strip(result, units, unit, photographs, 4, title) for unit, title in titles.items()], columns=2
        )

    word = ipywidgets.Text(next(iter(names["word"].mode()), ""))
    return Explorer("Word finder", draw, word=word, page=slider(20, 1, 1))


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

    def draw(favours: str, page: int) -> Image.Image:
        strips = []
        for unit, row in _page(filters[filters["favours"] == favours], page).iterrows():
            rates = f"{row['first_rate']:.0%} against {row['second_rate']:.0%}"
            doubt = "" if row["reported"] else " (may be chance)"
            title = f"unit {unit}, {rates}{doubt}: {', '.join(names['words'][unit][:3])}"
            strips.append(unit_strip(result, units, unit, photographs, 4, title))
        return sheet(strips, columns=2, heading=caveat)

    return Explorer("Group browser", draw, favours=choice(sorted(set(filters["favours"]))), page=slider(20, 1, 1))


def photograph_explorer(
    result: Dissection, *, example: np.ndarray | None = None, network: Model | None = None, device: Device = None
) -> Explorer:
    """Upload a photograph, and see which labelled units fire on it and where.

    Args:
        result: A `Dissection`, which gives the thresholds and the labels.
        example: A photograph to show until then, as uint8 RGB of shape (height, width, 3).
        network: The network that was dissected. By default it is loaded again from the name in the result.
        device: A torch device. By default, CUDA where there is one.
    """
    read = PhotographReader(result, network, device)

    def draw(upload: tuple[dict[str, Any], ...]) -> Image.Image:
        if upload:
            photograph = read_photograph(_Upload(upload[0]["content"], upload[0]["name"]))[0]
        elif example is None:
            return sheet([], heading="Upload a photograph.")
        else:
            photograph = Image.fromarray(example)
        photograph.thumbnail((512, 512))
        pixels, fired = np.asarray(photograph), read(photograph, CUT)
        widest = fired.drop_duplicates("label").head(5)
        tiles = [
            (highlight(pixels, row["mask"], 148), f"{plain(row['label'], row['category'])} (unit {unit})")
            for unit, row in widest.iterrows()
        ]
        title = f"{len(fired)} detectors of {result.layer} fire; the widest for each label is shown"
        return sheet([Strip(title, [(Image.fromarray(scaled(pixels, 148)), "the photograph"), *tiles])])

    return Explorer("Photograph explorer", draw, upload=ipywidgets.FileUpload(accept="image/*", description="Upload"))


class _Upload(io.BytesIO):
    """Bytes that messages can name."""

    def __init__(self, content: bytes, name: str) -> None:
        super().__init__(content)
        self.name = name

    def __str__(self) -> str:
        return self.name
