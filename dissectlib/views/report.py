"""The report: every unit of some layers on one page, with their tables and pictures beside it.

The masks are scripts, since a page that was opened from a disk may load a script but may not read a data file.
"""

import glob
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

import dissectlib as dl
from dissectlib import cache, outputs
from dissectlib.concepts.conceptset import plain
from dissectlib.counting.scores import CUT, RULES
from dissectlib.dissection.result import FILE, write_result
from dissectlib.dissection.statistics import FALSE_DISCOVERIES, best_scores
from dissectlib.loops import threaded, track
from dissectlib.tables import write_table
from dissectlib.views.charts import category_color, in_order
from dissectlib.views.galleries import require_source, strength
from dissectlib.views.pages import write_page
from dissectlib.views.pictures import jpeg, scaled

_LAYER_FILES = FILE.name, "units.csv", "tally.csv", "names.csv"
PICTURES = "report_files"
SHOWN = 5  # top images on a card
_BATCH = 32  # units or images in one script


def layer_folders(layers: Iterable[str]) -> dict[str, str]:
    """A folder name for each layer that every system accepts, and no two alike."""
    folders: dict[str, str] = {}
    for layer in layers:
        name = re.sub(r"[^\w.#\[\]-]|^\.|\.$", "_", layer)
        while name.lower() in {"report.html", PICTURES, *map(str.lower, folders.values())}:
            name += "_"
        folders[layer] = name
    return folders


def check_folder(folder: Path, layers: Iterable[str]) -> None:
    """Refuse a folder in which the report of these layers would replace a file that is not ours."""
    inner = [f"{glob.escape(name)}/{file}" for name in layer_folders(layers).values() for file in _LAYER_FILES]
    outputs.check(folder, "report", ["report.html", f"{PICTURES}/[0-9]*.jpg", f"{PICTURES}/*-[0-9]*.js", *inner])


def write_report(
    results: Mapping[str, dl.Dissection],
    folder: str | Path,
    *,
    concepts: dl.ConceptSet | None = None,
    cut: float = CUT,
    seed: int = 0,
    names: Mapping[str, pd.DataFrame] | None = None,
    maps: Mapping[str, dl.Maps] | None = None,
) -> Path:
    """Write report.html, and for each layer a folder with the saved result, units.csv and tally.csv.

    The page needs no server and no network. Its pictures lie beside it in report_files/, so share the whole folder.

    Args:
        results: The `Dissection`s of one concept set, by the name of their layer.
        folder: Where to write, in place of an earlier report. The scores are on disk before any picture is drawn.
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
        raise dl.InputError("A report shows results on one concept set. Write one for each set.")
    check_folder(folder, results)
    folders, names, maps = layer_folders(results), names or {}, maps or {}
    for name, result in results.items():
        require_source(maps.get(name), result)
        if name in names and list(names[name].index) != list(result.units.index):
            raise dl.InputError(f"The names for {name} are not of its units. Give the whole table of name_units.")
    photographs, *_ = [result.photographs(concepts) for result in results.values()]
    with outputs.writing(folder, "report") as draft:
        for name, result in results.items():
            write_result(inner := cache.make_folder(draft / folders[name]), result)
            tables[name] = result.units.join(result.assess(seed=seed, cut=cut).drop(columns=["label", "iou"]))
            write_table(tables[name], inner / "units.csv", index=True)
            write_table(result.tally(), inner / "tally.csv")
            if name in names:
                listed = names[name].assign(runners_up=names[name]["runners_up"].map("; ".join))
                write_table(listed, inner / "names.csv", index=True)
    first = next(iter(results.values()))
    order = {name: table.sort_values("iou", ascending=False, kind="stable") for name, table in tables.items()}
    data = _describe_set(first) | {"cut": cut}
    data["layers"] = [
        _describe_layer(result, order[name], names.get(name)) | {"name": name, "folder": folders[name]}
        for name, result in results.items()
    ]
    page = {"settings": first.settings, "count": len(first.image_names), "origins": _origins(results), "seed": seed}
    page["drawn"] = (first.settings["data"]["origin"] or {}).get("drawn")
    page["namings"] = {name: dict(table.iloc[0]) for name, table in names.items() if name in results}
    networks = dict.fromkeys(result.settings["network"]["name"] for result in results.values())
    layers = [(result, list(order[name].index), maps.get(name)) for name, result in results.items()]
    with outputs.writing(folder, "report", keep=True) as draft:
        data["pictures"] = write_pictures(cache.make_folder(draft / PICTURES), photographs, layers)
        write_page(draft / "report.html", "report.html", data=data, networks=networks, **page)
    return folder / "report.html"


def _origins(results: Mapping[str, dl.Dissection]) -> list[tuple[list[str], dict[str, Any], bool]]:
    """The layers that were made in one way, that way's settings, and whether it gave a chance level."""
    origins: dict[str, tuple[list[str], dict[str, Any], bool]] = {}
    for name, result in results.items():
        keys = ("network", "quantile", "upsampling", "input_size", "changes", "versions", "device")
        way = cache.digest([result.settings.get(key) for key in keys], bool(result.shuffled), result.reliability)
        origins.setdefault(way, ([], result.settings, bool(result.shuffled)))[0].append(name)
    return list(origins.values())


