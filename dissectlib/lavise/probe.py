"""A layer's response to a set of images: what LaViSE learns from, and what it explains."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.dissection import geometry
from dissectlib.dissection.capture import Run, capture_run
from dissectlib.dissection.dissect import QUANTILE, dissect_maps
from dissectlib.dissection.maps import blockwise, spooled
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.team import Team
from dissectlib.errors import InputError

if TYPE_CHECKING:
    from dissectlib.dissection.capture import Device, Model


@dataclass(frozen=True, eq=False, repr=False)
class Probe:
    """One layer's stored maps on some images. `probe` makes one."""

    concepts: ConceptSet
    quantile: float
    _run: Run
    _maps: np.ndarray
    _positions: np.ndarray

    def __repr__(self) -> str:
        return f"{self.layer} of {self._run.network.name} on {len(self.concepts):,} images of {self.concepts.name}"

    @property
    def layer(self) -> str:
        return self._run.layers[0].name

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._positions), *self._maps.shape[1:]

    def __getitem__(self, images: int | slice | np.ndarray) -> np.ndarray:
        return np.asarray(self._maps[self._positions[images]])

    def subset(self, positions: Iterable[int]) -> "Probe":
        """The same on some of the images, with thresholds of its own."""
        chosen = list(positions)
        return replace(self, concepts=self.concepts.subset(chosen), _positions=self._positions[chosen])

    def split(self, *, share: float = 0.7, seed: int = 0) -> tuple["Probe", "Probe"]:
        """A random `share` of the images to learn from, and the rest to be held out."""
        order = np.random.default_rng(seed).permutation(len(self.concepts))
        first, second = (self.subset(np.sort(part)) for part in np.split(order, [round(share * len(order))]))
        return first, second

    @cached_property
    def dissection(self) -> Dissection:
        """Network Dissection of the same maps."""
        return dissect_maps(self, self.concepts, quantile=self.quantile, layer=self.layer)

    @cached_property
    def _thresholds(self) -> np.ndarray:
        with spooled(self, self.concepts, self.quantile, self.layer) as spool:
            return spool.thresholds(Team())

    @cached_property
    def _peaks(self) -> np.ndarray:
        return blockwise(self, lambda maps: maps.max((2, 3)))

    @property
    def _identity(self) -> str:
        """Of the layer, whatever the images."""
        layer = self._run.layers[0]
        return cache.digest(self._run.network_fingerprint, layer.module, layer.call, layer.path)

    @property
    def _key(self) -> str:
        return cache.digest(self._run.key(self._run.layers[0]), self._positions.tolist())

    def _top(self, units: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a unit and one of its top images, by unit. An image on which it stays at or below 0 is skipped."""
        if len(units) == 0 or units.min() < 0 or units.max() >= self.shape[1] or count < 1:
            raise InputError(
                f"Give units of {self.layer}, which count from 0 to {self.shape[1] - 1}, and a p of at least 1."
            )
        images = np.argsort(-self._peaks[:, units].T, axis=1, kind="stable")[:, :count]
        active = self._peaks[images, units[:, None]] > 0
        return np.broadcast_to(units[:, None], images.shape)[active], images[active]

    def _region(self, unit: int, image: int, size: tuple[int, int]) -> np.ndarray:
        """Where a unit passes its threshold on an image, at any size."""
        one = self._maps[self._positions[image], unit]
        return geometry.upsample(one, geometry.resized(one.shape, size)) > self._thresholds[unit]


def probe(
    network: "Model",
    concepts: ConceptSet | str | Path,
    *,
    layer: str | None = None,
    quantile: float = QUANTILE,
    device: "Device" = None,
) -> Probe:
    """Capture a layer (by default the last of the default ones) on a set, which needs no labels."""
    geometry.check_settings(quantile, "bilinear")
    run = Run(network, concepts, [layer] if layer else None, device)
    run.layers = run.layers[-1:]
    (maps,) = capture_run(run).values()
    return Probe(run.concepts, quantile, run, maps, np.arange(len(maps)))
