"""From answers to the paper's Table 3."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dissectlib.errors import InputError
from dissectlib.labels import RATERS
from dissectlib.sampling import wilson_interval
from dissectlib.study.answers import Given, read_answers
from dissectlib.study.key import read_key

# The share of catch items that a rater must get right. A phrase must hold the very name, so less is asked.
_PASS = {"verify": 2 / 3, "describe": 1 / 3}
_UNIT = ["network", "layer", "unit"]


class Scorecard(NamedTuple):
    """The tables of a scored study. Each has a column that says whether the answers were `simulated`.

    Attributes:
        table: The scores, by layer and source of phrase.
        raters: By pseudonym, the number of answers, the catch items right, and whether the rater is flagged.
        problems: The partial, duplicate, foreign and unreadable answers.
        phrases: A table of labels with the raters' commonest phrase for each unit. Its score is that phrase's share.
    """

    table: pd.DataFrame
    raters: pd.DataFrame
    problems: pd.DataFrame
    phrases: pd.DataFrame


def score(folder: str | Path, answers: Given | Sequence[Given], *, keep_flagged: bool = False) -> Scorecard:
    """Score the raters' answers to a study.

    Args:
        folder: Where the study was exported to.
        answers: Files, folders of files, or DataFrames with the columns item, rater and answer.
        keep_flagged: Whether to count the raters who failed the catch items.
    """
    key = read_key(Path(folder))
    given, problems = read_answers(key, [answers] if isinstance(answers, pd.DataFrame | str | Path) else answers)
    items = pd.DataFrame(key["items"]).reindex(columns=["item", *_UNIT, "phrase", "sources", "catch"])
    rated = given.merge(items, on="item")

    catches = rated.dropna(subset="catch")
    pairs = zip(catches["catch"], catches["answer"], strict=True)
    right = pd.Series(
        [bool(re.search(rf"(?<!\w){re.escape(known)}", said)) for known, said in pairs], catches.index, float
    )
    raters = given.groupby("rater").agg(answers=("item", "size"), simulated=("simulated", "any"))
    raters = raters.join(right.groupby(catches["rater"]).agg(catch_items="size", catch_right="sum").astype(int))
    raters = raters.fillna(0).astype({"catch_items": int, "catch_right": int})
    raters["flagged"] = raters["catch_right"] < _PASS[key["task"]] * raters["catch_items"] - 1e-9
    counted = rated[rated["catch"].isna() & (keep_flagged | ~rated["rater"].map(raters["flagged"]))].astype(
        {"unit": "Int64"}
    )
    if counted.empty:
        raise InputError(
            "No answer is left once catch items and flagged raters are set aside. Add raters, or keep the flagged ones."
        )

    phrases = pd.DataFrame(columns=[*_UNIT, "source", "phrase", "score"])
    if key["task"] == "describe":
        described = counted[counted["answer"] != "none"].groupby(_UNIT)["answer"]
        phrases = described.agg(
            phrase=lambda said: min(said.mode(), key=len), score=lambda said: said.value_counts(normalize=True).max()
        )
        phrases = phrases.reset_index().assign(source=RATERS)
    table = _described(counted) if key["task"] == "describe" else _verified(counted)
    simulated = bool(given["simulated"].any())
    return Scorecard(
        table.assign(simulated=simulated),
        raters.reset_index(),
        *(t.assign(simulated=simulated) for t in (problems, phrases)),
    )


def _share(name: str, by_unit: pd.Series) -> dict[str, float]:
    """A mean over units and its 95% interval. Ratings of one unit are not independent, so units are the trials."""
    low, high = wilson_interval(by_unit.mean(), len(by_unit), 0.95) if len(by_unit) else (np.nan, np.nan)
    return {name: by_unit.mean(), f"{name}_low": low, f"{name}_high": high}


def _described(answers: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (network, layer), part in answers.groupby(["network", "layer"]):
        named = (part["answer"] != "none").groupby(part["unit"]).mean() > 0.5
        row = {
            "network": network,
            "layer": layer,
            "source": RATERS,
            "units": len(named),
            "described_units": named.sum(),
        }
        rows.append(row | _share("described", named) | {"rater_agreement": krippendorff(part), "ratings": len(part)})
    return pd.DataFrame(rows)


def _verified(answers: pd.DataFrame) -> pd.DataFrame:
    """A unit is interpretable if most raters accept the first round's phrase. Phrases are scored on those units."""
    answers = answers.explode("sources").assign(yes=lambda table: table["answer"] == "yes")
    rows = []
    for (network, layer), part in answers.groupby(["network", "layer"]):
        shares = part.groupby(["sources", "unit"])["yes"].mean()
        units = pd.Index(part["unit"].unique())
        human = shares[RATERS] if RATERS in shares else pd.Series(dtype=float)
        interpretable = human.reindex(units, fill_value=0) > 0.5 if len(human) else human
        for source, own in part.groupby("sources"):
            scored = shares[source][interpretable[shares[source].index].to_numpy()] if len(human) else shares[source]
            row = {"network": network, "layer": layer, "source": source, "units": len(units)}
            row |= {"interpretable_units": interpretable.sum() if len(human) else np.nan} | _share(
                "interpretable", interpretable
            )
            row |= _share("human_consistency", human[human > 0.5]) | _share("agreement", scored)
            rows.append(
                row
                | _share("agreement_all", shares[source])
                | {"rater_agreement": krippendorff(own), "ratings": len(own)}
            )
    return pd.DataFrame(rows)


def krippendorff(answers: pd.DataFrame) -> float:
    """Krippendorff's α for nominal answers: 1 if raters always agree, 0 if as often as by chance."""
    counts = answers.groupby(["item", "answer"]).size().unstack(fill_value=0).to_numpy(float)
    counts = counts[counts.sum(1) > 1]
    raters, total = counts.sum(1), counts.sum()
    expected = total**2 - (counts.sum(0) ** 2).sum()
    observed = ((raters**2 - (counts**2).sum(1)) / (raters - 1)).sum()
    return float(1 - (total - 1) * observed / expected) if expected else np.nan
