"""A concept set's masks, in the form that the tally counts with."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.counting.bitmasks import PackedMasks, pack, word_count
from dissectlib.counting.blocks import split_blocks
from dissectlib.errors import InputError
from dissectlib.progress import track
from dissectlib.threads import threaded

_KEPT_BYTES = 1 << 27
# The masks of the set that was used last, because experiments score many maps against one set.
_kept: dict[str, PackedMasks] = {}


class ConceptMasks:
    """The masks of a whole set, since a shuffle may pair an image with any other. A large set's wait in `file`."""

    def __init__(self, concepts: ConceptSet, fingerprint: str, file: Path) -> None:
        if concepts.concepts.empty:
            raise InputError(f"{concepts.name} has no concepts to compare units with. Build it with masks or colours.")
        self.concepts, self._file = concepts, file
        self.category = np.array([concepts.categories.index(name) for name in concepts.concepts["category"]])
        self._masks = _kept.get(fingerprint) or self._read()
        _kept.clear()
        if not file.exists():
            _kept[fingerprint] = self._masks
        masked = {category for row in concepts.rows for category, label in row.labels if isinstance(label, str)}
        for category in sorted(masked - {concepts.categories[i] for i in set(self.category[self._masks.concepts])}):
            warnings.warn(f"{concepts.name} has {category} masks, but no {category} concept has a pixel.", stacklevel=1)

    def packed(self) -> PackedMasks:
        if len(self._masks.bits) == len(self._masks.areas):
            return self._masks
        # A mapping of its own is dropped with the result. The pages of a lasting one would count as memory.
        bits = np.asarray(np.memmap(self._file, np.uint64, "r"))
        return self._masks._replace(bits=bits.reshape(len(self._masks.areas), -1))

    def _read(self) -> PackedMasks:
        concepts, pixels = self.concepts, math.prod(self.concepts.mask_size)
        groups, parts, held = split_blocks(len(concepts), pixels), [], bytearray()
        decoded = track(threaded(_packer(concepts), groups), "Reading masks", len(groups))
        for group, (bits, *rest) in zip(groups, decoded, strict=True):
            parts.append(rest)
            held += bits.tobytes()
            if len(held) > _KEPT_BYTES or (group is groups[-1] and self._file.exists()):
                times = 1 if self._file.exists() else len(concepts) / group.stop
                cache.require_space(len(held) * times, "Holding the masks")
                with self._file.open("ab") as file:
                    file.write(held)
                held = bytearray()
        bits = np.frombuffer(memoryview(held).toreadonly(), np.uint64).reshape(-1, word_count(pixels))
        shown, areas, lengths = map(np.concatenate, zip(*parts, strict=True))
        present = np.array([[name in row.exhaustive for name in concepts.categories] for row in concepts.rows])
        present[np.arange(len(concepts)).repeat(lengths), self.category[shown]] = True
        return PackedMasks(np.concatenate([[0], lengths.cumsum()]), shown, bits, areas, present)


def _packer(concepts: ConceptSet) -> Callable[[range], list[np.ndarray]]:
    """A function from some images to their masks' bits, concepts and areas, and the number of masks in each image."""
    numbers, pixels = concepts.concepts["number"].to_numpy(), math.prod(concepts.mask_size)
    concept_of = np.full(1 << 16, -1, np.int32)  # by the number that a plane can hold
    concept_of[numbers[numbers < len(concept_of)]] = np.flatnonzero(numbers < len(concept_of))

    def packed(position: int) -> tuple[np.ndarray, ...]:
        whole, planes = concepts.read_labels(position)
        flat = np.array(list(planes.values()), np.uint16).reshape(len(planes), pixels)
        shown, bits, areas = pack(np.array(whole, np.int32), flat, concept_of)
        if len(shown) and shown[0] < 0:
            concepts.decode(position)  # which names the label that the tables lack
        return bits, shown, areas, np.array([len(shown)])

    return lambda positions: [np.concatenate(each) for each in zip(*map(packed, positions), strict=True)]


@contextmanager
def concept_masks(concepts: ConceptSet, fingerprint: str) -> Iterator[ConceptMasks]:
    """Decode the masks now, so that a faulty one is named before the long run."""
    with cache.scratch() as folder:
        yield ConceptMasks(concepts, fingerprint, folder / "masks")
