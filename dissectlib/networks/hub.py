"""Fetching published models."""

from collections.abc import Iterator
from contextlib import contextmanager

from dissectlib import cache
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


def hub_cache() -> str:
    """Downloaded weights lie in our cache, so that a copy of it works offline."""
    return str(cache.in_use(cache.root() / "models"))
