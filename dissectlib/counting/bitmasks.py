"""Masks as sets of bits, 64 pixels to a word: painting a unit's mask, and counting what it shares with concepts."""

from typing import NamedTuple

import numpy as np
from numba.extending import intrinsic

from dissectlib.counting.geometry import Spans
from dissectlib.counting.kernels import SparseMaps, compiled, inlined, popcount


class PackedMasks(NamedTuple):
    """The concepts' masks in all the images of a set."""

    starts: np.ndarray  # where each image's masks begin, and last their number
    concepts: np.ndarray  # (mask): its row in the table of concepts
    bits: np.ndarray  # (mask, word)
    areas: np.ndarray  # (mask): its pixels
    present: np.ndarray  # (image, category): whether the image counts in that category's unions


def word_count(pixels: int) -> int:
    return (pixels + 63) // 64


@inlined
def _set_run(mask: np.ndarray, first: int, last: int) -> None:
    while first < last:
        length = min(last - first, 64 - (first & 63))
        ones = np.uint64(0xFFFFFFFFFFFFFFFF) >> np.uint64(64 - length)
        mask[np.uint64(first >> 6)] |= ones << np.uint64(first & 63)
        first += length


@compiled
def pack(whole: np.ndarray, planes: np.ndarray, concept_of: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One image's concepts in ascending order, their masks as words (mask, word), and their areas.

    The concepts in `whole` fill the image. `planes` (plane, pixel) hold label numbers, or 0 for none.
    `concept_of` gives each number's concept, or -1 if it has none.
    """
    pixels = planes.shape[1]
    # (concept, first pixel, one past the last) for each run of equal labels
    runs, count = np.empty((len(whole) + planes.size, 3), np.int32), len(whole)
    runs[:count, 0], runs[:count, 1], runs[:count, 2] = whole, 0, pixels
    for plane in planes:
        first = 0
        for pixel in range(1, pixels + 1):
            if pixel == pixels or plane[np.uint64(pixel)] != plane[np.uint64(pixel - 1)]:
                runs[count, 0], runs[count, 1], runs[count, 2] = concept_of[plane[first]], first, pixel
                first, count = pixel, count + (plane[first] > 0)
    place = np.zeros(runs[:count, 0].max() + 2 if count else 1, np.int32)  # of the concept -1, and then of the rest
    for run in range(count):
        place[runs[run, 0] + 1] = 1
    concepts, place = np.flatnonzero(place).astype(np.int32) - np.int32(1), place.cumsum() - 1
    bits, areas = np.zeros((len(concepts), (pixels + 63) // 64), np.uint64), np.zeros(len(concepts), np.int32)
    for run in range(count):
        _set_run(bits[place[runs[run, 0] + 1]], runs[run, 1], runs[run, 2])
    for mask in range(len(bits)):
        for word in bits[mask]:
            areas[mask] += popcount(word)
    return concepts, bits, areas


@intrinsic
def _add_at(_context, array, index, value):  # type: ignore[no-untyped-def]
    """array[index] += value, even while other threads do the same."""

    def emit(context, builder, _signature, arguments):  # type: ignore[no-untyped-def]
        start = context.make_array(array)(context, builder, arguments[0]).data
        step = context.cast(builder, arguments[2], value, array.dtype)
        return builder.atomic_rmw("add", builder.gep(start, [arguments[1]]), step, "monotonic")

    return array.dtype(array, index, value), emit


@inlined
def _paint_square(
    mask: np.ndarray, grid: np.ndarray, row: int, column: int, threshold: float, rows: Spans, columns: Spans
) -> None:
    """Set the bits of the pixels above the threshold in the square between a cell and its lower right neighbour.

    With a, b at its upper corners and c, d at its lower ones, the value at the fractions (y, x) of the square is
    left + (right − left) · x, where left = a + (c − a) · y and right = b + (d − b) · y.
    """
    down, across = rows.weights, columns.weights
    below, right = min(row + 1, grid.shape[0] - 1), min(column + 1, grid.shape[1] - 1)
    a, b = grid[row, column] - threshold, grid[row, right] - threshold
    c, d = grid[below, column] - threshold, grid[below, right] - threshold
    start, end = columns.starts[column], columns.starts[column + 1]
    edge = start
    for y in range(rows.starts[row], rows.starts[row + 1]):
        left_value, right_value = a + (c - a) * down[np.uint64(y)], b + (d - b) * down[np.uint64(y)]
        first, last, slope, falls = start, end, right_value - left_value, left_value > 0
        if falls != (right_value > 0):
            # A line between two values passes the threshold only once, and near where the line above it did.
            while edge < end and (left_value + slope * across[np.uint64(edge)] > 0) == falls:
                edge += 1
            while edge > start and (left_value + slope * across[np.uint64(edge - 1)] > 0) != falls:
                edge -= 1
            first, last = (start, edge) if falls else (edge, end)
        elif not falls:
            continue
        _set_run(mask, first + y * len(across), last + y * len(across))


@compiled
def _paint(
    mask: np.ndarray,
    maps: SparseMaps,
    place: int,
    threshold: float,
    rows: Spans,
    columns: Spans,
    grid: np.ndarray,
    painted: np.ndarray,
) -> tuple[int, int]:
    """Paint the mask of the map at one `place`, and return the range of words that it covers.

    `grid` and `painted` are working room of the map's size.
    """
    height, width = grid.shape
    start, end, flat = maps.ends[place - 1] if place else 0, maps.ends[place], grid.reshape(-1)
    for entry in range(start, end):
        flat[maps.cells[entry]] = maps.values[entry]
    top, bottom = height, 0
    for entry in range(start, end):
        if maps.values[entry] > threshold:
            y, x = divmod(np.int64(maps.cells[entry]), width)
            top, bottom = min(top, max(y - 1, 0)), y + 1
            for row in range(max(y - 1, 0), y + 1):  # the four squares that have this cell as a corner
                for column in range(max(x - 1, 0), x + 1):
                    if painted[row, column] != place:
                        painted[row, column] = place
                        _paint_square(mask, grid, row, column, threshold, rows, columns)
    if not bottom:
        return 0, 0
    first, last = rows.starts[top] * len(columns.weights) >> 6, (rows.starts[bottom] * len(columns.weights) + 63) >> 6
    while first < last and not mask[first]:
        first += 1
    while first < last and not mask[last - 1]:
        last -= 1
    return first, last


@compiled
def _side_by_side(truth: PackedMasks, images: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The masks of some images as (word, mask), with each one's concept and the place of its image among these.

    A word of a unit's mask can then meet all of them at once. The last columns, which make the rows as long as
    whole vectors, mean nothing.
    """
    count = (truth.starts[images + 1] - truth.starts[images]).sum()
    table, column = np.empty((truth.bits.shape[1], count + -count % 16), np.uint64), np.uint64(0)
    concepts, places = np.empty(count, np.int32), np.empty(count, np.int32)
    for place, image in enumerate(images):
        for label in range(np.uint64(truth.starts[image]), np.uint64(truth.starts[image + 1])):
            for word in range(np.uint64(len(table))):
                table[word, column] = truth.bits[label, word]
            concepts[column], places[column], column = truth.concepts[label], place, column + np.uint64(1)
    return table, concepts, places


@compiled
def count_block(
    maps: SparseMaps,
    thresholds: np.ndarray,
    rows: Spans,
    columns: Spans,
    truth: PackedMasks,
    partners: np.ndarray,
    shuffled: np.ndarray,
    slots: np.ndarray,
    top_masks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Count the pixels of each unit's mask in each image, and those that it shares with the concepts of its partners.

    `partners` (image, pairing) are positions in the set. The first pairing is the true one; what is shared in the
    others is added to `shuffled` (shuffle, unit, concept). Where `slots` (image, unit) is not negative, the mask is
    also copied to that place in `top_masks`.
    Returns the areas (image, unit), and a row (image, unit, concept, pixels) for each true intersection.
    """
    units, shape = len(thresholds), (len(rows.starts) - 1, len(columns.starts) - 1)
    areas, firsts = np.zeros(slots.shape, np.int32), np.searchsorted(maps.ids, np.arange(len(slots) + 1) * units)
    capacity = (np.diff(firsts) * (truth.starts[partners[:, 0] + 1] - truth.starts[partners[:, 0]])).sum()
    intersections, found = np.empty((capacity, 4), np.int32), 0
    grid, painted, mask = np.zeros(shape), np.full(shape, -1, np.int32), np.zeros(truth.bits.shape[1], np.uint64)
    for image in np.flatnonzero(np.diff(firsts)):
        table, concepts, pairings = _side_by_side(truth, partners[image])
        shared = np.empty(table.shape[1], np.int64)
        for place in range(firsts[image], firsts[image + 1]):
            unit = maps.ids[place] - image * units
            first, last = _paint(mask, maps, place, np.float64(thresholds[unit]), rows, columns, grid, painted)
            if first == last:
                continue
            shared[:] = 0
            for index in range(np.uint64(first), np.uint64(last)):  # unsigned, so that the loops are vectorised
                word = mask[index]
                if word:
                    areas[image, unit] += popcount(word)
                    for column in range(np.uint64(len(shared))):
                        shared[column] += popcount(word & table[index, column])
            for label in range(len(concepts)):
                if shared[label] and pairings[label]:
                    target = ((pairings[label] - 1) * units + unit) * shuffled.shape[2] + concepts[label]
                    _add_at(shuffled, target, shared[label])
                elif shared[label]:
                    intersections[found, 0], intersections[found, 1] = image, unit
                    intersections[found, 2], intersections[found, 3] = concepts[label], shared[label]
                    found += 1
            if slots[image, unit] >= 0:
                top_masks[unit, slots[image, unit]] = mask
            mask[first:last] = 0
    return areas, intersections[:found]
