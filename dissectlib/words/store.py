"""Vectors that are computed once for each image or phrase, and kept in the cache one by one."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from dissectlib import cache
from dissectlib.errors import InputError
from dissectlib.progress import track

_BATCH = 16


def _read(path: Path, keys: Sequence[str]) -> dict[str, bytes]:
    if not path.exists():
        return {}
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            rows = (database.execute("SELECT key, vector FROM vectors WHERE key = ?", [key]).fetchone() for key in keys)
            return dict(filter(None, rows))
    except sqlite3.DatabaseError:  # damaged, so it is made again
        with suppress(OSError):
            path.unlink()
        return {}


def stored_vectors(
    kind: object, keys: Sequence[str], embed: Callable[[list[int]], np.ndarray], title: str
) -> np.ndarray:
    """A vector for each key. `embed` gets the positions of those that are missing, and each batch is kept at once."""
    path = cache.location("embeddings", kind)
    found = _read(path, keys)
    if missing := list({key: place for place, key in enumerate(keys) if key not in found}.values()):
        cache.require_writable(path.parent)
        try:
            with closing(sqlite3.connect(path, timeout=60)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
                for start in track(range(0, len(missing), _BATCH), title):
                    batch = missing[start : start + _BATCH]
                    new = {keys[i]: row.astype("<f4").tobytes() for i, row in zip(batch, embed(batch), strict=True)}
                    with database:
                        database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", new.items())
                    found |= new
        except sqlite3.Error as error:
            raise InputError(f"{path} cannot be written ({error}). Make room, or choose another cache.") from None
    return np.frombuffer(bytearray().join(found[key] for key in keys), "<f4").reshape(len(keys), -1)
