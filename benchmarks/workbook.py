"""Time and memory of whole notebooks, run as `make run` runs them."""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import dissectlib as dl
from benchmarks.measuring import empty_cache, isolated, real_or_demo
from benchmarks.targets import bare_seconds


def _run(*arguments):
    """Lines on each notebook's kernel and on the whole run from an empty cache; its seconds; those until the report."""
    kernels = {}
    with tempfile.TemporaryDirectory() as out, empty_cache() as whole:
        start, report = time.perf_counter(), 0.0
        command = [sys.executable, "-m", "dissectlib", "run", "--out", out, *arguments]
        runner = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while runner.poll() is None:
            now = time.perf_counter() - start
            with suppress(psutil.Error):  # kernels come and go
                for child in runner.children():
                    if "ipykernel_launcher" in child.cmdline():
                        born, _, memory = kernels.get(
                            name := Path(child.environ()["JPY_SESSION_NAME"]).stem, (now, now, 0)
                        )
                        kernels[name] = born, now, max(memory, child.memory_info().rss / 1e9)
            if not report and Path(out, "results", "report.html").exists():
                report = now
            time.sleep(0.05)
        if runner.returncode:
            raise subprocess.CalledProcessError(runner.returncode, command)
    lines = [f"{name}: {end - born:.0f} s, {memory:.2f} GB" for name, (born, end, memory) in sorted(kernels.items())]
    lines.append(f"report after {report:.0f} s, all after {whole.seconds:.0f} s; cache at most {whole.disk:.2f} GB")
    return "".join(f"\n  {line}" for line in lines), whole.seconds, report


def notebooks():
    subprocess.run([sys.executable, "-m", "dissectlib", "download"], stdout=subprocess.DEVNULL, check=True)
    concepts = real_or_demo("broden-mini")
    before = isolated(_bare)
    lines, whole, report = _run()
    # Shared machines drift, so the pass is timed on both sides. The demo stands for as many images as broden-mini has.
    bare = (before + isolated(_bare)) / 2 * 2_998 / len(concepts)
    return (
        f"{whole / bare:.1f} bare passes of {bare:.0f} s (target 8), "
        f"and the first report after {report / bare:.2f} (target 1){lines}"
    )


def _bare():
    return bare_seconds(dl.load_network(), real_or_demo("broden-mini"))[0]


def crowded():
    with tempfile.TemporaryDirectory() as folder:
        data = shutil.copytree(real_or_demo("broden-mini").folder, Path(folder, "set"), copy_function=shutil.copyfile)
        index = pd.read_csv(data / "index.csv", dtype=str)
        index.iloc[np.arange(30_000) % len(index)].to_csv(data / "index.csv", index=False)
        return "30,000 images (target 3 GB)" + _run("--only", "02", "03", "05", "-p", "data", str(data))[0]


ALL = {function.__name__: function for function in (notebooks, crowded)}
