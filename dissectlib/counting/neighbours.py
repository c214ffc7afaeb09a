"""From one bit for each cell, which says whether it is high, to the places of the high cells and their neighbours.

The loops count in unsigned integers, which spares them the care for negative indices.
"""

import numpy as np
from numba import uint32, uint64

from dissectlib.counting.kernels import compiled, inlined, popcount

_ONE, _WORD, _ALL = np.uint64(1), np.uint64(64), np.uint64(2**64 - 1)


@inlined
def _lowest_bit(word: np.uint64) -> np.uint64:
    return uint64(popcount(~word & (word - _ONE)))


@compiled
def _by_map(above: np.ndarray, units: int, area: int, units_last: bool) -> np.ndarray:
    """The bits of `selection._above`, in the order (image, unit, cell)."""
    bits, part, across, cells = np.zeros_like(above), uint64(4 * len(above)), uint32(units), uint32(area)
    for index in range(uint64(len(above))):
        word = above[index]
        while word:
            column, row = divmod(_lowest_bit(word), uint64(16))
            place, word = row * part + uint64(4) * index + column, word & (word - _ONE)
            if units_last:
                position, unit = divmod(uint32(place), across)
                image, cell = divmod(uint32(position), cells)
                place = (image * across + unit) * cells + cell
            bits[place // _WORD] |= _ONE << place % _WORD
    return bits


@compiled
def _widened(bits: np.ndarray, step: int) -> np.ndarray:
    """Also set the bits that lie `step` before or behind one that is set."""
    words, shift = step // 64 + 1, uint64(step % 64)
    padded, wider = np.zeros(len(bits) + 2 * words, np.uint64), np.empty_like(bits)
    for index in range(uint64(len(bits))):
        padded[index + uint64(words)] = bits[index]
    before, behind = padded[1:], padded[2 * words - 1 :]
    rest = uint64(63) - shift  # and one more in a step of its own, since a shift by 64 is not defined
    for index in range(uint64(len(bits))):
        earlier = before[index] << shift | padded[index] >> _ONE >> rest
        later = behind[index] >> shift | behind[index + _ONE] << _ONE << rest
        wider[index] = earlier | bits[index] | later
    return wider


@compiled
def near(
    above: np.ndarray, images: int, units: int, height: int, width: int, units_last: bool, like: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The `ids`, `ends` and `cells` of `SparseMaps`, with cells `like` these, and the places of their values in memory.

    The values lie as (image, unit, cell), or as (image, cell, unit). At an edge a cell of the next row may be taken for
    a neighbour, which is needless but does no harm. A map without a high cell keeps nothing.
    """
    area = height * width
    high = bits = _by_map(above, units, area, units_last)
    if width > 1:
        bits = _widened(bits, 1)
    if height > 1:
        bits = _widened(bits, width)
    count = 0
    for word in bits:
        count += popcount(word)
    ids, ends = np.empty(images * units, np.int32), np.empty(images * units, np.int32)
    cells, places, maps, entry = np.empty(count, like.dtype), np.empty(count, np.int32), 0, uint64(0)
    step = uint64(units if units_last else 1)
    for image in range(images):
        for unit in range(units):
            first, earlier, found = uint64((image * units + unit) * area), entry, uint64(0)
            last, origin = first + uint64(area - 1), uint64(image * units * area + unit) if units_last else first
            for index in range(first // _WORD, last // _WORD + _ONE):
                own = _ALL << first % _WORD if index == first // _WORD else _ALL  # maps begin and end within words
                if index == last // _WORD:
                    own &= _ALL >> (uint64(63) - last % _WORD)
                word, found = bits[index] & own, found | high[index] & own
                while word:
                    cell = index * _WORD + _lowest_bit(word) - first
                    cells[entry], places[entry] = cell, origin + cell * step
                    entry, word = entry + _ONE, word & (word - _ONE)
            ids[maps], ends[maps] = image * units + unit, entry
            maps, entry = (maps + 1, entry) if found else (maps, earlier)
    return ids[:maps], ends[:maps], cells[:entry], places[:entry]
