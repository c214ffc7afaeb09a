"""Error bars, from the counts kept for each image. Thresholds stay fixed, so no network runs."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from dissectlib.dissection.chance import best_by_chance
from dissectlib.dissection.counts import ratio, weighted_sum
from dissectlib.dissection.scores import CUT, check_cut
from dissectlib.errors import InputError
from dissectlib.progress import track

if TYPE_CHECKING:
    from dissectlib.dissection.result import Dissection

STABLE, FALSE_DISCOVERIES = 0.9, 0.1
_VALUES = 1 << 23  # resampled IoUs held at a time
_MAX_DRAWS = 20_000


def wilson(share: Any, count: Any, level: float) -> tuple[Any, Any]:
    """Wilson's interval for a share of `count` trials."""
    pull = stats.norm.ppf((1 + level) / 2) ** 2 / count
    centre, margin = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)


def _resampled(result: "Dissection", seed: int, resamples: int) -> Iterator[tuple[slice, np.ndarray]]:
    """IoU (resample, unit, concept) on images drawn with replacement, for some of the units at a time."""
    counts, category = result._counts, result._category
    (images, units), concepts = counts.areas.shape, len(category)
    rng = np.random.default_rng(seed)
    # Sums of pixel counts stay far below 2^53, so float64 is exact here.
    weights = np.empty((resamples, images), order="F")
    for row in weights:
        row[:] = np.bincount(rng.integers(images, size=images), minlength=images)
    truth = weighted_sum(weights, counts.truths)
    by_category = [counts.areas.multiply(present[:, None]).tocsr() for present in counts.present.T]
    step = max(1, _VALUES // (resamples * concepts))
    for start in track(range(0, units, step), "Resampling"):
        part = slice(start, min(start + step, units))
        intersect = weighted_sum(weights, counts.overlaps[:, part.start * concepts : part.stop * concepts])
        intersect = intersect.reshape(resamples, -1, concepts)
        activation = np.stack([weighted_sum(weights, areas[:, part]) for areas in by_category], axis=-1)
        yield part, ratio(intersect, activation[..., category] + truth[:, None] - intersect)


def assess(result: "Dissection", seed: int, cut: float, resamples: int, permutations: int) -> pd.DataFrame:
    check_cut(cut)
    if not all(20 <= draws <= _MAX_DRAWS for draws in (resamples, permutations)):
        raise InputError(f"resamples and permutations must be within the limits of 20 to {_MAX_DRAWS:,}.")
    table, iou = result.units[["label", "iou"]], result._iou
    best, units = iou.argmax(1), np.arange(len(iou))
    low, high, stability = np.zeros((3, len(iou)))
    for part, draws in _resampled(result, seed, resamples):
        own = draws[:, np.arange(draws.shape[1]), best[part]]
        low[part], high[part] = np.quantile(own, [0.05, 0.95], axis=0)
        stability[part] = ((draws.argmax(2) == best[part]) & (own > 0)).mean(0)
    others = iou.copy()
    others[units, best] = 0
    runner_up = pd.Series(result._concepts["name"].to_numpy()[others.argmax(1)], table.index).where(others.max(1) > 0)

    null = best_by_chance(result._counts, result._category, np.prod(result.settings["mask_size"]), seed, permutations)
    q_value = stats.false_discovery_control((1 + (null >= iou.max(1)).sum(0)) / (1 + permutations))
    table = table.assign(iou_low=low, iou_high=high, stability=stability, q_value=q_value)
    table["reliable"] = (low > cut) & (stability > STABLE) & (q_value < FALSE_DISCOVERIES)
    return table.assign(runner_up=runner_up, runner_up_iou=others.max(1), chance=np.quantile(null, 0.95, axis=0))


def held_out(result: "Dissection", seed: int, share: float) -> pd.DataFrame:
    order = np.random.default_rng(seed).permutation(len(result.image_names))
    if not 0 < (count := round(len(order) * share)) < len(order):
        raise InputError(f"A share of {share} of {len(order)} images leaves one part empty. Give one such as 0.5.")
    return _carried_over(result._on(order[count:]), result._on(order[:count]))


def _carried_over(chosen: "Dissection", scored: "Dissection") -> pd.DataFrame:
    table = chosen.units[["label", "iou"]]
    there = scored._iou[np.arange(len(table)), chosen._iou.argmax(1)] * (table["iou"] > 0)
    return table.assign(held_out_iou=there, held_out_label=scored.units["label"])


def image_curve(result: "Dissection", seed: int, cut: float, repeats: int) -> pd.DataFrame:
    rng, total, rows = np.random.default_rng(seed), len(result.image_names), []
    for count in sorted({max(1, total >> halvings) for halvings in range(6)}):
        for repeat in range(repeats if count < total else 1):
            order = rng.permutation(total)
            part, kept = result._on(order[:count]), np.nan
            if 2 * count <= total:
                table = _carried_over(part, result._on(order[count : 2 * count])).query("iou > @cut")
                kept = (table["label"] == table["held_out_label"]).mean()
            rows.append((count, repeat, *part.summary(cut=cut)[["detector_units", "unique_detectors"]], kept))
    return pd.DataFrame(rows, columns=["images", "repeat", "detector_units", "unique_detectors", "same_label"])


def compare(
    results: "Mapping[Hashable, Dissection]", *, by: str | Sequence[str] = "result", cut: float = CUT, seed: int = 0
) -> pd.DataFrame:
    """A row of counts for each result, by the per-category rule, with 90% intervals for the choice of images.

    `by` names the column for the keys of `results`, or several columns if the keys are tuples.
    """
    rows = []
    for key, result in results.items():
        row = ({by: key} if isinstance(by, str) else dict(zip(by, key, strict=True))) | dict(result.summary(cut=cut))  # type: ignore[call-overload]
        resamples, category = 100, result._category
        detectors, found = np.zeros(resamples), np.zeros((resamples, len(category)), bool)
        for _, draws in _resampled(result, seed, resamples):
            detectors += (draws.max(2) > cut).sum(1)
            for columns in (np.flatnonzero(category == place) for place in np.unique(category)):
                part = draws[..., columns]
                passed = part.max(2) > cut
                found[np.nonzero(passed)[0], columns[part.argmax(2)[passed]]] = True
        # Resampling inflates a count of best scores, so its spread is centred on the count itself.
        for name, draws in {"detector_units": detectors, "unique_detectors": found.sum(1)}.items():
            margin = 1.645 * draws.std(ddof=1)
            row |= {f"{name}_low": round(max(0, row[name] - margin), 1), f"{name}_high": round(row[name] + margin, 1)}
        rows.append(row)
    return pd.DataFrame(rows)
