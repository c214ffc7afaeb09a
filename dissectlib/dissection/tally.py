"""From a full spool to thresholds, counts and top images."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dissectlib.dissection import kernels
from dissectlib.dissection.counts import Counts, from_rows
from dissectlib.dissection.geometry import Geometry
from dissectlib.dissection.labels import Labels, word_count
from dissectlib.dissection.result import Top
from dissectlib.dissection.spool import STORED, Spool
from dissectlib.dissection.team import Arrays, Team
from dissectlib.progress import track

TOP_IMAGES = 15


class Tally(NamedTuple):
    thresholds: np.ndarray
    counts: Counts
    top: Top


def tally(spool: Spool, labels: Labels, geometry: Geometry, team: Team) -> Tally:
    thresholds = spool.thresholds(team)
    shape = min(TOP_IMAGES, len(labels.concepts)), spool.units
    best = _best(spool.each(lambda block, stored: _candidates(stored["peaks"], labels.blocks[block])), *shape)
    best = _best(team.gather(best), *shape)
    top_images = np.ascontiguousarray(best["images"].T)
    top_masks = np.zeros((*top_images.shape, word_count(labels.concepts.mask_size)), np.uint64)
    rows, columns = (axis.runs() for axis in geometry)
    concept_count = len(labels.concepts.concepts)
    index_type = np.int32 if spool.units * concept_count < 2**31 else np.int64

    def count(block: int, stored: Arrays) -> Arrays:
        positions, truth = labels.blocks[block], labels[block]
        slots = np.full((len(positions), spool.units), -1, np.int32)
        units, places = np.nonzero((top_images >= positions.start) & (top_images < positions.stop))
        slots[top_images[units, places] - positions.start, units] = places
        sparse_maps = tuple(stored[name] for name in STORED)
        areas, overlaps = kernels.tally(
            sparse_maps, thresholds, rows, columns, truth.starts, truth.bits, slots, top_masks
        )
        image, unit, label, shared = overlaps.T
        parts = {
            "areas": (np.count_nonzero(areas, axis=1), np.nonzero(areas)[1].astype(np.int32), areas[areas > 0]),
            "truths": (np.diff(truth.starts), truth.columns.astype(np.int32), truth.areas),
            "overlaps": (
                np.bincount(image, minlength=len(positions)),
                unit.astype(index_type) * concept_count + truth.columns.astype(index_type)[label],
                shared.copy(),
            ),
        }
        arrays = {f"{name}.{place}": array for name, part in parts.items() for place, array in enumerate(part)}
        return {f"{block}/{name}": array for name, array in (arrays | {"present": truth.present}).items()}

    own = {
        name: array for part in track(spool.each(count), "Counting", len(spool.sizes)) for name, array in part.items()
    }
    pieces: Arrays = {}
    for part in team.gather(own | {"top": top_masks}):
        top_masks |= part.pop("top")
        pieces |= part
    del own, part

    def joined(name: str) -> np.ndarray:
        return np.concatenate([pieces.pop(f"{block}/{name}") for block in range(len(labels.blocks))])

    def matrix(name: str, width: int) -> sparse.csr_array:
        return from_rows(joined(f"{name}.0"), joined(f"{name}.1"), joined(f"{name}.2"), width)

    overlaps = matrix("overlaps", spool.units * concept_count)
    counts = Counts(matrix("areas", spool.units), matrix("truths", concept_count), overlaps, joined("present"))
    top = Top(top_images, np.ascontiguousarray(best["peaks"].T), top_masks.view(np.uint8))
    return Tally(thresholds, counts, top)


def _candidates(peaks: np.ndarray, positions: range) -> Arrays:
    return {"peaks": peaks, "images": np.array(positions, np.int32)[:, None].repeat(peaks.shape[1], 1)}


def _best(parts: Iterable[Arrays], count: int, units: int) -> Arrays:
    """Each unit's images with the highest peaks, as (place, unit). On a tie the earlier image wins."""
    peaks, images = np.full((count, units), -np.inf, np.float32), np.zeros((count, units), np.int32)
    for part in parts:
        kernels.insert_best(peaks, images, part["peaks"], part["images"])
    return {"peaks": peaks, "images": images}
