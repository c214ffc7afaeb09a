"""What a unit would score by chance: the best IoU of all concepts, with images and labels paired at random.

Only the masks' areas are saved, so their overlap is simulated. Two masks of areas a ≤ b, placed at random on P pixels,
share a·b/P on average. Here they share all of a or nothing, the widest spread that such a mean allows.
"""

import numba
import numpy as np

from dissectlib.dissection.counts import Counts
from dissectlib.progress import threaded, track

# Units and concepts both favour the middle of a photograph, so they meet more often than at random.
_CENTRE_BIAS = 2


@numba.njit(nogil=True, cache=True)
def _shuffle(
    order: np.ndarray,
    luck: tuple,
    areas: tuple,
    truths: tuple,
    present: np.ndarray,
    category: np.ndarray,
    truth: np.ndarray,
) -> np.ndarray:
    """Each unit's best IoU if image i had the mask areas of image order[i].

    `luck` is a place on a circle for each of the units' masks and the concepts'. Two meet if theirs are close.
    """
    units = areas[3]
    intersect, activation = np.zeros((units, len(truth)), np.int64), np.zeros((units, present.shape[1]), np.int64)
    for image in range(len(order)):
        first, last = truths[0][image], truths[0][image + 1]
        concepts, sizes, places = truths[1][first:last], truths[2][first:last], luck[1][first:last]
        for entry in range(areas[0][order[image]], areas[0][order[image] + 1]):
            unit, area = areas[1][entry], areas[2][entry]
            for column in range(present.shape[1]):
                activation[unit, column] += area * present[image, column]
            for label in range(len(concepts)):
                gap = abs(luck[0][entry] - places[label])
                meet = min(gap, luck[2] - gap) * 2 < _CENTRE_BIAS * max(area, sizes[label])
                intersect[unit, concepts[label]] += min(area, sizes[label]) * meet
    best = np.zeros(units)
    for unit in range(units):
        for concept in range(len(truth)):
            shared = intersect[unit, concept]
            best[unit] = max(best[unit], shared / max(activation[unit, category[concept]] + truth[concept] - shared, 1))
    return best


def best_by_chance(counts: Counts, category: np.ndarray, pixels: int, seed: int, permutations: int) -> np.ndarray:
    """(permutation, unit)"""
    areas, truths = ((m.indptr, m.indices, m.data, m.shape[1]) for m in (counts.areas, counts.truths))
    truth = counts.truths.sum(0, dtype=np.int64)
    # The concepts' places are drawn afresh each time, which is enough to make every meeting a new draw.
    places = np.random.default_rng([seed, 1]).integers(pixels, size=counts.areas.nnz, dtype=np.int32)

    def shuffle(number: int) -> np.ndarray:
        rng = np.random.default_rng([seed, 2, number])
        luck = places, rng.integers(pixels, size=counts.truths.nnz, dtype=np.int32), pixels
        return _shuffle(rng.permutation(len(counts.present)), luck, areas, truths, counts.present, category, truth)

    return np.array(list(track(threaded(shuffle, range(permutations)), "Shuffling", permutations)))
