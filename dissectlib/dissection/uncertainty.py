"""Error bars for labels, and which labels are reliable."""

import numpy as np
import pandas as pd

from dissectlib.counting.counts import Counts
from dissectlib.counting.shuffles import Shuffled
from dissectlib.dissection.resampling import resampled
from dissectlib.dissection.scores import best_concepts, check_cut
from dissectlib.dissection.significance import FALSE_DISCOVERIES, significance
from dissectlib.errors import InputError

STABLE, MARGIN = 0.95, 0.75  # chosen on ten halvings of real photographs, for labels that hold on the other half
_MAX_DRAWS = 20_000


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
    for units, draws in resampled(counts, best, seed, resamples):
        low[units], high[units] = np.quantile(draws.own, [0.05, 0.95], axis=1)
        own, label = draws.own[:, None], best[units, None, None]
        is_beaten = ((draws.iou > own) | ((draws.iou == own) & (draws.concept < label))).any(1)
        stability[units] = (~is_beaten & (draws.own > 0)).mean(1)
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
