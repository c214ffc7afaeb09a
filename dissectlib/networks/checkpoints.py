"""Reading weights as people save them, running no code from the file, and loading them strictly."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file

from dissectlib.errors import InputError

State = dict[str, torch.Tensor]
_CONTAINERS = ("state_dict", "model", "model_state_dict", "model_state", "net")


def read_state(path: Path) -> State:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path of the weights.")
    try:
        if path.suffix.lower() == ".safetensors":
            saved: object = load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail in any of a dozen ways
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            cause = f"holds a Python object ({found[1]}), and loading that could run code. Save only model.state_dict()"
        else:
            cause = "is cut off, damaged, or no checkpoint. Download or save it again"
        raise InputError(f"{path} {cause}.") from None
    while isinstance(saved, Mapping) and (inner := [key for key in _CONTAINERS if isinstance(saved.get(key), Mapping)]):
        saved = saved[inner[0]]
    if not isinstance(saved, Mapping) or not saved or not all(isinstance(v, torch.Tensor) for v in saved.values()):
        raise InputError(
            f"{path} holds no weights, neither plain nor under {' or '.join(_CONTAINERS[:2])}. Save model.state_dict()."
        )
    return dict(saved)


def _bare(key: str) -> str:
    """A key without what wrappers add, and with DenseNet's present-day names."""
    key = re.sub(r"(?<![^.])(module|_orig_mod)\.", "", key)
    key = re.sub(r"^(model\.)+", "", key)
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", key)


def matched(state: State, module: torch.nn.Module) -> State:
    """A checkpoint under the module's own keys, wherever they correspond."""
    own = {_bare(key): key for key in module.state_dict()}
    return {own.get(_bare(key), key): value for key, value in state.items()}


def load_strictly(module: torch.nn.Module, state: State, path: Path) -> None:
    state, own = matched(state, module), module.state_dict()
    faults = {
        "missing": [key for key in own if key not in state and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in state if key not in own],
        "of another shape": [key for key in own if key in state and state[key].shape != own[key].shape],
    }
    if any(faults.values()):
        listed = "; ".join(f"{len(keys)} {fault}, such as {keys[0]}" for fault, keys in faults.items() if keys)
        raise InputError(
            f"{path} does not fit {type(module).__name__}: {listed}. Name the architecture that it was saved from."
        )
    module.load_state_dict(own | state)


def reshape_ends(module: torch.nn.Module, state: State) -> None:
    """Give a new module the checkpoint's input channels and class count."""
    state = matched(state, module)
    layers = [
        (name, part) for name, part in module.named_modules() if isinstance(part, torch.nn.Conv2d | torch.nn.Linear)
    ]
    if not layers:
        return
    classes = len(layers[-1][1].weight)
    last = state.get(f"{layers[-1][0]}.weight")
    for name, part in layers:
        saved = state.get(f"{name}.weight")
        if saved is None or saved.ndim != part.weight.ndim or saved.shape == part.weight.shape:
            continue
        # Auxiliary classifiers have the class count too. A small-image ResNet is more than a change of shape.
        is_stem = part is layers[0][1] and (len(saved), saved.shape[2:]) == (len(part.weight), part.weight.shape[2:])
        is_head = last is not None and (len(part.weight), len(saved)) == (classes, len(last))
        if is_stem or (is_head and saved.shape[1:] == part.weight.shape[1:]):
            part.weight = torch.nn.Parameter(torch.empty(saved.shape))
            part.bias = None if part.bias is None else torch.nn.Parameter(torch.empty(len(saved)))
            ends = ("out_channels", "in_channels") if saved.ndim == 4 else ("out_features", "in_features")
            vars(part).update(zip(ends, saved.shape, strict=False))


def in_order(state: State, module: torch.nn.Module) -> State:
    """A checkpoint whose layers have other names but the module's order, under the module's keys."""

    def weights(keys: State) -> list[str]:
        return [key for key in keys if not key.endswith("num_batches_tracked")]

    saved, own = weights(state), weights(module.state_dict())
    alike = [key.rpartition(".")[2] for key in saved] == [key.rpartition(".")[2] for key in own]
    if not alike or set(map(_bare, saved)) == set(own):
        return state
    return {new: state[old] for new, old in zip(own, saved, strict=True)}
