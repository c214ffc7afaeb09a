"""Dissecting maps that have been computed already, by this library or by any other."""

import math
from importlib import metadata
from typing import Any, Protocol, cast, runtime_checkable

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.loading import Data, load_concepts
from dissectlib.counting.blocks import split_blocks
from dissectlib.counting.geometry import Geometry, resized
from dissectlib.counting.spool import Spool, spooled
from dissectlib.counting.tally import tally
from dissectlib.counting.thresholds import QUANTILE, check_quantile
from dissectlib.dissection.axes import checked_shape
from dissectlib.dissection.masks import ConceptMasks, concept_masks
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.storage import Settings, geometry_of
from dissectlib.processes import Processes


@runtime_checkable
class KnownMaps(Protocol):
    """Maps that know where they came from, as `Maps` do."""

    layer: str

    def settings(self) -> dict[str, Any]: ...

    def geometry(self, size: tuple[int, int]) -> Geometry: ...


def dissect_maps(maps: Any, concepts: Data, *, quantile: float = QUANTILE, layer: str = "maps") -> Dissection:
    """Dissect activations that you have already, from any framework.

    Args:
        maps: `Maps`, or anything with a `shape` and slicing by image. The axes are (image, unit, height, width), or
            (image, unit) for a layer without positions. The images are in the order of the concept set's.
        concepts: A `ConceptSet`, or a name or path that `load_concepts` knows.
        quantile: The share of each unit's activations that lie above its threshold, from 0 to 1.
        layer: A name for the result. `Maps` bring their own, along with a record of their network.

    Example:
        >>> concepts = dl.load_concepts("demo", count=60, size=64)
        >>> noise = np.random.default_rng(0).random((60, 16, 8, 8))
        >>> dl.dissect_maps(noise, concepts).iou.shape == (16, len(concepts.concepts))
        True
    """
    check_quantile(quantile)
    concepts = load_concepts(concepts)
    shape = checked_shape(maps, concepts, known=isinstance(maps, KnownMaps))
    source: dict[str, Any] = {"network": {"name": "given maps", "origin": None, "fingerprint": None}}
    if isinstance(maps, KnownMaps):
        source, layer = maps.settings(), maps.layer if layer == "maps" else layer
    fingerprint = concepts.fingerprint()
    settings = make_settings(concepts, fingerprint, quantile, maps_geometry(maps, concepts.mask_size), **source)
    blocks, names = split_blocks(shape[0], math.prod(shape[1:])), list(concepts.images["name"])
    with concept_masks(concepts, fingerprint) as masks, spooled(maps, layer, names, quantile) as spool:
        return count_layer(spool, blocks, masks, settings, Processes())


def maps_geometry(maps: Any, size: tuple[int, int]) -> Geometry:
    """Where the cells of some maps lie on a mask of this size. Those of a plain array cover the whole of it."""
    return maps.geometry(size) if isinstance(maps, KnownMaps) else resized((*map(int, maps.shape), 1, 1)[2:4], size)


def make_settings(concepts: ConceptSet, fingerprint: str, quantile: float, geometry: Geometry, **more: Any) -> Settings:
    settings = {
        "quantile": float(quantile),
        "upsampling": "bilinear",
        "versions": {"dissectlib": metadata.version("dissectlib")} | more.pop("versions", {}),
        "mask_size": list(concepts.mask_size),
        "geometry": [[*axis[:4], *[1] * axis.bounded] for axis in geometry],
        "data": {"name": concepts.name, "origin": concepts.origin, "fingerprint": fingerprint},
    }
    return cast(Settings, settings | more)


def count_layer(
    spool: Spool, blocks: list[range], masks: ConceptMasks, settings: Settings, processes: Processes
) -> Dissection:
    """The result of a layer whose spool is full."""
    concepts, counted = masks.concepts, tally(spool, blocks, masks, geometry_of(settings), processes)
    names = tuple(concepts.images["name"].tolist())
    return Dissection(spool.layer, concepts.categories, settings, names, concepts.concepts, *counted)
