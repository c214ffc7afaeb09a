"""A unit's threshold T: exactly the k-th largest of its n activations, where k = ⌊quantile · n⌋ + 1.

Sorting would need all the values in memory. Instead they are counted into a histogram, the bin that holds the k-th
largest is divided again, and so on. The bins are cut on the bits of the float32 values, so that after at most four
rounds of 256 bins a single value is left. Histograms add up, so several processes can each count a part.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from dissectlib.counting.kernels import BINS
from dissectlib.errors import InputError

QUANTILE = 0.005


def check_quantile(quantile: float) -> None:
    if not 0 < quantile < 1:
        raise InputError(f"quantile is {quantile}, but it is the share of activations above T, such as 0.005.")
    if quantile > 0.9:
        raise InputError(
            f"quantile is the share of activations above T. For the top {1 - quantile:.1%}, give {1 - quantile:g}."
        )


def rank_of_threshold(quantile: float, values: int) -> int:
    """k. The quantile counts as the decimal that was typed, because in floating point 0.29 · 100 is less than 29."""
    return math.floor(Fraction(str(quantile)) * values) + 1


def to_ordinals(values: np.ndarray) -> np.ndarray:
    """Integers in the order of these float32 values, one apart for neighbouring floats."""
    bits = values.view(np.int32)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)


def kth_largest(
    k: int, low: np.ndarray, high: np.ndarray, histogram: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Each unit's k-th largest value, which is known to lie between the ordinals `low` and `high`.

    `histogram(low, shift)` counts each unit's values above `low` into BINS bins of 2^shift ordinals, and one more for
    the rest.
    """
    while (unsettled := low < high).any():
        shift = np.frexp(np.maximum(high - low - 1, 0) // BINS)[1].astype(np.int64)
        at_least = histogram(low, shift)[:, ::-1].cumsum(1)[:, ::-1]  # the values in each bin or a higher one
        reached = (at_least >= k).sum(1)  # the bins up to and including T's; 0 if T is `low` itself
        start = low + ((reached - 1) << shift)
        high = np.where(unsettled, np.where(reached, np.minimum(high, start + (1 << shift)), low), high)
        low = np.where(unsettled & (reached > 0), start + 1, low)
    values = to_ordinals(low.astype(np.int32)).astype(np.int32).view(np.float32)  # the mapping is its own inverse
    return values + np.float32(0)  # -0.0 becomes 0.0
