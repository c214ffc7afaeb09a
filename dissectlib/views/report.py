"""The report: every unit of some layers on one page, with their tables beside it."""

import glob
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import dissectlib as dl
from dissectlib import cache, outputs
from dissectlib.concepts.names import plain
from dissectlib.counting.scores import CUT, RULES
from dissectlib.dissection.chance import FALSE_DISCOVERIES, best_scores
from dissectlib.dissection.result import MARGIN, STABLE
from dissectlib.dissection.storage import FILE, write_result
from dissectlib.tables import write_table
from dissectlib.views.charts import category_color, in_order
from dissectlib.views.galleries import require_source
from dissectlib.views.pages import write_page
from dissectlib.views.report_pictures import PICTURES, SHOWN, write_pictures

_LAYER_FILES = FILE.name, "units.csv", "tally.csv", "names.csv"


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
        way = cache.digest([result.settings.get(key) for key in keys], bool(result.shuffled))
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
        "reliable": {"margin": MARGIN, "stability": STABLE, "q": FALSE_DISCOVERIES},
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
    return {"columns": columns, "rules": rules, "shuffles": shuffles, "quantile": result.settings["quantile"]}
