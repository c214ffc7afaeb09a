import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dissectlib import cache
from dissectlib.cli import main
from dissectlib.errors import InputError


def test_a_failed_entry_leaves_nothing():
    def fill(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.entry("things", 1, fill)
    assert not list(cache.root().rglob("half"))
    assert not cache.location("things", 1).exists()


def test_concurrent_runs_fill_an_entry_once():
    calls = []

    def fill(folder):
        calls.append(time.sleep(0.1))
        (folder / "whole").touch()

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: (cache.entry("things", 1, fill) / "whole").exists(), range(3)))
    assert len(calls) == 1


def filled(key, size=10):
    return cache.entry("things", key, lambda folder: (folder / "file").write_bytes(bytes(size)))


def test_a_damaged_entry_is_made_again():
    (filled(1) / "file").write_bytes(b"cut")
    assert (filled(1) / "file").read_bytes() == bytes(10)


def test_files_follow_the_umask():
    before = os.umask(0o027)
    try:
        with cache.atomic(cache.root() / "file") as draft:
            draft.touch(0o600)
    finally:
        os.umask(before)
    assert (cache.root() / "file").stat().st_mode & 0o777 == 0o640


def test_trimming_takes_the_old_and_spares_what_is_in_use_or_not_ours(capsys):
    used = filled(1)
    old, new, foreign, draft = (used.with_name(name) for name in ("a" * 32, "b" * 32, "mine", f".{'c' * 32}..partial"))
    for path in (old, new, foreign, draft):
        path.write_bytes(bytes(1000))
    for path in (used, old, foreign):
        os.utime(path, (0, 0))
    assert main(["cache", "--older-than", "30"]) == 0
    assert [path.exists() for path in (used, old, new, foreign, draft)] == [True, False, True, True, False]
    assert "things" in capsys.readouterr().out
    assert main(["cache", "--max-size", "0"]) == 0
    assert [path.exists() for path in (used, new, foreign)] == [True, False, True]


def test_a_full_disk_gets_one_line(tmp_path):
    with pytest.raises(InputError, match=r"table\.csv cannot be written"), cache.atomic(tmp_path / "table.csv"):
        raise OSError(errno.ENOSPC, "No space left on device")
