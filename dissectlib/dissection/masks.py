"""A concept set's masks, in the form that the tally counts with."""

import warnings
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.counting.bitmasks import MaskBlock, pack
from dissectlib.errors import InputError
from dissectlib.progress import track

_KEPT_BYTES = 1 << 27
# The blocks of the set that was used last, because experiments score many maps against one set.
_kept: dict[str, dict[range, MaskBlock]] = {}


class ConceptMasks:
    """The masks of a set, by the number of a block of its images."""

    def __init__(self, concepts: ConceptSet, fingerprint: str, blocks: list[range]) -> None:
        if concepts.concepts.empty:
            raise InputError(f"{concepts.name} has no concepts to compare units with. Build it with masks or colours.")
        self.concepts, self.blocks = concepts, blocks
        self.category = np.array([concepts.categories.index(name) for name in concepts.concepts["category"]])
        if fingerprint not in _kept:
            _kept.clear()
        self._kept = _kept.setdefault(fingerprint, {})
        self._files: dict[int, Path] = {}

    def read(self, blocks: range, folder: Path | None = None, room: float = 0) -> None:
        """Decode these blocks now, so that a faulty mask is named before the long run.

        What does not fit in memory goes to `folder`, up to `room` bytes, or else every layer would decode it again.
        """
        found = np.zeros(len(self.concepts.categories), bool)
        size = sum(kept.bits.nbytes for kept in self._kept.values())
        for block in track(blocks, "Reading masks"):
            masks = self[block]
            found[self.category[masks.concepts]] = True
            if self.blocks[block] in self._kept:
                continue
            size += masks.bits.nbytes
            if size < _KEPT_BYTES:
                self._kept[self.blocks[block]] = masks
            elif folder and size < _KEPT_BYTES + room:
                self._files[block] = folder / f"{block}.masks"
                with cache.atomic(self._files[block], exclusive=True) as draft:
                    draft.write_bytes(save(masks._asdict()))
        if len(blocks) == len(self.blocks):
            self._warn_of_empty_categories(found)

    def _warn_of_empty_categories(self, found: np.ndarray) -> None:
        masked = {category for row in self.concepts.rows for category, label in row.labels if isinstance(label, str)}
        for category, labelled in zip(self.concepts.categories, found, strict=True):
            if category in masked and not labelled:
                message = f"{self.concepts.name} has {category} masks, but no {category} concept has a pixel."
                warnings.warn(message, stacklevel=1)

    def __getitem__(self, block: int) -> MaskBlock:
        positions, concepts = self.blocks[block], self.concepts
        if positions in self._kept:
            return self._kept[positions]
        if block in self._files:
            return MaskBlock(**load_file(self._files[block]))
        present = np.zeros((len(positions), len(concepts.categories)), bool)
        shown, packed = [], []
        for image, position in enumerate(positions):
            found, masks = concepts.decode(position)
            shown.append(found)
            packed.append(pack(masks))
            present[image, self.category[found]] = True
            present[image, [concepts.categories.index(name) for name in concepts.rows[position].exhaustive]] = True
        bits, starts = np.concatenate(packed), np.cumsum([0, *map(len, shown)])
        return MaskBlock(starts, np.concatenate(shown), bits, np.bitwise_count(bits).sum(1, np.int32), present)
