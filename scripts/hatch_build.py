"""Put the workbook into the wheel, by pattern, so that a user's own data sets in data/ stay out."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Workbook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            return
        root = Path(self.root)
        patterns = ["notebooks/*.ipynb", "notebooks/glossary.md", "data/*.yaml", "data/recipes/*.yaml"]
        patterns += ["docs/*.md", "docs/figures/*.png"]
        for path in (path for pattern in patterns for path in root.glob(pattern)):
            build_data["force_include"][str(path)] = f"dissectlib/packaged/{path.relative_to(root).as_posix()}"
