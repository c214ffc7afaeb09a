"""Where a notebook puts its tables and figures."""

import io
import os
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from dissectlib import cache
from dissectlib.tables import write_table
from dissectlib.views.charts import CATEGORY_COLORS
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

    def figure(self, figure: Figure | Image.Image, name: str) -> None:
        """Show a figure, and write it to figures/NAME.png or figures/NAME.jpg.

        Args:
            figure: A Matplotlib chart, or a gallery as a Pillow image.
            name: The file's name, without its ending.
        """
        from IPython import display
        from matplotlib import pyplot

        if isinstance(figure, Figure):
            figure.savefig(file := io.BytesIO(), format="png", dpi=100, metadata={"Software": None})
            pyplot.close(figure)
            suffix, content = "png", file.getvalue()
        else:
            suffix, content = "jpg", jpeg(figure)
        (cache.make_folder(self.folder / "figures") / f"{name}.{suffix}").write_bytes(content)
        display.display(display.Image(content, alt=name.replace("_", " ")))
