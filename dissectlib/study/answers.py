"""Reading raters' answers: the rater page's CSV, a crowd platform's, or Label Studio's JSON."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dissectlib.concepts.names import plain_names
from dissectlib.errors import InputError
from dissectlib.labels import tidy
from dissectlib.study.design import Study, opaque
from dissectlib.tables import read_table, read_text

_COLUMNS = [
    ("item", "input.item", "meta_item"),
    ("rater", "workerid", "annotator", "participant id"),
    ("answer", "answer.answer"),
]
_VERDICTS = dict.fromkeys(["yes", "y", "true", "1"], "yes") | dict.fromkeys(["no", "n", "false", "0"], "no")
SIMULATED = "simulated"  # how the name of a simulated rater starts

Given: TypeAlias = pd.DataFrame | str | Path


def read_answers(key: dict[str, Any], sources: Sequence[Given]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The usable answers (item, rater's pseudonym, answer, simulated), and what was wrong with the rest."""
    known = {item["item"] for item in key["items"]}
    answers: dict[tuple[str, str], set[str]] = {}
    simulated, problems = set(), []
    for where, item, rater, answer in (row for source in sources for row in _rows(source)):
        # A spreadsheet turns the id 007 into 7.
        name = "rater-" + opaque(key["secret"], tidy(rater).lstrip("0"))[:6]
        item, answer = tidy(item), tidy(answer)
        if item not in known:
            problems.append(("foreign", name, f"{where}: the item is not of this study"))
        elif answer and (not rater.strip() or (key["task"] == "verify" and answer not in _VERDICTS)):
            problems.append(
                ("unreadable", name, f"{where}: it needs a rater, and yes or no where a phrase is verified")
            )
        elif answer:
            if (item, name) in answers:
                problems.append(
                    ("duplicate", name, f"{where}: answered before; counted once, or not at all if they differ")
                )
            answers.setdefault((item, name), set()).add(_VERDICTS[answer] if key["task"] == "verify" else answer)
            simulated |= {name} if rater.lower().startswith(SIMULATED) else set()
    rows = [
        (item, name, *given, name in simulated) for (item, name), given in sorted(answers.items()) if len(given) == 1
    ]
    if not rows:
        cause = problems[0][2] if problems else "nothing is answered"
        raise InputError(f"None of the answers can be used ({cause}). Check that they belong to this study.")
    table = pd.DataFrame(rows, columns=["item", "rater", "answer", "simulated"])
    counts = table.groupby("rater").size()
    problems += [
        ("partial", name, f"{count} of {len(known)} items answered")
        for name, count in counts[counts < len(known)].items()
    ]
    return table, pd.DataFrame(problems, columns=["problem", "rater", "detail"])


def _rows(source: Given) -> Iterator[tuple[str, str, str, str]]:
    """(where, item, rater, answer)"""
    if isinstance(source, pd.DataFrame):
        table, name = source.fillna("").astype(str), "table"
    elif (path := Path(source)).is_dir():
        for file in sorted(path.iterdir()):
            if file.suffix.lower() in (".csv", ".tsv", ".txt", ".json") and not file.name.startswith("."):
                yield from _rows(file)
        return
    elif path.suffix.lower() == ".json":
        yield from _label_studio(path)
        return
    else:
        table, name = read_table(path, _COLUMNS), path.name
    for line, item, rater, answer in table[["item", "rater", "answer"]].itertuples():
        yield f"{name}, line {line}", item, rater, answer


def _label_studio(path: Path) -> Iterator[tuple[str, str, str, str]]:
    try:
        for task in json.loads(read_text(path)):
            for annotation in task["annotations"]:
                by = annotation["completed_by"]
                for result in [] if annotation.get("was_cancelled") else annotation["result"]:
                    (answer,) = result["value"].get("choices") or result["value"]["text"]
                    # With one project for each rater, one account may have made them all.
                    rater = f"{by['id'] if isinstance(by, dict) else by} in {task.get('project', '')}"
                    yield f"{path.name}, task {task.get('id')}", task["data"]["item"], rater, answer
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{path} is not Label Studio's full JSON export of a study. Export it as JSON, not JSON-MIN."
        ) from None


def simulate_answers(study: Study, *, raters: int = 3, careless: int = 1, seed: int = 0) -> pd.DataFrame:
    """Make simulated answers, to try the scoring with. They say nothing about people, and `score` marks them.

    Args:
        study: The `Study` to answer.
        raters: The number of careful raters. They go by the concepts' masks, and slip one time in ten.
        careless: The number of raters who always say yes, or "thing".
        seed: For the slips.

    Returns:
        The columns item, rater and answer.
    """
    rng, rows = np.random.default_rng(seed), []
    for item in study.items:
        answer = item.get("catch") or _by_the_masks(study, item)
        for rater in range(raters + careless):
            slip = {"yes": "no", "no": "yes"}[answer] if study.task == "verify" else "none"
            said = slip if rng.random() < 0.1 and "catch" not in item else answer
            lazy = "yes" if study.task == "verify" else "thing"
            rows.append((item["item"], f"{SIMULATED} {rater + 1}", said if rater < raters else lazy))
    return pd.DataFrame(rows, columns=["item", "rater", "answer"])


def _by_the_masks(study: Study, item: dict[str, Any]) -> str:
    result, unit = study.results[item["result"]], item["unit"]
    names = [tidy(name) for name in plain_names(result.concept_table).values()]
    shared = result.counts.intersections_of(unit)[item["images"]].toarray()
    areas = result.counts.unit_areas[item["images"]][:, [unit]].toarray()
    fits = pd.Series((shared > areas / 2).sum(0) / max(1, np.count_nonzero(areas)), names)
    if study.task == "verify":
        return "yes" if (fits[fits.index == item["phrase"]] > 0.5).any() else "no"
    return str(fits[::-1].idxmax()) if fits.max() > 0.5 else "none"  # of equals, the rarer concept
