"""Tables of phrases for units: from raters, from LaViSE, or typed."""

import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from dissectlib.dissection.result import Dissection
from dissectlib.errors import InputError
from dissectlib.study.key import METHOD, RATERS
from dissectlib.tables import numbers, read_table

Phrases: TypeAlias = pd.DataFrame | str | Path | Sequence[pd.DataFrame | str | Path]


def read_phrases(phrases: Phrases, results: Sequence[Dissection]) -> pd.DataFrame:
    """The rows of some tables that concern these results: result (its place), layer, unit, source, phrase."""
    tables = [phrases] if isinstance(phrases, pd.DataFrame | str | Path) else phrases
    rows = [(row[0], results[row[0]].layer, *row[1:]) for table in tables for row in _phrases(table, results)]
    read = pd.DataFrame(rows, columns=["result", "layer", "unit", "source", "phrase"])
    # Scores are grouped by source, so each keeps the first of its spellings.
    spellings = {tidy(name): name for name in (METHOD, RATERS)}
    read["source"] = [spellings.setdefault(tidy(str(name)), name) for name in read["source"]]
    return read.drop_duplicates()


def tidy(phrase: str) -> str:
    """One spelling for all phrases, so that their form does not give away their source."""
    return " ".join(unicodedata.normalize("NFKC", phrase).replace("_", " ").lower().split()).rstrip(".")


def _phrases(given: pd.DataFrame | str | Path, results: Sequence[Dissection]) -> list[tuple[int, int, str, str]]:
    """(place in `results`, unit, source, phrase)"""
    if isinstance(given, pd.DataFrame):
        table, where, name = given.reset_index().fillna(""), "The table of phrases", "table"
        if not {"unit", "phrase"} <= set(table.columns):
            raise InputError(f"{where} needs the columns unit and phrase.")
    else:
        table, where, name = read_table(given, ["unit", "phrase"]), str(given), Path(given).stem
        table["unit"] = numbers(table, "unit", whole=True)
    rows, others = [], set()
    for line, row in table.iterrows():
        places = [
            i for i, result in enumerate(results) if (row.get("layer") or result.layer).lower() == result.layer.lower()
        ]
        if len(places) > 1:
            places = [i for i in places if row.get("network") == results[i].settings["network"]["name"]] or places
        if len(places) > 1:
            raise InputError(f"{where}, line {line}: this fits {len(places)} results. Add a layer or a network column.")
        if places and not 0 <= row["unit"] < len(results[places[0]]._thresholds):
            raise InputError(
                f"{where}, line {line}: {results[places[0]].layer} has no unit {row['unit']}. Units count from 0."
            )
        others |= set() if places else {row["layer"]}
        if places and (phrase := tidy(str(row["phrase"]))):
            rows.append((places[0], int(row["unit"]), row.get("source") or row.get("method") or name, phrase))
    if not rows:
        layers, column = ", ".join(result.layer for result in results), "layer" if others else "phrase"
        raise InputError(f"{where} has no phrase for the layer {layers}. Check its {column} column.")
    if others:
        warnings.warn(f"{where}: no result is of {', '.join(sorted(others))}; those rows are left out.", stacklevel=1)
    return rows
