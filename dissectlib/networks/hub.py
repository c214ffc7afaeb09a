"""Fetching published models. They lie in Hugging Face's and torch's own caches, where other programs find them too."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from dissectlib.errors import InputError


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


def torch_file(url: str) -> Path:
    """Where torch itself keeps the checkpoint from this address."""
    return Path(torch.hub.get_dir()) / "checkpoints" / url.rpartition("/")[2]
