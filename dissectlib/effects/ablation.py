"""A network's answers, as they are and with one of its layers changed."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.loading import Data, load_concepts
from dissectlib.errors import InputError
from dissectlib.networks.devices import Device, choose_device
from dissectlib.networks.layers import Survey
from dissectlib.networks.loading import Model, load_network
from dissectlib.networks.running import outputs
from dissectlib.progress import track


def predict(
    network: Model,
    concepts: Data,
    *,
    layer: str | None = None,
    change: Callable[[torch.Tensor], torch.Tensor] | None = None,
    device: Device = None,
) -> np.ndarray:
    """Run a network on a set of images, perhaps with one layer changed on the way.

    Args:
        network: A `Network`, a PyTorch module, or a name that `load_network` knows.
        concepts: A `ConceptSet`, or a name or path that `load_concepts` knows.
        layer: The name of the layer to change.
        change: Takes that layer's maps as a tensor (image, unit, height, width), and returns those to go on with.
        device: A torch device. By default, CUDA where there is one.

    Returns:
        The network's raw outputs, of shape (image, output).
    """
    if (layer is None) != (change is None):
        raise InputError("layer and change go together. Give both, or neither.")
    loaded, images = load_network(network), load_concepts(concepts)
    survey = Survey(loaded, images.image_size)
    layers = survey.resolve(layer, placed=False) if layer else []
    return outputs(loaded, _batches(images), survey.size, choose_device(device), layers, change or torch.clone)


def _batches(concepts: ConceptSet) -> Iterator[np.ndarray]:
    for start in track(range(0, len(concepts), 16), "Running"):
        yield np.stack([concepts.image(position) for position in range(len(concepts))[start : start + 16]])


def ablate(
    network: Model,
    concepts: Data,
    *,
    layer: str,
    units: Sequence[int],
    repeats: int = 5,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Measure what setting some units to zero does to a classifier, against as many other units drawn at random.

    Args:
        network: A `Network`, a PyTorch module, or a name that `load_network` knows.
        concepts: A `ConceptSet`, or a name or path that `load_concepts` knows.
        layer: The name of the units' layer.
        units: Their numbers, from 0. At most half of the layer may be given.
        repeats: The number of random draws.
        seed: For those draws.
        device: A torch device. By default, CUDA where there is one.

    Returns:
        By output, its name and its mean probability over the images: `intact`, `ablated`, and the mean, lowest and
        highest of the `random` draws. The outputs that fall most come first.
    """
    loaded, images = load_network(network), load_concepts(concepts)
    survey = Survey(loaded, images.image_size)
    layers = survey.resolve(layer, placed=False)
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
    names = loaded.hints.classes
    table.insert(0, "name", list(names) if len(names) == len(table) else [f"output {place}" for place in table.index])
    return table.iloc[np.argsort(table["ablated"] - table["intact"], kind="stable")]
