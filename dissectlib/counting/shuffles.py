"""Scores under real shuffles: each image's unit masks are also laid on the concepts of other images, drawn at random.

A shuffle keeps where masks lie and how large they are. It breaks only the link between an image and its labels, so
whatever a unit scores then is luck.
"""

from typing import NamedTuple

import numpy as np

from dissectlib.counting.counts import Counts, Totals, weighted_sum
from dissectlib.processes import Processes

SHUFFLES = 8


class Shuffled(NamedTuple):
    """Each unit's best concept of each category in each shuffle, from which a count at any cut follows."""

    concept: np.ndarray  # (shuffle, unit, category)
    iou: np.ndarray


class Shuffles:
    """The shuffles of one tally. They depend on the number of images alone, so all layers meet the same ones."""

    def __init__(self, images: int, units: int, concepts: int, pixels: int) -> None:
        rng = np.random.default_rng([images, SHUFFLES])
        # (image, pairing), of which the first is the true one
        self.partners = np.stack([np.arange(images), *(rng.permutation(images) for _ in range(SHUFFLES))], axis=1)
        self.sums = np.zeros((SHUFFLES, units, concepts), np.int32 if images * pixels < 2**31 else np.int64)

    def scores(self, counts: Counts, processes: Processes) -> Shuffled:
        shape = SHUFFLES, counts.units, counts.present.shape[1]
        best, concept_areas = (
            Shuffled(np.zeros(shape, np.int32), np.zeros(shape)),
            counts.concept_areas.sum(0, dtype=np.int64),
        )
        for shuffle, partners in enumerate(self.partners.T[1:]):
            unit_areas = weighted_sum(counts.present[partners].T.astype(np.int64), counts.unit_areas).T
            shared = processes.combine(self.sums[shuffle].astype(np.int64), "SUM")
            iou = Totals(shared, unit_areas, concept_areas).iou(counts.category)
            for category in np.unique(counts.category):
                columns = np.flatnonzero(counts.category == category)
                part = iou[:, columns]
                best.concept[shuffle, :, category], best.iou[shuffle, :, category] = (
                    columns[part.argmax(1)],
                    part.max(1),
                )
        return best
