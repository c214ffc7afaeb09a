"""The Dissection: one layer's result, as plain data."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.dissection import storage
from dissectlib.dissection.counts import Counts, ratio
from dissectlib.dissection.scores import CUT, Scores
from dissectlib.errors import InputError


class Top(NamedTuple):
    """Each unit's images with the highest activation, as (unit, place)."""

    images: np.ndarray
    peaks: np.ndarray
    bits: np.ndarray  # (unit, place, byte): the unit's mask there


@dataclass(frozen=True, eq=False, repr=False)
class Dissection(Scores):
    """What each unit of one layer detects. Every statistic works without the network and the images."""

    layer: str
    categories: tuple[str, ...]
    settings: dict[str, Any]  # quantile, upsampling, sizes; and the name, origin and fingerprint of network and data
    image_names: tuple[str, ...]
    _concepts: pd.DataFrame
    _thresholds: np.ndarray
    _counts: Counts
    _top: Top

    def __repr__(self) -> str:
        counts = self.summary()
        return (
            f"{self.layer} of {self.settings['network']['name']} on {self.settings['data']['name']}: "
            f"{counts['units']:,} units, {counts['detector_units']:,} detectors, {counts['unique_detectors']} unique"
        )

    @property
    def iou(self) -> pd.DataFrame:
        """IoU, by unit and concept name."""
        columns = pd.Index(self._concepts["name"], name="concept")
        return pd.DataFrame(self._iou, pd.RangeIndex(len(self._iou), name="unit"), columns, copy=True)

    @property
    def units(self) -> pd.DataFrame:
        """By unit: label, category, iou and threshold, below the cut too. The label is missing where the IoU is 0."""
        table = self._best(np.arange(len(self._concepts))).set_index("unit")
        return table[["label", "category", "iou"]].assign(threshold=self._thresholds.astype(np.float64))

    def top_images(self, unit: int) -> pd.DataFrame:
        """The 15 images on which a unit peaks highest: image (its position), name and activation."""
        images = self._top.images[self._unit(unit)]
        names = [self.image_names[image] for image in images]
        return pd.DataFrame({"image": images, "name": names, "activation": self._top.peaks[unit]})

    def top_masks(self, unit: int) -> np.ndarray:
        """A unit's boolean masks on its top images."""
        height, width = self.settings["mask_size"]
        bits = np.unpackbits(self._top.bits[self._unit(unit)], axis=1, count=height * width, bitorder="little")
        return bits.view(bool).reshape(-1, height, width)

    def out_of_reach(self, *, cut: float = CUT) -> pd.DataFrame:
        """Concepts too large for a unit's mask to reach the cut, with a quantile at which it could.

        A mask covers about `quantile` of all pixels, so its IoU with a concept that covers the share s is at most
        quantile / s. The quantile suggested lets a unit pass if half of its mask lies on the concept.
        """
        pixels = len(self.image_names) * np.prod(self.settings["mask_size"])
        table = self._concepts[["name", "category"]].assign(share=self._totals[2] / pixels)
        table = table[table["share"] * cut > self.settings["quantile"]].rename(columns={"name": "concept"})
        table = table.assign(quantile=np.ceil(table["share"] * 2 * cut / (1 - min(cut, 0.5)) * 1000) / 1000)
        return table.sort_values("share", ascending=False).set_index("concept")

    def tally(self) -> pd.DataFrame:
        """The table of NetDissect's tally.csv, in which units count from 1."""
        intersect, activation, truth = self._totals
        table = self.units.reset_index().rename(columns={"iou": "score"})[["unit", "category", "label", "score"]]
        for place, category in enumerate(self.categories):
            if len(columns := np.flatnonzero(self._category == place)):
                best = self._best(columns)
                counts = truth[best["column"]], activation[:, place], intersect[best["unit"], best["column"]]
                names = ("label", "truth", "activation", "intersect", "iou")
                for name, values in zip(names, (best["label"], *counts, best["iou"]), strict=True):
                    table[f"{category}-{name}"] = values
        table["unit"] += 1
        return table.sort_values("score", ascending=False, kind="stable").reset_index(drop=True)

    def assess(self, *, seed: int = 0, cut: float = CUT, resamples: int = 500, permutations: int = 999) -> pd.DataFrame:
        """How far each unit's label can be trusted, from the saved counts alone.

        Resampling the images gives `iou_low` and `iou_high` (the 5% and 95% points), `stability` (how often the label
        wins) and `runner_up`. Shuffling them gives `chance`, an IoU that the best of all concepts passes in 5% of
        shuffles, and `q_value`. A label is `reliable` if iou_low > cut, stability > 0.9 and q_value < 0.1.
        """
        from dissectlib.dissection.uncertainty import assess

        return assess(self, seed, cut, resamples, permutations)

    def held_out(self, *, seed: int = 0, share: float = 0.5) -> pd.DataFrame:
        """Choose labels on some images, and score them on the `share` held out: label, iou, and both as held out."""
        from dissectlib.dissection.uncertainty import held_out

        return held_out(self, seed, share)

    def image_curve(self, *, seed: int = 0, cut: float = CUT, repeats: int = 5) -> pd.DataFrame:
        """Results against the number of images: the counts, and how many labels hold on as many other images."""
        from dissectlib.dissection.uncertainty import image_curve

        return image_curve(self, seed, cut, repeats)

    def save(self, folder: str | Path) -> None:
        """Write the result into a folder, as one file that holds no pickle."""
        header = {"layer": self.layer, "categories": self.categories, "settings": self.settings}
        header |= {"image_names": self.image_names, "concepts": self._concepts.to_dict("list")}
        storage.write(Path(folder), header, self._thresholds, self._counts, self._top)

    @classmethod
    def load(cls, folder: str | Path) -> "Dissection":
        """The result that `save` wrote."""
        header, thresholds, counts, top = storage.read(Path(folder))
        names, concepts = tuple(header["image_names"]), pd.DataFrame(header["concepts"])
        return cls(
            header["layer"],
            tuple(header["categories"]),
            header["settings"],
            names,
            concepts,
            thresholds,
            counts,
            Top(*top),
        )

    def _photographs(self, concepts: ConceptSet | str | Path | None) -> ConceptSet:
        """The set that this result was computed on: the one given, or else from where it was."""
        from dissectlib.concepts.loading import reload_concepts

        data = self.settings["data"]
        if not isinstance(concepts, ConceptSet):
            concepts = reload_concepts(data["origin"] | ({"data": concepts} if concepts else {}))
        if concepts._fingerprint() != data["fingerprint"]:
            raise InputError(
                f"{concepts.name} is not the set that {self.layer} was dissected on, or it has changed since."
            )
        return concepts

    def _on(self, images: np.ndarray) -> "Dissection":
        """The scores on some of the images, with T fixed. Its top images are still those of the whole set."""
        part = replace(self)
        vars(part)["_totals"] = self._counts.totals(images)
        return part

    def _unit(self, unit: int) -> int:
        if not 0 <= unit < len(self._thresholds):
            raise InputError(f"{self.layer} has no unit {unit}. Its units count from 0 to {len(self._thresholds) - 1}.")
        return unit

    @cached_property
    def _category(self) -> np.ndarray:
        return np.array([self.categories.index(name) for name in self._concepts["category"]])

    @cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._counts.totals()

    @cached_property
    def _iou(self) -> np.ndarray:
        intersect, activation, truth = self._totals
        return ratio(intersect, activation[:, self._category] + truth - intersect)

    def _best(self, columns: np.ndarray) -> pd.DataFrame:
        """Each unit's best concept among some. They stand in order, so a tie goes to the lowest number."""
        best = columns[self._iou[:, columns].argmax(1)]
        unit = np.arange(len(best))
        table = (
            self._concepts.iloc[best].reset_index(drop=True).rename(columns={"name": "label"})[["label", "category"]]
        )
        iou = self._iou[unit, best]
        return table.where(pd.Series(iou > 0), axis=0).assign(unit=unit, iou=iou, column=best)

    @cached_property
    def _by_category(self) -> pd.DataFrame:
        return pd.concat([self._best(np.flatnonzero(self._category == place)) for place in np.unique(self._category)])

    def _best_by_category(self) -> pd.DataFrame:
        return self._by_category
