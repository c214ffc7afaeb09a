"""Choosing the cells that lie near a bound, on the device that holds the maps, while the network goes on.

Only those cells cross to the host, each with its group: the eight cells that lie together in memory, whose marks make
one word. The CPU runs the same code as a GPU: its streams and events do nothing.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn import functional

from dissectlib.counting import kernels
from dissectlib.counting.kernels import GROUP, SparseMaps
from dissectlib.threads import core_count, threaded

Key = TypeVar("Key")
_MOST_WORKERS = 4  # each holds a batch in the device's memory


def cell_type(area: int) -> type:
    return np.uint16 if area <= 1 << 16 else np.uint32


def select(maps: torch.Tensor, bound: np.ndarray) -> tuple[SparseMaps, np.ndarray]:
    """What lies above each unit's bound in float32 maps (image, unit, height, width), and each map's highest value.

    If any value is not finite, then neither is one of those peaks.
    """
    images, units, height, width = maps.shape
    # The maps are read in the order in which they lie in memory, since turning them would cost more than all the rest.
    units_last = not maps.is_contiguous() and maps.permute(0, 2, 3, 1).is_contiguous()
    values = (maps.permute(0, 2, 3, 1) if units_last else maps).contiguous()
    floor = torch.from_numpy(bound).to(maps.device, non_blocking=True)
    across = units if units_last else 1
    steps = [across] * (width > 1) + [across * width] * (height > 1)
    marks = _near(values, floor if units_last else floor[:, None, None], steps).view(torch.int64)
    chosen = marks.nonzero().view(-1)
    flat = functional.pad(values.view(-1), (0, spare)) if (spare := -values.numel() % GROUP) else values
    peaks = maps.amin((2, 3)) if values.amin() == -torch.inf else maps.amax((2, 3))
    groups, flags, kept, highest = _to_host(
        chosen, marks.index_select(0, chosen), flat.view(-1, GROUP).index_select(0, chosen), peaks.contiguous()
    )
    like: np.ndarray = np.empty(0, cell_type(height * width))
    return SparseMaps(*kernels.by_map(groups, flags, kept, images, units, height * width, units_last, like)), highest


def _near(values: torch.Tensor, floor: torch.Tensor, steps: list[int]) -> torch.Tensor:
    """Whether each value, or one that lies these steps away in memory, is above the floor. Fills up the last group.

    At an edge this also marks a cell of the next row or map, which is needless but does no harm.
    """
    count, margin = values.numel(), sum(steps)
    near = torch.empty(count + -count % GROUP + 2 * margin, dtype=torch.bool, device=values.device)
    near[:margin] = near[margin + count :] = False
    # A processor compares several floats at once only if it may answer in floats.
    above = torch.gt(values, floor, out=torch.empty_like(values))
    near[margin : margin + count] = above.view(-1)
    for step in steps:
        near = (near[: -2 * step] | near[step:-step]).bitwise_or_(near[2 * step :])
    near[count:] = False
    return near


def _to_host(*tensors: torch.Tensor) -> list[np.ndarray]:
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]  # from a GPU, into pinned memory
    _now(tensors[0].device).synchronize()
    return [copy.numpy() for copy in copies]


def _now(device: torch.device) -> Any:
    """An event that passes when the device has done all that this thread has asked of it so far."""
    backend = torch.get_device_module(device)
    event = backend.Event()
    event.record(backend.current_stream(device))
    return event


@functools.cache
def _own_stream(device: torch.device, _thread: int) -> Any:
    return torch.cuda.Stream(device) if device.type == "cuda" else torch.cpu.Stream()


def alongside(
    work: Callable[[Key, str, torch.Tensor], object], batches: Iterable[tuple[Key, Mapping[str, torch.Tensor]]]
) -> None:
    """Do some work on each layer of each batch, on other threads, while this one makes the next batches.

    Each worker has a stream of its own, so that only the worker waits when it needs an answer from the device.
    """

    def run(batch: tuple[Key, list[tuple[str, torch.Tensor, Any]]]) -> None:
        if torch.get_num_threads() > 1:  # the other cores are the network's
            # OpenMP's idle threads spin, on cores that we need, until it has seen more threads at work than cores.
            torch.ones(1 << 20)
            torch.set_num_threads(1)
        for name, maps, made in batch[1]:
            made.wait(stream := _own_stream(maps.device, threading.get_ident()))
            with torch.get_device_module(maps.device).stream(stream):
                work(batch[0], name, maps)

    threads = torch.get_num_threads()
    timed = ((key, [(name, maps, _now(maps.device)) for name, maps in layers.items()]) for key, layers in batches)
    try:
        deque(threaded(run, timed, min(core_count(), _MOST_WORKERS), ahead=1), maxlen=0)
    finally:
        torch.set_num_threads(threads)  # which threads that start later take as theirs
