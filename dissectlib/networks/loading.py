"""From a name or a module to a Network."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from dissectlib.errors import InputError
from dissectlib.networks.devices import seeded
from dissectlib.networks.feeding import Hints
from dissectlib.networks.layouts import LAYOUTS
from dissectlib.networks.libraries import create, describe, vision_tower
from dissectlib.networks.network import Network
from dissectlib.networks.preprocessing import normalisation

Model = Network | nn.Module | str
_MAX_SIDE = 2_048


def load_network(
    model: Model = "resnet18.a1_in1k",
    *,
    weights: str | Path | None = None,
    pretrained: bool = True,
    seed: int = 0,
    size: int | tuple[int, int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    layout: str | None = None,
    prefix_tokens: int | None = None,
    weights_key: str | None = None,
    channel_order: str | None = None,
    verify: bool = True,
) -> Network:
    """Load a network by its name, or wrap a module of your own.

    Args:
        model: A timm name, "torchvision:NAME", "hf:OWNER/NAME", "places365:NAME", or a PyTorch module.
        weights: The path of your own checkpoint for that architecture.
        pretrained: Whether to load the published weights. With False and no `weights`, they are random.
        seed: For random weights.
        size: The side of the input in pixels, or its height and width. By default, the images' own.
        mean: What is subtracted from the input, on the scale 0 to 1: one value, or one for each channel.
        std: What the input is then divided by. Both default to what the model's library states.
        layout: "channels_first" or "channels_last". It is needed only where a message asks for it.
        prefix_tokens: The number of tokens that stand before the patches. It too is needed only when asked for.
        weights_key: Which weights to take from a checkpoint that holds several, such as "state_dict_ema".
        channel_order: "rgb" or "bgr". `mean` and `std` are in the same order. By default, what the library states.
        verify: Whether a layer must pass a test of where its cells lie. With False they are taken as they come.

    Example:
        >>> dl.load_network("resnet18", pretrained=False).default_layers()
        ['layer1', 'layer2', 'layer3', 'layer4']
    """
    if isinstance(model, Network):
        if any(
            (weights, not pretrained, size, mean, std, layout, prefix_tokens, weights_key, channel_order, not verify)
        ):
            raise InputError(f"{model.name} is already loaded. Give its settings along with its name or its module.")
        return model
    sides = [int(side) for side in ([size] if isinstance(size, int) else size)] if size else []
    if len(sides) > 2 or not all(0 < side <= _MAX_SIDE for side in sides):
        raise InputError(
            f"size is {size}. Give one side, or height and width, within the limits of 1 to {_MAX_SIDE} px."
        )
    if layout and layout not in LAYOUTS:
        raise InputError(f"layout is {layout!r}, but must be {' or '.join(LAYOUTS)}.")
    if channel_order and channel_order not in ("rgb", "bgr"):
        raise InputError(f"channel_order is {channel_order!r}, but must be rgb or bgr.")
    if weights_key and not weights:
        raise InputError("weights_key names a part of a checkpoint. Give that file as the weights.")
    path = Path(weights).expanduser().resolve() if weights else None

    known: dict[str, Any] = {}
    shape = (sides[0], sides[-1]) if sides else None
    if isinstance(model, nn.Module):
        if path or not pretrained:
            raise InputError(
                "A module is taken as it is. Load its weights into it yourself, or give a name in its place."
            )
        module = model
        while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
            module = next(module.children())
        name = type(module).__name__
    else:
        with seeded(seed):
            module, known = create(str(model), path, weights_key, pretrained and not path, shape)
        name = model + (f" ({path.name})" if path else "" if pretrained else " (untrained)")
    notes = list(known.get("notes", []))
    if tower := vision_tower(module):
        module = module.get_submodule(tower)
        notes.append(f"Only its vision tower, {tower}, is run. The layers' names start there.")
    known = describe(module) | known
    mean, std, more = normalisation(module, name, {"mean": mean, "std": std}, known)
    channel_order = channel_order or known.get("channel_order", "rgb")
    stretches = shape and "interpolate_pos_encoding" in inspect.signature(module.forward).parameters
    hints = Hints(
        native_size=known.get("size"),
        layout=layout or None,
        prefix_tokens=known.get("prefix_tokens") if prefix_tokens is None else prefix_tokens,
        aliases=known.get("aliases", {}),
        defaults=known.get("defaults", ()),
        classes=() if path or not pretrained else tuple(known.get("classes", ())),
        verify=verify,
        channel_order=channel_order,
        arguments={"interpolate_pos_encoding": True} if stretches else {},
        notes=(*notes, *more),
    )
    origin: dict[str, Any] = {"model": model, "weights": path and str(path), "pretrained": pretrained, "seed": seed}
    origin |= {"size": sides or None, "mean": mean, "std": std, "layout": layout, "prefix_tokens": prefix_tokens}
    origin |= {"weights_key": weights_key, "channel_order": channel_order, "verify": verify}
    return Network(module, name, mean, std, shape, hints, None if isinstance(model, nn.Module) else origin)
