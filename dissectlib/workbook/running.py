"""Running the notebooks of a plan, once or for each value of a sweep."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from dissectlib import cache
from dissectlib.errors import EncoderUnavailable, InputError, RunFailed
from dissectlib.tables import guard
from dissectlib.workbook import needs
from dissectlib.workbook.executing import execute
from dissectlib.workbook.folder import RunFolder
from dissectlib.workbook.presets import Job, Variant

_COMPARED = ("layer", "units", "detector_units", "unique_detectors")


def run(variants: Sequence[Variant], out: Path, say: Callable[[str], object]) -> None:
    if (out / "notebooks").is_dir() and (out / "notebooks").samefile(variants[0].jobs[0].notebook.path.parent):
        raise InputError(f"{out} is the workbook itself, whose notebooks a run would replace. Choose another --out.")
    folder = RunFolder(out)
    folder.remove(folder.record.pop("gathered", []))
    folder.record.pop("runs", None)
    if not variants[0].swept:
        _run_jobs(variants[0].jobs, folder, say)
        return
    inner = [RunFolder(out / f"{number:02}") for number in range(1, len(variants) + 1)]
    names = [", ".join(f"{key} = {value}" for key, value in variant.swept.items()) for variant in variants]
    problems, tables = ["not run"] * len(variants), dict[str, pd.DataFrame]()

    def write() -> None:
        runs = list(zip(inner, variants, names, problems, strict=True))
        folder.record["runs"] = [{"folder": f.path.name, **each.swept, "problem": p} for f, each, _, p in runs]
        folder.record["gathered"] = list(tables)
        entries = [(name, f"{f.path.name}/index.html" * (p != "not run"), p) for f, _, name, p in runs]
        counts, shown = tables.get("tables/detectors.csv"), [*variants[0].swept, *_COMPARED]
        folder.write("Runs", entries, list(tables), None if counts is None else counts.filter(shown).to_dict("split"))

    write()
    for place, variant in enumerate(variants):
        say(f"Run {place + 1} of {len(variants)}: {names[place]}")
        try:
            _gather(tables, variant, inner[place].path, _run_jobs(variant.jobs, inner[place], say))
            problems[place] = ""
        except (InputError, RunFailed) as error:
            problems[place] = str(error)
            say(f"  failed: {error}")
        for name, table in tables.items():
            with cache.atomic(out / name) as draft:
                table.to_csv(draft, index=False, lineterminator="\n")
        write()
    if failed := [name for name, problem in zip(names, problems, strict=True) if problem]:
        raise RunFailed(f"{len(failed)} of {len(variants)} runs failed ({'; '.join(failed)}). See {out / 'index.html'}")


def _gather(tables: dict[str, pd.DataFrame], variant: Variant, folder: Path, files: list[str]) -> None:
    """Add the tables that one run wrote to those of the sweep, with a column for each swept parameter."""
    for file in (file for file in files if file.startswith("tables/") and file.endswith(".csv")):
        table = pd.read_csv(folder / file, dtype=str, keep_default_na=False)  # as written, guards and all
        for name, value in reversed(variant.swept.items()):
            text = guard(value if isinstance(value, str) else " ".join(value))
            table.insert(0, f"swept_{name}" if name in table else name, text)
        tables[file] = pd.concat([tables[file], table]) if file in tables else table


def _run_jobs(jobs: Sequence[Job], folder: RunFolder, say: Callable[[str], object]) -> list[str]:
    """Returns the files that the notebooks wrote."""
    known = folder.record.setdefault("notebooks", {})
    problems = dict.fromkeys((job.notebook.path.stem for job in jobs), "not run")
    written: list[str] = []

    def write() -> None:
        states = zip(jobs, problems.items(), strict=True)
        entries = [(j.notebook.title, f"notebooks/{stem}.html" * (p != "not run"), p) for j, (stem, p) in states]
        folder.write("Notebooks", entries, written)

    write()
    needs.check(jobs)
    cache.make_folder(folder.path / "notebooks")
    for job in jobs:
        stem = job.notebook.path.stem
        folder.remove(known.get(stem, {}).get("files", []))
        known[stem] = {"title": job.notebook.title, "parameters": job.notebook.defaults | job.parameters}
        problems[stem] = known[stem]["problem"] = "interrupted"  # which stays there if this process is killed
        write()
        before = folder.files()
        try:
            say(f"{job.notebook.title} …")
            execute(job, folder.path)
            problems[stem] = ""
        except EncoderUnavailable as error:
            problems[stem] = f"skipped: {error}"
            if len(jobs) == 1:
                raise
            say(f"  {problems[stem]}")
        except (InputError, RunFailed) as error:
            problems[stem] = str(error)
            raise
        finally:
            new = [name for name, time in folder.files().items() if before.get(name) != time]
            known[stem] |= {"problem": problems[stem], "files": new}
            written += [name for name in new if name not in written]
            write()
        if "results/report.html" in new:
            say(f"The report is ready: {folder.path / 'results' / 'report.html'}")
    return written
