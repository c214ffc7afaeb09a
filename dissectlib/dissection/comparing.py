"""The counts of several results side by side, with error bars."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dissectlib.counting.counts import Counts
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import CUT, detected_concepts
from dissectlib.dissection.uncertainty import resampled_iou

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
        90% interval.
    """
    rows = []
    for key, result in results.items():
        row = ({by: key} if isinstance(by, str) else dict(zip(by, key, strict=True))) | dict(result.summary(cut=cut))
        # Resampling inflates a count of best scores, so only its spread is used, centred on the count itself.
        for name, draws in _resampled_counts(result.counts, cut, seed).items():
            margin = 1.645 * draws.std(ddof=1)
            row |= {f"{name}_low": round(max(0, row[name] - margin), 1), f"{name}_high": round(row[name] + margin, 1)}
        rows.append(row)
    return pd.DataFrame(rows)


def _resampled_counts(counts: Counts, cut: float, seed: int) -> dict[str, np.ndarray]:
    detectors, found = np.zeros(_RESAMPLES), np.zeros((_RESAMPLES, len(counts.category)), bool)
    for _, iou in resampled_iou(counts, seed, _RESAMPLES):
        detectors += (iou.max(2) > cut).sum(1)
        found |= detected_concepts(iou, counts.category, cut)
    return {"detector_units": detectors, "unique_detectors": found.sum(1)}
