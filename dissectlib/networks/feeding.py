"""A module together with the way in which images are turned into its input."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from dissectlib import cache
from dissectlib.networks.tracing import tensor_digest


@dataclass(frozen=True)
class Hints:
    """What a model's library, or the user, says about it."""

    native_size: tuple[int, int] | None = None  # for a module that rejects the images' own
    layout: str | None = None
    prefix_tokens: int | None = None
    aliases: dict[str, str] = field(default_factory=dict)  # other names for layers
    defaults: tuple[str, ...] = ()  # the layers to dissect
    classes: tuple[str, ...] = ()  # the names of its outputs
    verify: bool = True  # whether a layer must pass the test of where its cells lie
    channel_order: str = "rgb"
    arguments: dict[str, bool] = field(default_factory=dict)  # that its forward pass needs besides the images
    notes: tuple[str, ...] = ()  # what was chosen for the user, in sentences that a result records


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
        return self._normalised(torch.tensor(images), size or self.size)

    def _normalised(self, pixels: torch.Tensor, size: tuple[int, int] | None) -> torch.Tensor:
        def each_channel(values: tuple[float, ...]) -> torch.Tensor:
            """Repeated along a row of pixels, which is several times quicker to work with than three numbers."""
            row = torch.tensor(values).repeat(1, 1, batch.shape[3], 1).permute(0, 3, 1, 2)
            return row.to(batch.device, non_blocking=True)

        batch = pixels.permute(0, 3, 1, 2).to(torch.float32, copy=True).div_(255)
        if size and size != batch.shape[2:]:
            batch = functional.interpolate(batch, size, mode="bilinear", antialias=True)
        if len(self.mean) == 1:
            batch = (batch * each_channel((0.299, 0.587, 0.114))).sum(1, keepdim=True)
        elif self.hints.channel_order == "bgr":
            batch = batch.flip(1)
        return batch.sub_(each_channel(self.mean)).div_(each_channel(self.std))

    def batch(
        self, images: np.ndarray, size: tuple[int, int], device: torch.device, channels_last: bool = False
    ) -> torch.Tensor:
        """The module's input on a device, in the precision of its first weights."""
        kinds = (parameter.dtype for parameter in self.module.parameters() if parameter.is_floating_point())
        pixels = torch.from_numpy(np.require(images, requirements=["C", "W"]))
        if device.type == "cuda":  # bytes are a quarter as much to send, and nothing waits for pinned ones
            pixels = pixels.pin_memory().to(device, non_blocking=True)
        batch = self._normalised(pixels, size).to(device, next(kinds, torch.float32))
        return batch.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)

    def run(self, batch: torch.Tensor) -> Any:
        return self.module(batch, **self.hints.arguments)

    def fingerprint(self) -> str:
        """A digest of the weights as they are now, since a module can be trained on, and of the preprocessing.

        Saved results recognise their network by it, so it must stay the same from one release to the next.
        """
        tensors = [*self.module.named_parameters(), *self.module.named_buffers()]
        weights = [(name, tensor_digest(tensor)) for name, tensor in tensors if "num_batches_tracked" not in name]
        return cache.digest(weights, self.mean, self.std, self.size, *{self.hints.channel_order} - {"rgb"})
