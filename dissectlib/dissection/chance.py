"""What a unit would score by chance: its best IoU with any concept, when images and labels are paired at random.

Only the areas of the masks are saved, so their intersection is simulated. Two masks of areas a ≤ b, placed at random
on P pixels, share a·b/P pixels on average. Here they share all of a with the probability b/P, and otherwise nothing,
which is the widest spread that such a mean allows.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dissectlib.counting.counts import Counts
from dissectlib.counting.kernels import compiled
from dissectlib.progress import track
from dissectlib.threads import threaded

# Units and concepts both favour the middle of a photograph, so they meet more often than at random.
_CENTRE_BIAS = 2


class _PlacedMasks(NamedTuple):
    """The masks of units or of concepts, each at a random place on a circle of P pixels."""

    starts: np.ndarray  # where each image's masks begin
    owners: np.ndarray  # the unit or concept of each mask
    areas: np.ndarray
    places: np.ndarray


@compiled
def _best_iou(
    pairing: np.ndarray,
    fired: _PlacedMasks,
    shown: _PlacedMasks,
    present: np.ndarray,
    category: np.ndarray,
    concept_areas: np.ndarray,
    units: int,
    pixels: int,
) -> np.ndarray:
    """Each unit's best IoU if the concepts of image i met the units' masks of image pairing[i]."""
    intersections = np.zeros((units, len(category)), np.int64)
    unit_areas = np.zeros((units, present.shape[1]), np.int64)
    for image in range(len(pairing)):
        first, last = shown.starts[image], shown.starts[image + 1]
        concepts, sizes, places = shown.owners[first:last], shown.areas[first:last], shown.places[first:last]
        for mask in range(fired.starts[pairing[image]], fired.starts[pairing[image] + 1]):
            unit, area = fired.owners[mask], fired.areas[mask]
            for column in range(present.shape[1]):
                unit_areas[unit, column] += area * present[image, column]
            for other in range(len(concepts)):
                gap = abs(fired.places[mask] - places[other])
                meet = min(gap, pixels - gap) * 2 < _CENTRE_BIAS * max(area, sizes[other])
                intersections[unit, concepts[other]] += min(area, sizes[other]) * meet
    best = np.zeros(units)
    for unit in range(units):
        for concept in range(len(category)):
            shared = intersections[unit, concept]
            union = unit_areas[unit, category[concept]] + concept_areas[concept] - shared
            best[unit] = max(best[unit], shared / max(union, 1))
    return best


def best_by_chance(counts: Counts, seed: int, permutations: int) -> np.ndarray:
    """Each unit's best IoU in each of some random pairings, as (permutation, unit)."""

    def placed(areas: sparse.csr_array, rng: np.random.Generator) -> _PlacedMasks:
        places = rng.integers(counts.pixels, size=areas.nnz, dtype=np.int32)
        return _PlacedMasks(areas.indptr, areas.indices, areas.data, places)

    # Drawing only the concepts' places afresh is enough to make every meeting a new draw.
    fired = placed(counts.unit_areas, np.random.default_rng([seed, 1]))
    totals = counts.concept_areas.sum(0, dtype=np.int64)

    def shuffle(number: int) -> np.ndarray:
        shown = placed(counts.concept_areas, rng := np.random.default_rng([seed, 2, number]))
        pairing = rng.permutation(counts.images)
        return _best_iou(pairing, fired, shown, counts.present, counts.category, totals, counts.units, counts.pixels)

    return np.array(list(track(threaded(shuffle, range(permutations)), "Shuffling", permutations)))
