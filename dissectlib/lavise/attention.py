"""What the explainer is shown in order to name one filter: filter attention, and the baselines."""

import numpy as np

from dissectlib.errors import InputError
from dissectlib.loops import track
from dissectlib.maps.maps import Maps, geometry_of
from dissectlib.networks.running import reading

METHODS = (
    "filter attention (code)",
    "filter attention (paper)",
    "activation masking",
    "original image",
    "image masking",
)


def attend(maps: np.ndarray, unit: int, *, method: str = METHODS[0], threshold: float = 0.0) -> np.ndarray:
    """Pool one image's maps into a vector that speaks for one unit, which is what the explainer is shown.

    Args:
        maps: The maps of one image, of shape (unit, height, width).
        unit: The number of the unit, which LaViSE calls a filter.
        method: One of `METHODS`. Filter attention has two forms: the paper weights each map by its cosine with the
            unit's, and the authors' code weights each position by the unit's map. "activation masking" keeps the
            positions where the unit passes its threshold, and "original image" keeps all.
        threshold: The unit's threshold, for activation masking.

    Returns:
        A value for each unit.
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


def top_pairs(maps: Maps, units: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each unit, paired with each of its `count` top images. An image on which it stays at or below 0 is skipped."""
    if count < 1:
        raise InputError(f"p is {count}, but each filter needs at least one top image.")
    images = np.argsort(-maps.peaks[:, units].T, axis=1, kind="stable")[:, :count]
    active = maps.peaks[images, units[:, None]] > 0
    return np.broadcast_to(units[:, None], images.shape)[active], images[active]


def pooled(maps: Maps, units: np.ndarray, images: np.ndarray, method: str) -> np.ndarray:
    """The explainer's input for each pair of a unit and an image."""
    features = np.empty((len(units), maps.shape[1]))
    if method != "image masking":
        thresholds = maps.thresholds if method == "activation masking" else np.zeros(maps.shape[1])
        for image in np.unique(images):
            grids = maps[image].astype(np.float64)
            for pair in np.flatnonzero(images == image):
                features[pair] = attend(grids, units[pair], method=method, threshold=thresholds[units[pair]])
        return features

    run, geometry = maps.run, geometry_of(maps, maps.concepts.image_size)
    grey = np.resize(np.array(run.network.mean, np.float32), 3) * 255  # which normalisation turns into zero

    def masked(unit: int, image: int) -> np.ndarray:
        region = geometry.upsample(maps[image, unit]) > maps.thresholds[unit]
        return np.where(region[..., None], maps.concepts.image(image), grey)

    with reading(run.network, run.layers, run.survey.size, run.device) as read:
        for start in track(range(0, len(units), 16), "Masking images"):
            part = slice(start, start + 16)
            grids = read(np.stack(list(map(masked, units[part], images[part]))))[maps.layer]
            for change in maps.changes:
                grids = change.apply(grids)
            features[part] = grids.mean((2, 3))
    return features
