"""The report: every unit of some layers on one page, with their tables beside it."""

import base64
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.names import plain_names
from dissectlib.counting.shuffles import Shuffled
from dissectlib.dissection.chance import best_scores
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import CUT, RULES
from dissectlib.dissection.storage import FILE, Settings
from dissectlib.errors import InputError
from dissectlib.maps.maps import Maps
from dissectlib.progress import track
from dissectlib.tables import write_table
from dissectlib.threads import threaded
from dissectlib.views.charts import category_color, in_order
from dissectlib.views.heat import require_source, strength
from dissectlib.views.pages import write_page
from dissectlib.views.pictures import jpeg, scaled

_SHOWN = 5  # top images on a card


def layer_folders(layers: Iterable[str]) -> dict[str, str]:
    """A folder name for each layer that every system accepts, and no two alike."""
    folders: dict[str, str] = {}
    for layer in layers:
        name = re.sub(r"[^\w.#\[\]-]|^\.|\.$", "_", layer)
        while name.lower() in {"report.html", *map(str.lower, folders.values())}:
            name += "_"
        folders[layer] = name
    return folders


def require_own(folder: Path, layers: Iterable[str]) -> None:
    """Refuse a folder in which the report of these layers would replace a file that no report wrote."""
    cache.require_writable(folder)
    page = folder / "report.html"
    foreign = [page] if page.exists() and not (page.is_file() and b'<script id="data"' in page.read_bytes()) else []
    for inner in (folder / name for name in layer_folders(layers).values()):
        foreign += (
            []
            if (inner / FILE).exists()
            else [p for n in ("units.csv", "tally.csv", "names.csv") if (p := inner / n).exists()]
        )
    if foreign:
        raise InputError(f"{foreign[0]} was not written by dissectlib, and is left as it is. Choose another folder.")


def write_report(
    results: Mapping[str, Dissection],
    folder: str | Path,
    *,
    concepts: ConceptSet | None = None,
    cut: float = CUT,
    seed: int = 0,
    names: Mapping[str, pd.DataFrame] | None = None,
    maps: Mapping[str, Maps] | None = None,
) -> Path:
    """Write report.html, and for each layer a folder with the saved result, units.csv and tally.csv.

    Args:
        results: The `Dissection`s of one concept set, by the name of their layer.
        folder: Where to write. The scores are on disk there before any picture is drawn.
        concepts: The set with the photographs. By default it is loaded from where the result says that it lies.
        cut: The IoU above which a unit is a detector, from 0 to 1.
        seed: For the error bars.
        names: Tables of `name_units`, under the results' keys. The cards then carry names, and each folder a names.csv.
        maps: `Maps`, under the results' keys. An empty mask then gives way to a heat map.

    Returns:
        The path of the page.
    """
    folder, tables = Path(folder), {}
    if len({result.settings["data"]["fingerprint"] for result in results.values()}) != 1:
        raise InputError("A report shows results on one concept set. Write one for each set.")
    require_own(folder, results)
    folders, names, maps = layer_folders(results), names or {}, maps or {}
    for name, result in results.items():
        require_source(maps.get(name), result)
        if name in names and list(names[name].index) != list(result.units.index):
            raise InputError(f"The names for {name} are not of its units. Give the whole table of name_units.")
    for name, result in results.items():
        result.save(folder / folders[name])
        if name in names:
            listed = names[name].assign(runners_up=names[name]["runners_up"].map("; ".join))
            write_table(listed, folder / folders[name] / "names.csv", index=True)
    for name, result in results.items():
        tables[name] = result.units.join(result.assess(seed=seed, cut=cut).drop(columns=["label", "iou"]))
        write_table(tables[name], folder / folders[name] / "units.csv", index=True)
        write_table(result.tally(), folder / folders[name] / "tally.csv")

    sets = [result.photographs(concepts) for result in results.values()]
    first = next(iter(results.values()))
    images = np.unique(np.concatenate([result.top.images[:, :_SHOWN].ravel() for result in results.values()]))
    side = 112 if len(images) <= 4_000 else 80

    def thumbnail(image: int) -> str:
        return base64.b64encode(jpeg(Image.fromarray(scaled(sets[0].image(image), side)), 72)).decode()

    data = {
        "cut": cut,
        "colors": [(name, category_color(name)) for name in in_order(first.categories)],
        "names": [first.image_names[image] for image in images],
        "layers": [
            _layer(name, result, tables[name], images, names.get(name), maps.get(name))
            for name, result in results.items()
        ],
    }
    thumbnails = track(threaded(thumbnail, images), "Drawing thumbnails", len(images))
    unreachable = first.out_of_reach(cut=cut).rename(index=plain_names(first.concept_table)).itertuples()
    page = {"settings": first.settings, "count": len(first.image_names), "concepts": len(first.concept_table)}
    page |= {
        "origins": _origins(results),
        "networks": dict.fromkeys(r.settings["network"]["name"] for r in results.values()),
    }
    write_page(
        folder / "report.html", "report.html", data=data, thumbnails=thumbnails, unreachable=list(unreachable), **page
    )
    return folder / "report.html"


