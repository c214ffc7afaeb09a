"""The Network: a module, with all that is needed to feed it and to read its layers."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from dissectlib import cache


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A whole module and how to use it. `load_network` makes one."""

    module: torch.nn.Module
    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int] | None = None  # None: the images' own, if the module takes it
    _native_size: tuple[int, int] | None = None  # for a module that rejects the images' own
    _layout: str | None = None
    _prefix_tokens: int | None = None
    _aliases: dict[str, str] = field(default_factory=dict)
    _defaults: tuple[str, ...] = ()
    _classes: tuple[str, ...] = ()
    _origin: dict[str, Any] | None = None  # the arguments that load it again

    def __repr__(self) -> str:
        count = sum(parameter.numel() for parameter in self.module.parameters())
        return f"{self.name}: {type(self.module).__name__} with {count:,} parameters"

    def layers(self, size: int | tuple[int, int] = 224) -> pd.DataFrame:
        """Every layer that can be dissected on images of this size: kind, units, height, width, and default or not."""
        from dissectlib.networks.layers import Survey

        return Survey(self, size).table()

    def default_layers(self, size: int | tuple[int, int] = 224) -> list[str]:
        """The layers that are dissected when none is named, from early to late."""
        from dissectlib.networks.layers import Survey

        return [layer.name for layer in Survey(self, size).resolve(None)]

    def prepare(self, images: np.ndarray, size: tuple[int, int] | None = None) -> torch.Tensor:
        """The module's input for uint8 images of shape (image, height, width, 3)."""
        batch = torch.tensor(images).permute(0, 3, 1, 2).float().div_(255)
        size = size or self.size
        if size and size != batch.shape[2:]:
            batch = functional.interpolate(batch, size, mode="bilinear", antialias=True)
        if len(self.mean) == 1:
            batch = (batch * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
        return batch.sub_(torch.tensor(self.mean).view(-1, 1, 1)).div_(torch.tensor(self.std).view(-1, 1, 1))

    def _output_names(self, count: int) -> list[str]:
        return list(self._classes) if len(self._classes) == count else [f"output {place}" for place in range(count)]

    def _fingerprint(self) -> str:
        """Of the weights as they are now (a module can be trained on), and of the preprocessing."""
        tensors = [*self.module.named_parameters(), *self.module.named_buffers()]
        weights = [(name, tensor_digest(tensor)) for name, tensor in tensors if "num_batches_tracked" not in name]
        return cache.digest(weights, self.mean, self.std, self.size)


def tensor_digest(tensor: torch.Tensor) -> str:
    data = tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
    return f"{tuple(tensor.shape)} {hashlib.sha256(data.data).hexdigest()}"
