"""A concept set's masks as bit sets, a block of images at a time."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.errors import InputError
from dissectlib.progress import track

_KEPT_BYTES = 1 << 27
# The blocks of the set used last, since experiments score many maps against one set.
_kept: dict[str, dict[range, "LabelBlock"]] = {}


class LabelBlock(NamedTuple):
    starts: np.ndarray  # where each image's labels begin
    columns: np.ndarray  # each label's row in the table of concepts
    bits: np.ndarray  # (label, word)
    areas: np.ndarray
    present: np.ndarray  # (image, category): whether the image counts in that category's unions


def word_count(mask_size: tuple[int, int]) -> int:
    return (mask_size[0] * mask_size[1] + 63) // 64


class Labels:
    def __init__(self, concepts: ConceptSet, fingerprint: str, blocks: list[range]) -> None:
        if concepts.concepts.empty:
            raise InputError(f"{concepts.name} has no concepts to compare units with. Build it with masks or colours.")
        self.concepts = concepts
        self.blocks = blocks
        self._category = np.array([concepts.categories.index(name) for name in concepts.concepts["category"]])
        if fingerprint not in _kept:
            _kept.clear()
        self._kept = _kept.setdefault(fingerprint, {})
        self._files: dict[int, Path] = {}

    def check(self, blocks: range, folder: Path | None = None, room: float = 0) -> None:
        """Decode these blocks, so that a faulty mask is named before the long run.

        Those past the memory's share go to `folder`, up to `room` bytes, or every layer would decode them again.
        """
        found = np.zeros(len(self.concepts.categories), bool)
        size = sum(kept.bits.nbytes for kept in self._kept.values())
        for block in track(blocks, "Reading masks"):
            labels = self[block]
            found[self._category[labels.columns]] = True
            if self.blocks[block] in self._kept:
                continue
            size += labels.bits.nbytes
            if size < _KEPT_BYTES:
                self._kept[self.blocks[block]] = labels
            elif folder and size < _KEPT_BYTES + room:
                self._files[block] = folder / f"{block}.labels"
                with cache.atomic(self._files[block], exclusive=True) as draft:
                    save_file(labels._asdict(), draft)
        if len(blocks) == len(self.blocks):
            masked = {
                category for row in self.concepts._rows for category, label in row.labels if isinstance(label, str)
            }
            for category, labelled in zip(self.concepts.categories, found, strict=True):
                if category in masked and not labelled:
                    warnings.warn(
                        f"{self.concepts.name} has {category} masks, but no {category} concept has a pixel.",
                        stacklevel=1,
                    )

    def __getitem__(self, block: int) -> LabelBlock:
        positions, concepts = self.blocks[block], self.concepts
        if positions in self._kept:
            return self._kept[positions]
        if block in self._files:
            return LabelBlock(**load_file(self._files[block]))
        present = np.zeros((len(positions), len(concepts.categories)), bool)
        columns, packed = [], []
        for image, position in enumerate(positions):
            found, masks = concepts._decode(position)
            columns.append(found)
            packed.append(
                np.packbits(masks.reshape(len(masks), np.prod(concepts.mask_size)), axis=1, bitorder="little")
            )
            present[image, self._category[found]] = True
            present[image, [concepts.categories.index(name) for name in concepts._rows[position].exhaustive]] = True
        bytes_ = np.concatenate(packed)
        bits = np.pad(bytes_, ((0, 0), (0, -bytes_.shape[1] % 8))).view(np.uint64)
        starts = np.cumsum([0, *map(len, columns)])
        return LabelBlock(starts, np.concatenate(columns), bits, np.bitwise_count(bits).sum(1, np.int32), present)
