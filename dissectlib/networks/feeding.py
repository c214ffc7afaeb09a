"""A module together with the way in which images are turned into its input."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional


@dataclass(frozen=True)
class Hints:
    """What a model's library, or the user, says about it."""

    native_size: tuple[int, int] | None = None  # for a module that rejects the images' own
    layout: str | None = None
    prefix_tokens: int | None = None
    aliases: dict[str, str] = field(default_factory=dict)  # other names for layers
    defaults: tuple[str, ...] = ()  # the layers to dissect
    classes: tuple[str, ...] = ()  # the names of its outputs


@dataclass(frozen=True, eq=False, repr=False)
class PreparedModule:
    """As much of a `Network` as is needed to run it."""

    module: torch.nn.Module
    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int] | None = None
    hints: Hints = field(default_factory=Hints)

    def prepare(self, images: np.ndarray, size: tuple[int, int] | None = None) -> torch.Tensor:
        """Turn images into the module's input: resized, normalised, and with the axes (image, channel, height, width).

        Args:
            images: uint8 RGB, of shape (image, height, width, 3).
            size: The input's height and width in pixels. By default the network's `size`, or else the images' own.
        """
        batch = torch.tensor(images).permute(0, 3, 1, 2).float().div_(255)
        size = size or self.size
        if size and size != batch.shape[2:]:
            batch = functional.interpolate(batch, size, mode="bilinear", antialias=True)
        if len(self.mean) == 1:
            batch = (batch * torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)).sum(1, keepdim=True)
        return batch.sub_(torch.tensor(self.mean).view(-1, 1, 1)).div_(torch.tensor(self.std).view(-1, 1, 1))
