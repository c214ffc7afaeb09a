"""Executing the notebooks of a plan, and writing the pages that index them."""

import json
import logging
import os
import platform
import shutil
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import nbformat
import pandas as pd

from dissectlib import cache
from dissectlib.errors import InputError, RunFailed
from dissectlib.tables import guard
from dissectlib.views.pages import write_page
from dissectlib.workbook import needs
from dissectlib.workbook.notebooks import normalise
from dissectlib.workbook.presets import Job, Variant

_VERSIONED = (
    "dissectlib",
    "numba",
    "numpy",
    "pandas",
    "pillow",
    "scikit-learn",
    "scipy",
    "timm",
    "torch",
    "torchvision",
    "transformers",
)


def run(variants: Sequence[Variant], out: Path, say: Callable[[str], object]) -> None:
    if not variants[0].swept:
        _run_jobs(variants[0].jobs, out, say)
        return
    entries = []
    for number, variant in enumerate(variants, 1):
        name, problem = ", ".join(f"{key} = {value}" for key, value in variant.swept.items()), ""
        say(f"Run {number} of {len(variants)}: {name}")
        try:
            _run_jobs(variant.jobs, out / f"{number:02}", say)
        except (InputError, RunFailed) as error:
            say(f"  failed: {(problem := str(error))}")
        entries.append((name, f"{number:02}/index.html", problem))
        tables = _gather(variants, entries, out)
        counts = tables.get("detectors.csv")
        shown = [*variant.swept, "layer", "units", "detector_units", "unique_detectors"]
        comparison = None if counts is None else counts[list(dict.fromkeys(shown))].to_dict("split")
        _record(
            out,
            runs=[
                {"folder": f"{i:02}", **each.swept, "problem": e[2]}
                for i, (each, e) in enumerate(zip(variants, entries, strict=False), 1)
            ],
        )
        _index(out, "Runs", entries, comparison)
    if failed := [name for name, _, problem in entries if problem]:
        raise RunFailed(f"{len(failed)} of {len(variants)} runs failed ({'; '.join(failed)}). See {out / 'index.html'}")


def _gather(variants: Sequence[Variant], entries: list[tuple[str, str, str]], out: Path) -> dict[str, pd.DataFrame]:
    """Each table of the runs that succeeded as one, with a column for each swept parameter."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for variant, (_, link, problem) in zip(variants, entries, strict=False):
        for path in [] if problem else sorted((out / link).parent.glob("tables/*.csv")):
            table = pd.read_csv(path, dtype=str, keep_default_na=False)  # as written, guards against formulas and all
            for name, value in reversed(variant.swept.items()):
                table.insert(
                    0,
                    f"swept_{name}" if name in table else name,
                    guard(value if isinstance(value, str) else " ".join(value)),
                )
            parts.setdefault(path.name, []).append(table)
    tables = {name: pd.concat(each) for name, each in parts.items()}
    for name, table in tables.items():
        table.to_csv(cache.make_folder(out / "tables") / name, index=False, lineterminator="\n")
    return tables


def _run_jobs(jobs: Sequence[Job], out: Path, say: Callable[[str], object]) -> None:
    if cache.make_folder(out / "notebooks").samefile(jobs[0].notebook.path.parent):
        raise InputError(f"{out} is the workbook itself, whose notebooks a run would replace. Choose another --out.")
    done = _earlier(out)
    for job in jobs:
        stem, problem = job.notebook.path.stem, "interrupted"
        try:
            if job is jobs[0]:
                needs.check(jobs)
            say(f"{job.notebook.title} …")
            had_report = _modified(out / "results" / "report.html")
            _execute(job, out)
            problem = ""
            if _modified(out / "results" / "report.html") != had_report:
                say(f"The report is ready: {out / 'results' / 'report.html'}")
        except (InputError, RunFailed) as error:
            problem = str(error)
            raise
        finally:
            done[stem] = {
                "title": job.notebook.title,
                "parameters": job.notebook.defaults | job.parameters,
                "problem": problem,
            }
            _record(out, notebooks=dict(sorted(done.items())))
            _index(
                out,
                "Notebooks",
                [(e["title"], f"notebooks/{name}.html", e["problem"]) for name, e in sorted(done.items())],
            )


def _modified(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _execute(job: Job, out: Path) -> None:
    import papermill
    from nbconvert import HTMLExporter

    # Progress bars of the kernel reach a terminal as text.
    os.environ.setdefault("DISSECTLIB_PROGRESS", "text" if sys.stderr.isatty() else "0")
    for noisy in ("papermill", "traitlets"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    target = out / "notebooks" / job.notebook.path.name
    parameters = job.parameters | ({"out": str(out)} if "out" in job.notebook.defaults else {})
    shutil.copyfile(job.notebook.path, target)
    try:
        # papermill fills `{name}` into paths, so a brace in the user's own must be doubled.
        path = str(target).replace("{", "{{").replace("}", "}}")
        options = {"extra_arguments": ["--IPKernelApp.log_level=ERROR"], "stderr_file": sys.stderr}
        papermill.execute_notebook(path, path, parameters, kernel_name="python3", progress_bar=False, **options)
    except papermill.PapermillExecutionError as error:
        if error.ename == "InputError":
            raise InputError(error.evalue) from None
        cause = error.evalue.strip().partition("\n")[0]
        raise RunFailed(
            f"{job.notebook.path.name} failed with {error.ename}: {cause}. See {target.with_suffix('.html')}"
        ) from None
    finally:
        normalise(notebook := nbformat.read(target, 4))
        nbformat.write(notebook, target)
        # Without its scripts, which come from the web, the page opens offline.
        exporter = HTMLExporter(
            mathjax_url="", require_js_url="", mermaid_js_url="", exclude_input_prompt=True, exclude_output_prompt=True
        )
        page = exporter.from_notebook_node(notebook, {"metadata": {"name": job.notebook.title}})[0]
        target.with_suffix(".html").write_text(page, encoding="utf-8")


def _earlier(out: Path) -> dict[str, Any]:
    """The notebooks that other runs left in this folder, so that the index keeps them."""
    try:
        return dict(json.loads((out / "run.json").read_text(encoding="utf-8"))["notebooks"])
    except (OSError, ValueError, KeyError):
        return {}


def _record(out: Path, **content: Any) -> None:
    versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _VERSIONED}
    record = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "versions": versions} | content
    (out / "run.json").write_text(json.dumps(record, indent=1), encoding="utf-8")


def _index(out: Path, heading: str, entries: list[tuple[str, str, str]], comparison: Any = None) -> None:
    files = {kind: sorted(path.name for path in out.glob(f"{kind}/*.*")) for kind in ("tables", "figures")}
    report = "results/report.html" if (out / "results" / "report.html").exists() else ""
    page = {"title": f"dissectlib: {out.name}", "heading": heading, "entries": entries, "comparison": comparison}
    write_page(out / "index.html", "index.html", report=report, **page, **files)
