"""The counts of several results side by side, with error bars."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dissectlib.counting.counts import Counts
from dissectlib.dissection.chance import clear_level, shuffled_counts
from dissectlib.dissection.resampling import resampled
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import CUT, RULES

_RESAMPLES = 100


def compare(
    results: Mapping[Any, Dissection], *, by: str | Sequence[str] = "result", cut: float = CUT, seed: int = 0
) -> pd.DataFrame:
    """Put the counts of several results into one table, with error bars for the choice of images.

    Args:
        results: Dissections under any keys, such as the names of layers.
        by: The name of the column for those keys, or several names if the keys are tuples.
        cut: The IoU above which a unit is a detector, from 0 to 1.
        seed: For resampling the images.

    Returns:
        A row for each result, with the counts of `Dissection.summary`. The columns that end in _low and _high bound a
        90% interval. `beyond_chance` says whether the unique detectors are clearly more than shuffles give. A setting
        in which the results differ gets a column, and a warning unless `by` names it.
    """
    rows, unlike = [], _unlike_settings(list(results.values()))
    if unnamed := [name for name in unlike if name not in ([by] if isinstance(by, str) else by)]:
        warnings.warn(
            f"These results differ in their {' and '.join(unnamed)}, which moves the counts too.", stacklevel=2
        )
    for key, result in results.items():
        row = ({by: key} if isinstance(by, str) else dict(zip(by, key, strict=True))) | dict(result.summary(cut=cut))
        # Resampling inflates a count of best scores, so only its spread is used, centred on the count itself.
        for name, draws in _resampled_counts(result.counts, cut, seed).items():
            margin = 1.645 * draws.std(ddof=1)
            row |= {f"{name}_low": round(max(0, row[name] - margin), 1), f"{name}_high": round(row[name] + margin, 1)}
        if result.shuffled:
            level = clear_level(shuffled_counts(result.shuffled, cut, RULES[0]))
            row["beyond_chance"] = row["unique_detectors"] > level["unique_detectors"]
        rows.append(row)
    return pd.DataFrame(rows).assign(**{name: unlike[name] for name in unnamed})


def _unlike_settings(results: list[Dissection]) -> dict[str, list[Any]]:
    settings = [result.settings for result in results]
    values: dict[str, list[Any]] = {
        "quantile": [each["quantile"] for each in settings],
        "upsampling": [each["upsampling"] for each in settings],
        "input_size": [" × ".join(map(str, each.get("input_size", []))) for each in settings],
        "data": [f"{each['data']['name']} ({str(each['data']['fingerprint'])[:6]})" for each in settings],
    }
    return {name: column for name, column in values.items() if len(set(column) - {""}) > 1}


def _resampled_counts(counts: Counts, cut: float, seed: int) -> dict[str, np.ndarray]:
    detectors, found = np.zeros(_RESAMPLES), np.zeros((_RESAMPLES, len(counts.category)), bool)
    for _, draws in resampled(counts, np.zeros(counts.units, np.int64), seed, _RESAMPLES):
        passed = draws.iou > cut
        detectors += passed.any(1).sum(0)
        found[np.nonzero(passed)[2], draws.concept[passed]] = True
    return {"detector_units": detectors, "unique_detectors": found.sum(1)}
