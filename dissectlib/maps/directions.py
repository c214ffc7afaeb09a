"""Directions: weighted sums of a layer's units, which can be dissected and named as units are."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save

from dissectlib import cache, outputs
from dissectlib.errors import InputError
from dissectlib.maps.arrays import Change, ChangedArray
from dissectlib.maps.dictionary import METHODS, Dictionary, Moments, cells_of
from dissectlib.maps.maps import Maps, changed
from dissectlib.stored import Format

_FILE = Format("directions.safetensors", 1)


@dataclass
class Origin:
    """How directions were made, and how well they rebuilt the maps that they were learnt from."""

    method: str  # one of METHODS, "matrix" or "function"
    active: int = 0
    explained_variance: float = 0
    dead: int = 0
    layer: str = ""  # the identity of the maps
    images: list[str] = field(default_factory=list)  # their digests


class Directions:
    """A new basis for a layer. `learn_directions` makes one, and this takes one from elsewhere.

    Args:
        encoder: A matrix of shape (direction, unit). Or a function from cells (cell, unit) to their weights (cell,
            direction). A PyTorch module, or a method of one, is given a tensor, and any other function a NumPy array.

    Example:
        >>> dl.Directions([[1, 1, 0], [0, 1, -1]]).apply(np.ones((9, 3, 7, 7))).shape
        (9, 2, 7, 7)
    """

    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder
        if callable(encoder):
            self._origin = Origin(method="function")
            return
        matrix = torch.as_tensor(encoder if torch.is_tensor(encoder) else np.array(encoder)).detach().float().cpu()
        if matrix.ndim != 2 or not matrix.numel() or not matrix.isfinite().all():
            raise InputError(f"Directions need a finite matrix (direction, unit), not one of {tuple(matrix.shape)}.")
        self._encoder, self._origin = Dictionary("matrix", *matrix.shape), Origin(method="matrix")
        self._encoder.atoms.data.copy_(matrix)

    @classmethod
    def of(cls, dictionary: Dictionary, origin: Origin) -> "Directions":
        directions = cls(dictionary)
        directions._origin = origin
        return directions

    def __repr__(self) -> str:
        origin = self._origin
        if origin.method == "function":
            return "the directions of a given function"
        if origin.method == "matrix":
            return f"{len(self.matrix):,} given directions"
        fit = f"{origin.explained_variance:.0%} of the variance explained, {origin.dead:,} dead"
        return f"{len(self.matrix):,} directions learnt by {METHODS[origin.method]} ({fit})"

    @property
    def matrix(self) -> np.ndarray:
        """The directions, of shape (direction, unit). Those that were learnt have length 1."""
        return self._dictionary().directions().detach().numpy().copy()

    def apply(self, maps: Any) -> Maps | ChangedArray:
        """Give each direction's weight at every position. The work is done as each part of the result is read.

        Args:
            maps: `Maps` of the layer that the directions are of, or an array of shape (image, unit, height, width).

        Returns:
            `Maps` for `Maps`, in which each direction stands as a unit. For an array, something with a shape and
            slicing by image, which `dissect_maps` and `blockwise` take.
        """
        change = self.change(self._checked(maps))
        with suppress(InputError, OSError):  # where `firing_units` finds them again; a function cannot be kept
            cache.entry("directions", change.key, self._write)
        return changed(maps, change)

    def measure(self, maps: Any) -> pd.Series:
        """Say how well the directions describe some maps, which should be others than they were learnt from.

        Args:
            maps: `Maps` of the layer itself, or an array of shape (image, unit, height, width).

        Returns:
            The `explained_variance`, a share; the number of `dead` directions, whose weight is always 0; and the mean
            number that are `active` in a cell. For directions from elsewhere, the variance is that which the best
            linear function of their weights explains.
        """
        count, learnt = self.change(self._checked(maps)).units, self._origin.method in METHODS
        used, error, moments = np.zeros(count), 0.0, Moments(full=not learnt)
        for cells in cells_of(maps, "Measuring directions", count):
            weights = self._weights(cells)
            used += np.count_nonzero(weights, axis=0)
            moments.add(cells if learnt else np.hstack([cells, weights]))
            if learnt:
                error += np.square(cells - self._encoder.centre.numpy() - weights @ self.matrix).sum(dtype=np.float64)
        spread, units = moments.covariance(), maps.shape[1]
        if learnt:
            explained = 1 - error / moments.count / spread.sum()
        else:
            own, shared = spread[units:, units:], spread[units:, :units]
            explained = (shared * (np.linalg.pinv(own, 1e-10, True) @ shared)).sum() / spread.diagonal()[:units].sum()
        dead, active = (used == 0).sum(), used.sum() / moments.count
        return pd.Series({"explained_variance": explained, "dead": dead, "active": active})

    def save(self, folder: str | Path) -> None:
        """Write the directions as one file, which holds no pickle.

        Args:
            folder: Where to write directions.safetensors. It is made if need be.
        """
        with outputs.writing(folder, "directions") as draft:
            self._write(draft)

    def _write(self, draft: Path) -> None:
        _FILE.write(draft, asdict(self._origin), self._dictionary().state_dict())

    @classmethod
    def load(cls, folder: str | Path) -> "Directions":
        """Read directions that `save` wrote.

        Args:
            folder: The folder that holds directions.safetensors.
        """
        with _FILE.reading(folder) as (header, state):
            origin = Origin(**{name: value for name, value in header.items() if name != "format"})
            count, units = state["atoms"].shape
            dictionary = Dictionary(origin.method, count, units, origin.active)
            dictionary.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
        return cls.of(dictionary, origin)

    def change(self, units: int) -> Change:
        """What these directions do to maps with so many units."""

        def apply(block: np.ndarray) -> np.ndarray:
            weights = self._weights(np.moveaxis(block, 1, -1).reshape(-1, units))
            return np.moveaxis(weights.reshape(len(block), *block.shape[2:], -1), -1, 1)

        self._checked(np.empty((0, units, 0, 0)))
        # A function is known only by its answers.
        probe = self._weights(np.random.default_rng(0).normal(size=(64, units)) * np.geomspace(0.1, 100, 64)[:, None])
        content = save(self._encoder.state_dict()) if isinstance(self._encoder, Dictionary) else probe.tobytes()
        key = cache.digest("directions", self._origin.method, self._origin.active, hashlib.sha256(content).hexdigest())
        return Change(f"a change to {self}", key, probe.shape[1], apply, frozenset(self._origin.images))

    def _checked(self, maps: Any) -> int:
        """The number of units, once it is sure that these maps fit."""
        shape = tuple(getattr(maps, "shape", ()))
        units = self._encoder.atoms.shape[1] if isinstance(self._encoder, Dictionary) else None
        if len(shape) != 4 or units not in (None, shape[1]):
            raise InputError(
                f"These directions need maps (image, {units or 'unit'}, height, width), not {shape}."
                + " A matrix must have a row for each direction." * (self._origin.method == "matrix")
            )
        if isinstance(maps, Maps) and self._origin.layer not in ("", maps.identity()):
            raise InputError(f"These directions were learnt on another layer or network than {maps}. Learn them anew.")
        return shape[1]

    def _weights(self, cells: np.ndarray) -> np.ndarray:
        given: Any = np.array(cells, np.float32)
        if isinstance(module := getattr(self._encoder, "__self__", self._encoder), torch.nn.Module):
            given = torch.from_numpy(given).to(next(module.parameters(), torch.empty(0)))
        with torch.no_grad():
            weights = self._encoder(given)
        weights = weights.float().cpu().numpy() if torch.is_tensor(weights) else weights
        if (shape := tuple(getattr(weights, "shape", ())))[:-1] != (len(cells),):
            raise InputError(
                f"The function gave {shape or type(weights).__name__} for cells of shape {cells.shape}, but must give "
                "one array with a row for each cell and a column for each direction."
            )
        return np.asarray(weights, np.float32)

    def _dictionary(self) -> Dictionary:
        if not isinstance(self._encoder, Dictionary):
            raise InputError("Directions that are a function have no matrix, and cannot be saved. Keep the function.")
        return self._encoder


def cached_directions(key: str) -> Directions | None:
    """Those that were applied under this key, if the cache still has them."""
    with suppress(InputError):
        return Directions.load(cache.location("directions", key))
    return None
