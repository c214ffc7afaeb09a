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
def _ordinal(bits: np.int32) -> np.int32:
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
def peaks(maps: np.ndarray) -> np.ndarray:
    """The highest value of each map (image, unit, cell), or NaN if any of its values is not finite."""
    bits = maps.view(np.int32)
    highest = np.empty(maps.shape[:2], np.int32)
    for image in range(maps.shape[0]):
        for unit in range(maps.shape[1]):
            # In integers, which unlike floats can be compared in any order and so many at a time.
            best, magnitude = np.int32(-0x80000000), np.int32(0)
            for cell in range(maps.shape[2]):
                best = max(best, _ordinal(bits[image, unit, cell]))
                magnitude = max(magnitude, np.int32(bits[image, unit, cell] & 0x7FFFFFFF))
            highest[image, unit] = _ordinal(best) if magnitude < 0x7F800000 else 0x7FC00000  # infinity's bits; NaN's
    return highest.view(np.float32)


@compiled
def select(
    maps: np.ndarray, peaks: np.ndarray, bound: np.ndarray, width: int, cells: np.ndarray, values: np.ndarray
) -> SparseMaps:
    """What lies above each unit's bound in whole maps (image, unit, cell). `cells` and `values` are room to fill."""
    images, units, area = maps.shape
    ids, ends = np.empty(images * units, np.int32), np.empty(images * units, np.int32)
    marks = np.full(area, -1, np.int32)
    kept = filled = 0
    for image in range(images):
        for unit in range(units):
            if peaks[image, unit] > bound[unit]:
                one, floor = maps[image, unit], bound[unit]
                for cell in range(area):
                    if one[cell] > floor:
                        _mark_neighbours(marks, cell, area // width, width, kept)
                for cell in range(area):
                    if marks[cell] == kept:
                        cells[filled], values[filled] = cell, one[cell]
                        filled += 1
                ids[kept], ends[kept] = image * units + unit, filled
                kept += 1
    return SparseMaps(ids[:kept].copy(), ends[:kept].copy(), cells[:filled], values[:filled])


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
            row[max(min((_ordinal(bits[entry]) - first) >> step, BINS), -1) + 1] += 1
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
