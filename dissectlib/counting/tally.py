"""The tally: from a full spool and the concepts' masks to thresholds, counts and each unit's top images."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from dissectlib.counting import kernels
from dissectlib.counting.bitmasks import PackedMasks, count_block, word_count
from dissectlib.counting.counts import Counts, SparseRows
from dissectlib.counting.geometry import Geometry
from dissectlib.counting.shuffles import Shuffled, Shuffles
from dissectlib.counting.spool import Spool
from dissectlib.counting.spooled import SpooledBlock
from dissectlib.processes import Arrays, Processes
from dissectlib.progress import track

TOP_IMAGES = 15


class Truth(Protocol):
    """The concepts' masks."""

    category: np.ndarray  # of each concept

    def packed(self) -> PackedMasks: ...


class TopImages(NamedTuple):
    """The images on which each unit peaks highest, best first."""

    images: np.ndarray  # (unit, place): positions in the set
    peaks: np.ndarray  # (unit, place)
    bits: np.ndarray  # (unit, place, byte): the unit's mask there


class Tally(NamedTuple):
    thresholds: np.ndarray
    counts: Counts
    top: TopImages
    shuffled: Shuffled | None  # which format 1 lacks


def tally(spool: Spool, blocks: list[range], truth: Truth, geometry: Geometry, processes: Processes) -> Tally:
    """Each process counts the blocks in its own spool, and each gets the whole result."""
    thresholds = spool.thresholds(processes)
    top_images, top_peaks = _top_images(spool, blocks, processes)
    pixels, concepts = geometry.rows.pixels * geometry.columns.pixels, len(truth.category)
    top_masks = np.zeros((*top_images.shape, word_count(pixels)), np.uint64)
    rows, columns = (axis.spans() for axis in geometry)
    index_type = np.int32 if spool.units * concepts < 2**31 else np.int64
    shuffles = Shuffles(blocks[-1].stop, spool.units, concepts, pixels)

    def count(block: int, stored: SpooledBlock) -> Arrays:
        positions = blocks[block]
        slots = np.full((len(positions), spool.units), -1, np.int32)
        units, places = np.nonzero((top_images >= positions.start) & (top_images < positions.stop))
        slots[top_images[units, places] - positions.start, units] = places
        partners = shuffles.partners[positions.start : positions.stop]
        targets = shuffles.sums, slots, top_masks
        areas, found = count_block(stored.maps, thresholds, rows, columns, truth.packed(), partners, *targets)
        image, unit, concept, shared = found.T
        pairs = unit.astype(index_type) * concepts + concept
        parts = {
            "unit_areas": SparseRows((areas > 0).sum(1), np.nonzero(areas)[1].astype(np.int32), areas[areas > 0]),
            "intersections": SparseRows(np.bincount(image, minlength=len(positions)), pairs, shared.copy()),
        }
        arrays = {f"{name}.{field}": array for name, part in parts.items() for field, array in part._asdict().items()}
        return {f"{block}/{name}": array for name, array in arrays.items()}

    own: Arrays = {"top": top_masks}
    for part in track(spool.each(count), "Counting", len(spool.sizes)):
        own |= part
    pieces: Arrays = {}
    for part in processes.gather(own):
        top_masks |= part.pop("top")
        pieces |= part
    del own, part  # so that each piece is freed as soon as it has been joined

    def joined(name: str) -> np.ndarray:
        return np.concatenate([pieces.pop(f"{block}/{name}") for block in range(len(blocks))])

    def matrix(name: str, width: int) -> sparse.csr_array:
        return SparseRows(*(joined(f"{name}.{field}") for field in SparseRows._fields)).matrix(width)

    masks = truth.packed()
    counts = Counts(
        intersections=matrix("intersections", spool.units * concepts),
        unit_areas=matrix("unit_areas", spool.units),
        concept_areas=SparseRows(np.diff(masks.starts), masks.concepts, masks.areas).matrix(concepts),
        present=masks.present,
        category=truth.category,
        pixels=pixels,
    )
    top = TopImages(top_images, top_peaks, top_masks.view(np.uint8))
    return Tally(thresholds, counts, top, shuffles.scores(counts, processes))


def _top_images(spool: Spool, blocks: list[range], processes: Processes) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's images with the highest peaks, and those peaks, as (unit, place). On a tie the earlier image wins."""
    shape = min(TOP_IMAGES, blocks[-1].stop), spool.units

    def candidates(block: int, stored: SpooledBlock) -> Arrays:
        return {"peaks": stored.peaks, "images": np.array(blocks[block], np.int32)[:, None].repeat(spool.units, 1)}

    def best_of(parts: Iterable[Arrays]) -> Arrays:
        peaks, images = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
        for part in parts:
            kernels.insert_best(peaks, images, part["peaks"], part["images"])
        return {"peaks": peaks, "images": images}

    best = best_of(processes.gather(best_of(spool.each(candidates))))
    return np.ascontiguousarray(best["images"].T), np.ascontiguousarray(best["peaks"].T)
