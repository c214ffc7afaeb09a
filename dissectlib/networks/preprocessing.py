"""How a network's input is normalised: as the user says, as its library states, or by an assumption that is said."""

import warnings
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from dissectlib.errors import InputError

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_NORMALISERS = ("GeneralizedRCNNTransform", "Normalize")


def normalisation(
    module: nn.Module, name: str, given: dict[str, Any], known: dict[str, Any]
) -> tuple[tuple[float, ...], tuple[float, ...], list[str]]:
    """The mean, the deviation, and notes on whatever the user did not decide."""
    stem = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
    channels = 1 if stem is not None and stem.in_channels == 1 else 3
    result, assumed, notes, doubts = [], [], [], []
    unset = not any(np.size(value) for value in given.values() if value is not None)
    if any(_normalises(part) for part in module.modules()):
        known = {"mean": (0.0,) * channels, "std": (1.0,) * channels}
        notes += [f"{name} normalises its input itself, so it gets values from 0 to 1."] * unset
    for key, value in given.items():
        values = torch.tensor([] if value is None else value, dtype=torch.float64).reshape(-1).tolist()
        if not values:
            values = list(known.get(key, IMAGENET[key]))
            assumed += [key] if key not in known or len(values) != channels else []
            values = values if len(values) == channels else [sum(values) / len(values)]
        if len(values) not in (1, channels) or not all(0 <= v <= 1 and (v or key == "mean") for v in values):
            raise InputError(f"{key} is {value}, but {name} needs one value or {channels}, on the scale 0 to 1.")
        result.append(tuple(values * (channels // len(values))))
    if what := " and ".join(assumed):
        doubts.append(f"{name} states no {what} for its input: assuming ImageNet's. Give {what} if it has its own.")
    if known.get("may_transform") and unset:
        doubts.append(
            f"{name} runs with transform_input=False, since a checkpoint does not record that setting. If it was "
            "trained on from ImageNet's weights, which switch it on, give mean=0.5 and std=0.5: that is the same."
        )
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    return result[0], result[1], notes + doubts


def _normalises(part: nn.Module) -> bool:
    """SSD has a layer of this name too, which scales features and has no mean."""
    return type(part).__name__ in _NORMALISERS and (hasattr(part, "mean") or hasattr(part, "image_mean"))


def of_processor(processor: Any) -> dict[str, Any]:
    """What a Hugging Face image processor does, measured on plain colours, since its settings have many exceptions."""

    def fed(*colour: int) -> np.ndarray:
        values = np.asarray(processor(images=Image.new("RGB", (64, 64), colour), return_tensors="pt")["pixel_values"])
        return values[..., values.shape[-2] // 2, values.shape[-1] // 2].astype(np.float64).ravel()[:3]

    black, white, red = fed(0, 0, 0), fed(255, 255, 255), fed(255, 0, 0)
    measured = {"mean": -black / (white - black) + 0, "std": 1 / (white - black)}
    known: dict[str, Any] = {"channel_order": "bgr" if len(red) == 3 and (red - black).argmax() == 2 else "rgb"}
    for key, values in measured.items():
        stated = np.resize(np.array(getattr(processor, f"image_{key}", None) or np.nan, np.float64), len(values))
        known[key] = stated.tolist() if np.allclose(stated, values, atol=1e-4) else [float(f"{v:.6g}") for v in values]
    return known
