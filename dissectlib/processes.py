"""The processes that share a run, and how they exchange arrays. Usually there is only one."""

import io
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Literal

import numpy as np

from dissectlib.errors import InputError

Arrays = dict[str, np.ndarray]
Operation = Literal["SUM", "MIN", "MAX"]


class Processes:
    """A single process, which has nobody to exchange with."""

    rank, count = 0, 1

    def combine(self, values: np.ndarray, operation: Operation) -> np.ndarray:
        """The sum, minimum or maximum of an int64 array over all processes."""
        return values

    def gather(self, arrays: Arrays) -> Iterator[Arrays]:
        """Every process's arrays, in the order of their ranks."""
        yield arrays


class TorchrunProcesses(Processes):
    """The processes of `torchrun`. They exchange plain arrays over gloo, so they need no pickles and no shared disk."""

    def __init__(self) -> None:
        from torch import distributed

        if not distributed.is_initialized():
            try:
                distributed.init_process_group("gloo")
            except ValueError:
                raise InputError("distributed=True needs processes started by torchrun.") from None
        # A process that resumes may be done hours before one that starts afresh.
        self._group: Any = distributed.new_group(backend="gloo", timeout=timedelta(days=7))
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    def combine(self, values: np.ndarray, operation: Operation) -> np.ndarray:
        import torch

        tensor = torch.tensor(values)
        torch.distributed.all_reduce(tensor, getattr(torch.distributed.ReduceOp, operation), self._group)
        return tensor.numpy()

    def gather(self, arrays: Arrays) -> Iterator[Arrays]:
        import torch

        packed = io.BytesIO()
        np.savez(packed, **arrays)  # type: ignore[arg-type]
        own = np.frombuffer(packed.getbuffer(), np.uint8)
        for rank, length in enumerate(self.combine(len(own) * (np.arange(self.count) == self.rank), "SUM")):
            message = own if rank == self.rank else np.empty(length, np.uint8)
            torch.distributed.broadcast(torch.from_numpy(message), rank, self._group)
            yield dict(np.load(io.BytesIO(message.data), allow_pickle=False))
