"""From whatever names a data set to a ConceptSet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dissectlib import cache
from dissectlib.concepts import downloads
from dissectlib.concepts.broden import read_broden
from dissectlib.concepts.building import write_set
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.demo.collages import demo_folder
from dissectlib.concepts.pictures import is_visible
from dissectlib.concepts.recipe import image_size, make_plan, plan_key
from dissectlib.concepts.sources.coco import coco_layout
from dissectlib.errors import InputError
from dissectlib.tables import read_yaml

_DEMO_IMAGES = 1_000
_MAX_DEMO_IMAGES = 1_000_000


def load_concepts(
    data: str | Path | ConceptSet = "demo",
    *,
    limit: int | None = None,
    categories: Sequence[str] | None = None,
    size: int | tuple[int, int] | None = None,
    seed: int = 0,
    count: int | None = None,
) -> ConceptSet:
    """A concept set, built into the cache first if it is not in Broden's format.

    `data` is "demo", "broden", "broden-227" or "coco"; a Broden folder or zip; a recipe; a folder in COCO's layout; or
    a folder of class folders or of photographs. `limit` keeps the first rows (0: all) and `categories` some categories.
    `size` is the stored size of a set that gets built. `seed` and `count`, its number of images, concern the demo only.
    """
    if limit is not None and limit < 0:
        raise InputError(f"limit is {limit}. Give a number of images, or 0 for all.")
    if isinstance(data, ConceptSet):
        if categories or size:
            raise InputError(f"{data.name} is already loaded. Give categories and size when loading it from its files.")
        concepts = data
    else:
        categories = [categories] if isinstance(categories, str) else list(categories or []) or None
        shape = image_size(size, "size") if size else None
        source = (
            data if isinstance(data, str) and data in downloads.NAMED_SETS else str(Path(data).expanduser().resolve())
        )
        name = "demo (a teaching set)" if source == "demo" else Path(source).name
        options = {"categories": categories, "size": shape} | (
            {"seed": seed, "count": count} if source == "demo" else {}
        )
        folder = _demo(seed, shape, count) if source == "demo" else _folder(source, shape)
        concepts = replace(read_broden(folder, categories), name=name, _origin={"data": source, "options": options})
    return concepts.subset(range(limit)) if limit and limit < len(concepts) else concepts


def reload_concepts(origin: dict[str, Any]) -> ConceptSet:
    concepts = load_concepts(origin["data"], **origin["options"])
    return concepts.subset(origin["positions"]) if "positions" in origin else concepts


def build_concepts(recipe: str | Path, out: str | Path, *, workers: int | None = None) -> ConceptSet:
    """Build a recipe into a new folder in Broden's format. The folder appears only when it is complete."""
    recipe, out = Path(recipe).resolve(), Path(out).resolve()
    cache.require_new(out)
    plan = make_plan(read_yaml(recipe), recipe.parent, str(recipe))
    with cache.atomic(out) as draft:
        write_set(plan, cache.make_folder(draft), workers)
        cache.require_new(out)
    return load_concepts(out)


def _demo(seed: int, size: tuple[int, int] | None, count: int | None) -> Path:
    count = _DEMO_IMAGES if count is None else count
    if seed < 0 or not 0 < count <= _MAX_DEMO_IMAGES:
        raise InputError(
            f"The demo needs a seed from 0 up, and a count within the limits of 1 to {_MAX_DEMO_IMAGES:,}."
        )
    return demo_folder(int(seed), size or (224, 224), int(count))


def _folder(source: str, size: tuple[int, int] | None) -> Path:
    """The Broden-format folder for a source."""
    path = downloads.fetch_set(source) if source in downloads.ARCHIVES else Path(source)
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a folder, a zip, a recipe, or one of {', '.join(downloads.NAMED_SETS)}."
        )
    if path.is_file() and path.suffix.lower() == ".zip":
        path = downloads.open_zip(path)
    if path.parent.parent == cache.root() and len(inner := list(filter(is_visible, path.iterdir()))) == 1:
        path = inner[0]  # an archive's single top folder

    if path.is_file():
        if path.suffix.lower() not in (".yaml", ".yml"):
            raise InputError(f"{path} is neither a recipe (.yaml) nor a zip. For a data set, give its folder.")
        recipe = read_yaml(path)
    elif (path / "index.csv").exists() or (path / "label.csv").exists():
        if not size or read_broden(path).image_size == size:
            return path
        recipe = {"sources": [{"format": "broden", "root": str(path)}]}
    elif any(path.glob("annotations/instances_*.json")):
        recipe = {"sources": coco_layout(path)}
    else:
        recipe = {"sources": [{"format": "folders", "root": str(path)}]}
    plan = make_plan(recipe, path.parent, str(path))
    plan = replace(plan, size=size or plan.size)
    return cache.entry("sets", plan_key(plan), lambda folder: write_set(plan, folder))
