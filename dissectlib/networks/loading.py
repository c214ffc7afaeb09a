"""From a name or a module to a Network."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dissectlib import cache
from dissectlib.errors import InputError, nearest
from dissectlib.networks import checkpoints
from dissectlib.networks.feeding import Hints
from dissectlib.networks.layers import LAYOUTS
from dissectlib.networks.network import Network

Model = Network | nn.Module | str
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_MAX_SIDE = 2_048
_Loaded = tuple[nn.Module, dict[str, Any]]  # a module, and what its library says about it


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

    Example:
        >>> dl.load_network("resnet18", pretrained=False).default_layers()
        ['layer1', 'layer2', 'layer3', 'layer4']
    """
    if isinstance(model, Network):
        if any((weights, not pretrained, size, mean, std, layout, prefix_tokens)):
            raise InputError(f"{model.name} is already loaded. Give its settings along with its name or its module.")
        return model
    sides = [int(side) for side in ([size] if isinstance(size, int) else size)] if size else []
    if len(sides) > 2 or not all(0 < side <= _MAX_SIDE for side in sides):
        raise InputError(
            f"size is {size}. Give one side, or height and width, within the limits of 1 to {_MAX_SIDE} px."
        )
    if layout and layout not in LAYOUTS:
        raise InputError(f"layout is {layout!r}, but must be {' or '.join(LAYOUTS)}.")
    path = Path(weights).expanduser().resolve() if weights else None

    known: dict[str, Any] = {}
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
        with torch.random.fork_rng(devices=[]):
            torch.random.default_generator.manual_seed(seed)
            module, known = _create(str(model), path, pretrained and not path)
        module.eval()
        name = model + (f" ({path.name})" if path else "" if pretrained else " (untrained)")
    known = _describe(module) | known
    mean, std = _normalisation(module, name, {"mean": mean, "std": std}, known)
    options: dict[str, Any] = {"weights": path and str(path), "pretrained": pretrained, "seed": seed}
    options |= {"size": sides or None, "mean": mean, "std": std, "layout": layout, "prefix_tokens": prefix_tokens}
    hints = Hints(
        native_size=known.get("size"),
        layout=layout or None,
        prefix_tokens=known.get("prefix_tokens") if prefix_tokens is None else prefix_tokens,
        aliases=known.get("aliases", {}),
        defaults=known.get("defaults", ()),
        classes=() if path or not pretrained else tuple(known.get("classes", ())),
    )
    origin = None if isinstance(model, nn.Module) else {"model": model, **options}
    return Network(module, name, mean, std, (sides[0], sides[-1]) if sides else None, hints, origin)


def _create(model: str, path: Path | None, pretrained: bool) -> _Loaded:
    library, _, name = model.partition(":")
    loaders = {"torchvision": _torchvision, "hf": _hugging_face, "places365": _places}
    if library not in loaders and Path(model).is_file():
        raise InputError(f"{model} is a file. Name its architecture as the model, and give the file as the weights.")
    state = checkpoints.read_state(path) if path else None
    module, known = loaders[library](name, pretrained) if library in loaders else _timm(model, pretrained)
    if path and state:
        state = checkpoints.in_order(state, module) if known.get("renamed") else state
        checkpoints.reshape_ends(module, state)
        checkpoints.load_strictly(module, state, path)
    return module, known


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turns the many ways in which a download fails into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Could not fetch {name} ({cause}). Check the name and the connection, or give a file as the weights."
        ) from None


def hub_cache() -> str:
    """Downloaded weights lie in our cache, so that a copy of it works offline."""
    return str(cache.root() / "models")


def _timm(name: str, pretrained: bool) -> _Loaded:
    import timm

    if not timm.is_model(name):
        raise InputError(
            f"timm has no model {name!r}. The nearest are: {nearest(name, timm.list_models())}. "
            "Other libraries take a prefix: torchvision:, hf: or places365:."
        )
    with fetching(name):
        if pretrained:
            module = timm.create_model(name, pretrained=True, cache_dir=hub_cache())
            return module, {"classes": _imagenet_names(module)}
        try:  # timm starts residual branches at zero, which would leave an untrained network shallow
            return timm.create_model(name, zero_init_last=False), {}
        except TypeError:
            return timm.create_model(name), {}


def _imagenet_names(module: nn.Module) -> list[str]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    info = ImageNetInfo(subset) if (subset := infer_imagenet_subset(module)) else None
    return [info.index_to_description(i).partition(",")[0] for i in range(info.num_classes())] if info else []


