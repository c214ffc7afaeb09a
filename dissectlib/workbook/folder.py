"""A run's folder: which notebook wrote each file in it, and the page that indexes them."""

import json
import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from dissectlib import outputs
from dissectlib.views.pages import redirected, write_page

_VERSIONED = "dissectlib numba numpy pandas pillow scikit-learn scipy timm torch torchvision transformers"
REPORT = "results/report.html"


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
    """A folder in which the notebooks with these `stems` may run. Its record, run.json, lists the files of each."""

    def __init__(self, path: Path, stems: Sequence[str]) -> None:
        # The tables of a first run have no known names yet, so their folders must be empty.
        outputs.check(path, "run", ["index.html", "run.json", *["tables/*", "figures/*"] * (not outputs.listed(path))])
        self.path = path
        self.record = json.loads((path / "run.json").read_bytes()) if (path / "run.json").exists() else {}
        for name in (name for stem in stems for name in self._files_of(stem)):
            if name.endswith(outputs.MANIFEST):  # a folder of its own, such as the report's
                outputs.check((path / name).parent, "")
            elif name in outputs.listed(path) or name.startswith("notebooks/"):
                outputs.require_ours(path, [name])

    def writing(self, owner: str = "run") -> AbstractContextManager[Path]:
        return outputs.writing(self.path, owner, keep=True)

    def files(self, number: str) -> dict[str, int]:
        """When each file that may be this notebook's was written, by its path. Another notebook may be running too."""
        patterns = "tables/*", "figures/*", REPORT, f"*/**/{outputs.MANIFEST}"
        with outputs.lock(self.path):
            found = sorted(path for pattern in patterns for path in self.path.glob(pattern))
            others = {*outputs.owned(self.path, "notebook")} - {*outputs.owned(self.path, f"notebook/{number}")}
            times = {path.relative_to(self.path).as_posix(): path.stat().st_mtime_ns for path in found}
        return {name: time for name, time in times.items() if name not in others}

    def _files_of(self, stem: str) -> list[str]:
        known = self.record.get("notebooks", {}).get(stem, {})
        return [f"notebooks/{stem}.ipynb", f"notebooks/{stem}.html", *known.get("files", [])]

    def remove(self, stem: str) -> None:
        """Remove what a notebook wrote in an earlier run. Studies stay, since raters' answers need their keys."""
        outputs.remove(self.path, stem, self._files_of(stem))
        if REPORT in self._files_of(stem):
            outputs.remove((self.path / REPORT).parent, "report")

    def clear(self) -> None:
        """Remove the whole run, and its folder if that leaves it empty."""
        for stem in self.record.get("notebooks", {}):
            self.remove(stem)
        outputs.remove(self.path, "")
        for folder in ((self.path / REPORT).parent, self.path):
            with suppress(OSError):
                folder.rmdir()

    def write(self, heading: str, entries: Sequence[Entry], *, problem: str = "", **comparison: Any) -> None:
        """Write run.json and the index, which shows these entries as this run's, and all else as earlier."""
        versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _VERSIONED.split()}
        self.record |= {"time": datetime.now(UTC).isoformat(timespec="seconds"), "versions": versions}

        def existing(entry: Entry) -> Entry:
            files = [name for name in entry.files if (self.path / name).exists()]
            return entry._replace(link=entry.link * (self.path / entry.link).is_file(), files=files)

        linked = {entry.link for entry in entries}
        earlier = [entry for entry in map(self.entry, self.record.get("notebooks", {})) if entry.link not in linked]
        lists = {"entries": list(map(existing, entries)), "earlier": list(map(existing, earlier))}
        pages = [name for name in outputs.owned(self.path, "run") if name.startswith("notebooks/")]
        shown = {Path(name).stem for name in pages if name in {*linked, "notebooks/glossary.html"}}
        with self.writing() as draft:
            (draft / "notebooks").mkdir()
            for name in (name for name in pages if (self.path / name).exists()):
                (draft / name).write_text(redirected((self.path / name).read_text("utf-8"), shown), encoding="utf-8")
            (draft / "run.json").write_text(json.dumps(self.record, indent=1), encoding="utf-8")
            words = {"title": f"dissectlib: {self.path.name}", "heading": heading, "time": now(), "problem": problem}
            write_page(draft / "index.html", "index.html", comparison=comparison, **lists, **words)

    def entry(self, stem: str) -> Entry:
        """What the record says of a notebook."""
        known = self.record["notebooks"][stem]
        facts = known.get("problem", ""), known.get("started", ""), known.get("files", [])
        return Entry(known["title"], f"notebooks/{stem}.html", *facts)
