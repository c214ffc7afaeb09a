"""Scoring every phrase for every unit, from the units' activations and the embeddings of images and phrases."""

import numpy as np
from scipy import linalg, special

METHODS = ("ridge", "soft-wpmi")
_MOST_DEVIATIONS = 8  # so that one image cannot decide a name
_SHARPNESS, _TOP_IMAGES = 10, 100  # CLIP-Dissect's a and K
_PAIRINGS, _LEVEL = 500, 0.99


def unit_length(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)


def ridge(activations: np.ndarray, images: np.ndarray, phrases: np.ndarray) -> np.ndarray:
    """(unit, phrase): how nearly a phrase points along the direction that best predicts the unit."""
    # What excites a unit says more than how quiet it is elsewhere, so high activations are stretched.
    deviations = (activations - activations.mean(0)) / np.maximum(activations.std(0), 1e-30)
    targets = np.exp(deviations.clip(max=_MOST_DEVIATIONS) / 2)
    images = (images - images.mean(0)).astype(np.float64)
    spread, axes = linalg.eigh(images.T @ images)
    penalised = spread + spread.mean() + 1e-12
    directions = (targets - targets.mean(0)).T @ (images @ axes) / penalised
    # What all phrases share says nothing about any one, and a phrase's length counts only where the images vary.
    phrases = (phrases - phrases.mean(0) * (len(phrases) > 1)) @ axes.astype(np.float32)
    lengths = np.sqrt(phrases**2 @ np.maximum(spread / penalised, 1e-3).astype(np.float32))
    return unit_length(directions).astype(np.float32) @ (phrases / np.maximum(lengths, 1e-30)[:, None]).T


def soft_wpmi(activations: np.ndarray, images: np.ndarray, phrases: np.ndarray) -> np.ndarray:
    """(unit, phrase): CLIP-Dissect's score, which rewards phrases that fit a unit's top images and not other units'."""
    fits = special.softmax(_SHARPNESS * images @ phrases.T, axis=1)
    top = np.argsort(-activations.T, axis=1, kind="stable")[:, :_TOP_IMAGES]
    weights = (0.998 - np.arange(top.shape[1]) / _TOP_IMAGES * (0.998 - 0.97)).astype(np.float32)[:, None]
    likely = np.stack([np.log(weights * fits[own] + (1 - weights + 1e-7)).sum(0) for own in top])
    return likely - (special.logsumexp(likely, axis=0) - np.float32(np.log(len(top))))


def agreement(
    activations: np.ndarray, fits: np.ndarray, seed: int, *, best_of_all: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's correlation between two arrays (image, column), and what 1% of random pairings of the images pass.

    With `best_of_all`, that is what the best of all the columns passes.
    """
    first, second = (
        unit_length((each - each.mean(0)).T * (np.ptp(each, axis=0) > 0)[:, None]).T for each in (activations, fits)
    )
    first, second = (np.ascontiguousarray(each, np.float32) for each in np.broadcast_arrays(first, second))
    rng = np.random.default_rng(seed)
    lucky = np.array([np.einsum("iu,iu->u", first[rng.permutation(len(first))], second) for _ in range(_PAIRINGS)])
    return np.einsum("iu,iu->u", first, second), np.quantile(lucky.max(1) if best_of_all else lucky, _LEVEL, axis=0)
