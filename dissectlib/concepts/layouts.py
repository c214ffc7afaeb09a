"""Recognising how a folder holds its images and labels, from evidence. Nothing is taken for a layout by default."""

import json
import mmap
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from dissectlib.concepts.pictures import find_files, is_picture
from dissectlib.concepts.sources import boxes, coco, masks
from dissectlib.concepts.sources.planes import read_pixels
from dissectlib.errors import InputError

Sources = list[dict[str, Any]]  # as in a recipe
_SPLIT = re.compile(r"(seg_)?(train|val|valid|validation|test|dev|eval|trainval)(ing)?([_ -]?(set|data|images|\d+))?")
_IMAGES = re.compile(r"(jpeg|png)?(images?|imgs?)(_?dir)?|photos?|pictures?|frames?|scans?|jpe?g|data(set)?|raw|rgb")
_MASKS = re.compile(r"(.*[_ -])?(masks?|labels?|ann(otations?)?|gts?|ground.?truths?|seg\w*|trimaps?)([_ -].*)?")
_NAMES = re.compile(r"_?(class(es|_names|_dict)|labels?|label_?map|names|obj|darknet|id2label)\.\w+|.*\.names")
_ENDING = re.compile(r"_mask([_-]?\d+)?$")
_VOC = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person
pottedplant sheep sofa train tvmonitor"""


class _Folder:
    """A folder and all the files below it."""

    def __init__(self, path: Path, pictures: list[Path], others: list[Path]) -> None:
        self.path, self.pictures, self.others = path, pictures, others
        below: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
        for kind, files in enumerate((pictures, others)):
            for file in files:
                if len(file.parts) > len(path.parts) + 1:
                    below[file.parts[len(path.parts)]][kind].append(file)
        self.inner = {name: _Folder(path / name, *files) for name, files in below.items() if files[0]}

    def files(self, *suffixes: str) -> list[Path]:
        return [path for path in self.others if path.suffix.lower() in suffixes]

    def named(self, pattern: re.Pattern[str]) -> list["_Folder"]:
        return [folder for name, folder in self.inner.items() if pattern.fullmatch(name.lower())]

    def names(self, *folders: Path) -> Path | None:
        """The list of names that lies in one of these folders, in this one, or just above it."""
        places = (place for place in (*folders, self.path, self.path.parent) if place.is_dir())
        files = (path for place in places for path in sorted(place.iterdir()))
        return next((path for path in files if _NAMES.fullmatch(path.name.lower()) and path.is_file()), None)


def recognise(path: Path) -> tuple[str, Sources, list[Path]]:
    """What a folder is, in words; the sources of a recipe that reads it; and all its pictures."""
    files = find_files(path)
    pictures = list(filter(is_picture, files))
    if not pictures:
        kinds = ", ".join(sorted({file.suffix for file in files} - {""})[:8])
        raise InputError(f"{path}: no images in it{f', only {kinds} files' if kinds else ''}. Give JPEG, PNG or TIFF.")
    folder = _Folder(path, pictures, sorted(set(files) - set(pictures)))
    what, sources = _labelled(folder, depth=3) or _by_folders(folder)
    return what, json.loads(json.dumps(sources, default=str)), pictures


def _labelled(folder: _Folder, depth: int) -> tuple[str, Sources] | None:
    for what, test in _LAYOUTS.items():
        if sources := test(folder):
            return what, sources
    # Splits, or whole sets side by side, may each have a layout of their own.
    found = {name: each for name, inner in folder.inner.items() if depth and (each := _labelled(inner, depth - 1))}
    sources = [{"name": name} | source for name, (_, some) in found.items() for source in some]
    return (" and ".join(dict.fromkeys(what for what, _ in found.values())), sources) if found else None


def _refuse(folder: _Folder, cause: str, source: dict[str, Any]) -> NoReturn:
    recipe = json.dumps({"sources": [source]}, default=str, ensure_ascii=False)
    raise InputError(f"{folder.path} {cause}, save this as recipe.yaml and give that file: {recipe}")


def _published(kind: str, *marks: str, **settings: Any) -> Callable[[_Folder], Sources]:
    """The test for a public set, which is known by files of its own."""
    return lambda folder: (
        [{"format": kind, "root": folder.path, **settings}]
        * any(all(any(folder.path.glob(part)) for part in mark.split()) for mark in marks)
    )


def _coco(folder: _Folder) -> Sources:
    root, sources, seen = folder.path, [], False
    for path in folder.files(".json"):
        is_near = path.parent == root or (
            path.parent.parent == root and not any(map(is_picture, path.parent.iterdir()))
        )
        if not is_near or re.match(r"captions_|person_keypoints_|panoptic_|image_info|stuff_", path.name):
            continue
        if not (listed := _listed_images(path)):
            continue
        seen, split = True, path.stem.removeprefix("instances_")
        words = {word.rstrip("0123456789") for word in re.split(r"[\W_]+", split.lower())}
        parents = [folder, *folder.named(_IMAGES)]
        own = [f.path for p in parents for name, f in p.inner.items() if name == split]
        own += [f.path for p in parents for f in p.named(_SPLIT) if f.path.name.lower().rstrip("0123456789") in words]
        places = [*own, *(parent.path for parent in parents)]
        places += [f.path for f in folder.inner.values() if len(folder.inner) == 1 and not _SPLIT.search(f.path.name)]
        found = {place: sum(bool(coco.locate(name, place)) for name in listed) for place in places}
        if found[place := max(found, key=found.__getitem__)]:
            files = [file for file in (path, path.with_name(f"stuff_{split}.json")) if file.exists()]
            name = {"name": split} if split != path.stem else {}
            sources.append({"format": "coco", **name, "images": place, "annotations": files})
    if seen and not sources:
        raise InputError(f"{root} has COCO annotations, but no folder of their images, such as val2017. Add it.")
    return sources


def _listed_images(path: Path) -> list[str]:
    """The first few images of a COCO file, found without parsing what may be hundreds of megabytes."""
    if not path.stat().st_size:
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        if min(text.rfind(b'"categories"'), text.find(b'"annotations"')) < 0:
            return []
        found = islice(re.finditer(rb'"(?:file_name|coco_url)"\s*:\s*("(?:[^"\\]|\\.)+")', text), 20)
        quoted = [match[1] for match in found]
        del found  # it holds on to the mapping
    return [json.loads(each) for each in quoted]


def _yolo(folder: _Folder) -> Sources:
    stems = {path.stem for path in folder.pictures}
    labels = [path for path in folder.files(".txt") if path.stem in stems]
    if not any(map(boxes.is_yolo_file, labels[:200])):
        return []
    settings = (path for path in folder.files(".yaml", ".yml") if re.search(rb"(?m)^names\s*:", path.read_bytes()))
    if names := next(settings, None) or folder.names(labels[0].parent, labels[0].parent.parent):
        return [{"format": "yolo", "root": folder.path, "names": names}]
    count = 1 + max(int(n) for path in labels for n in re.findall(rb"(?m)^\s*(\d+)", path.read_bytes()))
    source = {"format": "yolo", "root": folder.path, "names": [f"class {index}" for index in range(count)]}
    _refuse(folder, "has YOLO labels, but no data.yaml or classes.txt to name them. Put in your own names", source)


def _voc_masks(folder: _Folder) -> Sources:
    if not (drawn := folder.inner.get("SegmentationClass")) or not (images := folder.inner.get("JPEGImages")):
        return []
    source = {"format": "masks", "images": images.path, "masks": drawn.path}
    if names := folder.names(drawn.path):
        return [source | {"names": names}]
    if not all(re.fullmatch(r"(20\d\d_)?\d{6}", path.stem) for path in drawn.pictures):
        used = _indices(drawn.pictures)
        # One's own classes, in VOC's folders, are numbered from 1 without a gap.
        if used == set(range(1, len(used) + 1)) or max(used, default=0) > 20:
            _ask_for_names(folder, source, used)
    return [source | {"names": _VOC.split()}]


def _voc_boxes(folder: _Folder) -> Sources:
    stems = {path.stem for path in folder.pictures}
    near = [path for path in folder.files(".xml") if path.stem in stems and folder.path in path.parents[:2]]
    if not any(b"<object" in path.read_bytes() for path in near[:200]):
        return []
    images = next((inner.path for inner in folder.named(_IMAGES)), folder.path)
    places = {path.parent for path in near}
    return [{"format": "voc-xml", "images": images, "annotations": places.pop() if len(places) == 1 else folder.path}]


def _beside_masks(folder: _Folder) -> Sources:
    stems = {path.stem.lower() for path in folder.pictures}
    drawn = [
        path for path in folder.pictures if _ENDING.search(stem := path.stem.lower()) and _ENDING.sub("", stem) in stems
    ]
    places = {path.parent for path in drawn}
    if places and places <= {path.parent for path in set(folder.pictures) - set(drawn)}:
        source = {"format": "masks", "images": folder.path, "masks": folder.path}
        if places == {folder.path}:
            return [_with_names(folder, source, drawn)]
        if all(place.parent == folder.path and not _SPLIT.fullmatch(place.name.lower()) for place in places):
            return [source]
    for marks in folder.named(_MASKS):
        rest = [inner for inner in folder.inner.values() if not _MASKS.fullmatch(inner.path.name.lower())]
        for images in rest:
            if _IMAGES.fullmatch(images.path.name.lower()) or _pair_up(images, marks):
                source = {"format": "masks", "images": images.path, "masks": marks.path}
                by_concept = not marks.named(_SPLIT) and all(path.parent != marks.path for path in marks.pictures)
                plain = by_concept and not folder.names(marks.path) and all(map(masks.is_binary, marks.pictures[:50]))
                return [source if plain else _with_names(folder, source, marks.pictures)]
    return []


def _pair_up(images: _Folder, marks: _Folder) -> bool:
    """Whether the pictures of one folder are named after those of the other, and hold few values, as masks do."""
    fits = masks.pair(images.pictures, images.path, marks.pictures, marks.path, _ENDING)

    def is_flat(folder: _Folder) -> bool:
        return all(len(np.unique(read_pixels(path, "L"))) <= 32 for path in folder.pictures[:5])

    return 2 * sum(map(bool, fits.values())) > len(fits) and is_flat(marks) and not is_flat(images)


def _with_names(folder: _Folder, source: dict[str, Any], drawn: list[Path]) -> dict[str, Any]:
    if names := folder.names(source["masks"]):
        return source | {"names": names}
    if not all(map(masks.is_binary, drawn[:200])):
        _ask_for_names(folder, source, _indices(drawn))
    return source | {"names": ["background", "foreground"]}


def _indices(drawn: Iterable[Path]) -> set[int]:
    return {int(value) for path in drawn for value in np.unique(read_pixels(path))} - {0, 255}


def _ask_for_names(folder: _Folder, source: dict[str, Any], used: set[int]) -> NoReturn:
    names = ["background", *(f"class {index}" for index in range(1, max(used, default=1) + 1))]
    cause = "has masks of several values, but no list such as classes.txt to name them. Put in your own names"
    _refuse(folder, cause, source | {"names": names})


def _cityscapes(folder: _Folder) -> Sources:
    if not {"leftImg8bit", "gtFine"} <= set(folder.inner):
        return []
    source = {"format": "masks", "images": folder.path / "leftImg8bit", "masks": folder.path / "gtFine"}
    if names := folder.names():
        return [source | {"suffix": "_gtFine_labelIds", "names": names}]
    drawn = [path for path in folder.inner["gtFine"].pictures if path.stem.endswith("_labelIds")]
    _ask_for_names(folder, source | {"suffix": "_gtFine_labelIds"}, _indices(drawn[:50]) | {33})


def _by_folders(folder: _Folder) -> tuple[str, Sources]:
    """Class folders, or plain photographs, if nothing says that they are something else."""
    anyway = {"format": "folders", "root": folder.path}
    if evidence := _annotation_file(folder):
        _refuse(
            folder,
            f"has labels in a form that is not read, such as {evidence}. Export them as COCO, YOLO or masks (LabelMe's "
            "labelme2coco does that). Or, to ignore them and take each folder's name as a class",
            anyway,
        )
    while len(folder.inner) == 1 and (outer := folder.named(_IMAGES)) and outer[0].pictures == folder.pictures:
        folder = outer[0]
    splits, inner = folder.named(_SPLIT), list(folder.inner.values())
    if splits and len(splits) == len(inner) and sum(len(split.pictures) for split in splits) == len(folder.pictures):
        found = [(split.path.name, _by_folders(split)) for split in splits]
        return f"{found[-1][1][0]} under splits", [
            source | {"name": name} for name, (_, some) in found for source in some
        ]
    # "train" beside "bus" is a class; beside "test" it is not.
    if odd := splits * (len(splits) > 1) + [each for each in folder.named(_IMAGES) if len(inner) <= 3 or each.inner]:
        _refuse(folder, f"has the folder {odd[0].path.name!r}, which hardly names a class. If it does", anyway)
    for images, marks in ((a, b) for a in inner for b in inner if a is not b and len(inner) <= 3):
        if _pair_up(images, marks):
            source = {"format": "masks", "images": images.path, "masks": marks.path, "names": ["background", "thing"]}
            _refuse(folder, f"seems to hold masks in {marks.path.name!r}. If so, put in your own names", source)
    return "class folders" if inner else "photographs without labels", [{"format": "folders", "root": folder.path}]


def _annotation_file(folder: _Folder) -> Path | None:
    """A file that bears an image's name, or that lists the images."""
    stems = {path.stem for path in folder.pictures}
    names = {path.name.encode() for path in folder.pictures}
    for path in folder.files(".json", ".jsonl", ".xml", ".csv", ".tsv", ".txt", ".mat", ".npy", ".npz"):
        with path.open("rb") as file:
            listed = set(re.split(rb"[\"',;<>/\\\t\r\n ]+", file.read(1 << 22))) & names
        if path.stem in stems or len(listed) >= min(2, len(names)):
            return path
    return None


# The first whose test gives sources is the layout. A test refuses what it recognises but cannot read unaided.
_LAYOUTS: dict[str, Callable[[_Folder], Sources]] = {
    "ADE20K": _published("ade20k", "objectInfo150.txt annotations", "index_ade20k.*", "images/ADE"),
    "OpenSurfaces": _published("opensurfaces", "photos.csv photos-labels"),
    "the Describable Textures": _published("dtd", "labels/labels_joint_anno.txt"),
    "Pascal-Context": _published("pascal-context", "trainval/*.mat labels.txt JPEGImages"),
    "Pascal-Part": _published("pascal-part", "Annotations_Part JPEGImages", objects=True),
    "Cityscapes": _cityscapes,
    "COCO annotations": _coco,
    "VOC masks": _voc_masks,
    "VOC boxes": _voc_boxes,
    "images beside masks": _beside_masks,
    "YOLO labels": _yolo,
}
