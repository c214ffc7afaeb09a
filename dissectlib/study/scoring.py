"""From answers to the paper's Table 3."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from dissectlib.errors import InputError
from dissectlib.labels import RATERS
from dissectlib.sampling import wilson_interval
from dissectlib.study.answers import Given, read_answers
from dissectlib.study.design import read_key

_UNIT = ["network", "layer", "unit"]


class Scorecard(NamedTuple):
    """The tables of a scored study. Each has a column that says whether the answers were `simulated`.

    Attributes:
        table: The scores, by layer and source of phrase.
        raters: By pseudonym, the number of answers, the catch items right, whether the rater is flagged, and the files.
        problems: Each answer or file that was left out, corrected or doubtful, with the reason.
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
    columns = ["item", "result", *_UNIT, "phrase", "sources", "catch", "weights", "asked", "described"]
    items = pd.DataFrame(key["items"]).reindex(columns=columns)
    is_namesake = items.groupby(["network", "layer"])["result"].transform("nunique") > 1
    items.loc[is_namesake, "network"] += " (result " + (items["result"][is_namesake] + 1).astype(str) + ")"
    rated = given.merge(items, on="item")

    raters = _raters(rated, key["task"])
    unchecked = raters.query("catch_items > 0 and catch_right == 0 and not flagged").index
    for name in unchecked:
        problems.loc[len(problems)] = "unchecked", name, "no catch item has its very name: read this rater's phrases"
    counted = rated[rated["catch"].isna() & (keep_flagged | ~rated["rater"].map(raters["flagged"]))]
    if (counted := counted.astype({"unit": "Int64"})).empty:
        raise InputError("Only catch items and flagged raters' answers are left. Add raters, or keep the flagged ones.")
    if key["task"] == "describe":
        table, phrases = _described(counted), _human_labels(counted)
    else:
        table, phrases = _verified(counted), pd.DataFrame(columns=[*_UNIT, "source", "phrase", "score"])
    table, problems, phrases = (x.assign(simulated=bool(given["simulated"].any())) for x in (table, problems, phrases))
    return Scorecard(table, raters.reset_index(), problems, phrases)


def _human_labels(answers: pd.DataFrame) -> pd.DataFrame:
    """Each unit's commonest phrase, and the share of its raters who gave it. Those who saw nothing count too."""
    answers = answers.assign(units_asked=answers.groupby(["network", "layer"])["unit"].transform("nunique"))
    answers["raters"] = answers.groupby(_UNIT)["answer"].transform("size")
    named = answers[answers["answer"] != "none"].groupby(_UNIT)
    table = named["answer"].agg(phrase=_commonest, score=lambda said: said.map(_gist).value_counts().max())
    table["score"] /= named["raters"].first()
    return table.join(named[["weights", "units_asked"]].first()).reset_index().assign(source=RATERS)


def _raters(rated: pd.DataFrame, task: str) -> pd.DataFrame:
    """By pseudonym: the answers, the files that they came from, and how the rater did on the catch items."""
    catches = rated.dropna(subset="catch")
    pairs = zip(catches["catch"], catches["answer"], strict=True)
    right = [bool(re.search(rf"(?<!\w){re.escape(known)}", said)) for known, said in pairs]
    gists = catches["answer"].where(catches["answer"] != "none").map(_gist, na_action="ignore")
    tested = catches.assign(right=np.array(right, int), gist=gists).groupby("rater")
    counts = tested["right"].agg(catch_items="size", catch_right="sum")
    counts = counts.assign(said=tested["gist"].nunique(), shown=tested["catch"].nunique())
    raters = rated.groupby("rater").agg(answers=("item", "size"), simulated=("simulated", "any"))
    raters = raters.join(counts.reindex(raters.index, fill_value=0))
    asked, got, said, shown = raters["catch_items"], raters["catch_right"], raters.pop("said"), raters.pop("shown")
    if task == "verify":  # a coin must pass at most one time in twenty, where there are items enough for that
        flagged = (3 * got < 2 * asked) | ((stats.binom.sf(got - 1, asked, 0.5) > 0.05) & (got < asked))
    else:  # no list of synonyms is complete, but a careful rater gives different things different names
        flagged = (3 * got < asked) & (2 * said <= shown)
    return raters.assign(flagged=flagged, files=rated.groupby("rater")["file"].agg(lambda f: "; ".join(sorted(set(f)))))


def _gist(phrase: str) -> str:
    """A phrase without articles, punctuation and the endings of plurals. It is compared, and never shown."""
    words = [word for word in re.findall(r"\w+", phrase) if word not in ("a", "an", "the", "some")]
    singulars = (re.sub(r"(?<=\w[^su])s$", "", word) for word in words)
    return " ".join(re.sub(r"(?<=\w[^aeiou])ie$", "y", re.sub(r"(?<=[sxzho])e$", "", word)) for word in singulars)


def _commonest(phrases: pd.Series) -> str:
    gists = phrases.map(_gist)
    return min(phrases[gists.isin(gists.mode())], key=lambda phrase: (len(phrase), phrase))


def _share(name: str, by_unit: pd.Series) -> dict[str, float]:
    """A mean over units and its 95% interval. Ratings of one unit are not independent, so units are the trials."""
    low, high = wilson_interval(by_unit.mean(), len(by_unit), 0.95) if len(by_unit) else (np.nan, np.nan)
    return {name: by_unit.mean(), f"{name}_low": low, f"{name}_high": high}


def _described(answers: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (network, layer), part in answers.groupby(["network", "layer"]):
        named = (part["answer"] != "none").groupby(part["unit"]).mean() > 0.5
        row = {"network": network, "layer": layer, "source": RATERS, "units": len(named)}
        row["described_units"] = named.sum()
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
        overall = _share("interpretable", interpretable)
        if len(human) and part["asked"].notna().all():
            # Only units that the first round was asked about count: those it described, times those that hold up.
            described = part["described"].iloc[0] / part["asked"].iloc[0]
            share = described * (human > 0.5).mean()
            low, high = wilson_interval(share, len(human) / described, 0.95)
            overall = dict(zip(overall, (share, low, high), strict=True))
        for source, own in part.groupby("sources"):
            scored = shares[source][interpretable[shares[source].index].to_numpy()] if len(human) else shares[source]
            row = {"network": network, "layer": layer, "source": source, "units": len(units)}
            row |= {"interpretable_units": interpretable.sum() if len(human) else np.nan} | overall
            row |= _share("human_consistency", human[human > 0.5]) | _share("agreement", scored)
            row |= _share("agreement_all", shares[source])
            rows.append(row | {"rater_agreement": krippendorff(own), "ratings": len(own)})
    return pd.DataFrame(rows)


def krippendorff(answers: pd.DataFrame) -> float:
    """Krippendorff's α for nominal answers: 1 if raters always agree, 0 if as often as by chance."""
    counts = answers.groupby(["item", "answer"]).size().unstack(fill_value=0).to_numpy(float)
    counts = counts[counts.sum(1) > 1]
    raters, total = counts.sum(1), counts.sum()
    expected = total**2 - (counts.sum(0) ** 2).sum()
    observed = ((raters**2 - (counts**2).sum(1)) / (raters - 1)).sum()
    return float(1 - (total - 1) * observed / expected) if expected else np.nan
