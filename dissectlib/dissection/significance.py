"""How surprising a unit's best IoU is: a test against many random pairings of images and labels.

A p-value needs far more pairings than the tally's few real shuffles, so these are simulated from the masks' areas. Two
masks of areas a ≤ b, placed at random on P pixels, share a·b/P pixels on average. Here they share all of a with a
probability in proportion to b/P, and otherwise nothing, which is the widest spread that such a mean allows. Where the
real shuffles score higher, as they do if the images are aligned, the simulation is raised to their level.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from dissectlib.counting.counts import Counts
from dissectlib.counting.kernels import compiled
from dissectlib.counting.shuffles import Shuffled
from dissectlib.progress import track
from dissectlib.threads import threaded

FALSE_DISCOVERIES = 0.1
# Units and concepts both favour the middle of a photograph, so they meet more often than at random.
_CENTRE_BIAS = 2
_FIRST_DRAWS = 199  # which settle most units


class _Shown(NamedTuple):
    """The concepts' masks, known by their areas alone."""

    starts: np.ndarray  # where each image's masks begin
    concepts: np.ndarray
    areas: np.ndarray
    present: np.ndarray
    category: np.ndarray
    totals: np.ndarray  # (concept)
    pixels: int


class Significance(NamedTuple):
    q_value: np.ndarray
    chance: np.ndarray  # the IoU that a unit's best concept passes in 5% of the pairings


@compiled
def _best_iou(fired: np.ndarray, shown: _Shown, pairings: int, seed: int) -> np.ndarray:
    """The best IoU, in each pairing, of a unit whose masks have the areas `fired`."""
    starts, concepts, areas, present, category, totals, pixels = shown
    order, best, state = np.arange(len(present)), np.zeros(pairings), np.uint64(seed)
    shared, unit_areas = np.zeros(len(category), np.int64), np.zeros(present.shape[1], np.int64)

    def draw(state: np.uint64, below: int) -> tuple[np.uint64, int]:
        """Knuth's linear congruential generator, since NumPy's would take most of the time."""
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        return state, np.int64((state >> np.uint64(32)) * np.uint64(below) >> np.uint64(32))

    for pairing in range(pairings):
        for place, area in enumerate(fired):
            state, step = draw(state, len(order) - place)  # a shuffle that stops when every mask has a partner
            image, order[place + step] = order[place + step], order[place]
            order[place] = image
            for column in range(len(unit_areas)):
                unit_areas[column] += area * present[image, column]
            for mask in range(np.uint64(starts[image]), np.uint64(starts[image + 1])):
                state, pixel = draw(state, pixels)
                meet = pixel < _CENTRE_BIAS * max(area, areas[mask])
                shared[np.uint64(concepts[mask])] += min(area, areas[mask]) * meet
        for concept in range(len(category)):
            both = shared[concept]
            if both > 0:
                best[pairing] = max(best[pairing], both / (unit_areas[category[concept]] + totals[concept] - both))
        shared[:], unit_areas[:] = 0, 0
    return best


def significance(counts: Counts, shuffled: Shuffled | None, iou: np.ndarray, seed: int, pairings: int) -> Significance:
    """p = (1 + the pairings that reach `iou`) / (1 + all pairings), with Benjamini and Hochberg's correction."""
    masks, fired = counts.concept_areas, counts.unit_areas.tocsc()
    totals = masks.sum(0, dtype=np.int64)
    shown = _Shown(masks.indptr, masks.indices, masks.data, counts.present, counts.category, totals, counts.pixels)
    real = shuffled.iou.max(2).mean(0) if shuffled else np.zeros(counts.units)

    def test(unit: np.integer) -> tuple[float, float]:
        start = np.random.SeedSequence([seed, int(unit), int(draws[unit])]).generate_state(1)[0]
        best = _best_iou(fired.data[fired.indptr[unit] : fired.indptr[unit + 1]], shown, draws[unit], int(start))
        if real[unit] > (mean := best.mean()) > 0:  # the spread of a count grows with the root of its mean
            best = real[unit] + (best - mean) * np.sqrt(real[unit] / mean)
        return (best >= iou[unit]).sum(), np.quantile(best, 0.95)

    (reached, chance), draws, units = (
        np.zeros((2, counts.units)),
        np.full(counts.units, min(pairings, _FIRST_DRAWS)),
        np.arange(counts.units),
    )
    while len(units):
        reached[units], chance[units] = np.array(list(track(threaded(test, units), "Shuffling", len(units)))).T
        q_value = stats.false_discovery_control((1 + reached) / (1 + draws))
        # p cannot fall below 1 / draws. Where that alone may hold a unit back among many, it gets more of them.
        is_limited = (reached < 3) & (q_value >= FALSE_DISCOVERIES) & (draws < 4 * counts.units / FALSE_DISCOVERIES)
        is_close = (abs(np.log(q_value / FALSE_DISCOVERIES)) < 1) & (draws < pairings)
        draws[is_close], units = pairings, np.flatnonzero(is_limited | is_close)
        draws[is_limited & ~is_close] *= 5
    return Significance(q_value, chance)
