"""Dissecting the layers of a network, in one pass over the images."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from dissectlib import cache
from dissectlib.concepts.loading import Data
from dissectlib.counting.selection import alongside
from dissectlib.counting.spool import Batch, Spool, disk_needed
from dissectlib.counting.thresholds import QUANTILE, check_quantile
from dissectlib.dissection.given import count_layer, make_settings
from dissectlib.dissection.masks import concept_masks
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.run import UPSAMPLINGS, Run
from dissectlib.dissection.storage import FILE, Settings
from dissectlib.errors import InputError
from dissectlib.networks.devices import Device
from dissectlib.networks.loading import Model
from dissectlib.networks.running import Layer, passes
from dissectlib.processes import Processes, TorchrunProcesses
from dissectlib.threads import threaded


def dissect(
    network: Model,
    concepts: Data,
    *,
    layers: Sequence[str] | None = None,
    quantile: float = QUANTILE,
    upsampling: str = "bilinear",
    device: Device = None,
    distributed: bool = False,
) -> dict[str, Dissection]:
    """Find out what each unit of some layers detects, by Network Dissection.

    A unit's mask is where its activation passes a threshold. The unit is scored against each concept by the IoU
    (intersection over union) of their masks over all the images. Results are cached, and a broken-off run resumes.

    Args:
        network: A `Network`, a PyTorch module, or a name that `load_network` knows.
        concepts: A `ConceptSet`, or a name or path that `load_concepts` knows.
        layers: Names from `Network.layers`. By default, those of `Network.default_layers`.
        quantile: The share of each unit's activations that lie above its threshold, from 0 to 1.
        upsampling: How a map is laid on the masks. "bilinear" stretches it over the image. "receptive-field" puts each
            cell at the centre of the pixels that it sees, as the paper does.
        device: A torch device. By default, CUDA where there is one.
        distributed: Whether the processes of `torchrun` share the images. Each of them gets the whole result.

    Returns:
        A `Dissection` for each layer, by its name.

    Example:
        >>> concepts = dl.load_concepts("demo", count=200, size=64)
        >>> result = dl.dissect(dl.planted_network(), concepts)["units"]
        >>> result.units["label"][0]
        'yellow-c'
    """
    check_quantile(quantile)
    if upsampling not in UPSAMPLINGS:
        raise InputError(f"upsampling is {upsampling!r}, but must be {' or '.join(map(repr, UPSAMPLINGS))}.")
    processes = TorchrunProcesses() if distributed else Processes()
    with cache.reading_once():
        return _dissect(Run(network, concepts, layers, device), quantile, upsampling, processes)


def _dissect(run: Run, quantile: float, upsampling: str, processes: Processes) -> dict[str, Dissection]:
    settings, folders = {}, {}
    for layer in run.layers:
        geometry = run.geometry(layer, run.concepts.mask_size, upsampling)
        settings[layer.name] = make_settings(
            run.concepts, run.data_fingerprint, quantile, geometry, upsampling=upsampling, **run.settings(layer)
        )
        folders[layer.name] = cache.location("results", run.key(layer), float(quantile), geometry)
    asked = [(run.task(layer), settings[layer.name]["geometry"]) for layer in run.layers]
    task = np.array([int(cache.digest(asked, float(quantile))[:15], 16)])
    if processes.combine(task, "MIN") != processes.combine(task, "MAX"):
        raise InputError("The processes differ in their weights, data, layers or settings. Give them all the same.")

    with ExitStack() as locks:
        for folder in sorted(set(folders.values())):
            locks.enter_context(cache.lock(folder.with_suffix(f".{processes.rank}")))
        stored = {folder: _stored(folder) for folder in folders.values()}
        everywhere = processes.combine(np.array([bool(stored[folder]) for folder in folders.values()], np.int64), "MIN")
        missing = {folders[x.name]: x for x, found in zip(run.layers, everywhere, strict=True) if not found}
        fresh = _compute(run, missing, settings, processes) if missing else {}
    results = {name: result for name, folder in folders.items() if (result := fresh.get(folder, stored[folder]))}
    return {name: _renamed(result, name, settings[name]) for name, result in results.items()}


def _renamed(result: Dissection, layer: str, settings: Settings) -> Dissection:
    """A cached result takes today's names for the layer, the network and the set, and keeps what computed it."""
    kept = ("versions", "device")
    today = {key: value for key, value in settings.items() if key not in kept}
    then = {key: value for key, value in result.settings.items() if key in kept}
    return replace(result, layer=layer, settings=cast(Settings, today | then))


def _stored(folder: Path) -> Dissection | None:
    try:
        return Dissection.load(folder)
    except InputError:  # absent, or damaged
        return None


def _compute(
    run: Run, layers: dict[Path, Layer], settings: dict[str, Settings], processes: Processes
) -> dict[Path, Dissection]:
    """Dissect these layers, and save each in its folder of the cache."""
    cache.require_writable(next(iter(layers)).parent)
    blocks = run.blocks(list(layers.values()))
    own = range(processes.rank, len(blocks), processes.count)
    spools, needed = {}, 0.0
    for folder, layer in layers.items():
        shape, quantile = (len(run.concepts), *layer.shape), settings[layer.name]["quantile"]
        work = folder.with_suffix(f".{processes.rank}") / f"{len(blocks[0])}-{processes.count}"
        spools[layer.name] = spool = Spool(work, layer.name, shape, quantile, run.image_names)
        most = disk_needed(shape, len(blocks[0]), quantile)
        needed += max(0, most - 6 * sum(spool.sizes.values()))
    cache.require_space(needed, "Dissecting")

    def store(counted: tuple[Path, Dissection]) -> tuple[Path, Dissection]:
        folder, result = counted
        if processes.rank == 0:
            with cache.atomic(folder / FILE) as draft:
                result.write(draft.parent)
        shutil.rmtree(spools[result.layer].folder.parent)
        return counted

    with concept_masks(run.concepts, run.data_fingerprint) as masks:
        _fill_spools(run, list(layers.values()), spools, {number: blocks[number] for number in own})
        results = (count_layer(spools[x.name], blocks, masks, settings[x.name], processes) for x in layers.values())
        return dict(threaded(store, zip(layers, results, strict=True), workers=1))  # while the next layer is counted


def _fill_spools(run: Run, layers: list[Layer], spools: dict[str, Spool], blocks: dict[int, range]) -> None:
    """Add the missing blocks: from whole maps where the cache has those, and otherwise by running the network."""
    live = []
    for layer in layers:
        if (maps := run.stored_maps(layer)) is None:
            live.append(layer)
        else:
            spools[layer.name].fill(maps, blocks)
    lacking = {number: [x.name for x in live if number not in spools[x.name].sizes] for number in blocks}
    if not (waiting := {number: block for number, block in blocks.items() if lacking[number]}):
        return
    run.concepts.subset(position for block in waiting.values() for position in block).check_images()
    with passes(run.network, live, run.survey.size, run.device) as batches:
        found = (
            (Batch(number, block, first), {name: maps[name] for name in lacking[number]})
            for (number, block), images in zip(waiting.items(), run.images(list(waiting.values())), strict=True)
            for first, maps in batches(images)
        )
        alongside(lambda batch, name, maps: spools[name].add(batch, maps), found)
