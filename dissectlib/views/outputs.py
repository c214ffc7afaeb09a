"""Where a notebook puts its tables and figures."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from dissectlib import cache, outputs
from dissectlib.tables import write_table
from dissectlib.views.charts import CATEGORY_COLORS, DRAWN_FROM
from dissectlib.views.pictures import jpeg

_DIGITS = 7  # significant ones, so that a small q-value does not become 0


class Outputs:
    """The folder for a notebook's tables and figures. Making one also sets the style of the charts.

    A file there is replaced only if dissectlib wrote it, and it has not been changed since.

    Args:
        out: The folder. If empty, it is the variable DISSECTLIB_OUT, or else runs/workbook.
        notebook: A name for the notebook. The tables and figures of its earlier run then go when it first writes.
    """

    def __init__(self, out: str | Path = "", *, notebook: str = "") -> None:
        import seaborn

        self.folder = cache.make_folder(Path(out or os.environ.get("DISSECTLIB_OUT") or "runs/workbook").absolute())
        self._owner, self._has_earlier = f"notebook {notebook}", bool(notebook)
        if notebook:  # in a folder with no manifest, all that lies there is someone else's
            outputs.check(self.folder, self._owner, ["tables/*", "figures/*"] * (not outputs.listed(self.folder)))
        style = {
            "axes.spines.top": False,
            "axes.spines.right": False,
            "grid.color": "#e8ebee",
            "axes.titlelocation": "left",
        }
        palette = [CATEGORY_COLORS[name] for name in ("object", "texture", "scene", "material", "part", "color")]
        seaborn.set_theme(
            "notebook", "whitegrid", palette, "DejaVu Sans", 0.85, rc=style | {"figure.constrained_layout.use": True}
        )

    def table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """Write a table to tables/NAME.csv, and return it rounded for showing.

        Args:
            table: The table. Its index is written too if it has a name.
            name: The file's name, without its ending.
        """
        with self._writing("tables", name) as draft:
            write_table(table, draft / f"{name}.csv", index=any(table.index.names), digits=_DIGITS)
        return table.round(3)

    def figure(self, figure: Figure | Image.Image, name: str, *, table: pd.DataFrame | None = None) -> None:
        """Show a figure, and write it into figures/.

        A gallery becomes NAME.jpg. A chart becomes NAME.png, and NAME.svg and NAME.pdf with text that can be edited.

        Args:
            figure: A Matplotlib chart, or a gallery as a Pillow image.
            name: The files' name, without an ending.
            table: The numbers that a chart shows, for NAME.csv. The library's own charts bring theirs.
        """
        from IPython import display

        with self._writing("figures", name) as draft:
            if isinstance(figure, Figure):
                content = write_chart(figure, draft, name, table)
            else:
                (draft / f"{name}.jpg").write_bytes(content := jpeg(figure))
        display.display(display.Image(content, alt=name.replace("_", " ")))

    def files(self, name: str) -> AbstractContextManager[Path]:
        """Write any other files: `with outputs.files(name) as draft` gives an empty folder to put them in.

        At the end of the block they move into the subfolder, in place of those that were written there last time.

        Args:
            name: The subfolder's path within the notebook's folder.
        """
        return outputs.writing(self.folder / name, "files")

    @contextmanager
    def _writing(self, kind: str, name: str) -> Iterator[Path]:
        earlier = outputs.owned(self.folder, self._owner) if self._has_earlier else []
        with outputs.writing(self.folder, f"{self._owner}/{kind}/{name}", stale=earlier) as draft:
            yield cache.make_folder(draft / kind)
        self._has_earlier = False


def write_chart(figure: Figure, folder: Path, name: str, table: pd.DataFrame | None = None) -> bytes:
    """Write a chart in its three forms, beside its table. Returns the PNG."""
    from matplotlib import pyplot

    figure.savefig(png := folder / f"{name}.png", dpi=100, metadata={"Software": None})
    figure.set_layout_engine("none")  # the layout is settled, and finding it takes most of the time
    with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": name}):
        figure.savefig(folder / f"{name}.svg", metadata={"Date": None})
        figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
    pyplot.close(figure)
    if (table := DRAWN_FROM.get(figure) if table is None else table) is not None:
        write_table(table, folder / f"{name}.csv", index=any(table.index.names), digits=_DIGITS)
    return png.read_bytes()
