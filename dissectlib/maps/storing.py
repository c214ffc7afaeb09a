"""Storing a layer's whole maps in the cache."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing

import numpy as np

from dissectlib import cache
from dissectlib.counting.blocks import require_finite
from dissectlib.dissection.run import Run
from dissectlib.networks.running import Layer


def stored_maps(run: Run) -> dict[str, np.memmap]:
    """The maps of a run's layers, by name. Those that the cache lacks are computed in one pass."""
    paths = {layer.name: run.maps_file(layer) for layer in run.layers}
    with ExitStack() as locks:
        for path in sorted(set(paths.values())):
            locks.enter_context(cache.lock(path))
        missing = {paths[layer.name]: layer for layer in run.layers if run.stored_maps(layer) is None}
        if missing:
            _write(run, list(missing.values()))
    return {name: np.load(path, mmap_mode="r", allow_pickle=False) for name, path in paths.items()}


def _write(run: Run, layers: Sequence[Layer]) -> None:
    count = len(run.concepts)
    cache.require_space(4 * count * sum(math.prod(layer.shape) for layer in layers), "Storing whole maps")
    run.concepts.check_images()
    with ExitStack() as stack:
        files = {}
        for layer in layers:  # written as a stream, because a writable memmap would count as memory
            draft = stack.enter_context(cache.atomic(run.maps_file(layer)))
            files[layer.name] = file = stack.enter_context(draft.open("wb"))
            header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (count, *layer.shape)}
            np.lib.format.write_array_header_1_0(file, header)
        blocks = run.blocks(layers)
        for block, maps in zip(blocks, stack.enter_context(closing(run.stream(layers, blocks))), strict=True):
            for name, file in files.items():
                require_finite(maps[name], name, run.image_names[block.start : block.stop])
                file.write(maps[name].data)
