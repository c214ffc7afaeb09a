"""A network's answers, as they are and with one of its layers changed."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax

from dissectlib.effects.trial import Gated, Images, Trial, output_number
from dissectlib.errors import InputError
from dissectlib.networks.devices import Device
from dissectlib.networks.loading import Model
from dissectlib.sampling import unit_numbers

_KINDS = ("logits", "probabilities", "features")
_BY = ("output", "class", "image")


def predict(
    network: Model,
    concepts: Images,
    *,
    layer: str | None = None,
    change: Callable[[torch.Tensor], torch.Tensor] | None = None,
    device: Device = None,
) -> np.ndarray:
    """Run a network on a set of images, perhaps with one layer changed on the way.

    Args:
        network: A `Network`, a PyTorch module, or a name that `load_network` knows.
        concepts: A `ConceptSet`, a name or path that `load_concepts` knows, or one photograph.
        layer: The name of the layer to change.
        change: Takes that layer's maps as a tensor (image, unit, height, width), and returns those to go on with.
        device: A torch device. By default, CUDA where there is one.

    Returns:
        The network's raw outputs, of shape (image, output).
    """
    if (layer is None) != (change is None):
        raise InputError("layer and change go together. Give both, or neither.")
    trial = Trial(network, concepts, device)
    if layer is None or change is None:
        return trial.scores({})
    tap, layout = (found := trial.survey.resolve(layer, placed=False)[0]).tap, found.layout
    return trial.scores({tap: lambda output: layout.with_maps(output, change(layout.maps(output).clone()))})


def ablate(
    network: Model,
    concepts: Images,
    *,
    layer: str,
    units: Sequence[int],
    repeats: int = 5,
    seed: int = 0,
    outputs_are: str | None = None,
    by: str = "output",
    labels: pd.Series | None = None,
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
            are. By default they are logits if the network has a class name for each, and otherwise features.
        by: What a row of the table stands for: an "output", a "class" of images, or an "image".
        labels: For rows by class or image, the classes of some positions in the set, as `ConceptSet.classes` gives.
            Each is an output's name or number. By default, an image's class is the one that the intact network names.
        device: A torch device. By default, CUDA where there is one.

    Returns:
        The columns `intact`, `ablated`, and the mean, lowest and highest of the `random` draws, with the greatest fall
        first. By output, they hold its mean probability over the images. By class, they hold the share of its `images`
        that are named rightly. By image, they hold the probability of its `class`, beside the network's `answer` and
        its `ablated_answer`.
    """
    for name, value, valid in (("outputs_are", outputs_are or _KINDS[0], _KINDS), ("by", by, _BY)):
        if value not in valid:
            raise InputError(f"{name} is {value!r}, but must be one of: {', '.join(valid)}.")
    trial = Trial(network, concepts, device)
    found, names = trial.layer(layer), np.array(trial.output_names(), object)
    chosen = np.unique(unit_numbers(units, width := found.shape[0], layer))
    if 2 * len(chosen) > width or repeats < 1:
        raise InputError(f"Give at most half of {layer}'s {width} units, and at least one repeat.")
    truth = None if labels is None else _numbered(labels, names, trial)
    rng, others = np.random.default_rng(seed), np.setdiff1d(np.arange(width), chosen)
    draws = [chosen, *(rng.choice(others, len(chosen), replace=False) for _ in range(repeats))]

    if by != "output" and len(names) == 1:
        raise InputError(f"{trial.network.name} has one output, and so names no class. Use by='output'.")
    positions = np.arange(len(trial.names)) if truth is None else truth.index.to_numpy()
    are_logits = outputs_are == "logits" if outputs_are else len(trial.network.classes) == len(names)
    known = iter(() if truth is None else truth)

    def rows(intact: torch.Tensor, gated: Gated) -> torch.Tensor:
        """Only what the table needs is kept: a batch's sum, or each image's answer, class and probability of that."""
        scores = [intact, *(gated(torch.ones(width).index_fill(0, torch.tensor(off), 0)) for off in draws)]
        shares = torch.stack(scores, 1).float().cpu().numpy()
        if are_logits:
            shares = softmax(shares, axis=2) if len(names) > 1 else expit(shares)
        shares = shares.astype(np.float64)
        if by == "output":
            return torch.tensor(shares.sum(0, keepdims=True))
        classes = np.array([next(known, answer) for answer in shares[:, 0].argmax(1)])
        parts = shares.argmax(2), classes[:, None], shares[np.arange(len(shares)), :, classes]
        return torch.tensor(np.stack(np.broadcast_arrays(*parts), 1))

    measured = trial.gated(found, rows, positions)
    if by == "output":
        shown = [f"output {name}" if name == str(place) else name for place, name in enumerate(names)]
        about, values = pd.DataFrame({"name": shown}), measured.sum(0) / len(positions)
    else:
        answers, classes = measured[:, 0].T.astype(int), measured[:, 1, 0].astype(int)
        said = {"class": names[classes], "answer": names[answers[0]], "ablated_answer": names[answers[1]]}
        about, values = pd.DataFrame({"name": np.array(trial.names)[positions]} | said, positions), measured[:, 2].T
    if by == "class":
        groups = pd.DataFrame((answers == classes).T).groupby(classes)
        about = pd.DataFrame({"name": names[groups.size().index], "images": groups.size()})
        values = groups.mean().T.to_numpy()
    random = {"random": values[2:].mean(0), "random_low": values[2:].min(0), "random_high": values[2:].max(0)}
    table = about.assign(intact=values[0], ablated=values[1], **random).rename_axis(by)
    return table.iloc[np.argsort(values[1] - values[0], kind="stable")]


def _numbered(labels: pd.Series, names: np.ndarray, trial: Trial) -> pd.Series:
    given = pd.Series(labels).dropna()
    if not len(given) or not given.index.isin(range(len(trial.names))).all():
        raise InputError(f"labels must be indexed by the images' positions, from 0 to {len(trial.names) - 1}.")
    return given.map({label: output_number(label, list(names), trial.network.name) for label in given.unique()})
