"""Following an image through a forward pass, operation by operation.

That gives what module names cannot: each tensor's receptive field, whether its axes are still in the image's order,
and a digest of the computation, so that two networks with equal weights and different code never share a result.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

# The arguments of each sliding window after its input, and their defaults.
_WINDOWS = {
    "conv2d": {"weight": None, "bias": None, "stride": 1, "padding": 0, "dilation": 1},
    "max_pool2d": {"kernel_size": 1, "stride": None, "padding": 0, "dilation": 1},
    "avg_pool2d": {"kernel_size": 1, "stride": None, "padding": 0},
}
_REORDERING = {"permute", "transpose", "movedim", "moveaxis", "swapaxes", "einsum", "view", "reshape", "flatten"}
_RESAMPLING = {"interpolate", "conv_transpose2d", "pixel_shuffle", "grid_sample"}


class Field(NamedTuple):
    """The input pixels that a tensor's cells see, for rows and columns: cell i sees `size` from offset + i·step."""

    grid: tuple[int, ...]  # of the last convolution or pooling
    offset: np.ndarray
    size: np.ndarray
    step: np.ndarray
    upright: bool = True  # its axes are still image, unit, height, width
    regular: bool = True  # nothing has resampled it, so the arithmetic holds


def tensor_digest(tensor: torch.Tensor) -> str:
    data = tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
    return f"{tuple(tensor.shape)} {hashlib.sha256(data.data).hexdigest()}"


def tensors_in(value: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in nested tuples and dictionaries, each with its path, such as `[0][out]`."""
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(item, f"{path}[{key}]")


class Tracer(TorchFunctionMode):
    def __init__(self, image: torch.Tensor) -> None:
        super().__init__()
        self.sha = hashlib.sha256()
        # Holding each tensor keeps its id from being used again.
        start = Field(tuple(image.shape[2:]), np.zeros(2), np.ones(2), np.ones(2))
        self._seen: dict[int, tuple[torch.Tensor, Field | None]] = {id(image): (image, start)}

    def field(self, tensor: torch.Tensor) -> Field | None:
        return self._seen.get(id(tensor), (tensor, None))[1]

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        inputs = [tensor for _, tensor in tensors_in((args, kwargs))]
        described = self._describe((args, kwargs))
        result = func(*args, **kwargs)
        outputs = [tensor for _, tensor in tensors_in(result)]
        if outputs or name == "__setitem__":
            self.sha.update(f"{name}{described}".encode())
        fields = [found for tensor in inputs if (found := self.field(tensor))]
        for tensor in outputs:
            self._seen[id(tensor)] = tensor, _follow(name, fields, args, kwargs, tensor) if fields else None
        return result

    def _describe(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            # Parameters are in the network's fingerprint. Any other tensor from outside the pass is a constant.
            return "t" if id(value) in self._seen or isinstance(value, torch.nn.Parameter) else tensor_digest(value)
        if isinstance(value, Mapping | list | tuple):
            return f"({','.join(map(self._describe, value.items() if isinstance(value, Mapping) else value))})"
        return repr(value) if isinstance(value, int | float | str | slice | np.generic | None) else ""


def _follow(name: str, fields: list[Field], args: Any, kwargs: dict[str, Any], output: torch.Tensor) -> Field:
    grid = tuple(output.shape[-2:])
    # Where branches join, the widest view wins; a pooled gate has another grid and does not compete.
    widest = max(fields, key=lambda field: (field.grid == grid, field.size.prod()))
    field = widest._replace(regular=all(field.regular for field in fields) and name not in _RESAMPLING)
    if name in _WINDOWS and args:
        given: dict[str, Any] = _WINDOWS[name] | dict(zip(_WINDOWS[name], args[1:], strict=False)) | kwargs
        kernel = np.asarray(given["weight"].shape[2:] if name == "conv2d" else given["kernel_size"])
        reach = (kernel - 1) * np.asarray(given.get("dilation", 1))
        padding = given["padding"]
        padding = reach // 2 * (padding == "same") if isinstance(padding, str) else np.asarray(padding)
        step = field.step * np.asarray(given["stride"] or kernel)
        if field.grid != tuple(args[0].shape[-2:]):  # adaptive pooling, or a crop, came before
            return field._replace(grid=grid, upright=True, regular=field.regular and grid == (1, 1), size=np.zeros(2))
        return Field(
            grid, field.offset - padding * field.step, field.size + reach * field.step, step, True, field.regular
        )
    if name == "pad" and field.upright and args and field.grid == tuple(args[0].shape[-2:]):
        left, _, top, _ = (*(args[1] if len(args) > 1 else kwargs["pad"]), 0, 0)[:4]
        return field._replace(grid=grid, offset=field.offset - np.array([top, left]) * field.step)
    return field._replace(upright=False) if name in _REORDERING else field
