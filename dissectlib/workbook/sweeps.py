"""The tables of a sweep's runs, gathered and compared."""

from pathlib import Path
from typing import Any

import pandas as pd

from dissectlib import cache, outputs
from dissectlib.tables import guard
from dissectlib.views.charts import plot_counts, plot_numbers, write_chart
from dissectlib.workbook.presets import Variant

_COUNTS = ["units", "detector_units", "chance_detector_units", "unique_detectors", "chance_unique_detectors"]
_MOST_ROWS = 100


class Gathered:
    """Each table that the runs wrote, with their rows one under the other and a column for each swept parameter."""

    def __init__(self, out: Path) -> None:
        self.out, self.tables, self.swept = out, dict[str, pd.DataFrame](), dict[str, list[str]]()
        self.comparison: dict[str, Any] = {}  # for the index

    def add(self, variant: Variant, folder: Path, files: list[str]) -> None:
        for file in (file for file in files if file.startswith("tables/") and file.endswith(".csv")):
            table = pd.read_csv(folder / file, dtype=str, keep_default_na=False)  # as written, guards and all
            for name, value in reversed(variant.swept.items()):
                text = guard(value if isinstance(value, str) else " ".join(value))
                table.insert(0, f"swept_{name}" if name in table else name, text)
            self.swept[file] = list(table.columns[: len(variant.swept)])
            self.tables[file] = pd.concat([self.tables[file], table]) if file in self.tables else table
        with outputs.writing(self.out, "sweep") as draft:
            for file, table in self.tables.items():
                cache.make_folder((draft / file).parent)
                table.to_csv(draft / file, index=False, lineterminator="\n")
            if filled := [name for name, table in self.tables.items() if len(table)]:
                # Counts of detectors are what most sweeps are for. Otherwise the shortest table is likely a summary.
                ranks = {x: ("unique_detectors_low" not in self.tables[x], len(self.tables[x])) for x in filled}
                self.comparison = self._compare(draft, min(filled, key=ranks.__getitem__))
        self.comparison["files"] = outputs.owned(self.out, "sweep")

    def _compare(self, draft: Path, file: str) -> dict[str, Any]:
        swept, whole = self.swept[file], len(self.tables[file])
        table = pd.read_csv(draft / file, dtype=dict.fromkeys(swept, str), nrows=_MOST_ROWS)
        caption = f"This is {file}"
        caption += f", of whose {whole:,} rows the first {_MOST_ROWS} are shown" * (whole > _MOST_ROWS)
        if has_counts := {"units", "unique_detectors_low"} <= set(table):
            keys, numbers = list(table.columns[: list(table).index("units")]), list(table.filter(_COUNTS))
            caption += ". Unique detectors are the different concepts with a detector; a line is their 90% interval"
        else:
            numbers = list(table.select_dtypes("number"))
            keys = [name for name in table if name not in numbers]
        if numbers:
            others = [name for name in keys if name not in swept and table[name].nunique() < len(table)][:2]
            names = table[swept + others].apply(lambda row: ", ".join(f"{k} {v}" for k, v in row.items()), axis=1)
            order = table.groupby(others or swept, sort=False).ngroup().argsort(stable=True)
            named = table.assign(run=names).iloc[order]
            chart = plot_counts(named, by="run") if has_counts else plot_numbers(named.set_index("run")[numbers[:4]])
            write_chart(chart, cache.make_folder(draft / "figures"), "sweep")
        return table[keys + numbers].round(4).astype(object).fillna("").to_dict("split") | {"caption": f"{caption}."}
