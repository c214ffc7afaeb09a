"""Time, memory and disk of a piece of work, each in a process and a cache of its own."""

import multiprocessing
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

import dissectlib as dl

DATA = Path(os.environ.get("DISSECTLIB_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def real_or_demo(name):
    return dl.load_concepts(DATA / name if DATA.exists() else "demo")


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def isolated(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _take_turn(work, pipe):
    with work() as timed:
        pipe.send("ready")
        pipe.recv()
        timed()
        pipe.send("done")
        pipe.recv()  # until all are done, since cleaning up takes time too


def _signal(process, action):
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            getattr(each, action)()


def in_turns(*works):
    """The seconds that each work takes. A work is a context manager that sets up, and gives the function to time.

    A shared machine's speed drifts by a third within minutes. So each work has a process, and these take turns of a
    second at the whole machine, while the others stand still.
    """
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    try:
        for work in works:
            ours, theirs = context.Pipe()
            (process := context.Process(target=_take_turn, args=(work, theirs))).start()
            theirs.close()
            pipes.append(ours)
            processes.append(psutil.Process(process.pid))
            ours.recv()
            _signal(processes[-1], "suspend")
            ours.send("go")
        taken, waiting = [0.0] * len(works), list(range(len(works)))
        while waiting:
            for place in list(waiting):
                _signal(processes[place], "resume")
                start = time.perf_counter()
                if pipes[place].poll(1) and pipes[place].recv():
                    waiting.remove(place)
                _signal(processes[place], "suspend")
                taken[place] += time.perf_counter() - start
        return taken
    finally:
        for process, pipe in zip(processes, pipes, strict=True):
            with suppress(psutil.Error, OSError):
                _signal(process, "resume")
                pipe.send("end")
        for child in multiprocessing.active_children():
            child.join()


@contextmanager
def empty_cache(watched=True):
    """Yields the seconds taken, and if `watched` the peaks of resident memory and of the cache's size, in GB."""
    peak, done = SimpleNamespace(memory=0.0, disk=0.0, seconds=0.0), threading.Event()

    def watch(folder):
        for tick in range(watched << 30):
            peak.memory = max(peak.memory, psutil.Process().memory_info().rss / 1e9)
            if tick % 40 == 0 or done.is_set():
                with suppress(FileNotFoundError):  # files come and go
                    sizes = [os.stat(f"{root}/{name}").st_size for root, _, names in os.walk(folder) for name in names]  # noqa: PTH116
                    peak.disk = max(peak.disk, sum(sizes) / 1e9)
            if done.is_set():
                return
            done.wait(0.05)

    earlier = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DISSECTLIB_CACHE"] = folder
        watcher = threading.Thread(target=watch, args=[folder])
        watcher.start()
        start = time.perf_counter()
        try:
            yield peak
        finally:
            peak.seconds = time.perf_counter() - start
            done.set()
            watcher.join()
            os.environ.clear()
            os.environ.update(earlier)
