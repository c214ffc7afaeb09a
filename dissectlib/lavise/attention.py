"""What the explainer is shown in order to name one filter: filter attention, and the baselines."""

import numpy as np

from dissectlib.errors import InputError
from dissectlib.lavise.probe import Probe
from dissectlib.networks.running import reading
from dissectlib.progress import track

METHODS = (
    "filter attention (code)",
    "filter attention (paper)",
    "activation masking",
    "original image",
    "image masking",
)


def attend(maps: np.ndarray, unit: int, *, method: str = METHODS[0], threshold: float = 0.0) -> np.ndarray:
    """One image's maps (unit, height, width), pooled to a vector that speaks for one unit.

    The paper weights each map by its cosine with the unit's. The authors' code weights each position by the unit's map.
    """
    flat = maps.reshape(len(maps), -1).astype(np.float64, copy=False)
    own = flat[unit] / max(np.linalg.norm(flat[unit]), 1e-30)
    if method == "filter attention (code)":
        return flat @ own / len(own)
    if method == "filter attention (paper)":
        return flat @ own / np.maximum(np.linalg.norm(flat, axis=1), 1e-30) * flat.mean(1)
    if method == "activation masking":
        return flat @ (flat[unit] > threshold) / len(own)
    if method == "original image":
        return flat.mean(1)
    raise InputError(f"method is {method!r}, but must be one of: {', '.join(METHODS)} (the last needs the network).")


def pooled(probe: Probe, units: np.ndarray, images: np.ndarray, method: str) -> np.ndarray:
    """The explainer's input for each pair of a unit and an image."""
    features = np.empty((len(units), probe.shape[1]))
    if method != "image masking":
        thresholds = probe._thresholds if method == "activation masking" else np.zeros(probe.shape[1])
        for image in np.unique(images):
            maps = probe[image].astype(np.float64)
            for pair in np.flatnonzero(images == image):
                features[pair] = attend(maps, units[pair], method=method, threshold=thresholds[units[pair]])
        return features

    run = probe._run
    grey = np.resize(np.array(run.network.mean, np.float32), 3) * 255  # which normalisation turns into zero
    with reading(run.network, run.layers, run.survey.size, run.device) as read:
        for start in track(range(0, len(units), 16), "Masking images"):
            pairs = zip(units[start : start + 16], images[start : start + 16], strict=True)
            size = probe.concepts.image_size
            batch = [np.where(probe._region(u, i, size)[..., None], probe.concepts.image(i), grey) for u, i in pairs]
            features[start : start + 16] = read(np.stack(batch))[probe.layer].mean((2, 3))
    return features
