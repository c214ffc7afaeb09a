"""Dissecting a network, or maps from anywhere."""

import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.loading import load_concepts
from dissectlib.dissection import geometry, storage
from dissectlib.dissection.capture import Run, open_maps, stored_maps
from dissectlib.dissection.labels import Labels
from dissectlib.dissection.maps import fill, maps_shape, spooled
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.spool import Spool, disk_needed, split_blocks
from dissectlib.dissection.tally import tally
from dissectlib.dissection.team import Team, TorchTeam
from dissectlib.errors import InputError
from dissectlib.networks.running import Layer
from dissectlib.progress import threaded

if TYPE_CHECKING:
    from dissectlib.dissection.capture import Device, Model

QUANTILE = 0.005


def dissect(
    network: "Model",
    concepts: ConceptSet | str | Path,
    *,
    layers: Sequence[str] | None = None,
    quantile: float = QUANTILE,
    upsampling: str = "bilinear",
    device: "Device" = None,
    distributed: bool = False,
) -> dict[str, Dissection]:
    """What each unit of each layer detects, from one forward pass. Results are cached, and a broken-off run resumes.

    With `distributed=True`, the processes of `torchrun` share the images, and each gets the whole result.
    """
    geometry.check_settings(quantile, upsampling)
    run = Run(network, concepts, layers, device)
    team = TorchTeam() if distributed else Team()
    places = {layer.name: _geometry(run, layer, upsampling) for layer in run.layers}
    folders = {x.name: cache.location("results", run.key(x), float(quantile), places[x.name]) for x in run.layers}
    agreed = np.array([int(cache.digest([folder.name for folder in folders.values()])[:15], 16)])
    if team.combine(agreed, "MIN") != team.combine(agreed, "MAX"):
        raise InputError("The processes differ in their weights, data, layers or settings. Give them all the same.")

    network_record = {
        "name": run.network.name,
        "origin": run.network._origin,
        "fingerprint": run.network_fingerprint,
    }
    common = _settings(run.concepts, run.data_key, quantile, upsampling) | {"network": network_record}
    common |= {"input_size": list(run.survey.size), "mean": list(run.network.mean), "std": list(run.network.std)}
    settings = {name: common | {"geometry": list(map(list, place))} for name, place in places.items()}

    with ExitStack() as locks:
        for folder in sorted(set(folders.values())):
            locks.enter_context(cache.lock(folder.with_suffix(f".{team.rank}")))
        cached = team.combine(
            np.array([(folder / storage.FILE).exists() for folder in folders.values()], np.int64), "MIN"
        )
        missing = {folders[layer.name]: layer for layer, found in zip(run.layers, cached, strict=True) if not found}
        fresh = _compute(run, missing, settings, team) if missing else {}
    # A cached result may have been made under another name for the layer, the network or the set.
    results = {name: fresh.get(folder) or Dissection.load(folder) for name, folder in folders.items()}
    return {name: replace(result, layer=name, settings=settings[name]) for name, result in results.items()}


def _compute(run: Run, layers: dict[Path, Layer], settings: dict[str, Any], team: Team) -> dict[Path, Dissection]:
    blocks = run.blocks(list(layers.values()))
    own = range(team.rank, len(blocks), team.size)
    spools, needed, label_room = {}, 0.0, 0.0
    for folder, layer in layers.items():
        shape, quantile = (len(run.concepts), *layer.shape), settings[layer.name]["quantile"]
        work = folder.with_suffix(f".{team.rank}") / f"{len(blocks[0])}-{team.size}"
        spools[layer.name] = spool = Spool(work, shape, quantile)
        most = disk_needed(shape, len(blocks[0]), quantile)
        needed += max(0, most - 6 * sum(spool.sizes.values()))
        label_room += most / 4
    cache.require_space(needed + label_room, "Dissecting")
    labels = Labels(run.concepts, run.data_key, blocks)
    labels.check(own, spool.folder, label_room)  # the last layer's folder, which is the last to be removed

    live = []
    for layer in layers.values():
        if (path := stored_maps(run, layer)).exists():
            fill(spools[layer.name], open_maps(path), {block: blocks[block] for block in own}, layer.name, run.names)
        else:
            live.append(layer)
    waiting = [block for block in own if any(block not in spools[layer.name].sizes for layer in live)]
    if waiting:
        run.concepts.subset(position for block in waiting for position in blocks[block])._check_images()
    with closing(run.stream(live, [blocks[block] for block in waiting])) as stream:
        for block, maps in zip(waiting, stream, strict=True):
            names = run.names[blocks[block].start : blocks[block].stop]
            open_layers = [name for name in maps if block not in spools[name].sizes]
            list(threaded(lambda name: spools[name].add(block, maps[name], name, names), open_layers))  # noqa: B023

    results = {}
    for folder, layer in layers.items():
        results[folder] = _result(layer.name, spools[layer.name], labels, settings[layer.name], team)
        if team.rank == 0:
            results[folder].save(folder)
        shutil.rmtree(spools[layer.name].folder.parent)
    return results


def dissect_maps(
    maps: Any, concepts: ConceptSet | str | Path, *, quantile: float = QUANTILE, layer: str = "maps"
) -> Dissection:
    """Dissect activations (image, unit, height, width), or (image, unit), in the order of the set's images.

    `maps` is anything with a shape and slicing by image, from any framework. `layer` names the result.
    """
    geometry.check_settings(quantile, "bilinear")
    concepts = load_concepts(concepts)
    shape = maps_shape(maps, concepts)
    fingerprint = concepts._fingerprint()
    labels = Labels(concepts, fingerprint, split_blocks(shape[0], math.prod(shape[1:])))
    labels.check(range(len(labels.blocks)))
    settings = _settings(concepts, fingerprint, quantile, "bilinear")
    settings["network"] = {"name": "given maps", "origin": None, "fingerprint": None}
    settings["geometry"] = list(map(list, geometry.resized(shape[2:], concepts.mask_size)))
    with spooled(maps, concepts, quantile, layer) as spool:
        return _result(layer, spool, labels, settings, Team())


def _result(layer: str, spool: Spool, labels: Labels, settings: dict[str, Any], team: Team) -> Dissection:
    concepts = labels.concepts
    rows, columns = (geometry.Axis(*axis) for axis in settings["geometry"])
    names = tuple(concepts.images["name"])
    return Dissection(
        layer, concepts.categories, settings, names, concepts.concepts, *tally(spool, labels, (rows, columns), team)
    )


def _settings(concepts: ConceptSet, fingerprint: str, quantile: float, upsampling: str) -> dict[str, Any]:
    data = {"name": concepts.name, "origin": concepts._origin, "fingerprint": fingerprint}
    return {"quantile": float(quantile), "upsampling": upsampling, "mask_size": list(concepts.mask_size), "data": data}


def _geometry(run: Run, layer: Layer, upsampling: str) -> geometry.Geometry:
    grid, field, mask_size = layer.shape[1:], layer.field, run.concepts.mask_size
    if upsampling == "bilinear" or grid == (1, 1):
        return geometry.resized(grid, mask_size)
    if field is None or not field.regular or field.grid != grid:
        raise InputError(
            f"Layer {layer.name!r} comes after upsampling, adaptive pooling or merged patches, where receptive fields "
            "cannot be followed. Use upsampling='bilinear'."
        )
    sides = zip(grid, mask_size, run.survey.size, field.offset, field.size, field.step, strict=True)
    rows, columns = (geometry.anchored(*side) for side in sides)
    return rows, columns
