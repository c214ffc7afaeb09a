"""Finding the results that a table of labels speaks of."""

import warnings
from collections.abc import Sequence

import pandas as pd

from dissectlib import cache
from dissectlib.dissection.result import Dissection
from dissectlib.errors import InputError
from dissectlib.labels import COLUMNS, LabelTables, as_list, one_spelling, read_one


def read_phrases(phrases: LabelTables, results: Sequence[Dissection]) -> pd.DataFrame:
    """Read tables of labels, and keep the rows that concern some results.

    Args:
        phrases: Tables of labels, as for `read_labels`. A table needs a layer column, or a network column, only where
            a row could otherwise mean several of the results.
        results: The `Dissection`s.

    Returns:
        The columns layer, unit, source, phrase and score, and before them `result`, a place in `results`.
    """
    return match_phrases(phrases, results).drop(columns="units_asked")


def weights_mark(result: Dissection) -> str:
    """Tells two checkpoints of one name apart. It starts with a letter, so that a spreadsheet keeps it as text."""
    fingerprint = result.settings["network"]["fingerprint"]
    changes = result.settings.get("change_keys") or result.settings.get("changes")
    return f"w{cache.digest(fingerprint, changes)[:8]}" if fingerprint else ""


def match_phrases(phrases: LabelTables, results: Sequence[Dissection]) -> pd.DataFrame:
    rows = [row for table in as_list(phrases) for row in _rows(read_one(table), results)]
    table = pd.DataFrame(rows, columns=["result", *COLUMNS, "units_asked"])
    return table.assign(source=one_spelling(table["source"])).drop_duplicates(["result", "unit", "source", "phrase"])


def _rows(table: pd.DataFrame, results: Sequence[Dissection]) -> list[tuple]:
    where, rows, others = table.attrs["path"], [], set()
    marks, strangers = [weights_mark(result) for result in results], set()
    for row in table.itertuples():
        places = [i for i, result in enumerate(results) if row.layer.lower() in ("", result.layer.lower())]
        if places and not (places := [i for i in places if not (row.weights and marks[i]) or row.weights == marks[i]]):
            strangers.add(row.network or row.weights)
            continue
        if len(places) > 1:
            places = [i for i in places if row.network == results[i].settings["network"]["name"]] or places
        if len(places) > 1:
            raise InputError(
                f"{where}, line {row.Index}: this fits {len(places)} results. Add a layer or a network column."
            )
        if not places:
            others.add(row.layer)
        elif not 0 <= row.unit < (result := results[places[0]]).counts.units:
            raise InputError(f"{where}, line {row.Index}: {result.layer} has no unit {row.unit}. Units count from 0.")
        elif row.phrase:
            rows.append((places[0], result.layer, row.unit, row.source, row.phrase, row.score, row.units_asked))
    if strangers and not rows:
        raise InputError(f"{where} describes the units of another network, or other weights of {min(strangers)}.")
    others |= strangers
    if not rows:
        layers, column = ", ".join(result.layer for result in results), "layer" if others else "phrase"
        raise InputError(f"{where} has no phrase for the layer {layers}. Check its {column} column.")
    if others:
        warnings.warn(f"{where}: no result is of {', '.join(sorted(others))}; those rows are left out.", stacklevel=1)
    return rows
