"""Time and memory of whole notebooks, run as `make run` runs them."""

import json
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

from benchmarks.measuring import empty_cache, real_or_demo


def _run(*arguments):
    """A line for each notebook's kernel, and one for the whole run from an empty cache."""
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
                        born, _, memory = kernels.get(child.pid, (now, now, 0))
                        kernels[child.pid] = born, now, max(memory, child.memory_info().rss / 1e9)
            if not report and Path(out, "results", "report.html").exists():
                report = now
            time.sleep(0.05)
        if runner.returncode:
            raise subprocess.CalledProcessError(runner.returncode, command)
        names = json.loads(Path(out, "run.json").read_bytes())["notebooks"]  # in the order in which they ran
    lines = [
        f"{name}: {end - born:.0f} s, {memory:.2f} GB"
        for name, (born, end, memory) in zip(names, kernels.values(), strict=True)
    ]
    lines.append(f"report after {report:.0f} s, all after {whole.seconds:.0f} s; cache at most {whole.disk:.2f} GB")
    return "".join(f"\n  {line}" for line in lines)


def notebooks():
    return "the defaults (targets: the report after 120 s, all after 1,200)" + _run()


def crowded():
    with tempfile.TemporaryDirectory() as folder:
        data = shutil.copytree(real_or_demo("broden-mini").folder, Path(folder, "set"), copy_function=shutil.copyfile)
        index = pd.read_csv(data / "index.csv", dtype=str)
        index.iloc[np.arange(30_000) % len(index)].to_csv(data / "index.csv", index=False)
        return "30,000 images (target 3 GB)" + _run("--only", "02", "03", "05", "-p", "data", str(data))


ALL = {function.__name__: function for function in (notebooks, crowded)}