def _layer(
    name: str,
    result: Dissection,
    table: pd.DataFrame,
    images: np.ndarray,
    names: pd.DataFrame | None,
    maps: Maps | None,
) -> dict[str, Any]:
    shown = plain_names(result.concept_table)
    step = -(-max(result.settings["mask_size"]) // 112)
    table = table.assign(**{column: table[column].map(shown) for column in ("label", "runner_up")})
    if names is not None:
        table = table.join(names[["phrase", "runners_up", "held_out", "explained"]]).assign(name_chance=names["chance"])
    units = table.reset_index().round(5).astype(object).where(pd.notna, None).to_dict("records")
    for unit in units:
        masks = result.top_masks(unit["unit"])[:_SHOWN, ::step, ::step]
        unit["images"] = np.searchsorted(images, result.top.images[unit["unit"], :_SHOWN]).tolist()
        unit["masks"] = [
            _runs(mask) if maps is None or mask.any() else _heat(maps, image, unit["unit"])
            for image, mask in zip(result.top.images[unit["unit"]], masks, strict=False)
        ]
    rules = {}
    for rule in RULES:
        best = result.detectors(cut=0, rule=rule)
        rules[rule] = list(zip(best["unit"], best["category"], best["label"].map(shown), best["iou"], strict=True))
    shuffles = _shuffles(result.shuffled) if result.shuffled else None
    return {"name": name, "units": units, "rules": rules, "shape": masks.shape[1:], "shuffles": shuffles}


def _shuffles(shuffled: Shuffled) -> list[dict[str, list[float]]]:
    """For each shuffle, the best IoU of each unit, and of each concept under either rule: a count at any cut."""
    return [{name: scores.round(6).tolist() for name, scores in each.items()} for each in best_scores(shuffled)]


def _origins(results: Mapping[str, Dissection]) -> list[tuple[list[str], Settings]]:
    """The layers that were made in one way, and that way's settings."""
    origins: dict[str, tuple[list[str], Settings]] = {}
    for name, result in results.items():
        way = [result.settings.get(key) for key in ("network", "quantile", "upsampling", "input_size", "changes")]
        origins.setdefault(cache.digest(way), ([], result.settings))[0].append(name)
    return list(origins.values())


def _heat(maps: Maps, image: int, unit: int) -> str:
    """A digit for each of 14 × 14 places, behind a ~ that tells it from a mask."""
    return "~" + "".join(map(str, (9 * strength(maps, image, unit, (14, 14))).round().astype(int).ravel()))


def _runs(mask: np.ndarray) -> str:
    """The lengths of alternate runs of pixels, off first."""
    edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))
    return " ".join(map(str, np.diff(edges, prepend=0).tolist()))
