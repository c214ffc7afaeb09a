"""A lower bound on each unit's threshold, which rises as the images come in.

The threshold is the unit's k-th largest value, so any level that k of the values so far have reached is a safe bound.
The values between the bound and the highest one are counted in a histogram, whose bins narrow as the bound rises.
A value only ever counts as the lower edge of its bin, so the bound may lag but never overshoots.
"""

import threading

import numpy as np

from dissectlib.counting.kernels import BINS, SparseMaps, compiled, ordinal
from dissectlib.counting.thresholds import to_ordinals


class RisingBound:
    """`low` and `high` are each unit's bound and highest value, as ordinals."""

    def __init__(self, units: int, k: int) -> None:
        self.k, self.values, self._lock = k, np.full(units, -np.inf, np.float32), threading.Lock()
        self.low, self.high = to_ordinals(self.values), to_ordinals(self.values)
        self._counts, (self._shift, self._total) = np.zeros((units, BINS), np.int64), np.zeros((2, units), np.int64)

    def add(self, maps: SparseMaps, peaks: np.ndarray, known: np.ndarray) -> None:
        """Take in some images, each of which may come only once, and a bound that is known to be safe."""
        with self._lock:
            self.values = _add(maps, peaks, known, self.k, self.low, self.high, self._shift, self._total, self._counts)


@compiled
def _add(
    maps: SparseMaps,
    peaks: np.ndarray,
    known: np.ndarray,
    k: int,
    low: np.ndarray,
    high: np.ndarray,
    shift: np.ndarray,
    total: np.ndarray,
    counts: np.ndarray,
) -> np.ndarray:
    """Returns the new bound. An ordinal's bin is (ordinal >> shift) % BINS, so bins stay put when the bound rises."""
    peak_bits, known_bits, bound_bits = peaks.view(np.int32), known.view(np.int32), np.empty(len(low), np.int32)
    for unit in range(len(low)):
        bottom, old, new = max(low[unit], ordinal(known_bits[unit])), shift[unit], 0
        top = max(high[unit], bottom)
        for image in range(len(peaks)):
            top = max(top, ordinal(peak_bits[image, unit]))
        while (top >> new) - (bottom >> new) >= BINS:
            new += 1
        if new != old or bottom > low[unit]:
            earlier, counts[unit] = counts[unit].copy(), 0
            for edge in range(low[unit] >> old, (high[unit] >> old) + 1):
                counts[unit, (max(edge << old, bottom) >> new) % BINS] += earlier[edge % BINS]
        low[unit], high[unit], shift[unit] = bottom, top, new
    bits, start = maps.values.view(np.int32), 0
    for place in range(len(maps.ids)):
        unit = maps.ids[place] % len(low)
        row, bottom, step, above = counts[unit], low[unit], shift[unit], 0
        for entry in range(start, maps.ends[place]):
            value = np.int64(ordinal(bits[np.uint64(entry)]))
            row[np.uint64((value >> step) & (BINS - 1))] += value > bottom
            above += value > bottom
        total[unit], start = total[unit] + above, maps.ends[place]
    for unit in range(len(low)):
        edge = low[unit] >> shift[unit]
        while total[unit] - counts[unit, edge % BINS] >= k:
            total[unit] -= counts[unit, edge % BINS]
            counts[unit, edge % BINS], edge = 0, edge + 1
            low[unit] = edge << shift[unit]
        bound_bits[unit] = ordinal(np.int32(low[unit]))
    return bound_bits.view(np.float32)
