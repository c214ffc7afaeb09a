"""A run's folder: which run wrote each file in it, and the page that indexes them."""

import json
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import nbformat

from dissectlib import cache
from dissectlib.errors import InputError
from dissectlib.tables import read_text
from dissectlib.views.notebook_pages import redirect_links, write_notebook_page
from dissectlib.views.pages import write_page
from dissectlib.views.report_pictures import PICTURES
from dissectlib.workbook.notebooks import GLOSSARY

_VERSIONED = "dissectlib numba numpy pandas pillow scikit-learn scipy timm torch torchvision transformers"
_FOLDERS = ("notebooks", "tables", "figures", "results")


class Entry(NamedTuple):
    """A notebook in the index of a run, or a run in that of a sweep."""

    name: str
    link: str = ""
    problem: str = "not run"  # empty once it is done
    time: str = ""
    files: Sequence[str] = ()


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


class RunFolder:
    """run.json records the files of each notebook, so that they are replaced together and never taken for another's."""

    def __init__(self, path: Path) -> None:
        self.path, self.record = path, dict[str, Any]()
        cache.require_writable(path)
        with suppress(OSError, ValueError, KeyError, TypeError):
            if (record := json.loads((path / "run.json").read_bytes()))["versions"]["dissectlib"]:
                self.record = record
        foreign = [] if self.record else [*path.glob("run.json"), *map(Path, self.files())]
        page = path / "index.html"
        foreign += [page] if page.exists() and b"<title>dissectlib: " not in page.read_bytes() else []
        if foreign:
            raise InputError(
                f"{path / foreign[0]} was not written by a run, and is left as it is. Choose another --out."
            )

    def files(self) -> dict[str, int]:
        """The time at which each output was written, by its path in the folder. A report's pictures count as one."""
        found = []
        for top, folders, names in (step for name in _FOLDERS for step in os.walk(self.path / name)):
            if PICTURES in folders:
                folders.remove(PICTURES)
                names.append(PICTURES)
            found += [Path(top, name) for name in names]
        return {path.relative_to(self.path).as_posix(): path.stat().st_mtime_ns for path in sorted(found)}

    def remove(self, names: list[str]) -> None:
        for name in set(names) & set(self.files()):
            cache.remove(self.path / name)

    def write(
        self, heading: str, entries: Sequence[Entry], *, problem: str = "", comparison: dict[str, Any] | None = None
    ) -> None:
        """Write run.json and the index, which shows these entries as this run's, and all else as earlier."""
        versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _VERSIONED.split()}
        self.record |= {"time": datetime.now(UTC).isoformat(timespec="seconds"), "versions": versions}
        with cache.atomic(self.path / "run.json") as draft:
            draft.write_text(json.dumps(self.record, indent=1), encoding="utf-8")
        linked = {entry.link for entry in entries}
        earlier = [entry for stem in self.record.get("notebooks", {}) if (entry := self.entry(stem)).link not in linked]
        present = self.files()

        def existing(entry: Entry) -> Entry:
            files = [name for name in entry.files if name in present]
            return entry._replace(link=entry.link * (self.path / entry.link).is_file(), files=files)

        entries, earlier = list(map(existing, entries)), list(map(existing, earlier))
        pages = {Path(entry.link).stem for entry in entries if entry.link} | {Path(GLOSSARY).stem}
        for page in self.path.glob("notebooks/*.html"):
            redirect_links(page, {name for name in pages if f"notebooks/{name}.html" in present})
        values = {"title": f"dissectlib: {self.path.name}", "heading": heading, "time": now(), "problem": problem}
        write_page(
            self.path / "index.html",
            "index.html",
            entries=entries,
            earlier=earlier,
            report=any("results/report.html" in entry.files for entry in entries),
            comparison=comparison,
            gathered=self.record.get("gathered", []),
            **values,
        )

    def entry(self, stem: str) -> Entry:
        """What the record says of a notebook."""
        known = self.record["notebooks"][stem]
        facts = known.get("problem", ""), known.get("started", ""), known.get("files", [])
        return Entry(known["title"], f"notebooks/{stem}.html", *facts)

    def write_glossary(self, source: Path) -> None:
        if source.is_file():
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(read_text(source))])
            write_notebook_page(notebook, self.path / "notebooks" / f"{source.stem}.html", "Glossary")
