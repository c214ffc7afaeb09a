"""Entries named by their content, which appear whole or not at all."""

import atexit
import errno
import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import platformdirs
from filelock import FileLock, Timeout

from dissectlib.errors import InputError

# Raise this when the same inputs start to give other entries.
VERSION = 3
_HELD_BYTES = 1 << 26
_HELD = SimpleNamespace(room=-1, files={})
_UMASK = threading.Lock()
_ENTRY = re.compile(r"[0-9a-f]{32}")
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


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
def _hash_file(path: str, size: int, *_times: int) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        if size > _HELD_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        content = file.read()
    if size <= _HELD.room:
        _HELD.files[path], _HELD.room = content, _HELD.room - size
    return hashlib.sha256(content).hexdigest()[:32]


@contextmanager
def reading_once() -> Iterator[None]:
    """Meanwhile, the files that are hashed stay in memory as far as they fit, and `held` gives them for decoding."""
    _HELD.room = _HELD_BYTES
    try:
        yield
    finally:
        _HELD.room, _HELD.files = -1, {}


def held(path: str) -> bytes | None:
    return _HELD.files.get(path)


def location(kind: str, *key: object) -> Path:
    """Where the entry with this key lies, whether or not it exists. It counts as in use while this process lives."""
    return in_use(root() / kind / digest(VERSION, *key))


def in_use(path: Path) -> Path:
    """Tell `dissectlib cache` to leave something alone. A cache that cannot be written cannot be trimmed either."""
    with suppress(OSError), _session(root(), os.getpid()).open("a", encoding="utf-8") as file:
        file.write(f"{path.relative_to(root()).as_posix()}\n")
    for each in (path, path.with_suffix(".npy"), path.with_suffix(".json")):
        with suppress(OSError):
            os.utime(each)  # its age counts from its last use
    return path


@functools.cache
def _session(cache: Path, _process: int) -> Path:
    """The list of what this process uses. It holds a lock beside it, by which others know that it lives."""
    path = cache / "sessions" / f"{uuid.uuid4().hex}.used"
    path.parent.mkdir(parents=True, exist_ok=True)
    held = FileLock(path.with_suffix(".lock"), mode=_mode(), thread_local=False)
    held.acquire()
    atexit.register(held.release)
    clear_leftovers()
    return path


def used() -> set[str]:
    """What living processes use, as KIND/NAME. The lists of those that have ended are removed."""
    found: set[str] = set()
    for path in root().glob("sessions/*.lock"):
        with suppress(OSError):
            try:
                with FileLock(path, timeout=0, mode=_mode()):
                    is_new = time.time() - path.stat().st_mtime < 60 and not path.with_suffix(".used").exists()
                if not is_new:
                    path.with_suffix(".used").unlink(missing_ok=True)
                    path.unlink()
            except (Timeout, PermissionError):
                found |= set(path.with_suffix(".used").read_text(encoding="utf-8").split())
    return found


def clear_leftovers() -> None:
    """Remove the drafts and the scratch folders of runs that were killed."""
    leftovers = [*root().glob("*/.*.partial"), *root().glob("scratch/*")]  # listed first, so that none is newer
    busy = used()
    for path in leftovers:
        if (name := _ENTRY.search(path.name)) and f"{path.parent.name}/{name[0]}" not in busy:
            with suppress(OSError):
                remove(path)


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder: in the cache, which has the room, or beside other such folders if the cache is read-only."""
    if not os.access(make_folder(root()), os.W_OK):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
        return
    path = make_folder(in_use(root() / "scratch" / uuid.uuid4().hex))
    try:
        yield path
    finally:
        remove(path)


def lock(path: Path) -> AbstractContextManager[object]:
    """Nobody can be writing where nobody may write, so a read-only cache needs no locks."""
    name = Path(f"{path}.lock")
    is_writable = os.access(name if name.exists() else make_folder(path.parent), os.W_OK)
    return FileLock(name, mode=_mode()) if is_writable else nullcontext()


def entry(kind: str, key: object, fill: Callable[[Path], object], *, by_size: bool = False) -> Path:
    """The folder with this key, which `fill` writes if nobody has yet, or if its files have been damaged since.

    Files are checked by their content, or `by_size` where there are gigabytes of them.
    """

    def contents(folder: Path) -> str:
        files = sorted(f"{top}/{name}" for top, _, names in os.walk(folder) for name in names if name[0] != ".")
        check = os.path.getsize if by_size else file_digest
        return digest([(file[len(str(folder)) :].replace(os.sep, "/"), check(file)) for file in files])

    def is_whole() -> bool:
        return (path / ".contents").is_file() and (path / ".contents").read_bytes() == contents(path).encode()

    path = location(kind, key)
    if not is_whole():
        with lock(path):
            if not is_whole():
                with atomic(path, exclusive=True) as draft:
                    draft.mkdir()
                    fill(draft)
                    (draft / ".contents").write_bytes(contents(draft).encode())
                    remove(path)
    return path


@contextmanager
def atomic(path: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """A draft path beside `path` that replaces it on success.

    A caller that holds the path's lock passes `exclusive`, which also clears the draft of a killed run.
    """
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{'' if exclusive else uuid.uuid4().hex[:8]}.partial")
    try:
        remove(draft)
        yield draft
        if draft.is_file():
            draft.chmod(_mode())  # some libraries write for their owner alone
        if path.is_dir() and draft.is_dir():
            path.rmdir()  # Windows replaces no folder, not even an empty one
        draft.replace(path)
    except OSError as error:
        if error.errno not in _CANNOT_WRITE or not str(error.filename or draft).startswith(str(draft)):
            raise
        raise InputError(f"{path} cannot be written ({error.strerror}). Make room, or choose another place.") from None
    finally:
        with suppress(OSError):
            remove(draft)


def _mode() -> int:
    """The permissions of a new file."""
    with _UMASK:
        os.umask(umask := os.umask(0o022))  # it can be read only by setting it
    return 0o666 & ~umask


def remove(path: Path) -> None:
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


def require_writable(path: Path) -> None:
    if not os.access(make_folder(path), os.W_OK):
        raise InputError(f"{path} cannot be written (permission denied, or read-only). Choose another place.")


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
