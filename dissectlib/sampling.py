"""Splitting a set's images at random, and the uncertainty of a share that was measured on a sample."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from dissectlib.errors import InputError


class Interval(NamedTuple):
    low: Any
    high: Any


def split_positions(count: int, share: float, seed: int | np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A random `share` of the positions from 0 to count - 1, and the rest. Each part is in ascending order."""
    if not 0 < (size := round(share * count)) < count:
        raise InputError(f"A share of {share} of {count} images leaves one part empty. Give one such as 0.5.")
    order = np.random.default_rng(seed).permutation(count)
    return np.sort(order[:size]), np.sort(order[size:])


def wilson_interval(share: Any, trials: Any, level: float) -> Interval:
    """Wilson's confidence interval for a share of successes. Unlike ± 2 deviations, it stays between 0 and 1.

    With z the normal quantile of the `level`, it is (p + z²/2n ± z·√(p(1 − p)/n + z²/4n²)) / (1 + z²/n).
    """
    weight = stats.norm.ppf((1 + level) / 2) ** 2 / trials
    centre, margin = share + weight / 2, np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return Interval((centre - margin) / (1 + weight), (centre + margin) / (1 + weight))
