"""The compiled loops of the spool. They release the GIL, and callers run them on threads, a block of images each."""

from typing import NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

compiled = numba.njit(nogil=True, cache=True)
inlined = numba.njit(inline="always")
BINS = 256


class SparseMaps(NamedTuple):
    """The cells of a block's maps that lie above some bound, and their eight neighbours.

    That is all that a mask needs, because an interpolated value can pass a threshold only beside a cell that does.
    """

    ids: np.ndarray  # for each map that keeps any cell: image · units + unit
    ends: np.ndarray  # where its run in `cells` and `values` ends
    cells: np.ndarray  # row · width + column
    values: np.ndarray


@compiled
def ordinal(bits: np.int32) -> np.int32:
    """A float32's bits as an integer that sorts as the float does. This function is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@intrinsic
def popcount(_context, word):  # type: ignore[no-untyped-def]
    """The number of bits that are set, in one instruction."""
    return numba.int64(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@compiled
def prune(maps: SparseMaps, peaks: np.ndarray, bound: np.ndarray, height: int, width: int) -> SparseMaps:
    """Drop, in place, what a higher bound makes needless. `peaks` (image, unit) are the maps' highest values."""
    ids, ends, cells, values = maps
    # A map's marks are its place, so they never need clearing. They have a margin, so edges need no care.
    marks, line, highest = np.full((height + 2) * width + 2, -1, np.int32), np.uint64(width), peaks.reshape(-1)
    kept, filled, start = 0, np.uint64(0), np.uint64(0)
    for place in range(len(ids)):
        end, floor = np.uint64(ends[place]), bound[ids[place] % len(bound)]
        if highest[ids[place]] > floor:
            for entry in range(start, end):
                if values[entry] > floor:
                    for row in range(np.uint64(3)):
                        for column in range(np.uint64(3)):
                            marks[cells[entry] + row * line + column] = place
            for entry in range(start, end):
                cell = cells[entry]
                cells[filled], values[filled] = cell, values[entry]
                filled += np.uint64(marks[cell + line + np.uint64(1)] == place)
            ids[kept], ends[kept] = ids[place], filled
            kept += 1
        start = end
    return SparseMaps(ids[:kept], ends[:kept], cells[:filled], values[:filled])


@compiled
def histogram(maps: SparseMaps, low: np.ndarray, shift: np.ndarray, counts: np.ndarray) -> None:
    """Add each unit's values above the ordinal `low` to its bins: BINS of 2^shift ordinals, and one for the rest."""
    bits, start = maps.values.view(np.int32), np.uint64(0)
    for place in range(len(maps.ids)):
        unit, end = maps.ids[place] % len(low), np.uint64(maps.ends[place])
        first, step, rest = low[unit] + 1, shift[unit], 0
        for entry in range(start, end):
            found = (ordinal(bits[entry]) - first) >> step
            rest += found >= BINS
            if np.uint64(found) < np.uint64(BINS):
                counts[unit, np.uint64(found)] += 1
        counts[unit, BINS], start = counts[unit, BINS] + rest, end


@compiled
def insert_best(best: np.ndarray, owners: np.ndarray, scores: np.ndarray, images: np.ndarray) -> None:
    """Insert scores (any, unit) and their images into each unit's descending lists (place, unit)."""
    for row in range(len(scores)):
        for unit in range(scores.shape[1]):
            score, image, place = scores[row, unit], images[row, unit], len(best) - 1
            while place >= 0 and (score, -image) > (best[place, unit], -owners[place, unit]):
                if place < len(best) - 1:
                    best[place + 1, unit], owners[place + 1, unit] = best[place, unit], owners[place, unit]
                best[place, unit], owners[place, unit] = score, image
                place -= 1
