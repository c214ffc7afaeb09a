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
from dissectlib.concepts.recipe import Size, make_plan, plan_key
from dissectlib.concepts.sources.coco import coco_layout
from dissectlib.errors import InputError
from dissectlib.settings import read_yaml, validated

Data = ConceptSet | str | Path
_DEMO_IMAGES = 1_000
_MAX_DEMO_IMAGES = 1_000_000


def load_concepts(
    data: Data = "demo",
    *,
    limit: int | None = None,
    categories: Sequence[str] | None = None,
    size: int | tuple[int, int] | None = None,
    seed: int = 0,
    count: int | None = None,
) -> ConceptSet:
    """Load a concept set. What is not in Broden's format is first built into the cache.

    Args:
        data: "demo", "broden", "broden-227" or "coco"; a Broden folder or zip; a recipe; a folder in COCO's layout; or
            a folder of class folders or of photographs.
        limit: Keep only so many of the images, which in a built set are a fair sample. 0 keeps all.
        categories: Keep only the concepts of these categories, and the images that have any.
        size: The side in pixels, or the height and width, at which images are stored. By default 224.
        seed: For generating the demo.
        count: The number of images in the demo. By default 1,000.

    Example:
        >>> concepts = dl.load_concepts("demo", count=60, size=64)
        >>> len(concepts), concepts.image(0).shape, concepts.mask_size
        (60, (64, 64, 3), (32, 32))
    """
    if limit is not None and limit < 0:
        raise InputError(f"limit is {limit}. Give a number of images, or 0 for all.")
    if isinstance(data, ConceptSet):
        if categories or size:
            raise InputError(f"{data.name} is already loaded. Give categories and size when loading it from its files.")
        concepts = data
    else:
        categories = [categories] if isinstance(categories, str) else list(categories or []) or None
        shape = validated(Size, size, "size") if size else None
        source = (
            data if isinstance(data, str) and data in downloads.NAMED_SETS else str(Path(data).expanduser().resolve())
        )
        name = "demo (a teaching set)" if source == "demo" else Path(source).name
        options = {"categories": categories, "size": shape} | (
            {"seed": seed, "count": count} if source == "demo" else {}
        )
        folder = _demo(seed, shape, count) if source == "demo" else _folder(source, shape)
        concepts = replace(read_broden(folder, categories), name=name, origin={"data": source, "options": options})
    return concepts.subset(range(limit)) if limit and limit < len(concepts) else concepts


def reload_concepts(origin: dict[str, Any]) -> ConceptSet:
    concepts = load_concepts(origin["data"], **origin["options"])
    return concepts.subset(origin["positions"]) if "positions" in origin else concepts


def build_concepts(recipe: str | Path, out: str | Path, *, workers: int | None = None) -> ConceptSet:
    """Build a concept set in Broden's format. Its folder appears only when it is complete.

    Args:
        recipe: The path of a YAML file that lists the sources. docs/data.md describes it.
        out: A folder that does not exist yet, or is empty.
        workers: The number of threads. By default, one for each core.
    """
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
