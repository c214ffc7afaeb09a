"""Simulated raters, to try a study's scoring with."""

from typing import Any

import numpy as np
import pandas as pd

from dissectlib.concepts.names import plain_names
from dissectlib.labels import tidy
from dissectlib.study.answers import SIMULATED
from dissectlib.study.design import Study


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
    # In an order that does not depend on the secret, so that the seed alone decides the slips.
    for item in sorted(study.items, key=lambda x: ("catch" in x, x["result"], x.get("unit", 0), x["phrase"])):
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
