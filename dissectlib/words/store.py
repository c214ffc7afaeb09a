"""Vectors that are computed once for each image or phrase, and kept in the cache one by one."""

import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from dissectlib import cache
from dissectlib.errors import InputError
from dissectlib.progress import track

_BATCH, _PATIENCE = 16, 60  # vectors; seconds to wait for another process


def _read(path: Path, keys: Sequence[str]) -> dict[str, bytes]:
    try:
        with closing(sqlite3.connect(path, timeout=_PATIENCE)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
            rows = (database.execute("SELECT key, vector FROM vectors WHERE key = ?", [key]).fetchone() for key in keys)
            return dict(filter(None, rows))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):  # it may only be busy
            raise
        path.unlink()
        return _read(path, keys)


def stored_vectors(
    kind: object, keys: Sequence[str], embed: Callable[[list[int]], np.ndarray], title: str
) -> np.ndarray:
    """A vector for each key. `embed` gets the positions of those that are missing, and each batch is kept at once."""
    path = cache.location("embeddings", kind)
    cache.make_folder(path.parent)
    try:
        found = _read(path, keys)
        missing = list({key: place for place, key in enumerate(keys) if key not in found}.values())
        for start in track(range(0, len(missing), _BATCH), title):
            batch = missing[start : start + _BATCH]
            new = {keys[i]: row.astype("<f4").tobytes() for i, row in zip(batch, embed(batch), strict=True)}
            with closing(sqlite3.connect(path, timeout=_PATIENCE)) as database, database:
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", new.items())
            found |= new
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be used ({error}). Try again, make room, or choose another cache.") from None
    return np.frombuffer(bytearray().join(found[key] for key in keys), "<f4").reshape(len(keys), -1)
