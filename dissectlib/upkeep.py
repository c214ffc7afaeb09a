"""What takes the room in the cache, and trimming it."""

import re
import time
from pathlib import Path

import pandas as pd

from dissectlib import cache
from dissectlib.errors import InputError

# Our own names only, so that a cache which points at a folder of the user's costs none of their files.
_OURS = re.compile(r"[0-9a-f]{32}")


def _size(path: Path) -> int:
    return sum(each.lstat().st_size for each in (path, *path.rglob("*")) if not each.is_dir())


def entries() -> pd.DataFrame:
    """A row for each thing in the cache, longest unused first: path, kind, bytes, days, and whether it may go."""
    cache.clear_leftovers()
    found = [path for path in cache.root().glob("*/*") if path.suffix != ".lock" and path.parent.name != "sessions"]
    busy, rows = cache.used(), []
    for path in found:
        kind, name = path.parent.name, _OURS.match(path.name)
        is_free = bool(name and not {kind, f"{kind}/{name[0]}"} & busy)
        rows.append((path, kind, _size(path), (time.time() - path.lstat().st_mtime) / 86_400, is_free))
    return pd.DataFrame(rows, columns=["path", "kind", "bytes", "days", "free"]).sort_values("days", ascending=False)


def trim(days: float | None, gigabytes: float | None) -> int:
    """Remove what is older than so many days, and then the oldest until the rest fits. Returns the bytes freed."""
    if not all(limit is None or limit >= 0 for limit in (days, gigabytes)):
        raise InputError("The age and the size to trim to must be 0 or more.")
    table, freed = entries(), 0
    for row in table[table["free"].astype(bool)].itertuples():
        is_old = days is not None and row.days > days
        if is_old or (gigabytes is not None and table["bytes"].sum() - freed > gigabytes * 1e9):
            if {row.kind, f"{row.kind}/{row.path.name.partition('.')[0]}"} & cache.used():
                continue  # a run has started on it meanwhile
            # Renamed first, so that nobody finds a half of it.
            cache.remove(row.path.rename(row.path.with_name(f".{cache.digest(row.path.name)}.partial")))
            freed += row.bytes
    return freed
