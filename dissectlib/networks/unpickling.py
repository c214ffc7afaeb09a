"""Reading the tensors out of a checkpoint, whatever else it holds, and running no code from it."""

import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from dissectlib.errors import InputError

State = dict[str, torch.Tensor]
_MAX_CLASSES = 200


class _Inert(list[Any]):
    """Stands in for an object beside the weights, such as a script's arguments. It takes all and does nothing."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass

    def __setitem__(self, _key: Any, _value: Any) -> None:
        raise pickle.UnpicklingError(f"SETITEM on {type(self)!r}")  # as torch itself says after version 2.6


def read_tensors(path: Path) -> State:
    """Every tensor in a file, by its keys from the top joined with dots, such as `state_dict.conv1.weight`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path of the weights.")
    stand_ins: dict[str, Any] = {}
    try:
        saved = load_file(path) if path.suffix.lower() == ".safetensors" else _unpickle(path, stand_ins)
        if tensors := dict(_flattened(saved, "")):
            return tensors
        cause = "holds no weights. Save model.state_dict()"
    except Exception as error:  # a damaged file can fail in any of a dozen ways
        cause = "is cut off, damaged, or no checkpoint. Download or save it again"
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            stand_ins = {found[1]: None}
        elif "Unsupported operand 149" in str(error):
            cause = "has a pickle protocol that torch cannot read safely. Save it again without pickle_protocol"
        elif not isinstance(error, pickle.UnpicklingError):
            stand_ins = {}
    if stand_ins:
        kind = next(iter(stand_ins))
        cause = f"holds a Python object ({kind}), and loading that could run code. Save only model.state_dict()"
    raise InputError(f"{path} {cause}.")


def _unpickle(path: Path, stand_ins: dict[str, Any]) -> Any:
    """torch's restricted reader stops at each class or function that it does not know, which then gets a stand-in."""
    while True:
        try:
            allowed = torch.serialization.safe_globals([(kind, name) for name, kind in stand_ins.items()])
            with allowed, warnings.catch_warnings(action="ignore"):  # torch denies using the encoding, but does
                return torch.load(path, map_location="cpu", weights_only=True, encoding="latin1")  # as Python 2 wrote
        except pickle.UnpicklingError as error:
            found = re.search(r"GLOBAL (\S+) was not an allowed", str(error))
            unknown = found and (found[1] if "." in found[1] else f"builtins.{found[1]}")
            filled = [name for name, kind in stand_ins.items() if "SETITEM" in str(error) and repr(kind) in str(error)]
            if unknown and unknown not in stand_ins and len(stand_ins) < _MAX_CLASSES:
                stand_ins[unknown] = type(f"Inert{len(stand_ins)}", (_Inert,), {})
            elif filled:  # a kind of dictionary, which the reader fills only if it is a plain one
                stand_ins[filled[0]] = type("InertMapping", (), {"__new__": lambda *_, **__: OrderedDict()})
            else:
                raise


def _flattened(saved: Any, prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in saved.items() if isinstance(saved, Mapping) else ():
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value
        yield from _flattened(value, f"{prefix}{key}.")
