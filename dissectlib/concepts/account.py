"""The account of a build: what was read, and what was changed or left out."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dissectlib.concepts.samples import Source
from dissectlib.concepts.sources.shapes import EMPTY
from dissectlib.tables import read_text, write_table

_NOTE = "Note: "


def write_account(
    folder: Path, sources: Sequence[Source], merged: pd.DataFrame, annotations: int, lines: list[str]
) -> None:
    """Write merging.csv, and README.txt, whose first line has the counts."""
    report = merged.assign(names=merged["names"].map("; ".join), coverage=merged["coverage"].round(6))
    report = report.drop(columns=["whole", "settled"])
    unused = [
        (s.name, s.categories[0], name, 0, 0, "", "dropped: no annotations") for s in sources for name in s.unused
    ]
    report = pd.DataFrame([*report.itertuples(index=False), *unused], columns=report.columns)
    write_table(report, folder / "merging.csv")

    own = report[report["source"] != "generated"]
    dropped, concepts = own[own["concept"] == ""], len(set(own["concept"]) - {""})
    lost = dropped["frequency"].sum() + sum(source.notes.count(EMPTY) for source in sources)
    counts = f"{concepts:,} concepts and {annotations - lost:,} annotations were read, colours aside"
    lines = [f"{counts}; {len(dropped):,} concepts and {lost:,} annotations were left out", *lines]
    lines.append(
        f"{len(report):,} source labels became {len(set(report['concept']) - {''}):,} concepts (each is in merging.csv)"
    )
    lines += [f"  {outcome}: {count}" for outcome, count in report["outcome"].value_counts().items()]
    for source in sources:
        for note, count in sorted(Counter(source.notes).items()):
            lines.append(f"{_NOTE}{source.name}: {note}" + f" That happened {count:,} times." * (count > 1))
    (folder / "README.txt").write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")


def give_account(folder: Path) -> str:
    """Warn of each value that a build changed, and return its counts."""
    counts, *lines = read_text(folder / "README.txt").splitlines()
    for line in lines:
        if line.startswith(_NOTE):
            warnings.warn(line.removeprefix(_NOTE), stacklevel=1)
    return counts
