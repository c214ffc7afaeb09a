"""The progress bar of long work."""

import os
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def track(items: Iterable[Item], title: str, total: int | None = None) -> Iterable[Item]:
    """Iterate under a progress bar. DISSECTLIB_PROGRESS=0 hides it, and `text` draws it as text even in a notebook."""
    mode = os.environ.get("DISSECTLIB_PROGRESS")
    if mode == "0":
        return items
    from tqdm import auto, std

    bar = std.tqdm if mode == "text" else auto.tqdm
    return bar(items, desc=title, total=total, leave=False, delay=0.5, disable=False if mode == "text" else None)
