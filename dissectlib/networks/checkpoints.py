"""Finding a network's weights among all that a checkpoint holds, and loading them strictly."""

import re
import warnings
from collections import Counter
from pathlib import Path

import torch

from dissectlib.errors import InputError
from dissectlib.networks.unpickling import State, read_tensors

_CONTAINERS = ("state_dict", "model", "model_state_dict", "model_state", "net")  # the usual names of the main weights
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averag|shadow)", re.IGNORECASE)


class Misfit(InputError):
    """A checkpoint of another architecture, or of this one built for another size."""


def load_checkpoint(module: torch.nn.Module, path: Path, key: str | None, *, renamed: bool = False) -> list[str]:
    """Load a file's weights into a new module, and return notes on what was chosen.

    `key` says where in the file they are. With `renamed`, its layers have other names but the module's order.
    """
    tensors = read_tensors(path)
    prefix, notes = _choose(tensors, module, path, key)
    state = _under(tensors, prefix)
    state = _matched(_in_order(state, module) if renamed else state, module)
    notes += _settle_auxiliary_heads(module, state)
    _reshape_ends(module, state)
    _load_strictly(module, state, path)
    return notes


def _under(tensors: State, prefix: str) -> State:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _choose(tensors: State, module: torch.nn.Module, path: Path, key: str | None) -> tuple[str, list[str]]:
    """The start of the keys under which the module's own are found, and a note on it."""
    asked, own = f"{key.strip('.')}." if key else "", set(map(_bare, module.state_dict()))
    counts = Counter(
        name[: dot.end()]
        for name in tensors
        for dot in re.finditer(r"^|\.", name)
        if _bare(name[dot.end() :]) in own and not name.endswith("num_batches_tracked")
    )
    places = _fullest(counts)
    if asked and not (places := _fullest(Counter({p: n for p, n in counts.items() if p.startswith(asked)}))):
        there = ", ".join(repr(place.strip(".")) for place in _fullest(counts))
        raise InputError(f"{path} has no such weights under {key!r}. Give as weights_key one of: {there or 'none'}.")
    if not places:
        return next((f"{name}." for name in _CONTAINERS if _under(tensors, f"{name}.")), ""), []

    def rank(place: str) -> tuple[bool, int, int]:
        names, order = place.split(".")[:-1], (*_CONTAINERS, "module", "_orig_mod")
        unusual = sum(name not in order for name in names)
        return bool(_AVERAGED.search(place)), unusual, order.index(names[0]) if names and not unusual else 0

    chosen, *others = sorted(places, key=rank)
    choose = "Choose with weights_key= of load_network, or --weights-key"
    if others and rank(others[0]) == rank(chosen):
        listed = " and ".join(repr(place.strip(".")) for place in places)
        raise InputError(f"{path} holds weights for this network under {listed}. {choose}.")
    notes = [f"The weights are those under {chosen.strip('.')!r} in {path.name}."] if chosen else []
    averaged = [name for name in tensors if _AVERAGED.search(name) and not name.startswith(chosen)]
    if not key and (others or averaged):
        other = others[0].strip(".") if others else re.sub(r"\..*", "", averaged[0])
        kind = "averaged (EMA) weights" if _AVERAGED.search(other) or not others else "other weights"
        notes = [f"{path.name} also holds {kind} under {other!r}, but those under {chosen.strip('.')!r} are used."]
        warnings.warn(f"{notes[0]} {choose}.", stacklevel=1)
    return chosen, notes


def _fullest(counts: Counter[str]) -> list[str]:
    """The places that hold the most keys. Of `state_dict.` and `state_dict.model.`, the longer is the place."""
    most = [place for place, count in counts.items() if count == max(counts.values())]
    return [place for place in most if not any(other != place and _is_wrapper(place, other) for other in most)]


def _is_wrapper(outer: str, inner: str) -> bool:
    return inner.startswith(outer) and not _bare(inner.removeprefix(outer))


def _bare(key: str) -> str:
    """A key without what wrappers add, and with DenseNet's present-day names."""
    key = re.sub(r"(?<![^.])(module|_orig_mod)\.", "", key)
    key = re.sub(r"^(model\.)+", "", key)
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", key)


def _matched(state: State, module: torch.nn.Module) -> State:
    """A checkpoint under the module's own keys, wherever they correspond."""
    own = {_bare(key): key for key in module.state_dict()}
    return {own.get(_bare(key), key): value for key, value in state.items()}


def _settle_auxiliary_heads(module: torch.nn.Module, state: State) -> list[str]:
    """Auxiliary heads serve only training. One that the module or the file lacks is removed from the other."""
    own = {name for name, _ in module.named_children() if "aux" in name.lower()}
    saved = {head for key in state if "aux" in (head := _bare(key).partition(".")[0]).lower()}
    if any(key.partition(".")[0] in saved - own for key in map(_bare, module.state_dict())):
        return []
    for head in own - saved:
        setattr(module, head, None)
    for key in [key for key in state if _bare(key).partition(".")[0] in saved - own]:
        del state[key]
    return [f"The auxiliary head {head}, which serves only training, is left out." for head in sorted(own ^ saved)]


def _load_strictly(module: torch.nn.Module, state: State, path: Path) -> None:
    own = module.state_dict()
    faults = {
        "missing": [key for key in own if key not in state and not key.endswith("num_batches_tracked")],
        "unexpected": [key for key in state if key not in own],
        "of another shape": [key for key in own if key in state and state[key].shape != own[key].shape],
    }
    if any(faults.values()):
        listed = "; ".join(f"{len(keys)} {fault}, such as {keys[0]}" for fault, keys in faults.items() if keys)
        cure = "Name the architecture that it was saved from"
        if any("pos" in key for key in faults["of another shape"]):
            cure += ", and give the size that it was trained at"
        raise Misfit(f"{path} does not fit {type(module).__name__}: {listed}. {cure}.")
    module.load_state_dict(own | state)


def _reshape_ends(module: torch.nn.Module, state: State) -> None:
    """Give a new module the checkpoint's input channels and class count."""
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
        is_head |= bool(re.search(r"cls_(score|logits)|bbox_pred|mask_fcn_logits", name))  # a detector's
        if is_stem or (is_head and saved.shape[1:] == part.weight.shape[1:]):
            part.weight = torch.nn.Parameter(torch.empty(saved.shape))
            part.bias = None if part.bias is None else torch.nn.Parameter(torch.empty(len(saved)))
            ends = ("out_channels", "in_channels") if saved.ndim == 4 else ("out_features", "in_features")
            vars(part).update(zip(ends, saved.shape, strict=False))


def _in_order(state: State, module: torch.nn.Module) -> State:
    """A checkpoint whose layers have other names but the module's order, under the module's keys."""

    def weights(keys: State) -> list[str]:
        return [key for key in keys if not key.endswith("num_batches_tracked")]

    saved, own = weights(state), weights(module.state_dict())
    alike = [key.rpartition(".")[2] for key in saved] == [key.rpartition(".")[2] for key in own]
    if not alike or set(map(_bare, saved)) == set(own):
        return state
    return {new: state[old] for new, old in zip(own, saved, strict=True)}
