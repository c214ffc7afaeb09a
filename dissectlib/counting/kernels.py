"""The compiled loops of the spool. They release the GIL, and callers run them on threads, a block of images each."""

from typing import NamedTuple

import numba
import numpy as np

compiled = numba.njit(nogil=True, cache=True)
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


@compiled
def _mark_neighbours(marks: np.ndarray, cell: int, height: int, width: int, stamp: int) -> None:
    """Each map has a `stamp` of its own, so that the marks never need clearing."""
    row, column = divmod(np.int64(cell), width)
    for y in range(max(row - 1, 0), min(row + 2, height)):
        for x in range(max(column - 1, 0), min(column + 2, width)):
            marks[y * width + x] = stamp


@compiled
def by_map(
    places: np.ndarray, values: np.ndarray, images: int, units: int, area: int, units_last: bool, cells: np.ndarray
) -> SparseMaps:
    """Sort values by their map. `places` ascend in an array (image, unit, cell), or (image, cell, unit).

    `cells` is room to fill.
    """
    owners, unsorted = np.empty(len(places), np.uint32), np.empty_like(cells)
    starts = np.zeros(images * units + 1, np.int32)
    length, rows = (units, area) if units_last else (area, units)
    image = row = row_start = 0
    for entry in range(len(places)):
        while places[entry] >= row_start + length:  # quicker than dividing
            row, row_start = row + 1, row_start + length
            if row == rows:
                image, row = image + 1, 0
        unit, cell = (places[entry] - row_start, row) if units_last else (row, places[entry] - row_start)
        owners[entry], unsorted[entry] = image * units + unit, cell
        starts[np.uint64(image * units + unit + 1)] += 1
    ids = np.flatnonzero(starts[1:]).astype(np.int32)
    starts, ordered = starts.cumsum().astype(np.uint32), np.empty_like(values)
    for entry in range(len(places)):
        target = starts[owners[entry]]
        cells[target], ordered[target], starts[owners[entry]] = unsorted[entry], values[entry], target + 1
    return SparseMaps(ids, starts[ids].astype(np.int32), cells, ordered)


@compiled
def prune(maps: SparseMaps, bound: np.ndarray, height: int, width: int) -> SparseMaps:
    """Drop, in place, what a higher bound makes needless."""
    ids, ends, cells, values = maps
    marks = np.full(height * width, -1, np.int32)
    kept = filled = start = 0
    for place in range(len(ids)):
        end, floor, any_above = ends[place], bound[ids[place] % len(bound)], False
        for entry in range(start, end):
            if values[entry] > floor:
                _mark_neighbours(marks, cells[entry], height, width, place)
                any_above = True
        if any_above:
            for entry in range(start, end):
                cells[filled], values[filled] = cells[entry], values[entry]
                filled += marks[cells[entry]] == place
            ids[kept], ends[kept] = ids[place], filled
            kept += 1
        start = end
    return SparseMaps(ids[:kept], ends[:kept], cells[:filled], values[:filled])


@compiled
def histogram(maps: SparseMaps, low: np.ndarray, shift: np.ndarray, counts: np.ndarray) -> None:
    """Add each unit's values to its bins: one up to the ordinal `low`, BINS of 2^shift ordinals, and the rest."""
    bits, start = maps.values.view(np.int32), 0
    for place in range(len(maps.ids)):
        unit = maps.ids[place] % len(low)
        first, step, row = low[unit] + 1, shift[unit], counts[unit]
        for entry in range(start, maps.ends[place]):
            row[max(min((ordinal(bits[entry]) - first) >> step, BINS), -1) + 1] += 1
        start = maps.ends[place]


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
