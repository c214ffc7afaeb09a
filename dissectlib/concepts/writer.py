"""Writing the planes and tables of Broden's format."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from dissectlib.concepts.broden import FIXED_COLUMNS, MAX_LABEL
from dissectlib.errors import InputError
from dissectlib.tables import write_table


def broden_hash(name: str) -> float:
    """An image's place in the index, from 0 to 1. Sorting by it makes any prefix a fair sample."""
    return int.from_bytes(hashlib.md5(name.encode(), usedforsecurity=False).digest()[:8], "big") / 2**64


def number_concepts(merged: pd.DataFrame) -> dict[str, int]:
    """Label numbers from 1, by falling frequency and then coverage."""
    totals = merged[merged["concept"] != ""].groupby("concept")[["frequency", "coverage"]].sum()
    if len(totals) > MAX_LABEL:
        raise InputError(f"{len(totals):,} concepts are over the format's limit of {MAX_LABEL:,}. Raise min_images.")
    order = totals.sort_values(["frequency", "coverage"], ascending=False, kind="stable").index
    return {name: number for number, name in enumerate(order, 1)}


def write_cell(images: Path, stem: str, masks: dict[int, np.ndarray]) -> str:
    """Write one category's masks of one image, on as many planes as their overlaps need. Returns the index cell."""
    pieces = []
    planes: list[np.ndarray] = []
    for number, mask in sorted(masks.items(), key=lambda item: (-np.count_nonzero(item[1]), item[0])):
        if mask.all():
            pieces.append(str(number))
            continue
        plane = next((plane for plane in planes if not plane[mask].any()), None)
        if plane is None:
            planes.append(plane := np.zeros(mask.shape, np.uint16))
        plane[mask] = number
    for place, plane in enumerate(planes, 1):
        pieces.append(f"{stem}.png" if len(planes) == 1 else f"{stem}_{place}.png")
        channels = np.stack([plane & 255, plane >> 8, np.zeros_like(plane)], axis=-1).astype(np.uint8)
        Image.fromarray(channels).save(images / pieces[-1], compress_level=3)
    return ";".join(pieces)


def write_tables(folder: Path, index: pd.DataFrame, merged: pd.DataFrame, numbers: dict[str, int]) -> None:
    """Write label.csv, category.csv, each c_*.csv, and last of all index.csv."""
    kept = merged[merged["concept"] != ""].rename(columns={"concept": "name"})
    counts = kept.groupby(["name", "category"], as_index=False)[["frequency", "coverage"]].sum()
    counts = counts.assign(number=counts["name"].map(numbers), coverage=counts["coverage"].round(6))
    counts = counts.sort_values(["frequency", "coverage", "number"], ascending=[False, False, True])
    synonyms = kept.groupby("name")["names"].agg(
        lambda lists: sorted({name.lower() for each in lists for name in each})
    )

    labels = [
        (
            numbers[name],
            name,
            ";".join(f"{row.category}({row.frequency})" for row in rows.itertuples()),
            rows["frequency"].sum(),
            round(rows["coverage"].sum(), 6),
            ";".join(other for other in synonyms[name] if other != name),
        )
        for name, rows in counts.groupby("name")
    ]
    _write(sorted(labels), ["number", "name", "category", "frequency", "coverage", "syns"], folder / "label.csv")

    categories = []
    for category, rows in counts.groupby("category"):
        categories.append((category, rows["number"].min(), rows["number"].max(), len(rows), rows["frequency"].sum()))
        table = rows.assign(code=range(1, len(rows) + 1))[["code", "number", "name", "frequency", "coverage"]]
        write_table(table, folder / f"c_{category}.csv")
    categories.sort(key=lambda row: row[1])
    _write(categories, ["name", "first", "last", "count", "frequency"], folder / "category.csv")
    write_table(index.reindex(columns=[*FIXED_COLUMNS, *(row[0] for row in categories)]), folder / "index.csv")


def _write(rows: Sequence[tuple], columns: list[str], path: Path) -> None:
    write_table(pd.DataFrame(rows, columns=columns), path)
