"""Choosing images at random and units by number, and the uncertainty of a share that was measured on a sample."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from dissectlib.errors import InputError


def split_positions(count: int, share: float, seed: int | np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A random `share` of the positions from 0 to count - 1, and the rest. Each part is in ascending order."""
    if not 0 < (size := round(share * count)) < count:
        raise InputError(f"A share of {share} of {count} images leaves one part empty. Give one such as 0.5.")
    order = np.random.default_rng(seed).permutation(count)
    return np.sort(order[:size]), np.sort(order[size:])


def wilson_interval(share: Any, trials: Any, level: float) -> tuple[Any, Any]:
    """Wilson's confidence interval for a share of successes. Unlike ± 2 deviations, it stays between 0 and 1.

    With z the normal quantile of the `level`, it is (p + z²/2n ± z·√(p(1 − p)/n + z²/4n²)) / (1 + z²/n).
    """
    weight = NormalDist().inv_cdf((1 + level) / 2) ** 2 / trials
    centre, margin = share + weight / 2, np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return (centre - margin) / (1 + weight), (centre + margin) / (1 + weight)


def unit_numbers(units: Any, width: int, layer: str) -> np.ndarray:
    """Units that are given by their numbers, or by a boolean mask over the layer."""
    if isinstance(units, pd.Series) and units.dtype == bool:  # which may have been sorted or filtered
        units = units.index[units]
    given = np.array([each.item() if hasattr(each, "item") else each for each in units])
    if given.dtype == bool and len(given) == width:
        given = np.flatnonzero(given)
    if given.dtype.kind not in "iuf" or (given % 1).any() or (len(given) == width > 2 and set(given) <= {0, 1}):
        raise InputError(f"Give units as whole numbers, or as a boolean mask over all {width} of {layer}.")
    if not len(given) or given.min() < 0 or given.max() >= width:
        raise InputError(f"Give at least one unit of {layer}, whose units count from 0 to {width - 1}.")
    return given.astype(np.int64)