def _describe_set(result: dl.Dissection) -> dict[str, Any]:
    """What all layers share. Elsewhere a concept is known by its place in this list."""
    shares = result.concept_shares()
    return {
        "colors": [(name, category_color(name)) for name in in_order(result.categories)],
        "concepts": [
            {"name": name, "shown": plain(name, category), "category": category, "share": share}
            for (name, category), share in zip(result.concept_table[["name", "category"]].values, shares, strict=True)
        ],
    }


def _describe_layer(result: dl.Dissection, units: pd.DataFrame, names: pd.DataFrame | None) -> dict[str, Any]:
    """`units` is the table of units.csv, in the order of its pictures. Nothing that the page counts is rounded."""
    place = {name: place for place, name in enumerate(result.concept_table["name"])}
    units = units.drop(columns=["category", "threshold", "reliable", "chance"])
    units = units.assign(**{column: units[column].map(place).astype("Int64") for column in ("label", "runner_up")})
    units["images"] = result.top.images[units.index, :SHOWN].tolist()
    if names is not None:
        units = units.join(names[["phrase", "runners_up", "held_out", "explained"]]).assign(name_chance=names["chance"])
    rules = {}
    for rule in RULES:
        best = result.detectors(cut=0, rule=rule)
        rules[rule] = list(zip(best["unit"], best["label"].map(place), best["iou"], strict=True))
    shuffles = [
        {name: scores.round(6).tolist() for name, scores in each.items()}
        for each in (best_scores(result.shuffled) if result.shuffled else ())
    ]
    columns = units.reset_index().astype(object).where(pd.notna, None).to_dict("list")
    reliable, quantile = result.reliability._asdict() | {"q": FALSE_DISCOVERIES}, result.settings["quantile"]
    return {"columns": columns, "rules": rules, "shuffles": shuffles, "quantile": quantile, "reliable": reliable}


def write_pictures(
    folder: Path, concepts: dl.ConceptSet, layers: Sequence[tuple[dl.Dissection, list[int], dl.Maps | None]]
) -> dict[str, Any]:
    """Each layer comes with its units in the order in which they are stored. Returns what the page must know."""
    step = -(-max(concepts.mask_size) // 112)
    place = {name: place for place, name in enumerate(layers[0][0].concept_table["name"])}
    wanted = _concepts_by_image([result for result, _, _ in layers], place)
    side = min(max(concepts.image_size), 256 if len(wanted) <= 8_000 else 160)

    def write_units(job: tuple[int, int]) -> None:
        (result, units, maps), start = layers[job[0]], job[1]
        masks = {unit: _unit_masks(result, unit, maps, step) for unit in units[start : start + _BATCH]}
        _write_script(folder, f"units-{job[0]}-{start // _BATCH}", masks)

    def write_images(batch: int) -> None:
        facts = {}
        for image in (image for image in range(batch * _BATCH, (batch + 1) * _BATCH) if image in wanted):
            (folder / f"{image}.jpg").write_bytes(jpeg(Image.fromarray(scaled(concepts.image(image), side)), 75))
            found = ((place.get(name), mask) for name, mask in concepts.masks(image).items())
            masks = {concept: _runs(mask[::step, ::step]) for concept, mask in found if concept in wanted[image]}
            facts[image] = {"name": layers[0][0].image_names[image], "masks": masks}
        _write_script(folder, f"images-{batch}", facts)

    jobs = [(layer, start) for layer, (_, units, _) in enumerate(layers) for start in range(0, len(units), _BATCH)]
    batches = sorted({image // _BATCH for image in wanted})
    list(track(map(write_units, jobs), "Writing masks", len(jobs)))
    list(track(threaded(write_images, batches), "Writing pictures", len(batches)))
    shape = [-(-length // step) for length in concepts.mask_size]
    height, width = concepts.image_size
    return {"folder": PICTURES, "batch": _BATCH, "shape": shape, "ratio": width / height}


def _concepts_by_image(results: Sequence[dl.Dissection], place: dict[str, int]) -> dict[int, set[int]]:
    """The images on the cards, each with the concepts that such a card may be about."""
    wanted: dict[int, set[int]] = defaultdict(set)
    for result in results:
        best = result.detectors(cut=0)
        concepts = defaultdict(set)
        for unit, label in zip(best["unit"], best["label"], strict=True):
            concepts[unit].add(place[label])
        for unit, images in enumerate(result.top.images[:, :SHOWN].tolist()):
            for image in images:
                wanted[image] |= concepts[unit]
    return dict(wanted)


def _unit_masks(result: dl.Dissection, unit: int, maps: dl.Maps | None, step: int) -> list[str]:
    masks = zip(result.top.images[unit], result.top_masks(unit)[:SHOWN, ::step, ::step], strict=False)
    return [_runs(mask) if maps is None or mask.any() else _heat(maps, image, unit) for image, mask in masks]


def _write_script(folder: Path, name: str, content: object) -> None:
    text = json.dumps(content, separators=(",", ":"))
    (folder / f"{name}.js").write_text(f'deliver("{name}", {text});\n', encoding="utf-8")


def _heat(maps: dl.Maps, image: int, unit: int) -> str:
    """A digit for each of 14 × 14 places, behind a ~ that tells it from a mask."""
    return "~" + "".join(map(str, (9 * strength(maps, image, unit, (14, 14))).round().astype(int).ravel()))


def _runs(mask: np.ndarray) -> str:
    """The lengths of alternate runs of pixels, off first."""
    edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))
    return " ".join(map(str, np.diff(edges, prepend=0).tolist()))
