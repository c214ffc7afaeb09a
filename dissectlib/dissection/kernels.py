"""The compiled loops. They release the GIL, and callers run them on threads, a block of images each.

Maps are stored sparsely. A bilinear value can pass T only between cells of which one passes T, so it is enough to keep
the cells above some lower bound of T, and their eight neighbours. For each map that keeps any, `ids` holds
image · units + unit, and `ends` says where its run in `cells` (row · width + column) and `values` ends.
"""

import numba
import numpy as np
from numba.extending import intrinsic

_compiled = numba.njit(nogil=True, cache=True)
BINS = 256


@intrinsic
def _popcount(_context, word):  # type: ignore[no-untyped-def]
    return numba.int64(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@_compiled
def _rank(bits: np.int32) -> np.int32:
    """A float32's bits as an integer that sorts as the float does. It is its own inverse."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@_compiled
def _mark_around(near: np.ndarray, cell: int, height: int, width: int, stamp: int) -> None:
    row, column = divmod(np.int64(cell), width)
    for y in range(max(row - 1, 0), min(row + 2, height)):
        for x in range(max(column - 1, 0), min(column + 2, width)):
            near[y * width + x] = stamp


@_compiled
def peaks(maps: np.ndarray) -> np.ndarray:
    """The highest value of each map (image, unit, cell), or NaN if any of its values is not finite."""
    bits = maps.view(np.int32)
    highest = np.empty(maps.shape[:2], np.int32)
    for image in range(maps.shape[0]):
        for unit in range(maps.shape[1]):
            # In integers, which unlike floats can be compared in any order and so many at a time.
            best, largest = np.int32(-0x80000000), np.int32(0)
            for cell in range(maps.shape[2]):
                best = max(best, _rank(bits[image, unit, cell]))
                largest = max(largest, np.int32(bits[image, unit, cell] & 0x7FFFFFFF))
            highest[image, unit] = _rank(best) if largest < 0x7F800000 else 0x7FC00000
    return highest.view(np.float32)


@_compiled
def sift(
    maps: np.ndarray, peaks: np.ndarray, bound: np.ndarray, width: int, cells: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `cells` and `values` from whole maps (image, unit, cell). Returns ids and ends."""
    images, units, area = maps.shape
    ids, ends = np.empty(images * units, np.int32), np.empty(images * units, np.int32)
    near = np.full(area, -1, np.int32)
    kept = filled = 0
    for image in range(images):
        for unit in range(units):
            if peaks[image, unit] > bound[unit]:
                one, floor = maps[image, unit], bound[unit]
                for cell in range(area):
                    if one[cell] > floor:
                        _mark_around(near, cell, area // width, width, kept)
                for cell in range(area):
                    if near[cell] == kept:
                        cells[filled], values[filled] = cell, one[cell]
                        filled += 1
                ids[kept], ends[kept] = image * units + unit, filled
                kept += 1
    return ids[:kept].copy(), ends[:kept].copy()


@_compiled
def prune(
    ids: np.ndarray, ends: np.ndarray, cells: np.ndarray, values: np.ndarray, bound: np.ndarray, height: int, width: int
) -> tuple[int, int]:
    """Drop, in place, what a higher bound makes needless. Returns the number of maps and of cells left."""
    near = np.full(height * width, -1, np.int32)
    kept = filled = start = 0
    for place in range(len(ids)):
        end, floor, any_above = ends[place], bound[ids[place] % len(bound)], False
        for entry in range(start, end):
            if values[entry] > floor:
                _mark_around(near, cells[entry], height, width, place)
                any_above = True
        if any_above:
            for entry in range(start, end):
                cells[filled], values[filled] = cells[entry], values[entry]
                filled += near[cells[entry]] == place
            ids[kept], ends[kept] = ids[place], filled
            kept += 1
        start = end
    return kept, filled


@_compiled
def histogram(
    ids: np.ndarray, ends: np.ndarray, bits: np.ndarray, low: np.ndarray, shift: np.ndarray, counts: np.ndarray
) -> None:
    """Add each unit's values to its bins: those up to `low`, BINS bins of 2^shift float32 steps, and the rest."""
    start = 0
    for place in range(len(ids)):
        unit = ids[place] % len(low)
        first, step, row = low[unit] + 1, shift[unit], counts[unit]
        for entry in range(start, ends[place]):
            row[max(min((_rank(bits[entry]) - first) >> step, BINS), -1) + 1] += 1
        start = ends[place]


@_compiled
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


@_compiled
def _paint(
    mask: np.ndarray, grid: np.ndarray, row: int, column: int, threshold: float, rows: tuple, columns: tuple
) -> None:
    """Set the bits of the pixels above the threshold between a cell and its lower and right neighbours."""
    (row_starts, down), (column_starts, across) = rows, columns
    below, right = min(row + 1, grid.shape[0] - 1), min(column + 1, grid.shape[1] - 1)
    a, b = grid[row, column] - threshold, grid[row, right] - threshold
    c, d = grid[below, column] - threshold, grid[below, right] - threshold
    for y in range(row_starts[row], row_starts[row + 1]):
        left_value, right_value = a + (c - a) * down[y], b + (d - b) * down[y]
        # A line between two values passes the threshold at most once, so the pixels above it are one run.
        first, last = column_starts[column], column_starts[column + 1]
        if left_value <= 0 and right_value <= 0:
            continue
        slope = right_value - left_value
        if left_value <= 0:
            while first < last and left_value + slope * across[first] <= 0:
                first += 1
        elif right_value <= 0:
            while first < last and left_value + slope * across[last - 1] <= 0:
                last -= 1
        first, last = first + y * len(across), last + y * len(across)
        while first < last:
            length = min(last - first, 64 - (first & 63))
            mask[first >> 6] |= (np.uint64(0xFFFFFFFFFFFFFFFF) >> np.uint64(64 - length)) << np.uint64(first & 63)
            first += length


@_compiled
def tally(
    stored: tuple,
    thresholds: np.ndarray,
    rows: tuple,
    columns: tuple,
    label_starts: np.ndarray,
    label_bits: np.ndarray,
    slots: np.ndarray,
    top_masks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Count the pixels of each unit's mask, and those that it shares with each label of its image.

    Masks are bit sets. Where `slots` (image, unit) is not negative, the mask is also copied to that place in
    `top_masks`. Returns the areas (image, unit), and a row (image, unit, label, count) for each overlap.
    """
    ids, ends, cells, values = stored
    units, height, width, words = len(thresholds), len(rows[0]) - 1, len(columns[0]) - 1, label_bits.shape[1]
    areas = np.zeros(slots.shape, np.int32)
    capacity = 0
    for one in ids:
        capacity += label_starts[one // units + 1] - label_starts[one // units]
    overlaps, found = np.empty((capacity, 4), np.int32), 0
    grid, painted = np.zeros((height, width)), np.full((height, width), -1, np.int32)
    flat, mask = grid.reshape(-1), np.zeros(words, np.uint64)
    for place in range(len(ids)):
        image, unit = divmod(np.int64(ids[place]), units)
        start, end, threshold = ends[place - 1] if place else 0, ends[place], np.float64(thresholds[unit])
        for entry in range(start, end):
            flat[cells[entry]] = values[entry]
        top, bottom = height, 0
        for entry in range(start, end):
            if values[entry] > threshold:
                y, x = divmod(np.int64(cells[entry]), width)
                top, bottom = min(top, max(y - 1, 0)), y + 1
                for row in range(max(y - 1, 0), y + 1):
                    for column in range(max(x - 1, 0), x + 1):
                        if painted[row, column] != place:
                            painted[row, column] = place
                            _paint(mask, grid, row, column, threshold, rows, columns)
        if not bottom:
            continue
        first, last = rows[0][top] * len(columns[1]) >> 6, (rows[0][bottom] * len(columns[1]) + 63) >> 6
        span = mask[first:last]
        for word in span:
            areas[image, unit] += _popcount(word)
        for label in range(label_starts[image], label_starts[image + 1]):
            other, count = label_bits[label, first:last], 0
            for word in range(len(span)):
                count += _popcount(span[word] & other[word])
            if count:
                overlaps[found, 0], overlaps[found, 1] = image, unit
                overlaps[found, 2], overlaps[found, 3] = label, count
                found += 1
        if slots[image, unit] >= 0:
            top_masks[unit, slots[image, unit], first:last] = span
        span[:] = 0
    return areas, overlaps[:found]
