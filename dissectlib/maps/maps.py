"""Maps: one layer's activations over a concept set, from which every method but `dissect` starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.loading import Data
from dissectlib.counting.blocks import blockwise, read_images
from dissectlib.counting.geometry import Geometry
from dissectlib.counting.spool import spooled
from dissectlib.counting.thresholds import QUANTILE, check_quantile
from dissectlib.dissection.given import dissect_maps
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.run import Run
from dissectlib.maps.changes import Change, ChangedArray
from dissectlib.maps.storing import stored_maps
from dissectlib.networks.devices import Device
from dissectlib.networks.loading import Model
from dissectlib.processes import Processes
from dissectlib.sampling import split_positions


@dataclass(frozen=True, eq=False, repr=False)
class Maps:
    """One layer's activations on a set of images. `load_maps` makes them.

    A unit's map is the grid of its activations on one image. The axes are (image, unit, height, width). The maps lie
    on disk and cannot be changed; `maps[a:b]` reads those of some images as a NumPy array.

    Attributes:
        concepts: The `ConceptSet` of the images, in the same order.
        layer: The layer's name.
        quantile: The share of each unit's activations that count as firing.
    """

    concepts: ConceptSet
    layer: str
    quantile: float
    run: Run  # of this one layer, over the whole set
    changes: tuple[Change, ...]  # made since
    _array: Any  # for the whole set
    _positions: np.ndarray  # of these images in it

    def __repr__(self) -> str:
        changes = "".join(f", after {change.description}," for change in self.changes)
        return f"{self.layer} of {self.run.network.name}{changes} on {len(self):,} images of {self.concepts.name}"

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of images, units, rows and columns."""
        return len(self), *self._array.shape[1:]

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> np.ndarray:
        images, *rest = index if isinstance(index, tuple) else (index,)
        positions = self._positions[images]
        return read_images(self._array, positions)[(*[slice(None)] * positions.ndim, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def subset(self, positions: Iterable[int]) -> "Maps":
        """Take the maps of some of the images. They get thresholds of their own.

        Args:
            positions: The images' positions in the set, from 0, in the order wanted.
        """
        chosen = list(positions)
        return replace(self, concepts=self.concepts.subset(chosen), _positions=self._positions[chosen])

    def split(self, *, share: float = 0.7, seed: int = 0) -> tuple["Maps", "Maps"]:
        """Split the images at random, just as `ConceptSet.split` does, into a part to learn from and a part to test on.

        Args:
            share: The share of the images in the first part, from 0 to 1.
            seed: For the random split.
        """
        first, second = split_positions(len(self), share, seed)
        return self.subset(first), self.subset(second)

    @cached_property
    def dissection(self) -> Dissection:
        """Network Dissection of these maps."""
        return dissect_maps(self, self.concepts, quantile=self.quantile)

    def changed(self, change: Change) -> "Maps":
        return replace(self, changes=(*self.changes, change), _array=ChangedArray(self._array, change))

    @cached_property
    def thresholds(self) -> np.ndarray:
        """Each unit's threshold. Unlike `dissection`, these need no concepts."""
        with spooled(self, self.layer, list(self.concepts.images["name"]), self.quantile) as spool:
            return spool.thresholds(Processes())

    @cached_property
    def peaks(self) -> np.ndarray:
        """(image, unit): the highest activation of each map."""
        return blockwise(self, lambda maps: maps.max((2, 3)))

    @cached_property
    def means(self) -> np.ndarray:
        """(image, unit): the mean of each map."""
        return blockwise(self, lambda maps: maps.mean((2, 3)))

    def geometry(self, size: tuple[int, int]) -> Geometry:
        """Where the cells lie on a mask of this size."""
        return self.run.geometry(self.run.layers[0], size)

    def settings(self) -> dict[str, Any]:
        """What a result records of where these maps came from."""
        settings = self.run.settings(self.run.layers[0]) | {"network_layer": self.layer}
        if self.changes:
            seen = frozenset().union(*(change.learnt_on for change in self.changes))
            settings["changes"] = [change.description for change in self.changes]
            settings["change_keys"] = [change.key for change in self.changes]
            settings["seen_images"] = sum(digest in seen for digest in self.concepts.image_digests())
        return settings

    def identity(self) -> str:
        """A digest of the units, whatever the images."""
        layer, changes = self.run.layers[0], [change.key for change in self.changes]
        return cache.digest(self.run.network_fingerprint, *layer.tap, *changes)

    def key(self) -> str:
        """A digest of the units and the images."""
        changes = [change.key for change in self.changes]
        return cache.digest(self.run.key(self.run.layers[0]), self._positions.tolist(), *changes)


def load_maps(
    network: Model, concepts: Data, *, layer: str | None = None, quantile: float = QUANTILE, device: Device = None
) -> Maps:
    """Get one layer's activations on a set of images. The network runs once, and the cache keeps the maps.

    Args:
        network: A `Network`, a PyTorch module, or a name that `load_network` knows.
        concepts: A `ConceptSet`, or a name or path that `load_concepts` knows. The images need no labels.
        layer: A name from `Network.layers`. By default, the last of `Network.default_layers`.
        quantile: The share of each unit's activations that count as firing, from 0 to 1.
        device: A torch device. By default, CUDA where there is one.

    Example:
        >>> maps = dl.load_maps(dl.planted_network(), dl.load_concepts("demo", count=60, size=64))
        >>> maps.shape, maps[:2].shape
        ((60, 5, 16, 16), (2, 5, 16, 16))
        >>> [len(part) for part in maps.split(share=0.5)]
        [30, 30]
    """
    check_quantile(quantile)
    run = Run(network, concepts, [layer] if layer else None, device)
    run.layers = run.layers[-1:]
    ((name, array),) = stored_maps(run).items()
    return Maps(run.concepts, name, quantile, run, (), array, np.arange(len(array)))


def capture(
    network: Model, concepts: Data, *, layers: Sequence[str] | None = None, device: Device = None
) -> dict[str, np.memmap]:
    """Get the maps of several layers in one pass, as plain arrays. `load_maps` reads the same files.

    Args:
        network: A `Network`, a PyTorch module, or a name that `load_network` knows.
        concepts: A `ConceptSet`, or a name or path that `load_concepts` knows.
        layers: Names from `Network.layers`. By default, those of `Network.default_layers`.
        device: A torch device. By default, CUDA where there is one.

    Returns:
        For each layer, a read-only float32 array on disk, of shape (image, unit, height, width).
    """
    return stored_maps(Run(network, concepts, layers, device))
