"""Telling networks apart by what they answer to one fixed image, in a way that another processor's rounding survives.

A digest of the answer would change with its last bit. A sketch is a few dozen sums, compared with a tolerance.
"""

from collections.abc import Sequence

import numpy as np
import torch

_SUMS = 61  # a prime, so that each sum takes values from all units and all positions


def fixed_image(size: tuple[int, int]) -> np.ndarray:
    """Noise, as a batch of one."""
    return np.random.default_rng(0).integers(256, size=(1, *size, 3), dtype=np.uint8)


def sketch(tensor: torch.Tensor) -> list[float]:
    """Sums of every 61st value, less the mean, which would outweigh all the rest; and last the mean's own share."""
    values = tensor.detach().reshape(-1).cpu().double().nan_to_num(0, 0, 0)
    mean = values.sum() / max(len(values), 1)
    sums = torch.nn.functional.pad(values - mean, (0, -len(values) % _SUMS)).view(-1, _SUMS).sum(0)
    return [float(f"{value:.6g}") for value in (*sums.tolist(), float(mean) * len(values) ** 0.5)]


def alike(first: Sequence[float], second: Sequence[float], module: torch.nn.Module) -> bool:
    """Whether two sketches differ by no more than rounding in the module's precision explains."""
    halved = any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in module.parameters())
    return bool(np.linalg.norm(np.subtract(first, second)) <= (5e-2 if halved else 1e-3) * np.linalg.norm(first))
