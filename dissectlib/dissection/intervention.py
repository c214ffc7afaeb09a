"""Running a dissected network again: on a new photograph, or with a layer changed."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.special import expit, softmax

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.loading import load_concepts
from dissectlib.concepts.pictures import read_photograph
from dissectlib.dissection.geometry import Axis, upsample
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import CUT
from dissectlib.errors import InputError
from dissectlib.networks.layers import Survey
from dissectlib.networks.loading import load_network
from dissectlib.networks.network import Network
from dissectlib.networks.running import choose_device, outputs, reading
from dissectlib.progress import track

if TYPE_CHECKING:
    from dissectlib.dissection.capture import Device, Model


def recorded_network(result: Dissection, network: "Model | None") -> Network:
    """The network that a result came from: the one given, or else loaded as it was."""
    record = result.settings["network"]
    if network is None and not record["origin"]:
        raise InputError(
            f"{result.layer} came from {record['name']}, which cannot be loaded by name. Pass it as network=."
        )
    loaded = load_network(**record["origin"]) if network is None else load_network(network)
    if record["fingerprint"] and loaded._fingerprint() != record["fingerprint"]:
        raise InputError(f"{loaded.name} has other weights or preprocessing than {result.layer} was dissected with.")
    return loaded


def predict(
    network: "Model",
    concepts: ConceptSet | str | Path,
    *,
    layer: str | None = None,
    change: Callable[[torch.Tensor], torch.Tensor] | None = None,
    device: "Device" = None,
) -> np.ndarray:
    """A network's outputs (image, output). `change` gets the maps of `layer`, and returns those to go on with."""
    if (layer is None) != (change is None):
        raise InputError("layer and change go together. Give both, or neither.")
    loaded, images = load_network(network), load_concepts(concepts)
    survey = Survey(loaded, images.image_size)
    layers = survey.resolve(layer) if layer else []
    return outputs(loaded, _batches(images), survey.size, choose_device(device), layers, change or torch.clone)


def _batches(concepts: ConceptSet) -> Iterator[np.ndarray]:
    for start in track(range(0, len(concepts), 16), "Running"):
        yield np.stack([concepts.image(position) for position in range(len(concepts))[start : start + 16]])


def ablate(
    network: "Model",
    concepts: ConceptSet | str | Path,
    *,
    layer: str,
    units: Sequence[int],
    repeats: int = 5,
    seed: int = 0,
    device: "Device" = None,
) -> pd.DataFrame:
    """What setting some units to zero does to a classifier, against as many other units drawn at random.

    By output, the mean probability over the images: intact, ablated, and the mean, lowest and highest of the random
    draws. The outputs that fall most come first.
    """
    loaded, images = load_network(network), load_concepts(concepts)
    survey = Survey(loaded, images.image_size)
    layers = survey.resolve(layer)
    chosen, width = sorted(set(map(int, units))), layers[0].shape[0]
    if not chosen or chosen[0] < 0 or chosen[-1] >= width or 2 * len(chosen) > width or repeats < 1:
        raise InputError(
            f"Give from one unit to half of {layer}'s, which count from 0 to {width - 1}, and at least one repeat."
        )

    def without(off: Sequence[int] | np.ndarray) -> np.ndarray:
        def silence(maps: torch.Tensor) -> torch.Tensor:
            return maps.index_fill(1, torch.tensor(off, dtype=torch.long, device=maps.device), 0)

        scores = outputs(loaded, _batches(images), survey.size, choose_device(device), layers, silence)
        return (softmax(scores, axis=1) if scores.shape[1] > 1 else expit(scores)).mean(0, np.float64)

    rng, others = np.random.default_rng(seed), np.setdiff1d(np.arange(width), chosen)
    random = np.array([without(rng.choice(others, len(chosen), replace=False)) for _ in range(repeats)])
    table = pd.DataFrame({"intact": without([]), "ablated": without(chosen)}).rename_axis("output")
    table = table.assign(random=random.mean(0), random_low=random.min(0), random_high=random.max(0))
    table.insert(0, "name", loaded._output_names(len(table)))
    return table.iloc[np.argsort(table["ablated"] - table["intact"], kind="stable")]


class PhotographReader:
    """Applies a result's thresholds and labels to new photographs."""

    def __init__(self, result: Dissection, network: "Model | None", device: "Device") -> None:
        self.result, self.network, self.device = result, recorded_network(result, network), choose_device(device)
        height, width = result.settings.get("input_size", [2 * side for side in result.settings["mask_size"]])
        self.survey = Survey(self.network, (height, width))
        self.layers = self.survey.resolve(result.layer)

    def __call__(self, photograph: Image.Image, cut: float) -> pd.DataFrame:
        pixels = np.asarray(photograph.resize(self.survey.size[::-1], Image.Resampling.BILINEAR))
        with reading(self.network, self.layers, self.survey.size, self.device, channels_last=False) as read:
            maps = read(pixels[None])[self.result.layer][0]
        table = self.result.units.assign(activation=maps.max((1, 2))).query("iou > @cut and activation > threshold")
        rows, columns = (Axis(*axis) for axis in self.result.settings["geometry"])
        masks = upsample(maps[table.index], (rows, columns)) > table["threshold"].to_numpy()[:, None, None]
        table = table.assign(share=masks.mean((1, 2)), mask=pd.Series(list(masks), table.index, dtype=object))
        return table[table["share"] > 0].sort_values("share", ascending=False)


def firing_units(
    result: Dissection,
    photograph: str | Path | BinaryIO | np.ndarray,
    *,
    network: "Model | None" = None,
    cut: float = CUT,
    device: "Device" = None,
) -> pd.DataFrame:
    """The detectors that fire on a photograph (a file, or uint8 RGB), widest first.

    By unit: the columns of `result.units`, its peak activation, the share of the picture, and its boolean mask.
    """
    if isinstance(photograph, np.ndarray):
        picture = Image.fromarray(photograph).convert("RGB")
    else:
        picture = read_photograph(Path(photograph) if isinstance(photograph, str) else photograph)[0]
    return PhotographReader(result, network, device)(picture, cut)
