"""Recipes: what to build a concept set from."""

import inspect
import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeInt, create_model

from dissectlib import cache
from dissectlib.concepts import colors
from dissectlib.concepts.broden import MAX_SIDE
from dissectlib.concepts.building import Plan, chosen_samples
from dissectlib.concepts.merging import WrittenRules, load_rules
from dissectlib.concepts.samples import Source
from dissectlib.concepts.sources import ade20k, boxes, broden, coco, folders, masks, opensurfaces, pascal
from dissectlib.errors import InputError
from dissectlib.loops import track
from dissectlib.settings import Listed, Named, Settings, validated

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
    "voc-xml": boxes.voc_xml,
    "yolo": boxes.yolo,
}


def _height_and_width(sides: list[int]) -> tuple[int, int]:
    if len(sides) not in (1, 2) or not all(2 <= side <= MAX_SIDE for side in sides):
        raise ValueError(f"give one side, or [height, width], within the limits of 2 to {MAX_SIDE} px")
    return sides[0], sides[-1]


Size = Annotated[Listed[int], AfterValidator(_height_and_width)]


class _Recipe(Settings):
    size: Size = (224, 224)  # type: ignore[assignment]
    min_images: int = 1
    min_coverage: float = 0.0
    colors: bool = True
    color_table: str = ""
    lossless: bool = False
    built_in_rules: bool | None = None  # None: for the public sets that they were written for
    rules: WrittenRules = WrittenRules()
    sources: Listed[Named[Any]] = []


class _AnySource(Settings):
    """The settings that every format takes."""

    unknown = "this format has no setting {name!r}. Try: {nearest}"

    format: str
    name: str = ""
    exhaustive: bool = False
    white: NonNegativeInt = 0
    masks_follow: Literal["viewer", "file"] = "viewer"


def make_plan(recipe: Any, base: Path, where: str) -> Plan:
    """Check a recipe and list its images. Its paths are relative to `base`."""
    given = validated(_Recipe, recipe, where)
    if not given.sources:
        raise InputError(f"{where} has no `sources`. List at least one, such as {{format: folders, root: photos}}.")
    table = None
    if given.colors:
        table = colors.read_color_table(base / given.color_table) if given.color_table else colors.fitted_table()
    sources: list[Source] = []
    for place, entry in enumerate(given.sources, 1):
        source = _source(entry, base, f"{where}, source {place}")
        taken = source.name.lower() in {other.name.lower() for other in sources}
        sources.append(replace(source, name=f"{source.name}-{place}") if taken else source)
    if given.built_in_rules is not None:
        sources = [replace(source, published=given.built_in_rules) for source in sources]
    rules = load_rules(given.rules), load_rules(given.rules, built_in=False)
    if given.built_in_rules is None:
        rules[1].ignore += ["background", "bg"]
    return Plan(sources, given.size, table, given.lossless, given.min_images, given.min_coverage, *rules)


def _source(entry: dict[str, Any], base: Path, where: str) -> Source:
    if (kind := str(entry.get("format", "")).strip().lower()) not in READERS:
        raise InputError(f"{where}: the format is {kind!r}, but must be one of {', '.join(READERS)}.")
    parameters = inspect.signature(READERS[kind]).parameters.values()
    fields: dict[str, Any] = {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters}
    filled = {name: value for name, value in entry.items() if value not in ("", [])}
    given = validated(create_model(kind, __base__=_AnySource, **fields), filled, where, base=base)

    arguments = {name: getattr(given, name) for name in fields}
    source, place = READERS[kind](**arguments), next(iter(arguments.values()))
    if not source.samples:
        raise InputError(f"{where}: no images in {place}. Check the path.")
    name = re.sub(
        r"[^\w-]+", "_", given.name or (place.resolve().name if kind in ("folders", "masks", "yolo") else kind)
    )[:60]
    chosen = given.model_dump(include={"exhaustive", "white", "masks_follow"})
    # The files count by their content, so that a set that has moved is not built again.
    settings = json.dumps([kind, chosen, arguments], default=lambda _path: "a path")
    return replace(source, name=name, settings=settings, **chosen)


def plan_key(plan: Plan) -> str:
    """A digest of the content of every file that the build reads, and of none of their locations."""
    parts: list[object] = [None if plan.color_table is None else plan.color_table.tobytes().hex(), repr(plan.rules)]
    parts += [repr(plan.own_rules), plan.size, plan.lossless, plan.min_images, plan.min_coverage, plan.limit]
    chosen = chosen_samples(plan)
    for source in plan.sources:
        samples = [sample for _, owner, sample in chosen if owner is source]
        paths = [path for each in samples for path in (each.picture, *each.files) if isinstance(path, Path)]
        paths += source.files
        root = os.path.commonpath(paths) if len({path.anchor for path in paths}) == 1 else ""
        files = [
            (path.as_posix()[len(root) :], cache.file_digest(path)) for path in track(paths, f"Reading {source.name}")
        ]
        parts += [files, source.name, source.settings, source.published, [sample.file for sample in source.samples]]
    return cache.digest(*parts)
