"""The explainer's samples: a layer's features, pooled over each concept's whole region in each image."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from dissectlib import cache
from dissectlib.maps.maps import Maps
from dissectlib.progress import track


def region_features(reference: Maps, *, nearest: bool) -> tuple[np.ndarray, np.ndarray]:
    """Features (sample, unit), and each sample's row in the table of concepts. Computed once.

    Masks go on the maps, not on the image, and the divisor is the whole grid. A region that vanishes is dropped.
    """

    mode = "nearest-exact" if nearest else "area"
    (top, bottom), (left, right) = (axis.covered() for axis in reference.geometry(reference.concepts.mask_size))

    def fill(folder: Path) -> None:
        is_color = (reference.concepts.concepts["category"] == "color").to_numpy()
        features, concepts = [np.empty((0, reference.shape[1]), np.float32)], [np.empty(0, np.int64)]
        for image in track(range(len(reference.concepts)), "Pooling regions"):
            columns, masks = reference.concepts.decode(image)
            if (wanted := ~is_color[columns]).any():
                large = torch.tensor(masks[wanted][None, :, top:bottom, left:right], dtype=torch.float32)
                (small,) = functional.interpolate(large, reference.shape[2:], mode=mode)
                kept = small.flatten(1).any(1)
                features.append(
                    (small[kept].flatten(1) @ torch.tensor(reference[image]).flatten(1).T).numpy() / small[0].numel()
                )
                concepts.append(columns[wanted][kept.numpy()])
        np.savez(folder / "regions.npz", features=np.concatenate(features), concepts=np.concatenate(concepts))

    with np.load(cache.entry("regions", (reference.key(), nearest), fill) / "regions.npz") as saved:
        return saved["features"], saved["concepts"]
