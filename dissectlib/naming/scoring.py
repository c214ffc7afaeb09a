"""Scoring every phrase for every unit, from the units' activations and the embeddings of images and phrases."""

import numpy as np
from scipy import linalg, special

METHODS = ("ridge", "soft-wpmi")
_PENALTY = 1.0  # in mean eigenvalues of the images' Gram matrix
_SHARPNESS, _TOP_IMAGES = 10, 100  # CLIP-Dissect's a and K
_PAIRINGS, _LEVEL = 500, 0.99


def unit_length(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)


def ridge(activations: np.ndarray, images: np.ndarray, phrases: np.ndarray) -> np.ndarray:
    """(unit, phrase): the cosine of a phrase with the direction among embeddings that best predicts the unit."""
    images = (images - images.mean(0)).astype(np.float64)
    gram = images.T @ images
    gram[np.diag_indices_from(gram)] += _PENALTY * np.trace(gram) / len(gram) + 1e-12
    directions = linalg.solve(gram, images.T @ (activations - activations.mean(0)), assume_a="pos").T
    # What all phrases share says nothing about any one of them.
    phrases = phrases - phrases.mean(0) * (len(phrases) > 1)
    return unit_length(directions).astype(np.float32) @ unit_length(phrases).T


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
