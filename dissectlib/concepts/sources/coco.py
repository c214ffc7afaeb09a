"""COCO's JSON, and LVIS's: polygons, run-length masks, stuff, boxes and captions."""

import functools
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from dissectlib.concepts.broden import inside
from dissectlib.concepts.samples import Sample, Source
from dissectlib.concepts.sources import shapes
from dissectlib.concepts.sources.arguments import Category, InputPath, InputPaths
from dissectlib.errors import InputError
from dissectlib.tables import read_text


def coco(
    images: InputPath, annotations: InputPaths, captions: InputPath | None = None, category: Category = "object"
) -> Source:
    """Several annotation files, such as instances and stuff, may describe the same images."""
    beside = annotations[0].with_name("captions_" + annotations[0].name.partition("_")[2])
    captions = captions or (beside if beside.is_file() else None)
    listed: dict[Any, tuple[str, int, int]] = {}
    drawn: dict[str, dict[tuple[str, Path], list[shapes.Runs]]] = defaultdict(lambda: defaultdict(list))
    sentences, known, notes, what = defaultdict(list), list[str](), list[str](), ""
    try:
        for path in annotations:
            content, what = json.loads(read_text(path)), ""
            here = _by_id(content["images"], _image, path, "image")
            if any(listed.get(key, image) != image for key, image in here.items()):
                raise InputError(
                    f"{path} gives its ids to other images than {annotations[0]}. Make it a source of its own."
                )
            listed |= here
            names = _by_id(content["categories"], _category, path, "category")
            notes += ["A category without a name is called by its id." for c in content["categories"] if not c["name"]]
            known += filter(None, names.values())
            for note in content["annotations"]:
                what = f"annotation {note.get('id')}: "
                if note["category_id"] not in names or note["image_id"] not in here:
                    raise InputError(f"{path}: annotation {note.get('id')} has an unlisted image or category. List it.")
                if name := names[note["category_id"]]:
                    file, height, width = here[note["image_id"]]
                    drawn[file][name, path].append(_encode(note, height, width, notes))
        if captions:
            path, what = captions, ""
            for note in json.loads(read_text(path))["annotations"]:
                sentences[note["image_id"]].append(" ".join(note["caption"].replace("|", " ").split()))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a complete annotation file in COCO's format: {what}{cause}.") from None

    samples: dict[str, Sample] = {}
    owners: dict[str, str] = {}
    for key, (given, _, _) in listed.items():
        file = locate(given, images) or inside(given, annotations[0])
        if owners.setdefault(file, given) != given:
            raise InputError(f"{annotations[0]}: {given} and {owners[file]} both lead to {images / file}. Rename one.")
        facts = {"id": str(key)} | ({"captions": " | ".join(sentences[key])} if captions else {})
        regions = functools.partial(shapes.regions, drawn[given], category, notes)
        samples.setdefault(file, Sample(file, images / file, regions, facts, (), sum(map(len, drawn[given].values()))))
    used = {name for each in drawn.values() for name, _ in each}
    unused = tuple(name for name in dict.fromkeys(known) if name not in used)
    files = annotations + ([captions] if captions else [])
    return Source(list(samples.values()), files, (category,), unused=unused, notes=notes)


def locate(given: str, images: Path) -> str | None:
    """Where below `images` a listed file lies. Tools write the path that it had on their machine, or its address."""
    parts = [part for part in given.replace("\\", "/").split("/") if part not in ("", ".")]
    is_elsewhere = ".." in parts and (images / "/".join(parts)).is_file()
    for start in range(len(parts)):
        tail = "/".join(parts[start:])
        if ".." not in parts[start:] and ":" not in parts[start] and (images / tail).is_file():
            return None if is_elsewhere and not (images / tail).samefile(images / "/".join(parts)) else tail
    return None


def _by_id(entries: list[dict[str, Any]], read: Any, path: Path, kind: str) -> dict[Any, Any]:
    found: dict[Any, Any] = {}
    for entry in entries:
        if found.setdefault(entry["id"], value := read(entry)) != value:
            raise InputError(
                f"{path}: the {kind} id {entry['id']} stands twice, as after joining two files. "
                "Number them afresh, or keep the files apart as two sources."
            )
    return found


def _image(entry: dict[str, Any]) -> tuple[str, int, int]:
    name = entry["coco_url"] if "coco_url" in entry and "file_name" not in entry else entry["file_name"]
    return name, int(entry["height"]), int(entry["width"])


def _category(entry: dict[str, Any]) -> str:
    """Stuff files mark all that is not stuff as `other`, which is no concept."""
    is_rest = entry["name"] == entry.get("supercategory") == "other"
    return "" if is_rest else str(entry["name"] or "").strip() or f"category {entry['id']}"


def _encode(note: dict[str, Any], height: int, width: int, notes: list[str]) -> shapes.Runs:
    outline = note.get("segmentation") or []
    if isinstance(outline, dict):
        if not isinstance(outline["counts"], list):
            return outline
        if sum(outline["counts"]) != np.prod(outline["size"]):
            raise ValueError("its runs do not fill its mask")
        return rle.frPyObjects(outline, *outline["size"])
    # One polygon may stand without its outer list: as numbers, or as points.
    is_single = outline and all(
        not isinstance(each, list) or (len(each) == 2 and np.ndim(each) == 1) for each in outline
    )
    polygons = [polygon for each in ([outline] if is_single else outline) if len(polygon := _points(each)) >= 3]
    if not polygons:
        notes += ["An annotation whose polygon has under three points was read by its box."] * any(outline)
        if len(note["bbox"]) != 4:
            raise ValueError("its bbox is not four numbers. Write a rotated box as a polygon")
        degrees = note.get("rotation") or (note.get("attributes") or {}).get("rotation") or 0
        left, top, across, down = note["bbox"]
        polygons = [shapes.box(left, top, across, down, float(degrees))]
    if min(height, width) > 4 and all(0 < polygon.max() <= 1 and (polygon % 1).any() for polygon in polygons):
        raise ValueError("its polygon or box is in shares of the image, but COCO's are in pixels")
    return shapes.encode(polygons, height, width)


def _points(polygon: list[Any]) -> np.ndarray:
    try:
        return np.array([[p["x"], p["y"]] if isinstance(p, dict) else p for p in polygon], float).reshape(-1, 2)
    except (ValueError, TypeError):
        raise ValueError("its segmentation is no polygon of x and y in turn") from None
