"""Running a network over the images of a concept set."""

import math
import sys
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dissectlib import cache
from dissectlib.concepts.loading import Data, load_concepts
from dissectlib.counting.blocks import split_blocks
from dissectlib.counting.geometry import Geometry, anchored, framed, resized
from dissectlib.errors import InputError
from dissectlib.networks.devices import Device, choose_device
from dissectlib.networks.layers import Survey
from dissectlib.networks.loading import Model, load_network
from dissectlib.networks.running import Layer, reading
from dissectlib.progress import track
from dissectlib.threads import core_count, threaded

UPSAMPLINGS = ("bilinear", "receptive-field")


class Run:
    """A network, some of its layers and a concept set, which have been checked against each other."""

    def __init__(self, network: Model, concepts: Data, layers: Sequence[str] | None, device: Device) -> None:
        self.device = choose_device(device)
        self.concepts, self.network = load_concepts(concepts), load_network(network)
        self.survey = Survey(self.network, self.concepts.image_size)
        self.layers = self.survey.resolve(layers)
        self.data_fingerprint, self.network_fingerprint = self.concepts.fingerprint(), self.survey.fingerprint
        self.image_names = self.concepts.images["name"].tolist()

    def task(self, layer: Layer) -> str:
        """A digest of what one layer's maps depend on, which is the same on every machine."""
        return cache.digest(self.network_fingerprint, self.survey.key(), self.data_fingerprint, layer.tap, layer.layout)

    def key(self, layer: Layer) -> str:
        """The name of one layer's maps in the cache, which also covers what the layer was seen to do."""
        return cache.digest(self.task(layer), layer.behaviour)

    def settings(self, layer: Layer) -> dict[str, Any]:
        """What a result records of the network, its input and the layer."""
        network, hints = self.network, self.network.hints
        record = {"name": network.name, "origin": network.origin, "fingerprint": self.network_fingerprint}
        lists = {"input_size": self.survey.size, "mean": network.mean, "std": network.std, "notes": hints.notes}
        words = {"network": record, "channel_order": hints.channel_order, "cells": layer.finding}
        sketch = {"behaviour": self.survey.output(layer.tap).sketch} if layer.steady else {}
        return words | sketch | self._machine() | {name: list(values) for name, values in lists.items()}

    def _machine(self) -> dict[str, Any]:
        """The device, and the version of every library that a part of the network comes from."""
        packages = sorted({type(part).__module__.partition(".")[0] for part in self.network.module.modules()})
        versions = {name: getattr(sys.modules.get(name), "__version__", "") for name in ("torch", *packages)}
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return {"versions": {name: str(version) for name, version in versions.items() if version}, "device": device}

    def geometry(self, layer: Layer, size: tuple[int, int], upsampling: str = "bilinear") -> Geometry:
        """Where a layer's cells lie on a mask of this size."""
        grid, field = layer.shape[1:], layer.field
        if upsampling == "bilinear" or grid == (1, 1):
            return framed(grid, size, layer.layout.extent) if layer.layout.extent else resized(grid, size)
        if field is None or not field.regular or field.grid != grid or layer.layout.order:
            raise InputError(
                f"Layer {layer.name!r} comes after upsampling, a crop, a flip or merged patches, where receptive "
                "fields cannot be followed. Use upsampling='bilinear'."
            )
        sides = zip(grid, size, self.survey.size, field.offset, field.size, field.step, strict=True)
        return Geometry(*(anchored(*side) for side in sides))

    def blocks(self, layers: Sequence[Layer]) -> list[range]:
        return split_blocks(len(self.concepts), sum(math.prod(layer.shape) for layer in layers))

    def images(self, blocks: Sequence[range]) -> Iterable[np.ndarray]:
        """The images of each block, under a progress bar. Those of the next blocks are decoded meanwhile."""
        images = threaded(self._decode, blocks, workers=max(1, min(core_count() // 2, 6)))
        return track(images, f"Running {self.network.name}", len(blocks))

    def _decode(self, block: range) -> np.ndarray:
        shape = *self.concepts.image_size, 3
        return np.fromiter(map(self.concepts.image, block), np.dtype((np.uint8, shape)), len(block))

    def stream(self, layers: Sequence[Layer], blocks: Sequence[range]) -> Generator[dict[str, np.ndarray], None, None]:
        """The whole maps of each block, by layer."""
        with reading(self.network, layers, self.survey.size, self.device) as read:
            yield from map(read, self.images(blocks))

    def maps_file(self, layer: Layer) -> Path:
        """Where the cache keeps a layer's whole maps, if anyone has asked for them."""
        return cache.location("maps", self.key(layer)).with_suffix(".npy")

    def stored_maps(self, layer: Layer) -> np.memmap | None:
        try:
            return np.load(self.maps_file(layer), mmap_mode="r", allow_pickle=False)
        except (FileNotFoundError, ValueError, EOFError):  # what is cut off or damaged is captured again
            return None
