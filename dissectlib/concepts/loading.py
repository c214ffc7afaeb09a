"""From whatever names a data set to a ConceptSet."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dissectlib import cache, outputs
from dissectlib.concepts import downloads
from dissectlib.concepts.account import give_account
from dissectlib.concepts.broden import read_broden
from dissectlib.concepts.building import Plan, write_set
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.demo.collages import demo_folder
from dissectlib.concepts.layouts import recognise
from dissectlib.concepts.pictures import is_visible
from dissectlib.concepts.recipe import Size, make_plan, plan_key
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
        data: "demo", "broden", "broden-227" or "coco"; a Broden folder or zip; a recipe; or a folder with labels
            from COCO, YOLO or VOC, with masks, with a folder for each class, or of photographs alone.
        limit: Keep only so many of the images, which in a built set are a fair sample. The others are not built, so
            the set has only these images' concepts. 0 keeps all.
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
        if source == "demo":
            concepts = read_broden(_demo(seed, shape, count), categories)
        else:
            concepts = _read(_path(source), shape, categories, limit or 0)
            options |= {"limit": limit} if limit and concepts.origin else {}
        concepts = replace(concepts, name=name, origin={"data": source, "options": options})
    return concepts.subset(range(limit)) if limit and limit < len(concepts) else concepts


def reload_concepts(origin: dict[str, Any], fingerprint: str | None = None) -> ConceptSet:
    """The set that a result or a subset came from, which should have this fingerprint."""

    def chosen(concepts: ConceptSet) -> ConceptSet:
        return concepts.subset(origin["positions"]) if "positions" in origin else concepts

    options, failure = origin["options"], None
    try:
        concepts = chosen(load_concepts(origin["data"], **options))
        if fingerprint in (None, concepts.fingerprint()):
            return concepts
    except InputError as error:
        failure = error
    if fingerprint and origin["data"] != "demo":
        with suppress(InputError):
            path = _path(str(origin["data"]))
            plan = make_plan(_recipe_of_format_1(path), path.parent, str(path))
            plan = replace(plan, size=tuple(options["size"] or plan.size))  # type: ignore[arg-type]
            return chosen(replace(read_broden(_built(plan), options["categories"]), name=path.name))
    if failure:
        raise failure
    return concepts


def _recipe_of_format_1(path: Path) -> Any:
    """Results in format 1 were made with the built-in rules for every name, and any folder but COCO's as classes."""
    if path.is_file():
        return {"built_in_rules": True} | read_yaml(path)
    is_coco = any(path.glob("annotations/instances_*.json"))
    sources = recognise(path)[1] if is_coco else [{"format": "folders", "root": str(path)}]
    return {"built_in_rules": True, "sources": sources}


def build_concepts(recipe: str | Path, out: str | Path, *, workers: int | None = None) -> ConceptSet:
    """Build a concept set in Broden's format. Its files appear only when it is complete.

    Args:
        recipe: The path of a YAML file that lists the sources. docs/data.md describes it.
        out: A folder that is new, is empty, or holds an earlier build, which is then replaced.
        workers: The number of threads. By default, one for each core.
    """
    recipe, out = Path(recipe).resolve(), Path(out).resolve()
    outputs.check(out, "set", [] if outputs.owned(out, "set") else ["*"])  # a set has its folder to itself
    plan = make_plan(read_yaml(recipe), recipe.parent, str(recipe))
    with outputs.writing(out, "set") as draft:
        write_set(plan, draft, workers)
    give_account(out)
    return load_concepts(out)


def _demo(seed: int, size: tuple[int, int] | None, count: int | None) -> Path:
    count = _DEMO_IMAGES if count is None else count
    if seed < 0 or not 0 < count <= _MAX_DEMO_IMAGES:
        raise InputError(
            f"The demo needs a seed from 0 up, and a count within the limits of 1 to {_MAX_DEMO_IMAGES:,}."
        )
    return demo_folder(int(seed), size or (224, 224), int(count))


def _path(source: str) -> Path:
    """The folder or the recipe for a source, fetched and unpacked if need be."""
    path = downloads.fetch_set(source) if source in downloads.ARCHIVES else Path(source)
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a folder, a zip, a recipe, or one of {', '.join(downloads.NAMED_SETS)}."
        )
    if path.is_file() and path.suffix.lower() == ".zip":
        path = downloads.open_zip(path)
    if path.parent.parent == cache.root() and len(inner := list(filter(is_visible, path.iterdir()))) == 1:
        path = inner[0]  # an archive's single top folder
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path} is neither a recipe (.yaml) nor a zip. For a data set, give its folder.")
    return path


def _read(path: Path, size: tuple[int, int] | None, categories: list[str] | None, limit: int) -> ConceptSet:
    """The set at a path. If only a part of it was built, it has an `origin` that says so."""
    pictures: list[Path] = []
    if path.is_file() and not (isinstance(recipe := read_yaml(path), dict) and "names" in recipe):
        what = "a recipe"
    elif (path / "index.csv").exists() or ((path / "label.csv").exists() and (path / "category.csv").exists()):
        if not size or read_broden(path).image_size == size:
            return read_broden(path, categories)
        what, recipe = "Broden's format", {"sources": [{"format": "broden", "root": str(path)}]}
    else:
        what, sources, pictures = recognise(path if path.is_dir() else path.parent)  # YOLO's users give data.yaml
        recipe = {"sources": sources}
    plan = make_plan(recipe, path.parent, str(path))
    samples = [sample for source in plan.sources for sample in source.samples]
    if pictures and len({sample.picture for sample in samples}) < len(samples):
        raise InputError(f"{path}: several files of {what} describe the same images. Choose among them in a recipe.")
    # Which concepts are too rare can be told only from all the images.
    wanted = limit if limit < len(samples) and plan.min_images <= 1 and not plan.min_coverage else 0
    while True:
        folder = _built(replace(plan, size=size or plan.size, limit=wanted))
        with suppress(*[InputError] * bool(wanted)):  # so few images may lack the categories
            concepts = read_broden(folder, categories)
            if len(concepts) >= limit or not wanted:
                break
        wanted = 4 * wanted if 4 * wanted < len(samples) else 0
    used = {file for each in samples for file in (each.picture, *each.files)}
    unused = len(set(pictures) - used - {file for source in plan.sources for file in source.files})
    images = f"{wanted or len(samples):,} of {len(samples) + unused:,} images"
    print(f"{path.name} holds {what}: {images}, {give_account(folder)}.", file=sys.stderr)
    return replace(concepts, origin={"limit": wanted}) if wanted else concepts


def _built(plan: Plan) -> Path:
    return cache.entry("sets", plan_key(plan), lambda folder: write_set(plan, folder))
