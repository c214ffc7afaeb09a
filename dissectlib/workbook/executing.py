"""Executing one notebook, and writing its page."""

import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import nbformat

from dissectlib import cache
from dissectlib.errors import EncoderUnavailable, InputError, RunFailed
from dissectlib.views.notebook_pages import write_notebook_page
from dissectlib.workbook.folder import RunFolder
from dissectlib.workbook.notebooks import normalise
from dissectlib.workbook.presets import Job


def execute(job: Job, folder: RunFolder, started: str) -> None:
    from nbclient.exceptions import DeadKernelError
    from papermill import PapermillExecutionError

    # Progress bars of the kernel reach a terminal as text.
    os.environ.setdefault("DISSECTLIB_PROGRESS", "text" if sys.stderr.isatty() else "0")
    # Or glibc would hand each batch's memory back to the system, and wait for it to be cleared again.
    for name in ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"):
        os.environ.setdefault(name, str(1 << 28))
    for noisy in ("papermill", "traitlets"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
    name, note = f"notebooks/{job.notebook.path.stem}", f"Started {started}, and not finished"
    source = nbformat.read(job.notebook.path, 4)
    for cell in (cell for cell in source.cells if cell.cell_type == "code"):
        cell.outputs = []  # or a kernel that fails to start would leave the stored outputs as this run's
    with cache.scratch() as scratch:
        nbformat.write(source, target := scratch / job.notebook.path.name)
        try:
            _interruptibly(
                target, job.parameters | ({"out": str(folder.path)} if "out" in job.notebook.defaults else {})
            )
            note = f"Run {started}"
        except PapermillExecutionError as error:
            if kind := {each.__name__: each for each in (InputError, EncoderUnavailable)}.get(error.ename):
                raise kind(error.evalue) from None
            cause = error.evalue.strip().partition("\n")[0]
            raise RunFailed(
                f"{target.name} failed with {error.ename}: {cause}. See {folder.path / name}.html"
            ) from None
        except DeadKernelError:
            raise RunFailed(f"The kernel of {target.name} died, perhaps for lack of memory. Try a limit.") from None
        finally:
            if target.stat().st_size:  # a full disk leaves it empty, and has its own message
                normalise(notebook := nbformat.read(target, 4))
                with folder.writing() as draft:
                    write_notebook_page(notebook, draft / f"{name}.html", job.notebook.title, note)
                with folder.writing(job.notebook.path.stem) as draft:
                    nbformat.write(notebook, cache.make_folder(draft / "notebooks") / target.name)


def _interruptibly(target: Path, parameters: dict[str, Any]) -> None:
    """Run papermill on a thread. On the main one it takes Ctrl-C for itself, and ends in a traceback."""
    import papermill
    from jupyter_client.manager import AsyncKernelManager

    managers: list[Any] = []

    class Manager(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            managers.append(self)

    # papermill fills `{name}` into paths, so a brace in the user's own must be doubled.
    path = str(target).replace("{", "{{").replace("}", "}}")
    options: dict[str, Any] = {"extra_arguments": ["--IPKernelApp.log_level=CRITICAL"], "stderr_file": sys.stderr}
    options |= {"kernel_name": "python3", "progress_bar": False, "kernel_manager_class": Manager}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(papermill.execute_notebook, path, path, parameters, **options)
        try:
            running.result()
        finally:
            while not wait([running], 0.1).done:
                for manager in managers:
                    if process := getattr(manager.provisioner, "process", None):
                        process.kill()
