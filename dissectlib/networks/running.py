"""Running a module and copying its layers' outputs, leaving the module as it was."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from dissectlib.errors import InputError
from dissectlib.networks.feeding import PreparedModule
from dissectlib.networks.tracing import Field, tensors_in

Device = str | torch.device | None
# Values of the widest layer in one batch. Small batches stay in a processor's cache; a GPU wants large ones.
_CPU_VALUES, _GPU_VALUES = 1 << 20, 1 << 25


class Layer(NamedTuple):
    """Where a layer's output is found, and how it becomes maps."""

    name: str
    module: str
    call: int  # from 1, for a module that runs more than once
    path: str  # within a tuple or dictionary output
    layout: str  # channels_first, channels_last, tokens or flat
    shape: tuple[int, int, int]  # units, height, width
    field: Field | None

    def maps(self, output: Any) -> torch.Tensor:
        """A view of the module's output as (image, unit, height, width)."""
        tensor = dict(tensors_in(output))[self.path]
        if self.layout == "tokens":
            tensor = tensor[:, -self.shape[1] * self.shape[2] :].unflatten(1, self.shape[1:])
        if self.layout == "flat":
            return tensor[..., None, None]
        return tensor if self.layout == "channels_first" else tensor.permute(0, 3, 1, 2)


def choose_device(device: Device) -> torch.device:
    """CUDA where there is one, unless a device is named."""
    if device in (None, "", "auto"):
        return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
    try:
        return torch.empty(1, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {device!r} cannot be used ({str(error).splitlines()[0]}). Try 'cpu'.") from None


@contextmanager
def borrowed(module: torch.nn.Module, device: torch.device, *, channels_last: bool = False) -> Iterator[None]:
    """The module in evaluation mode on a device. Afterwards it has its own modes and tensors back."""
    modes = [(part, part.training) for part in module.modules()]
    tensors = [(tensor, tensor.data) for tensor in (*module.parameters(), *module.buffers())]
    try:
        module.eval()
        for tensor, data in tensors:
            layout = torch.channels_last if channels_last and data.ndim == 4 else torch.contiguous_format
            tensor.data = data.to(device).contiguous(memory_format=layout)
        # TensorFloat-32 keeps ten bits, too few for results that agree across devices.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False) if device.type == "cuda" else ExitStack():
            yield
    finally:
        for tensor, data in tensors:
            tensor.data = data
        for part, training in modes:
            part.training = training


def feed(module: torch.nn.Module, batch: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A batch on the device, in the module's own precision."""
    kinds = (parameter.dtype for parameter in module.parameters() if parameter.is_floating_point())
    return batch.to(device, next(kinds, torch.float32))


@contextmanager
def tapped(
    module: torch.nn.Module, layers: Sequence[Layer], visit: Callable[[Layer, torch.Tensor], object]
) -> Iterator[None]:
    """Call `visit` with each layer's maps as soon as they exist, in every forward pass."""
    calls: Counter[str] = Counter()

    def hook(name: str) -> Callable[..., None]:
        def run(_module: torch.nn.Module, _inputs: Any, output: Any) -> None:
            calls[name] += 1
            for layer in layers:
                if (layer.module, layer.call) == (name, calls[name]):
                    visit(layer, layer.maps(output))

        return run

    with ExitStack() as hooks:
        hooks.enter_context(module.register_forward_pre_hook(lambda *_: calls.clear()))
        for name in {layer.module for layer in layers}:
            hooks.enter_context(module.get_submodule(name).register_forward_hook(hook(name)))
        yield


def outputs(
    network: PreparedModule,
    batches: Iterable[np.ndarray],
    size: tuple[int, int],
    device: torch.device,
    layers: Sequence[Layer] = (),
    change: Callable[[torch.Tensor], torch.Tensor] = torch.clone,
) -> np.ndarray:
    """The module's output (image, output) for batches of uint8 images, with these layers changed on the way."""
    rows = []
    with borrowed(network.module, device), tapped(network.module, layers, lambda _, maps: maps.copy_(change(maps))):
        for images in batches:
            with torch.no_grad():
                found = dict(
                    tensors_in(network.module(feed(network.module, network.prepare(images, size), device).contiguous()))
                )
            flat = {path: tensor for path, tensor in found.items() if tensor.ndim == 2}
            if len(flat) != 1 and "[logits]" not in flat:
                raise InputError(
                    f"{network.name} returns no single row of scores per image. Wrap it in a module that does."
                )
            rows.append(flat.get("[logits]", next(iter(flat.values()))).float().cpu().numpy())
    return np.concatenate(rows)


class _StopForward(Exception):
    """Ends a forward pass once the last layer wanted has run."""


@contextmanager
def reading(
    network: PreparedModule,
    layers: Sequence[Layer],
    size: tuple[int, int],
    device: torch.device,
    *,
    channels_last: bool = True,
) -> Iterator[Callable[[np.ndarray], dict[str, np.ndarray]]]:
    """A function from uint8 images to each layer's float32 maps, by one forward pass."""
    values = max(3 * size[0] * size[1], *(int(np.prod(layer.shape)) for layer in layers))
    fitting = (_CPU_VALUES if device.type == "cpu" else _GPU_VALUES) // values
    batch_size = 1 << max(0, min(fitting, 64).bit_length() - 1)  # a power of two, which divides a block
    targets: dict[str, torch.Tensor] = {}

    def copy(layer: Layer, maps: torch.Tensor) -> None:
        target = targets.pop(layer.name)
        if maps.shape != target.shape:
            raise InputError(f"Layer {layer.name!r} has no fixed output per image. Choose another.")
        target.copy_(maps)
        if not targets:
            raise _StopForward

    def read(images: np.ndarray) -> dict[str, np.ndarray]:
        memory_format = torch.channels_last if channels_last else torch.contiguous_format
        maps = {layer.name: np.empty((len(images), *layer.shape), np.float32) for layer in layers}
        for start in range(0, len(images), batch_size):
            targets.update({name: torch.from_numpy(each[start : start + batch_size]) for name, each in maps.items()})
            batch = feed(network.module, network.prepare(images[start : start + batch_size], size), device)
            with torch.no_grad(), suppress(_StopForward):
                network.module(batch.contiguous(memory_format=memory_format))
            if targets:
                raise InputError(f"Layer {next(iter(targets))!r} does not run for every image. Choose another.")
        return maps

    with tapped(network.module, layers, copy):
        # Channels-last is faster, but a module that calls `view` on its maps rejects it.
        try:
            if channels_last:
                with borrowed(network.module, device, channels_last=True):
                    read(np.zeros((2, *size, 3), np.uint8))
        except RuntimeError:
            channels_last = False
        with borrowed(network.module, device, channels_last=channels_last):
            yield read
