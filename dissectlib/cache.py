"""Entries named by their content, which appear whole or not at all."""

import functools
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock

from dissectlib.errors import InputError

# Raise this when the same inputs start to give other entries.
VERSION = 2


def root() -> Path:
    return Path(os.environ.get("DISSECTLIB_CACHE") or platformdirs.user_cache_dir("dissectlib")).expanduser().absolute()


def digest(*parts: object) -> str:
    """A fingerprint of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path | str) -> str:
    """A fingerprint of a file's bytes."""
    try:
        status = os.stat(path)  # noqa: PTH116 (called for every file of a set; Path would triple the time)
        return _hash_file(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Restore the file, or remove what refers to it.") from None


@functools.lru_cache(maxsize=1 << 18)
def _hash_file(path: str, *_status: int) -> str:
    sha = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while chunk := file.read(1 << 16):
            sha.update(chunk)
    return sha.hexdigest()[:32]


def location(kind: str, *key: object) -> Path:
    """Where the entry with this key lies, whether or not it exists."""
    path = root() / kind / digest(VERSION, *key)
    make_folder(path.parent)
    return path


def lock(path: Path) -> FileLock:
    return FileLock(f"{path}.lock")


def entry(kind: str, key: object, fill: Callable[[Path], object]) -> Path:
    """The folder with this key, which `fill` writes if nobody has yet."""
    path = location(kind, key)
    if not path.exists():
        with lock(path):
            if not path.exists():
                with atomic(path, exclusive=True) as draft:
                    draft.mkdir()
                    fill(draft)
    return path


@contextmanager
def atomic(path: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """A draft path beside `path` that replaces it on success.

    A caller that holds the path's lock passes `exclusive`, which also clears the draft of a killed run.
    """
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{'' if exclusive else uuid.uuid4().hex[:8]}.partial")
    _remove(draft)
    try:
        yield draft
        if path.is_dir() and draft.is_dir():
            path.rmdir()  # Windows replaces no folder, not even an empty one
        draft.replace(path)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def make_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make this folder ({error.strerror}). Choose another place.") from None
    return path


def require_new(path: Path) -> None:
    """Refuse to write where something already lies."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists and is left as it is. Choose a new folder, or remove this one first.")


def require_space(size: float, purpose: str) -> None:
    free = shutil.disk_usage(make_folder(root())).free
    if size > free:
        raise InputError(
            f"{purpose} needs about {size / 1e9:.2f} GB in {root()}, where {free / 1e9:.2f} GB are free. "
            "Free some space, point DISSECTLIB_CACHE at a larger disk, or take fewer images or layers."
        )
