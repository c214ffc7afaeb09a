"""Running a network over the images of a concept set."""

import math
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dissectlib import cache
from dissectlib.concepts.loading import Data, load_concepts
from dissectlib.counting.blocks import split_blocks
from dissectlib.counting.geometry import Geometry, anchored, resized
from dissectlib.errors import InputError
from dissectlib.networks.layers import Survey
from dissectlib.networks.loading import Model, load_network
from dissectlib.networks.running import Device, Layer, choose_device, reading
from dissectlib.progress import track
from dissectlib.threads import threaded

UPSAMPLINGS = ("bilinear", "receptive-field")


class Run:
    """A network, some of its layers and a concept set, which have been checked against each other."""

    def __init__(self, network: Model, concepts: Data, layers: Sequence[str] | None, device: Device) -> None:
        self.device = choose_device(device)
        self.concepts, self.network = load_concepts(concepts), load_network(network)
        self.survey = Survey(self.network, self.concepts.image_size)
        self.layers = self.survey.resolve(layers)
        self.data_fingerprint, self.network_fingerprint = self.concepts.fingerprint(), self.network.fingerprint()
        self.image_names = list(self.concepts.images["name"])

    def key(self, layer: Layer) -> str:
        """A digest of everything that one layer's maps depend on."""
        place = layer.module, layer.call, layer.path, layer.layout, layer.shape
        return cache.digest(self.network_fingerprint, self.survey.key(), self.data_fingerprint, place)

    def settings(self) -> dict[str, Any]:
        """What a result records of the network and its input."""
        network = self.network
        record = {"name": network.name, "origin": network.origin, "fingerprint": self.network_fingerprint}
        sizes = {"input_size": self.survey.size, "mean": network.mean, "std": network.std}
        return {"network": record} | {name: list(values) for name, values in sizes.items()}

    def geometry(self, layer: Layer, size: tuple[int, int], upsampling: str = "bilinear") -> Geometry:
        """Where a layer's cells lie on a mask of this size."""
        grid, field = layer.shape[1:], layer.field
        if upsampling == "bilinear" or grid == (1, 1):
            return resized(grid, size)
        if field is None or not field.regular or field.grid != grid:
            raise InputError(
                f"Layer {layer.name!r} comes after upsampling, adaptive pooling or merged patches, where receptive "
                "fields cannot be followed. Use upsampling='bilinear'."
            )
        sides = zip(grid, size, self.survey.size, field.offset, field.size, field.step, strict=True)
        return Geometry(*(anchored(*side) for side in sides))

    def blocks(self, layers: Sequence[Layer]) -> list[range]:
        return split_blocks(len(self.concepts), sum(math.prod(layer.shape) for layer in layers))

    def stream(self, layers: Sequence[Layer], blocks: Sequence[range]) -> Generator[dict[str, np.ndarray], None, None]:
        """The maps of each block, by layer. The images of the next blocks are decoded meanwhile."""
        if not blocks:
            return
        images = threaded(lambda block: np.stack([self.concepts.image(i) for i in block]), blocks, workers=2)
        with reading(self.network, layers, self.survey.size, self.device) as read:
            yield from map(read, track(images, f"Running {self.network.name}", len(blocks)))

    def maps_file(self, layer: Layer) -> Path:
        """Where the cache keeps a layer's whole maps, if anyone has asked for them."""
        return cache.location("maps", self.key(layer)).with_suffix(".npy")

    def stored_maps(self, layer: Layer) -> np.memmap | None:
        if not (path := self.maps_file(layer)).exists():
            return None
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError):
            raise InputError(f"{path} is cut off or damaged. Delete it, and the maps are captured again.") from None
