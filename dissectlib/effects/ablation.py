"""A network's answers, as they are and with one of its layers changed."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from dissectlib.concepts.loading import Data, load_concepts
from dissectlib.concepts.pictures import is_picture, read_photograph
from dissectlib.effects.scores import KINDS, kind_of, probabilities
from dissectlib.errors import InputError
from dissectlib.networks.devices import Device, choose_device
from dissectlib.networks.layers import Survey
from dissectlib.networks.loading import Model, load_network
from dissectlib.networks.running import Tap, outputs
from dissectlib.progress import track
from dissectlib.sampling import unit_numbers


class _Trial:
    """A network and the images that it is run on: those of a set, or one photograph."""

    def __init__(self, network: Model, concepts: Data, device: Device) -> None:
        self.network, self.device = load_network(network), choose_device(device)
        if isinstance(concepts, str | Path) and Path(concepts).is_file() and is_picture(Path(concepts)):
            size = self.network.size or (224, 224)
            photograph = read_photograph(Path(concepts))[0].resize(size[::-1], Image.Resampling.BILINEAR)
            self.count, self._image = 1, lambda position: np.asarray(photograph)
        else:
            images = load_concepts(concepts)
            self.count, self._image, size = len(images), images.image, images.image_size
        self.survey = Survey(self.network, size)

    def scores(self, changes: Mapping[Tap, Callable[[torch.Tensor], torch.Tensor]]) -> np.ndarray:
        starts = track(range(0, self.count, 16), "Running")
        batches = (np.stack([self._image(i) for i in range(self.count)[start : start + 16]]) for start in starts)
        return outputs(self.network, batches, self.survey.size, self.device, changes)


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
        concepts: A `ConceptSet`, a name or path that `load_concepts` knows, or the path of one photograph.
        layer: The name of the layer to change.
        change: Takes that layer's maps as a tensor (image, unit, height, width), and returns those to go on with.
        device: A torch device. By default, CUDA where there is one.

    Returns:
        The network's raw outputs, of shape (image, output).
    """
    if (layer is None) != (change is None):
        raise InputError("layer and change go together. Give both, or neither.")
    trial = _Trial(network, concepts, device)
    if layer is None or change is None:
        return trial.scores({})
    tap, layout = (found := trial.survey.resolve(layer, placed=False)[0]).tap, found.layout
    return trial.scores({tap: lambda output: layout.with_maps(output, change(layout.maps(output).clone()))})


def ablate(
    network: Model,
    concepts: Data,
    *,
    layer: str,
    units: Sequence[int],
    repeats: int = 5,
    seed: int = 0,
    outputs_are: str | None = None,
    device: Device = None,
) -> pd.DataFrame:
    """Measure what setting some units to zero does to a classifier, against as many other units drawn at random.

    Args:
        network: A `Network`, a PyTorch module, or a name that `load_network` knows.
        concepts: A `ConceptSet`, or a name or path that `load_concepts` knows.
        layer: The name of the units' layer.
        units: Their numbers from 0, or a boolean mask. At most half of the layer may be given. A unit is zeroed at
            every position, and in a transformer's class token too.
        repeats: The number of random draws.
        seed: For those draws.
        outputs_are: "logits", which go through a softmax; or "probabilities" or "features", which are taken as they
            are. By default this is found from the outputs and the network's last step.
        device: A torch device. By default, CUDA where there is one.

    Returns:
        By output, its name and its mean probability over the images: `intact`, `ablated`, and the mean, lowest and
        highest of the `random` draws. The outputs that fall most come first.
    """
    if outputs_are not in (None, *KINDS):
        raise InputError(f"outputs_are is {outputs_are!r}, but must be one of: {', '.join(KINDS)}.")
    trial = _Trial(network, concepts, device)
    (found,) = trial.survey.resolve(layer, placed=False)
    chosen = np.unique(unit_numbers(units, width := found.shape[0], layer))
    if 2 * len(chosen) > width or repeats < 1:
        raise InputError(f"Give at most half of {layer}'s {width} units, and at least one repeat.")
    intact = trial.scores({})
    kind = outputs_are or kind_of(trial.network, intact, trial.survey.size, trial.device)

    def without(off: np.ndarray) -> np.ndarray:
        kept = torch.ones(width).index_fill(0, torch.tensor(off), 0)
        scores = trial.scores({found.tap: lambda output: found.layout.scaled(output, kept)})
        return probabilities(scores, kind).mean(0, np.float64)

    rng, others = np.random.default_rng(seed), np.setdiff1d(np.arange(width), chosen)
    random = np.array([without(rng.choice(others, len(chosen), replace=False)) for _ in range(repeats)])
    table = pd.DataFrame({"intact": probabilities(intact, kind).mean(0, np.float64), "ablated": without(chosen)})
    table = table.rename_axis("output").assign(
        random=random.mean(0), random_low=random.min(0), random_high=random.max(0)
    )
    names = trial.network.hints.classes
    table.insert(0, "name", list(names) if len(names) == len(table) else [f"output {place}" for place in table.index])
    return table.iloc[np.argsort(table["ablated"] - table["intact"], kind="stable")]
