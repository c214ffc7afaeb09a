"""What a network's outputs are, found from their values and from the last step that made them."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.special import expit, softmax

from dissectlib.networks.devices import borrowed
from dissectlib.networks.network import Network
from dissectlib.networks.running import scores_of

KINDS = ("logits", "probabilities", "features")
# Steps of autograd's record that only move, average or scale values, and those that end a classifier.
_NEUTRAL: tuple[str, ...] = (
    "View",
    "UnsafeView",
    "Reshape",
    "Squeeze",
    "Clone",
    "ToCopy",
    "Alias",
    "Select",
    "Slice",
    "Permute",
    "Cat",
)
_NEUTRAL += ("Mean", "Sum", "AdaptiveAvgPool", "AvgPool", "AsStrided", "AddBackward", "Mul", "Div", "Transpose")
_LINEAR = ("Addmm", "Mm", "Bmm", "Linear", "Convolution", "LogSoftmax")


def _last_step(network: Network, size: tuple[int, int], device: torch.device) -> str:
    with borrowed(network.module, device), torch.enable_grad():
        batch = network.batch(np.zeros((1, *size, 3), np.uint8), size, device).requires_grad_()
        step: Any = scores_of(network, batch.clone()).grad_fn
    while step and step.name().startswith(_NEUTRAL):
        step = next((earlier for earlier, _ in step.next_functions if earlier and earlier.next_functions), None)
    return step.name() if step else ""


def kind_of(network: Network, scores: np.ndarray, size: tuple[int, int], device: torch.device) -> str:
    """One of KINDS, for a network that gave these scores (image, output)."""
    is_wide, is_bounded = scores.shape[1] > 1, scores.min() >= 0 and scores.max() <= 1
    if is_wide and is_bounded and np.allclose(scores.sum(1), 1, atol=2e-3):
        return "probabilities"
    step, lengths = _last_step(network, size, device), np.linalg.norm(scores, axis=1)
    if is_bounded and step.startswith("Sigmoid"):
        return "probabilities"
    is_normalised = is_wide and np.allclose(lengths, 1, atol=1e-3)
    if not is_normalised and (len(network.hints.classes) == scores.shape[1] or step.startswith(_LINEAR)):
        return "logits"
    warnings.warn(
        f"{network.name} seems to give an embedding or features, and to be no classifier, so its outputs are taken as "
        "they are. If they are logits, give outputs_are='logits'.",
        stacklevel=1,
    )
    return "features"


def probabilities(scores: np.ndarray, kind: str) -> np.ndarray:
    if kind != "logits":
        return scores
    return softmax(scores, axis=1) if scores.shape[1] > 1 else expit(scores)
