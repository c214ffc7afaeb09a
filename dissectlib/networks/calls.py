"""One pass on a single image, which shows what each module returns, how often, and inside which other."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from dissectlib.errors import InputError
from dissectlib.networks.behaviour import fixed_image, sketch
from dissectlib.networks.devices import borrowed, own_device, seeded
from dissectlib.networks.feeding import PreparedModule
from dissectlib.networks.tracing import Field, Tracer, tensors_in


class Output(NamedTuple):
    shape: tuple[int, ...]
    field: Field | None
    sketch: list[float]
    kin: str  # the same for outputs that must have their tokens in the same order


@dataclass(eq=False)
class Call:
    """One run of one module."""

    module: str
    parent: "Call | None"
    number: int = 0  # from 1, among the runs of this module
    children: list["Call"] = field(default_factory=list)
    outputs: dict[str, Output] = field(default_factory=dict)  # by their path in a tuple or dictionary


class Pass(NamedTuple):
    size: tuple[int, int]  # of the input
    root: Call
    calls: dict[str, list[Call]]  # by module, in the order in which they finish
    grids: list[tuple[int, ...]]  # that convolutions and poolings gave
    digest: str  # of the computation


def first_pass(network: PreparedModule, image_size: tuple[int, int]) -> Pass:
    """The pass at the network's `size`. Without one: at the images' own or, if it rejects that, the one it states."""
    stated = network.hints.native_size
    for size in [network.size] if network.size else dict.fromkeys([image_size, stated or image_size]):
        try:
            return _record(network, size)
        except InputError:
            raise
        except (RuntimeError, AssertionError, ValueError, TypeError, AttributeError, IndexError) as error:
            cause = str(error).strip().partition("\n")[0]
    if re.search(r"to have \d+ channels|channel dimension", cause):
        cure = "It must take one channel or three: wrap it in a module that makes its input from those."
    elif re.search(r"dtype|\btype\b|precision", cause):
        cure = "Its layers disagree in precision: give module.float()."
    elif cause and not re.search(r"size|shape|dimension|height|width|divisible|match", cause, re.IGNORECASE):
        cure = "It must run on a batch of images alone: give its vision tower, or wrap it in a module that does."
    elif network.size and stated and network.size != stated:
        cure = f"It was built for {stated[1]} × {stated[0]} px: leave size out, or build the module for this size."
    else:
        cure = "Give the size that it takes, as size= of load_network or --size."
    raise InputError(f"{network.name} fails on an image of {size[1]} × {size[0]} px ({cause}). {cure}")


def _record(network: PreparedModule, size: tuple[int, int]) -> Pass:
    module, device = network.module, own_device(network.module)
    image = network.batch(fixed_image(size), size, device)
    tracer, running = Tracer(module, image), [Call("", None)]
    calls: dict[str, list[Call]] = defaultdict(list)

    def start(name: str) -> Callable[..., None]:
        return lambda *_: running.append(Call(name, running[-1]))

    def finish(_module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        call = running.pop()
        with tracer.paused():
            found = {
                path: Output(tuple(t.shape), tracer.field(t), sketch(t), tracer.name(t))
                for path, t in tensors_in(output)
            }
        # What does not depend on the image, such as a padding mask or a position code, is no layer.
        call.outputs = {path: each for path, each in found.items() if each.field} or found
        running[-1].children.append(call)
        calls[call.module].append(call)
        call.number = len(calls[call.module])

    with borrowed(module, device), ExitStack() as hooks:
        for name, part in module.named_modules():
            if isinstance(part, torch.jit.ScriptModule):
                raise InputError(f"{network.name} is TorchScript, whose layers are closed. Give the nn.Module.")
            if name:
                hooks.enter_context(part.register_forward_pre_hook(start(name)))
                hooks.enter_context(part.register_forward_hook(finish, always_call=True))
        with torch.no_grad(), seeded(0, device), tracer:
            network.run(image)
    for call in (call for each in calls.values() for call in each):
        call.outputs = {path: output._replace(kin=tracer.kin(output.kin)) for path, output in call.outputs.items()}
    return Pass(size, running[0], dict(calls), list(tracer.grids), tracer.sha.hexdigest())
