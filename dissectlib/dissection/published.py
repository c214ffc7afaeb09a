"""Figures from Bau, Zhou, Khosla, Oliva and Torralba (2017) and the results that they released."""

from pathlib import Path

import pandas as pd

from dissectlib.errors import InputError

_TABLES = Path(__file__).with_name("figures")


def published(table: str) -> pd.DataFrame:
    """The authors' figures: "counts" by network, Broden's "statistics" and "pixels", or the "raters" of Table 3."""
    if table not in (names := sorted(path.stem for path in _TABLES.glob("*.csv"))):
        raise InputError(f"There is no published table {table!r}. There are: {', '.join(names)}.")
    return pd.read_csv(_TABLES / f"{table}.csv")
