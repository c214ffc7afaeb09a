"""Reading a folder in Broden's format."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dissectlib.concepts.conceptset import ConceptSet, Row
from dissectlib.errors import InputError
from dissectlib.tables import numbers, read_table

FIXED_COLUMNS = ("image", "split", "ih", "iw", "sh", "sw")
MAX_LABEL = 65_535  # two 8-bit channels
MAX_SIDE = 2_048


def read_broden(folder: Path, categories: Sequence[str] | None = None) -> ConceptSet:
    """The set in a folder. With `categories`, only those compete for labels, and images with none of them go."""
    index = read_table(folder / "index.csv", ["image", "ih", "iw", "sh", "sw"])
    if index.empty:
        raise InputError(f"{folder / 'index.csv'} lists no images. Add a row for each.")
    available = [name.lower() for name in read_table(folder / "category.csv", ["name"])["name"]]
    for category in set(available) ^ (set(index.columns) - set(FIXED_COLUMNS)):
        if category in available or index[category].any():
            raise InputError(
                f"{folder}: {category!r} must be both a row of category.csv and a column of index.csv. "
                "Facts about images that are not labels go in metadata.csv."
            )
    wanted = available if categories is None else [name.lower() for name in categories]
    if unknown := [name for name in wanted if name not in available]:
        raise InputError(f"{folder} has no category {unknown[0]!r}. It has: {', '.join(available) or 'none'}.")
    chosen = tuple(name for name in available if name in wanted)
    concepts = read_concepts(folder, chosen)
    images = _images(folder, index)
    rows = _rows(index, images, chosen, set(concepts["number"]))
    kept = [i for i, row in enumerate(rows) if len(chosen) == len(available) or row.labels or row.exhaustive]
    if not kept:
        raise InputError(f"{folder}: no image has a label in the categories {list(chosen)}. Choose others.")
    ih, iw, sh, sw = (_side(index, column) for column in ("ih", "iw", "sh", "sw"))
    images = images.iloc[kept].reset_index(drop=True)
    return ConceptSet(folder.name, chosen, (ih, iw), (sh, sw), folder, tuple(rows[i] for i in kept), images, concepts)


def read_concepts(folder: Path, categories: Sequence[str]) -> pd.DataFrame:
    """Each label with its primary category: the one where it covers most, and on a tie the later one."""
    labels = read_table(folder / "label.csv", ["number", "name"])
    labels["number"] = numbers(labels, "number", whole=True)
    labels = labels[labels["number"] != 0]
    for line, number, name in zip(labels.index, labels["number"], labels["name"], strict=True):
        if not name or not 0 < number <= MAX_LABEL:
            raise InputError(
                f"{folder / 'label.csv'}, line {line}: a label needs a name and a number up to {MAX_LABEL}."
            )
    for column in ("number", "name"):
        if (twice := labels[column].duplicated()).any():
            raise InputError(f"{folder / 'label.csv'}, line {twice.idxmax()}: this {column} stands twice. Change one.")
    best: dict[int, tuple[float, str]] = {}
    for category in categories:
        table = read_table(folder / inside(f"c_{category}.csv", folder / "category.csv"), ["number", "coverage"])
        for number, coverage in zip(numbers(table, "number", whole=True), numbers(table, "coverage"), strict=True):
            if number not in best or coverage >= best[number][0]:
                best[number] = coverage, category
    labels = labels[labels["number"].isin(list(best))].sort_values("number").reset_index(drop=True)
    categories = [best[number][1] for number in labels["number"]]
    return labels[["name", "number"]].assign(category=categories).infer_objects()


def _side(index: pd.DataFrame, column: str) -> int:
    values = numbers(index, column, whole=True)
    first = int(values.iloc[0])
    if (other := values != first).any():
        raise InputError(
            f"{index.attrs['path']}, line {other.idxmax()}: {column} differs from the first row's {first}. "
            "All images of a set have one size: rebuild it from a recipe with `format: broden`."
        )
    if not 0 < first <= MAX_SIDE:
        raise InputError(f"{index.attrs['path']}: {column} is {first}, outside the limits of 1 to {MAX_SIDE} px.")
    return first


def inside(name: str, where: object) -> str:
    """A relative path with forward slashes that cannot leave its folder."""
    name = name.replace("\\", "/")
    if not name or name.startswith("/") or re.match(r"[A-Za-z]:", name) or ".." in name.split("/") or "\0" in name:
        raise InputError(
            f"{where}: the path {name!r} is empty or leads outside the set. Make it a relative path without `..`."
        )
    return name


def _images(folder: Path, index: pd.DataFrame) -> pd.DataFrame:
    names = [inside(name, f"{index.attrs['path']}, line {line}") for line, name in index["image"].items()]
    sources = [name.split("/")[0] if "/" in name else folder.name for name in names]
    splits = [split.lower() for split in index["split"]] if "split" in index else "train"
    images = pd.DataFrame({"name": names, "source": sources, "file": names, "split": splits})
    if (folder / "metadata.csv").exists():
        facts = read_table(folder / "metadata.csv", ["image"]).drop_duplicates()
        facts["image"] = [name.replace("\\", "/") for name in facts["image"]]
        if (twice := facts["image"].duplicated()).any():
            raise InputError(
                f"{folder / 'metadata.csv'}, line {twice.idxmax()}: this image stands twice. Keep one row."
            )
        for column, values in facts.set_index("image").drop(columns=["name", "split"], errors="ignore").items():
            images[column] = images["name"].map(values).fillna(images.get(column, ""))
    return images


def _rows(index: pd.DataFrame, images: pd.DataFrame, categories: Sequence[str], known: set[int]) -> list[Row]:
    marks = images["exhaustive"] if "exhaustive" in images else [""] * len(images)
    cells = index[list(categories)].to_numpy()
    rows = []
    for line, name, mark, row in zip(index.index, images["name"], marks, cells, strict=True):
        where = f"{index.attrs['path']}, line {line}"
        labels: list[tuple[str, int | str]] = []
        for category, cell in zip(categories, row, strict=True):
            for piece in filter(None, map(str.strip, cell.split(";"))):
                # pandas and spreadsheets save a column of numbers with gaps as 83.0.
                if not (whole := re.fullmatch(r"([0-9]+)(?:[.,]0{1,2})?", piece)):
                    labels.append((category, inside(piece, where)))
                elif (number := int(whole[1])) in known:
                    labels.append((category, number))
                elif number:
                    raise InputError(
                        f"{where}: label {number} is not in label.csv and c_{category}.csv. Add it to both."
                    )
        marked = [piece.strip() for piece in mark.lower().split(";")]
        rows.append(Row(name, tuple(labels), tuple(category for category in categories if category in marked)))
    return rows
