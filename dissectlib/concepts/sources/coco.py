"""COCO's JSON: polygons, run-length masks, stuff, boxes and captions."""

import functools
import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from dissectlib.concepts.broden import inside
from dissectlib.concepts.pictures import MAX_PIXELS
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.concepts.sources.arguments import Category, InputPath, InputPaths
from dissectlib.errors import InputError
from dissectlib.tables import read_text

# pycocotools still hands NumPy an array in the manner of NumPy 1.
warnings.filterwarnings("ignore", "__array__ implementation doesn't accept a copy", module="pycocotools")

_Shapes = dict[tuple[str, Path], list[Any]]


def coco(
    images: InputPath, annotations: InputPaths, captions: InputPath | None = None, category: Category = "object"
) -> Source:
    """Several annotation files, such as instances and stuff, may describe the same images."""
    beside = annotations[0].with_name("captions_" + annotations[0].name.partition("_")[2])
    captions = captions or (beside if beside.is_file() else None)
    listed: dict[Any, tuple[str, int, int]] = {}
    shapes: dict[Any, _Shapes] = defaultdict(lambda: defaultdict(list))
    sentences = defaultdict(list)
    try:
        for path in annotations:
            content = json.loads(read_text(path))
            here = {
                i["id"]: (inside(i["file_name"], path), int(i["height"]), int(i["width"])) for i in content["images"]
            }
            if any(listed.get(key, image) != image for key, image in here.items()):
                raise InputError(
                    f"{path} gives its ids to other images than {annotations[0]}. Make it a source of its own."
                )
            listed |= here
            # Stuff files mark all that is not stuff as `other`.
            names = {
                c["id"]: "" if c["name"] == c.get("supercategory") == "other" else c["name"]
                for c in content["categories"]
            }
            for note in content["annotations"]:
                if note["category_id"] not in names or note["image_id"] not in here:
                    raise InputError(f"{path}: annotation {note.get('id')} has an unlisted image or category. List it.")
                if name := names[note["category_id"]]:
                    shapes[note["image_id"]][name, path].append(_encode(note, *here[note["image_id"]][1:]))
        if captions:
            path = captions
            for note in json.loads(read_text(path))["annotations"]:
                sentences[note["image_id"]].append(" ".join(note["caption"].replace("|", " ").split()))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a complete annotation file in COCO's format: {cause}.") from None

    samples = []
    for key, (file, _, _) in listed.items():
        facts = {"id": str(key)} | ({"captions": " | ".join(sentences[key])} if captions else {})
        samples.append(Sample(file, images / file, functools.partial(_regions, shapes[key], category), facts))
    return Source(samples, annotations + ([captions] if captions else []), (category,))


def _encode(note: dict[str, Any], height: int, width: int) -> dict[str, Any]:
    """One annotation as a compressed run-length mask, which takes a fraction of a polygon's memory."""
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"image {note['image_id']} is outside the limit of {MAX_PIXELS // 10**6} megapixels")
    shape = note.get("segmentation") or []
    if isinstance(shape, dict):
        if not isinstance(shape["counts"], list):
            return shape
        if sum(shape["counts"]) != np.prod(shape["size"]):
            raise ValueError(f"the runs of annotation {note.get('id')} do not fill its mask")
        return rle.frPyObjects(shape, *shape["size"])
    polygons = [polygon for polygon in shape if len(polygon) >= 6]  # pycocotools would take four numbers for a box
    if not polygons:
        x, y, across, down = note["bbox"]
        polygons = [[x, y, x, y + down, x + across, y + down, x + across, y]]
    if not all(np.abs(polygon).max() < 10 * (height + width) for polygon in polygons):
        raise ValueError(f"annotation {note.get('id')} lies far outside its image")
    return rle.merge(rle.frPyObjects(polygons, height, width))


def _regions(shapes: _Shapes, category: str) -> Iterator[Region]:
    for (name, path), masks in shapes.items():
        try:
            mask = rle.decode(rle.merge(masks))
        except ValueError:
            mask = np.empty(0)
        if not mask.size:
            raise InputError(
                f"{path}: masks of {name!r} in one image are damaged or differ in size. Export them again."
            )
        yield Region(category, (name,), mask.view(bool), path)


def coco_layout(folder: Path) -> list[dict[str, Any]]:
    """The recipe sources for a folder in COCO's layout: one for each split whose images are there."""
    sources = []
    for path in sorted(folder.glob("annotations/instances_*.json")):
        split = path.stem.removeprefix("instances_")
        files = [file for file in (path, path.with_name(f"stuff_{split}.json")) if file.exists()]
        if images := next(
            (p for p in (folder / split, folder / "images" / split, folder / "images") if p.is_dir()), None
        ):
            sources.append(
                {"format": "coco", "name": split, "images": str(images), "annotations": list(map(str, files))}
            )
    if not sources:
        raise InputError(f"{folder} has COCO annotations, but no folder of images such as val2017 beside them. Add it.")
    return sources
