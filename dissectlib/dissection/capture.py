"""Running a network over a concept set."""

import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.loading import load_concepts
from dissectlib.dissection.spool import require_finite, split_blocks
from dissectlib.errors import InputError
from dissectlib.networks.layers import Survey
from dissectlib.networks.loading import load_network
from dissectlib.networks.network import Network
from dissectlib.networks.running import Layer, choose_device, reading
from dissectlib.progress import threaded, track

if TYPE_CHECKING:
    import torch

    Device = str | torch.device | None
    Model = Network | torch.nn.Module | str


class Run:
    """A network, some of its layers and a set, checked against each other."""

    def __init__(
        self, network: "Model", concepts: ConceptSet | str | Path, layers: Sequence[str] | None, device: "Device"
    ) -> None:
        self.device = choose_device(device)
        self.concepts, self.network = load_concepts(concepts), load_network(network)
        self.survey = Survey(self.network, self.concepts.image_size)
        self.layers = self.survey.resolve(layers)
        self.data_key, self.network_fingerprint = self.concepts._fingerprint(), self.network._fingerprint()
        self.names = list(self.concepts.images["name"])

    def key(self, layer: Layer) -> str:
        """Of one layer's maps."""
        place = layer.module, layer.call, layer.path, layer.layout, layer.shape
        return cache.digest(self.network_fingerprint, self.survey.key(), self.data_key, place)

    def blocks(self, layers: Sequence[Layer]) -> list[range]:
        return split_blocks(len(self.concepts), sum(math.prod(layer.shape) for layer in layers))

    def stream(self, layers: Sequence[Layer], blocks: Sequence[range]) -> Generator[dict[str, np.ndarray], None, None]:
        """The maps of each block. The next blocks' images are decoded meanwhile."""
        if not blocks:
            return
        images = threaded(
            lambda block: np.stack([self.concepts.image(position) for position in block]), blocks, workers=2
        )
        with reading(self.network, layers, self.survey.size, self.device) as read:
            yield from map(read, track(images, f"Running {self.network.name}", len(blocks)))


def capture(
    network: "Model", concepts: ConceptSet | str | Path, *, layers: Sequence[str] | None = None, device: "Device" = None
) -> dict[str, np.memmap]:
    """Each layer's whole maps (image, unit, height, width), as a read-only array on disk in the cache."""
    return capture_run(Run(network, concepts, layers, device))


def capture_run(run: Run) -> dict[str, np.memmap]:
    paths = {layer.name: stored_maps(run, layer) for layer in run.layers}
    with ExitStack() as locks:
        for path in sorted(set(paths.values())):
            locks.enter_context(cache.lock(path))
        missing = list({paths[layer.name]: layer for layer in run.layers if not paths[layer.name].exists()}.values())
        if missing:
            _write(run, missing)
    return {name: open_maps(path) for name, path in paths.items()}


def stored_maps(run: Run, layer: Layer) -> Path:
    return cache.location("maps", run.key(layer)).with_suffix(".npy")


def open_maps(path: Path) -> np.memmap:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError):
        raise InputError(f"{path} is cut off or damaged. Delete it, and the maps are captured again.") from None


def _write(run: Run, layers: Sequence[Layer]) -> None:
    count = len(run.concepts)
    cache.require_space(4 * count * sum(math.prod(layer.shape) for layer in layers), "Storing whole maps")
    run.concepts._check_images()
    with ExitStack() as stack:
        files = {}
        for layer in layers:  # written as a stream: a writable memmap would count as memory
            draft = stack.enter_context(cache.atomic(stored_maps(run, layer), exclusive=True))
            files[layer.name] = file = stack.enter_context(draft.open("wb"))
            header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (count, *layer.shape)}
            np.lib.format.write_array_header_1_0(file, header)
        blocks = run.blocks(layers)
        for block, maps in zip(blocks, stack.enter_context(closing(run.stream(layers, blocks))), strict=True):
            for name, file in files.items():
                require_finite(maps[name], name, run.names[block.start : block.stop])
                file.write(maps[name].data)
