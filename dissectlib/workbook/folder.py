"""A run's folder: which run wrote each file in it, and the page that indexes them."""

import json
import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from dissectlib import cache
from dissectlib.errors import InputError
from dissectlib.views.pages import write_page

_VERSIONED = "dissectlib numba numpy pandas pillow scikit-learn scipy timm torch torchvision transformers"
_FOLDERS = ("notebooks", "tables", "figures", "results")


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
        """The time at which each output was written, by its path in the folder."""
        found = (path for name in _FOLDERS for path in (self.path / name).rglob("*") if path.is_file())
        return {path.relative_to(self.path).as_posix(): path.stat().st_mtime_ns for path in sorted(found)}

    def remove(self, names: list[str]) -> None:
        for name in set(names) & set(self.files()):
            (self.path / name).unlink()

    def write(
        self, heading: str, entries: list[tuple[str, str, str]], files: list[str], comparison: Any = None
    ) -> None:
        """Write run.json and the index, which shows these entries and files as this run's."""
        versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _VERSIONED.split()}
        self.record |= {"time": datetime.now(UTC).isoformat(timespec="seconds"), "versions": versions}
        with cache.atomic(self.path / "run.json") as draft:
            draft.write_text(json.dumps(self.record, indent=1), encoding="utf-8")
        shown = {kind: [name for name in files if name.startswith(f"{kind}/")] for kind in ("tables", "figures")}
        linked = {link for _, link, _ in entries}
        known = self.record.get("notebooks", {}).items()
        earlier = [(each["title"], link) for name, each in known if (link := f"notebooks/{name}.html") not in linked]
        entries = [(name, link * (self.path / link).is_file(), problem) for name, link, problem in entries]
        page = {"title": f"dissectlib: {self.path.name}", "heading": heading, "entries": entries, "earlier": earlier}
        report = "results/report.html" * ("results/report.html" in files)
        write_page(self.path / "index.html", "index.html", report=report, comparison=comparison, **page, **shown)
