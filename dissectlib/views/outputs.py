"""Where a notebook puts its tables and figures."""

import os
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from dissectlib import cache
from dissectlib.tables import write_table
from dissectlib.views.charts import CATEGORY_COLORS, DRAWN_FROM
from dissectlib.views.pictures import jpeg


class Outputs:
    """The folder for a notebook's tables and figures. Making one also sets the style of the charts.

    Args:
        out: The folder. If empty, it is the variable DISSECTLIB_OUT, or else runs/workbook.
    """

    def __init__(self, out: str | Path = "") -> None:
        import seaborn

        self.folder = cache.make_folder(Path(out or os.environ.get("DISSECTLIB_OUT") or "runs/workbook").absolute())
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
        rounded = table.round(6)
        write_table(rounded, cache.make_folder(self.folder / "tables") / f"{name}.csv", index=any(table.index.names))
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

        folder = cache.make_folder(self.folder / "figures")
        if isinstance(figure, Figure):
            content = write_chart(figure, folder, name, table)
        else:
            (folder / f"{name}.jpg").write_bytes(content := jpeg(figure))
        display.display(display.Image(content, alt=name.replace("_", " ")))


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
        write_table(table.round(6), folder / f"{name}.csv", index=any(table.index.names))
    return png.read_bytes()
