"""A concept set's masks, in the form that the tally counts with."""

import itertools
import warnings
from collections.abc import Iterator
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

    def _decoded(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        def decode(positions: range) -> list[tuple[np.ndarray, np.ndarray]]:
            return [(found, pack(masks)) for found, masks in map(self.concepts.decode, positions)]

        groups = split_blocks(len(self.concepts), int(np.prod(self.concepts.mask_size)))
        return itertools.chain.from_iterable(threaded(decode, groups))

    def _read(self) -> PackedMasks:
        concepts, shown, areas, held = self.concepts, [], [], bytearray()
        present = np.zeros((len(concepts), len(concepts.categories)), bool)
        for position, (found, bits) in enumerate(track(self._decoded(), "Reading masks", len(concepts))):
            shown.append(found.astype(np.int32))
            areas.append(np.bitwise_count(bits).sum(1, np.int32))
            present[position, self.category[found]] = True
            present[position, [concepts.categories.index(name) for name in concepts.rows[position].exhaustive]] = True
            held += bits.tobytes()
            if len(held) > _KEPT_BYTES or (position == len(concepts) - 1 and self._file.exists()):
                is_first = not self._file.exists()
                cache.require_space(
                    len(held) * (len(concepts) / (position + 1) if is_first else 1), "Holding the masks"
                )
                with self._file.open("ab") as file:
                    file.write(held)
                held = bytearray()
        bits = np.frombuffer(bytes(held), np.uint64).reshape(-1, word_count(int(np.prod(concepts.mask_size))))
        return PackedMasks(
            np.cumsum([0, *map(len, shown)]), np.concatenate(shown), bits, np.concatenate(areas), present
        )


@contextmanager
def concept_masks(concepts: ConceptSet, fingerprint: str) -> Iterator[ConceptMasks]:
    """Decode the masks now, so that a faulty one is named before the long run."""
    with cache.scratch() as folder:
        yield ConceptMasks(concepts, fingerprint, folder / "masks")
