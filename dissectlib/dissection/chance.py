"""The counts that luck alone gives, and what to say of a count beside them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dissectlib.counting.shuffles import Shuffled

COUNTS = ["detector_units", "unique_detectors"]


def best_scores(shuffled: Shuffled) -> Iterator[dict[str, np.ndarray]]:
    """For each shuffle, the best IoU of each of the "units", and under each rule that of each concept that wins one."""

    def by_concept(concept: np.ndarray, iou: np.ndarray) -> np.ndarray:
        best = np.zeros(concept.max() + 1)
        np.maximum.at(best, concept, iou)
        return best[best > 0]

    for concept, iou in zip(*shuffled, strict=True):
        top = iou.max(1)
        label = np.where(iou == top[:, None], concept, concept.max()).min(1)  # on a tie, the earlier concept
        yield {"units": top, "per_category": by_concept(concept, iou), "top_label": by_concept(label, top)}


def shuffled_counts(shuffled: Shuffled, cut: float, rule: str) -> pd.DataFrame:
    """The two counts in each shuffle."""
    rows = [[(scores[name] > cut).sum() for name in ("units", rule)] for scores in best_scores(shuffled)]
    return pd.DataFrame(rows, columns=COUNTS)


def clear_level(counts: pd.DataFrame) -> pd.Series:
    """What a count must exceed to be clearly above chance: the shuffles' mean, and 2.5 of their deviations.

    A few shuffles may agree by accident, so the deviation is at least that of a count of rare, independent events.
    """
    return counts.mean() + 2.5 * np.sqrt(np.maximum(counts.var(), counts.mean()).clip(lower=0.25))


def verdict(found: pd.Series, shuffled: Shuffled, cut: float, rule: str) -> str:
    """A warning about counts that owe much to luck, with what would help. It is empty if they do not."""
    counts = shuffled_counts(shuffled, cut, rule)
    luck, level = counts.mean(), clear_level(counts)
    doubts = [
        f"Its {found[name]:,} {name.replace('_', ' ')} are "
        + (
            f"not clearly above chance, which gives {luck[name]:.0f}."
            if found[name] <= level[name]
            else f"above chance, but luck alone gives {luck[name]:.0f}."
        )
        for name in COUNTS
        if found[name] and (found[name] <= level[name] or luck[name] >= found[name] / 5)
    ]
    # The cut that one unit passes in an average shuffle. It is chosen without a look at the true scores.
    safe = np.ceil(100 * np.sort(shuffled.iou.max(2), axis=None)[-len(shuffled.iou)]) / 100
    cure = f", or a cut of {safe:g}, which luck seldom passes" if cut < safe < 0.5 else ""
    return " ".join([*doubts, f"More images of each concept would help{cure}."]) if doubts else ""