def _torchvision(name: str, pretrained: bool) -> _Loaded:
    from torchvision import models

    from dissectlib.networks import paper

    architecture, _, version = name.partition(".")
    if architecture not in models.list_models():
        raise InputError(f"torchvision has no model {name!r}. The nearest are: {nearest(name, models.list_models())}.")
    versions = models.get_model_weights(architecture).__members__
    if (chosen := versions.get(version.upper() or "DEFAULT")) is None:
        raise InputError(f"torchvision's {architecture} has no weights {version!r}. It has: {', '.join(versions)}.")
    options: dict[str, Any] = {"init_weights": True} if architecture in ("googlenet", "inception_v3") else {}
    if architecture not in models.list_models(models):  # a detector would fetch its backbone
        options["weights_backbone"] = None
    if not pretrained:
        module = models.get_model(architecture, **options)
    else:
        file = Path(hub_cache()) / "checkpoints" / chosen.url.rpartition("/")[2]
        earlier = torch.hub.get_dir()
        torch.hub.set_dir(hub_cache())
        try:
            if file.exists():
                checkpoints.read_state(file)  # torch.hub would run a pickle's code
            module = models.get_model(architecture, weights=chosen)
        except OSError:
            raise InputError(
                f"Could not fetch torchvision:{name}. Download {chosen.url} and save it as {file}."
            ) from None
        finally:
            torch.hub.set_dir(earlier)
    transforms, family = chosen.transforms(), paper.family(architecture)
    known = {key: getattr(transforms, key) for key in ("mean", "std") if hasattr(transforms, key)}
    known["classes"] = chosen.meta.get("categories", ())
    known |= {"size": (transforms.crop_size[0],) * 2} if hasattr(transforms, "crop_size") else {}
    return module, known | {"aliases": paper.ALIASES.get(family, {}), "defaults": paper.DEFAULTS.get(family, ())}


def _places(name: str, pretrained: bool) -> _Loaded:
    from dissectlib.networks import paper

    if name not in paper.PLACES365:
        raise InputError(f"There is no places365:{name}. There are: {', '.join(paper.PLACES365)}.")
    family, renamed = paper.family(name), paper.PLACES365[name].renamed
    if pretrained:
        return _create(f"places365:{name}", paper.places_file(name), pretrained=False)
    known = {"aliases": paper.ALIASES.get(family, {}), "defaults": paper.DEFAULTS.get(family, ()), "renamed": renamed}
    return paper.PLACES365[name].build(), _IMAGENET | known | {"size": (227, 227) if "caffe" in name else (224, 224)}


def _hugging_face(name: str, pretrained: bool) -> _Loaded:
    import transformers

    transformers.logging.disable_progress_bar()
    with fetching(f"hf:{name}"):
        config = transformers.AutoConfig.from_pretrained(name, cache_dir=hub_cache(), trust_remote_code=False)
        # AutoModel would add layers that the checkpoint lacks, at random, so that no two loads were the same.
        kind = getattr(transformers, (config.architectures or [""])[0], None)
        if kind is None or kind.main_input_name != "pixel_values":
            raise InputError(
                f"hf:{name} names no class of transformers that takes images alone. "
                "Load it yourself and give its vision module."
            )
        module = kind.from_pretrained(name, cache_dir=hub_cache(), dtype=torch.float32) if pretrained else kind(config)
        stated = transformers.ImageProcessingMixin.get_image_processor_dict
        try:
            processor = stated(name, cache_dir=hub_cache())[0]
        except OSError:
            processor = {}
    return module, {key: processor[f"image_{key}"] for key in ("mean", "std") if f"image_{key}" in processor}


def _describe(module: nn.Module) -> dict[str, Any]:
    """What timm, torchvision and transformers record on their modules."""
    known: dict[str, Any] = {}
    if card := getattr(module, "pretrained_cfg", None):
        known = {"mean": card["mean"], "std": card["std"], "size": tuple(card["input_size"][1:])}
    if hasattr(module, "num_prefix_tokens") or hasattr(module, "class_token"):
        known["prefix_tokens"] = getattr(module, "num_prefix_tokens", 1)
    if config := getattr(module, "config", None):
        # The learned tokens that stand before the patches. YOLOS puts more behind them, so its count fits no grid.
        tokens = ("cls_token", "distillation_token", "register_tokens", "class_embedding")
        learned = [p for key, p in module.named_parameters() if key.rpartition(".")[2] in tokens]
        known["prefix_tokens"] = sum(p.numel() // p.shape[-1] for p in learned)
        known["classes"] = [name for _, name in sorted(getattr(config, "id2label", {}).items())]
        if isinstance(side := getattr(config, "image_size", None), int):
            known["size"] = side, side
    return known


def _normalisation(
    module: nn.Module, name: str, given: dict[str, Any], known: dict[str, Any]
) -> list[tuple[float, ...]]:
    stem = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
    channels = 1 if stem is not None and stem.in_channels == 1 else 3
    result, assumed = [], []
    for key, value in given.items():
        values = torch.tensor([] if value is None else value, dtype=torch.float64).reshape(-1).tolist()
        if not values:
            values = list(known.get(key, _IMAGENET[key]))
            assumed += [key] if key not in known or len(values) != channels else []
            values = values if len(values) == channels else [sum(values) / len(values)]
        if len(values) not in (1, channels) or not all(0 <= v <= 1 and (v or key == "mean") for v in values):
            raise InputError(f"{key} is {value}, but {name} needs one value or {channels}, on the scale 0 to 1.")
        result.append(tuple(values * (channels // len(values))))
    if assumed:
        what = " and ".join(assumed)
        warnings.warn(
            f"{name} states no {what} for its input: assuming ImageNet's. Give {what} if it has its own.", stacklevel=3
        )
    return result
