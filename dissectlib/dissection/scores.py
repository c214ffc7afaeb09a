"""Counting detectors, the same way for our results and for NetDissect's files."""

from abc import ABC, abstractmethod

import pandas as pd

from dissectlib.errors import InputError

CUT = 0.04
RULES = ("per_category", "top_label")


class Scores(ABC):
    categories: tuple[str, ...]

    @property
    @abstractmethod
    def units(self) -> pd.DataFrame:
        """By unit: its best concept (label), that concept's category, and their IoU."""

    @abstractmethod
    def _best_by_category(self) -> pd.DataFrame:
        """A row for each unit and category: unit, category, label, iou."""

    def detectors(self, *, cut: float = CUT, rule: str = "per_category") -> pd.DataFrame:
        """The (unit, category, label, iou) above the cut, best first.

        By the paper's rule, "per_category", a unit is listed once for each category in which its best concept passes.
        By "top_label" it is listed once, with its best concept of all.
        """
        if rule not in RULES:
            raise InputError(f"rule is {rule!r}, but must be {' or '.join(map(repr, RULES))}.")
        check_cut(cut)
        table = self._best_by_category() if rule == "per_category" else self.units.reset_index()
        table = table.loc[(table["iou"] > cut) & table["label"].notna(), ["unit", "category", "label", "iou"]]
        return table.sort_values(["iou", "unit"], ascending=[False, True]).reset_index(drop=True)

    def unique_detectors(self, *, cut: float = CUT, rule: str = "per_category") -> pd.Series:
        """For every category, the number of distinct concepts that have a detector."""
        counts = self.detectors(cut=cut, rule=rule).groupby("category")["label"].nunique()
        return counts.reindex(pd.Index(self.categories, name="category"), fill_value=0).rename("unique_detectors")

    def summary(self, *, cut: float = CUT, rule: str = "per_category") -> pd.Series:
        """The counts that experiments compare: units, detector units, unique detectors, and those by category."""
        unique = self.unique_detectors(cut=cut, rule=rule)
        detector_units = len(self.detectors(cut=cut, rule="top_label"))
        totals = {"units": len(self.units), "detector_units": detector_units, "unique_detectors": unique.sum()}
        return pd.Series(totals | {f"unique_{category}": count for category, count in unique.items()}, dtype="int64")


def check_cut(cut: float) -> None:
    if not 0 <= cut < 1:
        raise InputError(f"cut is {cut}, but it is an IoU from 0 to 1, such as {CUT}.")
