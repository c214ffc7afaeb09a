"""Reading maps that may be larger than memory, a block of images at a time."""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.dissection.spool import Spool, disk_needed, split_blocks
from dissectlib.errors import InputError
from dissectlib.progress import track


def maps_shape(maps: Any, concepts: ConceptSet) -> tuple[int, ...]:
    """(image, unit, height, width), checked against the set."""
    shape = tuple(int(side) for side in getattr(maps, "shape", ()))
    if len(shape) not in (2, 4) or shape[0] != len(concepts) or 0 in shape:
        raise InputError(
            f"The maps have the shape {shape}, but {concepts.name} needs ({len(concepts)}, units, height, width)."
        )
    shape = (*shape, 1, 1)[:4]
    height, width = concepts.image_size
    last_axis_is_long = shape[3] >= 16 and shape[3] / shape[2] > 3 * width / height
    if last_axis_is_long and abs(shape[1] * width - shape[2] * height) < min(height, width):
        raise InputError(
            f"The maps have the shape {shape}, which looks channels-last. Move the units to the second axis."
        )
    return shape


def read_block(maps: Any, block: range) -> np.ndarray:
    """Some images' maps. A whole file is read through a mapping of its own, so that its pages leave memory again."""
    whole_file = isinstance(maps, np.memmap) and isinstance(maps.base, mmap.mmap) and maps.flags.c_contiguous
    if whole_file and maps.mode == "r" and maps.filename:
        offset = maps.offset + block.start * maps.strides[0]
        return np.asarray(np.memmap(maps.filename, maps.dtype, "r", offset, (len(block), *maps.shape[1:])))
    part = maps[block.start : block.stop]
    return np.asarray(part.detach().float().cpu() if hasattr(part, "detach") else part)


def blockwise(maps: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`function(maps)`, for a function that treats each image alone, without ever holding all the maps in memory."""
    blocks = split_blocks(maps.shape[0], math.prod(maps.shape[1:]))
    return np.concatenate([np.array(function(read_block(maps, block))) for block in blocks])


def fill(spool: Spool, maps: Any, blocks: dict[int, range], layer: str, names: Sequence[str]) -> None:
    """Add the blocks that a spool lacks."""
    for number in track([number for number in blocks if number not in spool.sizes], f"Reading {layer}"):
        block = blocks[number]
        spool.add(number, read_block(maps, block), layer, names[block.start : block.stop])


@contextmanager
def spooled(maps: Any, concepts: ConceptSet, quantile: float, layer: str) -> Iterator[Spool]:
    """A temporary spool of all the maps."""
    shape = maps_shape(maps, concepts)
    blocks = split_blocks(shape[0], math.prod(shape[1:]))
    cache.require_space(disk_needed(shape, len(blocks[0]), quantile), "Dissecting")
    with tempfile.TemporaryDirectory(dir=cache.root()) as folder:
        spool = Spool(Path(folder), shape, quantile)
        fill(spool, maps, dict(enumerate(blocks)), layer, list(concepts.images["name"]))
        yield spool
