"""Figures from Bau, Zhou, Khosla, Oliva and Torralba (2017) and the results that they released."""

from pathlib import Path

import pandas as pd

from dissectlib.errors import InputError

_TABLES = Path(__file__).with_name("figures")


def published(table: str) -> pd.DataFrame:
    """Give figures that the authors of Network Dissection published, to set beside your own.

    Args:
        table: "counts" for the detectors of each network, "statistics" or "pixels" for Broden's concepts, or "raters"
            for the human evaluation of their Table 3.
    """
    if table not in (names := sorted(path.stem for path in _TABLES.glob("*.csv"))):
        raise InputError(f"There is no published table {table!r}. There are: {', '.join(names)}.")
    return pd.read_csv(_TABLES / f"{table}.csv")
