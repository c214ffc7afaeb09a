"""Running the notebooks of a plan, once or for each value of a sweep."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from dissectlib import cache, outputs
from dissectlib.errors import EncoderUnavailable, InputError, RunFailed
from dissectlib.views.pages import write_notebook_page
from dissectlib.workbook.folder import REPORT, Entry, Gathered, RunFolder, now
from dissectlib.workbook.notebooks import normalise
from dissectlib.workbook.presets import Job, Variant, check_needs

# glibc would otherwise hand each batch's memory back to the system, and wait for it to be cleared again.
_ENVIRONMENT = dict.fromkeys(["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"], str(1 << 28))
# The index says this before the work starts, since a process that is killed can say nothing afterwards.
_UNFINISHED = "not finished: it is still running, or was interrupted"
_REPORTING = "03_iou_labeling"  # runs first, so that its report can be read while the others run


class Kernels:
    """Runs notebooks, and can stop them. Call it on a thread: on the main one, papermill takes Ctrl-C for itself."""

    def __init__(self, folder: RunFolder, *, share_cores: bool) -> None:
        self.folder, self.stopped, self._managers = folder, False, list[Any]()
        # Threads that wait must then sleep, or they take the other notebook's core.
        self._environment = _ENVIRONMENT | ({"OMP_WAIT_POLICY": "PASSIVE"} if share_cores else {})
        for noisy in ("papermill", "traitlets"):
            logging.getLogger(noisy).setLevel(logging.CRITICAL)

    def stop(self) -> None:
        self.stopped = True
        for manager in self._managers:
            if process := getattr(manager.provisioner, "process", None):
                process.kill()

    def execute(self, job: Job, started: str) -> None:
        name, note = f"notebooks/{job.notebook.path.stem}", f"Started {started}, and not finished"
        source = nbformat.read(job.notebook.path, 4)
        for cell in (cell for cell in source.cells if cell.cell_type == "code"):
            cell.outputs = []  # or a kernel that fails to start would leave the stored outputs as this run's
        with cache.scratch() as scratch:
            nbformat.write(source, target := scratch / job.notebook.path.name)
            try:
                self._papermill(job, str(target))
                note = f"Run {started}"
            except papermill.PapermillExecutionError as error:
                if kind := {each.__name__: each for each in (InputError, EncoderUnavailable)}.get(error.ename):
                    raise kind(error.evalue) from None
                cause, page = error.evalue.strip().partition("\n")[0], self.folder.path / f"{name}.html"
                raise RunFailed(f"{target.name} failed with {error.ename}: {cause}. See {page}") from None
            except DeadKernelError:
                raise RunFailed(f"The kernel of {target.name} died, perhaps for lack of memory. Try a limit.") from None
            finally:
                if target.stat().st_size:  # a full disk leaves it empty, and has its own message
                    normalise(notebook := nbformat.read(target, 4))
                    with self.folder.writing() as draft:
                        write_notebook_page(notebook, draft / f"{name}.html", job.notebook.title, note)
                    with self.folder.writing(job.notebook.path.stem) as draft:
                        nbformat.write(notebook, cache.make_folder(draft / "notebooks") / target.name)

    def _papermill(self, job: Job, path: str) -> None:
        # A kernel's progress bars reach a terminal as text, which has room for those of only one.
        bars = {"DISSECTLIB_PROGRESS": "text" if sys.stderr.isatty() and not job.is_beside else "0"}
        variables, managers = self._environment | bars | os.environ | {"JPY_SESSION_NAME": path}, self._managers

        class Manager(AsyncKernelManager):
            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                managers.append(self)
                await super().start_kernel(**options | {"env": variables})

        path = path.replace("{", "{{").replace("}", "}}")  # papermill fills `{name}` into paths
        parameters = job.parameters | ({"out": str(self.folder.path)} if "out" in job.notebook.defaults else {})
        options: dict[str, Any] = {"extra_arguments": ["--IPKernelApp.log_level=CRITICAL"], "stderr_file": sys.stderr}
        options |= {"kernel_name": "python3", "progress_bar": False, "kernel_manager_class": Manager}
        papermill.execute_notebook(path, path, parameters, **options)


def run(variants: Sequence[Variant], out: Path, say: Callable[[str], object]) -> None:
    sources = [job.notebook.path for job in variants[0].jobs]
    if (out / "notebooks").is_dir() and (out / "notebooks").samefile(sources[0].parent):
        raise InputError(f"{out} is the workbook itself, whose notebooks a run would replace. Choose another --out.")
    stems, count = [path.stem for path in sources], len(variants) * bool(variants[0].swept)
    folder = RunFolder(out, [] if count else stems)
    inner = [RunFolder(out / f"{number:02}", stems) for number in range(1, count + 1)]
    surplus = [RunFolder(out / f"{number + 1:02}", []) for number in range(count, len(folder.record.get("runs", [])))]
    for each in surplus:  # of an earlier sweep
        outputs.check(each.path, "")
        outputs.check((each.path / REPORT).parent, "report")
    outputs.remove(out, "sweep")
    for each in surplus:
        each.clear()
    folder.record.pop("runs", None)
    if count:
        _run_sweep(variants, folder, inner, say)
    else:
        _run_jobs(variants[0].jobs, folder, say)


def _run_sweep(
    variants: Sequence[Variant], folder: RunFolder, inner: Sequence[RunFolder], say: Callable[[str], object]
) -> None:
    entries = [Entry(", ".join(f"{key} = {value}" for key, value in each.swept.items())) for each in variants]
    gathered = Gathered(folder.path)

    def write() -> None:
        runs = zip(inner, variants, entries, strict=True)
        folder.record["runs"] = [{"folder": f.path.name, **each.swept, "problem": e.problem} for f, each, e in runs]
        files = outputs.owned(folder.path, "sweep")
        for earlier in folder.record.get("notebooks", {}).values():  # the sweep's tables have replaced their namesakes
            earlier["files"] = [name for name in earlier.get("files", []) if name not in files]
        folder.write("Runs", entries, **gathered.comparison)

    for place, (variant, own) in enumerate(zip(variants, inner, strict=True)):
        say(f"Run {place + 1} of {len(variants)}: {entries[place].name}")
        entries[place] = Entry(entries[place].name, f"{own.path.name}/index.html", _UNFINISHED, now())
        own.write("Notebooks", [Entry(job.notebook.title) for job in variant.jobs])
        write()
        try:
            gathered.add(variant, own.path, _run_jobs(variant.jobs, own, say))
            entries[place] = entries[place]._replace(problem="")
        except (InputError, RunFailed) as error:
            entries[place] = entries[place]._replace(problem=str(error))
            say(f"  failed: {error}")
    write()
    if failed := [entry.name for entry in entries if entry.problem]:
        index = folder.path / "index.html"
        raise RunFailed(f"{len(failed)} of {len(variants)} runs failed ({'; '.join(failed)}). See {index}")


def _run_jobs(jobs: Sequence[Job], folder: RunFolder, say: Callable[[str], object]) -> list[str]:
    """Returns the files that the notebooks wrote."""
    known = folder.record.setdefault("notebooks", {})
    entries = {job.notebook.path.stem: Entry(job.notebook.title) for job in jobs}

    kernels, recording = Kernels(folder, share_cores=len({job.is_beside for job in jobs}) > 1), threading.Lock()

    def record(stem: str, **facts: object) -> None:
        with recording:
            known[stem] = known.get(stem, {}) | facts
            entries[stem] = folder.entry(stem)
            folder.write("Notebooks", list(entries.values()))

    def run_one(job: Job) -> None:
        stem, title, problem = job.notebook.path.stem, job.notebook.title, "interrupted"
        folder.remove(stem)
        parameters, before = job.notebook.defaults | job.parameters, folder.files(job.notebook.number)
        record(stem, title=title, parameters=parameters, problem=_UNFINISHED, started=now(), files=[])
        try:
            say(f"{title} …")
            kernels.execute(job, known[stem]["started"])
            problem = ""
        except (InputError, RunFailed) as error:
            if not isinstance(error, EncoderUnavailable) or len(jobs) == 1:
                problem = problem if kernels.stopped else str(error)
                raise
            say(f"  {(problem := f'skipped: {error}')}")
        finally:
            new = [name for name, time in folder.files(job.notebook.number).items() if before.get(name) != time]
            record(stem, problem=problem, files=new)
        if REPORT in new:
            say(f"The report is ready: {folder.path / REPORT}")

    try:
        check_needs(jobs)
    except InputError as error:
        folder.write("Notebooks", list(entries.values()), problem=str(error))
        raise
    if (glossary := jobs[0].notebook.path.with_name("glossary.md")).is_file():
        cell = nbformat.v4.new_markdown_cell(glossary.read_text(encoding="utf-8"))
        with folder.writing() as draft:
            write_notebook_page(nbformat.v4.new_notebook(cells=[cell]), draft / "notebooks/glossary.html", "Glossary")
    first = [job for job in jobs if job.notebook.path.stem == _REPORTING]
    _run_lanes([first], run_one, kernels)
    lanes = [[job for job in jobs if job not in first and job.is_beside == side] for side in (False, True)]
    _run_lanes(lanes, run_one, kernels)
    return list(dict.fromkeys(name for entry in entries.values() for name in entry.files))


def _run_lanes(lanes: list[list[Job]], run_one: Callable[[Job], None], kernels: Kernels) -> None:
    """The jobs of each lane in turn, and the lanes side by side. A failure, or Ctrl-C, stops them all."""

    def in_turn(lane: list[Job]) -> None:
        for job in lane:
            if not kernels.stopped:
                run_one(job)

    with ThreadPoolExecutor(len(lanes)) as pool:
        running = [pool.submit(in_turn, lane) for lane in lanes]
        try:
            for each in as_completed(running):
                each.result()
        finally:
            while wait(running, 0.1).not_done:
                kernels.stop()
