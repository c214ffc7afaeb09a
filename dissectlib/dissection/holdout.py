"""Choosing labels on some images, and seeing how they fare on others. The thresholds stay those of the whole set."""

import numpy as np
import pandas as pd

from dissectlib.counting.counts import Counts
from dissectlib.dissection.scores import best_concepts, check_cut, count_unique
from dissectlib.sampling import split_positions


def held_out(counts: Counts, names: np.ndarray, seed: int, share: float) -> pd.DataFrame:
    """The table of `Dissection.held_out`. `names` are the concepts'."""
    scored, chosen = split_positions(counts.images, share, seed)
    return _on_other_images(counts.iou(chosen), counts.iou(scored), names)


def _on_other_images(chosen: np.ndarray, scored: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    table = best_concepts(chosen, names)
    there = scored[np.arange(len(table)), chosen.argmax(1)] * (table["iou"] > 0)
    return table.assign(held_out_iou=there, held_out_label=best_concepts(scored, names)["label"])


def image_curve(counts: Counts, names: np.ndarray, seed: int, cut: float, repeats: int) -> pd.DataFrame:
    """The table of `Dissection.image_curve`."""
    check_cut(cut)
    rng, rows = np.random.default_rng(seed), []
    for images in sorted({max(1, counts.images >> halvings) for halvings in range(6)}):
        for repeat in range(repeats if images < counts.images else 1):
            order = rng.permutation(counts.images)
            iou, same_label = counts.iou(order[:images]), np.nan
            if 2 * images <= counts.images:
                table = _on_other_images(iou, counts.iou(order[images : 2 * images]), names).query("iou > @cut")
                same_label = (table["label"] == table["held_out_label"]).mean()
            unique = count_unique(iou, counts.category, cut)
            rows.append((images, repeat, (iou.max(1) > cut).sum(), unique, same_label))
    return pd.DataFrame(rows, columns=["images", "repeat", "detector_units", "unique_detectors", "same_label"])
