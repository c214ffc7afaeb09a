"""Recipes: what to build a concept set from."""

import inspect
import os
import re
import typing
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dissectlib import cache
from dissectlib.concepts import colors
from dissectlib.concepts.broden import FIXED_COLUMNS, MAX_SIDE
from dissectlib.concepts.building import Plan
from dissectlib.concepts.merging import load_rules
from dissectlib.concepts.samples import Source
from dissectlib.concepts.sources import ade20k, broden, coco, folders, masks, opensurfaces, pascal
from dissectlib.errors import InputError, nearest
from dissectlib.progress import track
from dissectlib.tables import settings, typed

# A reader's arguments are its settings in a recipe.
READERS: dict[str, Callable[..., Source]] = {
    "ade20k": ade20k.ade20k,
    "broden": broden.broden,
    "coco": coco.coco,
    "dtd": folders.dtd,
    "folders": folders.folders,
    "masks": masks.masks,
    "opensurfaces": opensurfaces.opensurfaces,
    "pascal-context": pascal.pascal_context,
    "pascal-part": pascal.pascal_part,
}
_DEFAULTS = {
    "size": [224],
    "min_images": 1,
    "min_coverage": 0.0,
    "colors": True,
    "color_table": "",
    "lossless": False,
    "built_in_rules": True,
    "rules": {},
    "sources": [],
}
_ANY_SOURCE = {"format": "", "name": "", "exhaustive": False, "white": 0, "masks_follow": "viewer"}


def image_size(size: Any, where: str) -> tuple[int, int]:
    """(height, width) from one number or two."""
    sides = typed([size] if isinstance(size, int) else size, [0], where)
    if len(sides) not in (1, 2) or not all(2 <= side <= MAX_SIDE for side in sides):
        raise InputError(f"{where} must be one side, or [height, width], within the limits of 2 to {MAX_SIDE} px.")
    return sides[0], sides[-1]


def make_plan(recipe: Any, base: Path, where: str) -> Plan:
    """Check a recipe and list its images. Its paths are relative to `base`."""
    given = settings(recipe, _DEFAULTS, where)
    size = image_size(given["size"], f"{where}: size")
    rules = load_rules(given["rules"], f"{where}: rules", built_in=given["built_in_rules"])
    if not given["sources"]:
        raise InputError(f"{where} has no `sources`. List at least one, such as {{format: folders, root: photos}}.")
    table = None
    if given["colors"]:
        table = colors.read_color_table(base / given["color_table"]) if given["color_table"] else colors.fitted_table()
    sources: list[Source] = []
    for place, entry in enumerate(given["sources"], 1):
        source = _source(entry, base, f"{where}, source {place}")
        taken = source.name.lower() in {other.name.lower() for other in sources}
        sources.append(replace(source, name=f"{source.name}-{place}") if taken else source)
    return Plan(sources, size, table, given["lossless"], given["min_images"], given["min_coverage"], rules)


def _source(entry: Any, base: Path, where: str) -> Source:
    entry = {key.lower(): value for key, value in typed(entry, {}, where).items()}
    kind = typed(entry.get("format", ""), "", f"{where}: format").lower()
    if kind not in READERS:
        raise InputError(f"{where}: the format is {kind!r}, but must be one of {', '.join(READERS)}.")
    parameters = inspect.signature(READERS[kind]).parameters
    if unknown := [key for key in entry if key not in parameters and key not in _ANY_SOURCE]:
        raise InputError(
            f"{where}: {kind} has no setting {unknown[0]!r}. Try: {nearest(unknown[0], [*parameters, *_ANY_SOURCE])}."
        )
    common = settings({key: value for key, value in entry.items() if key in _ANY_SOURCE}, _ANY_SOURCE, where)
    if common["masks_follow"] not in ("viewer", "file") or common["white"] < 0:
        raise InputError(f"{where}: masks_follow must be `viewer` or `file`, and white must be positive.")
    arguments = {}
    for name, parameter in parameters.items():
        if entry.get(name, "") not in ("", []):
            arguments[name] = _argument(entry[name], parameter.annotation, base, f"{where}: {name}")
        elif parameter.default is parameter.empty:
            raise InputError(f"{where}: the format {kind} needs `{name}`.")
    if "category" in arguments:
        arguments["category"] = category = arguments["category"].lower()
        if category in FIXED_COLUMNS or not re.fullmatch(r"\w[\w -]{0,39}", category):
            raise InputError(
                f"{where}: {category!r} cannot be a category, which names a column and a file. Use a plain word."
            )

    source = READERS[kind](**arguments)
    if not source.samples:
        raise InputError(f"{where}: no images in {next(iter(arguments.values()))}. Check the path.")
    default = next(iter(arguments.values())).resolve().name if kind in ("folders", "masks") else kind
    name = re.sub(r"[^\w-]+", "_", common["name"] or default)[:60]
    chosen = {key: common[key] for key in ("exhaustive", "white", "masks_follow")}
    located = [key for key, value in arguments.items() if isinstance(value, Path) or key == "annotations"]
    unlocated = {key: value for key, value in arguments.items() if key not in located}
    return replace(source, name=name, settings=cache.digest(kind, chosen, located, unlocated), **chosen)


def _argument(value: Any, kind: Any, base: Path, where: str) -> Any:
    def path(text: Any) -> Path:
        found = Path(os.path.normpath(base / Path(typed(text, "", where).replace("\\", "/")).expanduser()))
        if not found.exists():
            raise InputError(f"{where}: {found} does not exist. Paths are relative to the recipe's folder.")
        return found

    if kind == list[Path]:
        return [path(item) for item in (value if isinstance(value, list) else [value])]
    if isinstance(value, list) and list[str] in typing.get_args(kind):
        return typed(value, [""], where)
    return typed(value, kind(), where) if kind in (str, bool) else path(value)


def plan_key(plan: Plan) -> str:
    """Covers the content of every file that the build reads, and none of their locations."""
    parts: list[object] = [None if plan.color_table is None else plan.color_table.tobytes().hex(), repr(plan.rules)]
    parts += [plan.size, plan.lossless, plan.min_images, plan.min_coverage]
    for source in plan.sources:
        paths = [sample.picture for sample in source.samples if isinstance(sample.picture, Path)] + source.files
        root = os.path.commonpath(paths) if len({path.anchor for path in paths}) == 1 else ""
        files = [
            (path.as_posix()[len(root) :], cache.file_digest(path)) for path in track(paths, f"Reading {source.name}")
        ]
        parts += [files, source.name, source.settings, [sample.file for sample in source.samples]]
    return cache.digest(*parts)
