import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dissectlib import cache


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
