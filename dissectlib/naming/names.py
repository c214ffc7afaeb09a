"""Naming units, finding the units for a phrase, and testing any method's names."""

from pathlib import Path

import numpy as np
import pandas as pd

from dissectlib.errors import InputError
from dissectlib.labels import LabelTables, read_labels
from dissectlib.maps.maps import Maps
from dissectlib.naming.scoring import METHODS, agreement, ridge, soft_wpmi
from dissectlib.networks.devices import Device
from dissectlib.sampling import split_positions, unit_numbers
from dissectlib.words.encoder import SIGLIP, load_encoder
from dissectlib.words.vocabulary import Vocabulary, read_vocabulary

MIN_IMAGES, _HELD_OUT, _RUNNERS_UP = 20, 0.2, 4


def require_images(count: int, name: str) -> None:
    if count < MIN_IMAGES:
        raise InputError(f"{name} has {count} images. Naming needs at least {MIN_IMAGES}, and works better with 1,000.")


def _activations(maps: Maps) -> np.ndarray:
    """(image, unit): the mean of each map."""
    if not isinstance(maps, Maps):
        raise InputError("Naming needs the images behind the maps, so give the Maps that load_maps returns.")
    require_images(len(maps), maps.concepts.name)
    return maps.means


def name_units(
    maps: Maps,
    *,
    vocabulary: Vocabulary = None,
    method: str = "ridge",
    encoder: str | Path = SIGLIP,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """Give each unit the phrase that fits it best. The images need no labels.

    An image-text encoder gives each image and each phrase a vector, its embedding, so that a phrase lies near the
    images that it describes. The phrase is chosen on four fifths of the images, and tested on the others.

    Args:
        maps: The `Maps` of a layer, on at least 20 images.
        vocabulary: The phrases to choose from: a list, or a file with one on each line.
            By default, some 300 common things, places, materials, textures and colours.
        method: "ridge" finds the direction among embeddings that best predicts the unit's peak, and takes the nearest
            phrase. "soft-wpmi" is CLIP-Dissect as published, whose scores depend on the layer's other units.
        encoder: The name or folder of a CLIP or SigLIP model on Hugging Face. Its embeddings are cached.
        seed: For choosing the held-out images, and for the chance level.
        device: A torch device for the encoder. By default, CUDA where there is one.

    Returns:
        By unit: the `phrase`, its `score` and four `runners_up`. `held_out` is the correlation of the unit's mean
        with the phrase's fit over the held-out images, and `chance` is what 1% of random pairings pass. The unit is
        `explained` if it is above that. With its columns layer and source, this is also a table of labels.
    """
    if (method := method.lower().replace("_", "-").replace(" ", "-")) not in METHODS:
        raise InputError(f"method is {method!r}, but must be {' or '.join(map(repr, METHODS))}.")
    words, activations, model = (
        np.array(read_vocabulary(vocabulary), object),
        _activations(maps),
        load_encoder(encoder, device),
    )
    phrases, images = model.phrases(list(words)), model.images(maps.concepts)
    tested, chosen = split_positions(len(maps), _HELD_OUT, seed)
    score, values = (ridge, maps.peaks) if method == "ridge" else (soft_wpmi, activations)
    scores = score(values[chosen], images[chosen], phrases)
    best = np.array([_highest(row, 1 + _RUNNERS_UP) for row in scores])
    held_out, chance = agreement(activations[tested], images[tested] @ phrases[best[:, 0]].T, seed)
    table = {
        "phrase": words[best[:, 0]],
        "score": scores[np.arange(len(best)), best[:, 0]].astype(float),
        "runners_up": [tuple(words[row[1:]]) for row in best],
        "held_out": held_out.astype(float),
        "chance": chance.astype(float),
        "explained": held_out > np.maximum(chance, 0) + 1e-6,
    }
    return pd.DataFrame(table).rename_axis("unit").assign(layer=maps.layer, source=method)


def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    leaders = np.sort(np.argpartition(-scores, min(count, len(scores)) - 1)[:count])
    return leaders[np.argsort(-scores[leaders], kind="stable")]


def search_units(
    maps: Maps, phrase: str, *, encoder: str | Path = SIGLIP, seed: int = 0, device: Device = None
) -> pd.DataFrame:
    """Find the units that answer to a phrase.

    Args:
        maps: The `Maps` of a layer, on at least 20 images.
        phrase: Any words, such as "a wet road".
        encoder: The name or folder of a CLIP or SigLIP model on Hugging Face.
        seed: For the chance level.
        device: A torch device for the encoder. By default, CUDA where there is one.

    Returns:
        By unit, best first: the `correlation` of its activation with the phrase's fit, what the layer's best unit
        passes by `chance` in 1% of random pairings, whether the unit `answers` by being above that, and the positions
        of its five `top_images`.
    """
    words, activations, model = read_vocabulary([phrase]), _activations(maps), load_encoder(encoder, device)
    correlation, chance = agreement(
        activations, model.images(maps.concepts) @ model.phrases(words).T, seed, best_of_all=True
    )
    top = np.argsort(-activations.T, axis=1, kind="stable")[:, :5].tolist()
    table = pd.DataFrame(
        {"correlation": correlation.astype(float), "chance": float(chance), "answers": correlation > chance + 1e-6}
    )
    return (
        table.assign(top_images=list(map(tuple, top)))
        .rename_axis("unit")
        .sort_values("correlation", ascending=False, kind="stable")
    )


def score_labels(
    maps: Maps, labels: LabelTables, *, encoder: str | Path = SIGLIP, seed: int = 0, device: Device = None
) -> pd.DataFrame:
    """Measure how well the phrases of any methods predict their units.

    Args:
        maps: The `Maps` of the layer, on images that took no part in choosing the phrases.
        labels: Tables of labels, as for `read_labels`.
        encoder: The name or folder of a CLIP or SigLIP model on Hugging Face, which judges how a phrase fits an image.
        seed: For the chance level.
        device: A torch device for the encoder. By default, CUDA where there is one.

    Returns:
        The labels of this layer, with `held_out` and `chance` as in `name_units`.
    """
    table, activations, model = read_labels(labels), _activations(maps), load_encoder(encoder, device)
    table = table[table["layer"].str.lower().isin(["", maps.layer.lower()])]
    if table.empty or "network" in table:
        raise InputError(f"The labels must be of one network, and some of them of the layer {maps.layer}.")
    unit_numbers(set(table["unit"]), maps.shape[1], maps.layer)
    fits = model.images(maps.concepts) @ model.phrases(list(table["phrase"])).T
    held_out, chance = agreement(activations[:, table["unit"]], fits, seed)
    return table.assign(held_out=held_out.astype(float), chance=chance.astype(float))
