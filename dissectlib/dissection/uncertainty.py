"""Error bars for labels, by the bootstrap: the images are drawn again with replacement, and IoU is summed again.

The thresholds stay fixed, so the saved counts are enough and no network runs.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dissectlib.counting.counts import Counts, Totals, weighted_sum
from dissectlib.counting.shuffles import Shuffled
from dissectlib.dissection.scores import best_concepts, check_cut
from dissectlib.dissection.significance import FALSE_DISCOVERIES, significance
from dissectlib.errors import InputError
from dissectlib.progress import track

STABLE, MARGIN = 0.95, 0.75  # chosen on ten halvings of real photographs, for labels that hold on the other half
_VALUES = 1 << 23  # resampled IoUs held at a time
_MAX_DRAWS = 20_000


def resampled_iou(counts: Counts, seed: int, resamples: int) -> Iterator[tuple[slice, np.ndarray]]:
    """IoU (resample, unit, concept) on images drawn with replacement, for one slice of the units at a time."""
    rng, concepts = np.random.default_rng(seed), len(counts.category)
    # How often each resample holds each image. Sums of pixels stay far below 2^53, so float64 is exact here.
    weights = np.empty((resamples, counts.images), order="F")
    for row in weights:
        row[:] = np.bincount(rng.integers(counts.images, size=counts.images), minlength=counts.images)
    concept_areas = weighted_sum(weights, counts.concept_areas)
    by_category = [counts.unit_areas.multiply(present[:, None]).tocsr() for present in counts.present.T]
    step = max(1, _VALUES // (resamples * concepts))
    for start in track(range(0, counts.units, step), "Resampling"):
        units = slice(start, min(start + step, counts.units))
        intersections = weighted_sum(weights, counts.intersections[:, units.start * concepts : units.stop * concepts])
        unit_areas = np.stack([weighted_sum(weights, areas[:, units]) for areas in by_category], axis=-1)
        totals = Totals(intersections.reshape(resamples, -1, concepts), unit_areas, concept_areas)
        yield units, totals.iou(counts.category)


def assess(
    counts: Counts,
    shuffled: Shuffled | None,
    names: np.ndarray,
    seed: int,
    cut: float,
    resamples: int,
    permutations: int,
) -> pd.DataFrame:
    """The table of `Dissection.assess`. `names` are the concepts'."""
    check_cut(cut)
    if not all(20 <= draws <= _MAX_DRAWS for draws in (resamples, permutations)):
        raise InputError(f"resamples and permutations must be within the limits of 20 to {_MAX_DRAWS:,}.")
    iou = counts.iou()
    table, best = best_concepts(iou, names), iou.argmax(1)
    low, high, stability = np.zeros((3, counts.units))
    for units, draws in resampled_iou(counts, seed, resamples):
        own = draws[:, np.arange(draws.shape[1]), best[units]]
        low[units], high[units] = np.quantile(own, [0.05, 0.95], axis=0)
        stability[units] = ((draws.argmax(2) == best[units]) & (own > 0)).mean(0)
    runner_up = best_concepts(np.where(np.arange(len(names)) == best[:, None], 0, iou), names)
    q_value, chance = significance(counts, shuffled, iou.max(1), seed, permutations)
    return table.assign(
        iou_low=low,
        iou_high=high,
        stability=stability,
        q_value=q_value,
        reliable=(table["iou"] > cut) & (low > MARGIN * cut) & (stability > STABLE) & (q_value < FALSE_DISCOVERIES),
        runner_up=runner_up["label"],
        runner_up_iou=runner_up["iou"],
        chance=chance,
    )
