"""Naming units, finding the units for a phrase, and testing any method's names."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, special

from dissectlib.errors import InputError
from dissectlib.labels import LabelTables, chosen_on, read_labels, require_other_images, tidy
from dissectlib.maps.maps import Maps
from dissectlib.naming.encoder import SIGLIP, Encoder
from dissectlib.networks.devices import Device
from dissectlib.sampling import partners, split_positions, unit_numbers
from dissectlib.tables import read_lines, read_table

MIN_IMAGES, _HELD_OUT, _RUNNERS_UP = 20, 0.2, 4
_MAX_PHRASES, _MAX_LENGTH = 100_000, 300
_HEADERS = ("phrase", "phrases", "word", "words", "concept", "concepts", "name", "names", "vocabulary")
METHODS = ("ridge", "soft-wpmi")
_MOST_DEVIATIONS = 8  # so that one image cannot decide a name
_SHARPNESS, _TOP_IMAGES = 10, 100  # CLIP-Dissect's a and K
_PAIRINGS, _LEVEL = 500, 0.99


def read_vocabulary(given: Iterable[str] | str | Path | None) -> list[str]:
    """Each phrase once, as it was first spelt."""
    where = given if isinstance(given, str | Path) else "The vocabulary"
    if given is None or isinstance(given, str | Path):
        lines = read_lines(Path(given) if given else Path(__file__).with_name("phrases.txt"))
        lines = [line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line for line in lines]
        if lines and len(cells := re.split("[,;\t]", lines[0])) > 1 and set(map(tidy, cells)) & set(_HEADERS):
            lines = ["phrase", *read_table(where, [_HEADERS])["phrase"]]
        header = next((place for place, line in enumerate(lines[:5]) if tidy(line) in _HEADERS), -1)
        given = lines[header + 1 :] if header == 0 or Path(where).suffix.lower() == ".csv" else lines
    phrases: dict[str, str] = {}
    for phrase in given:
        if not isinstance(phrase, str) or len(phrase) > _MAX_LENGTH:
            raise InputError(f"{where}: {phrase!r:.40} is no phrase of up to {_MAX_LENGTH} letters. Give one a line.")
        phrases.setdefault(tidy(phrase), phrase.strip())
    phrases.pop("", None)
    if not 0 < len(phrases) <= _MAX_PHRASES:
        raise InputError(f"{where} has {len(phrases):,} phrases, outside the limits of 1 to {_MAX_PHRASES:,}.")
    return list(phrases.values())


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
    vocabulary: Iterable[str] | str | Path | None = None,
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
    words, activations = np.array(read_vocabulary(vocabulary), object), _activations(maps)
    model = Encoder(encoder, device)
    phrases, images = model.phrases(list(words)), model.images(maps.concepts)
    tested, chosen = split_positions(marks := maps.concepts.marks, _HELD_OUT, seed)
    score, values = (ridge, maps.peaks) if method == "ridge" else (soft_wpmi, activations)
    scores = score(values[chosen], images[chosen], phrases)
    best = np.array([_highest(row, 1 + _RUNNERS_UP) for row in scores])
    held_out, chance = agreement(activations[tested], images[tested] @ phrases[best[:, 0]].T, marks[tested], seed)
    table = {
        "phrase": words[best[:, 0]],
        "score": scores[np.arange(len(best)), best[:, 0]].astype(float),
        "runners_up": [tuple(words[row[1:]]) for row in best],
        "held_out": held_out.astype(float),
        "chance": chance.astype(float),
        "explained": held_out > np.maximum(chance, 0) + 1e-6,
    }
    about = {"layer": maps.layer, "source": method, "chosen_on": chosen_on(marks), "encoder": model.name}
    return pd.DataFrame(table).rename_axis("unit").assign(**about)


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
    words, activations, model = read_vocabulary([phrase]), _activations(maps), Encoder(encoder, device)
    fits = model.images(maps.concepts) @ model.phrases(words).T
    correlation, chance = agreement(activations, fits, maps.concepts.marks, seed, best_of_all=True)
    top = np.argsort(-activations.T, axis=1, kind="stable")[:, :5].tolist()
    table = pd.DataFrame({"correlation": correlation.astype(float), "chance": float(chance)}).rename_axis("unit")
    table = table.assign(answers=correlation > chance + 1e-6, top_images=list(map(tuple, top)))
    return table.sort_values("correlation", ascending=False, kind="stable")


def score_labels(
    maps: Maps, labels: LabelTables, *, encoder: str | Path = SIGLIP, seed: int = 0, device: Device = None
) -> pd.DataFrame:
    """Measure how well the phrases of any methods predict their units.

    Args:
        maps: The `Maps` of the layer, on images that took no part in choosing the phrases. Labels that dissectlib made
            know their images, and an overlap is refused.
        labels: Tables of labels, as for `read_labels`.
        encoder: The name or folder of a CLIP or SigLIP model on Hugging Face, which judges how a phrase fits an image.
        seed: For the chance level.
        device: A torch device for the encoder. By default, CUDA where there is one.

    Returns:
        The labels of those units of this layer that every source names, and the number of such `units`. `held_out` and
        `chance` are as in `name_units`. `own_judge` marks phrases that this very encoder chose, which it will favour.
        So if the set has masks, `iou` is a second score: the unit's IoU with the concept of that name, or 0 for none.
    """
    table, activations, model = read_labels(labels), _activations(maps), Encoder(encoder, device)
    table = table[table["layer"].str.lower().isin(["", maps.layer.lower()])]
    if table.empty or "network" in table:
        raise InputError(f"The labels must be of one network, and some of them of the layer {maps.layer}.")
    unit_numbers(set(table["unit"]), maps.shape[1], maps.layer)
    require_other_images(table, maps.concepts.marks)
    if (table := table[table.groupby("unit")["source"].transform("nunique") == table["source"].nunique()]).empty:
        raise InputError("No unit has a phrase from every source, so they cannot be compared. Score each on its own.")
    fits = model.images(maps.concepts) @ model.phrases(list(table["phrase"])).T
    held_out, chance = agreement(activations[:, table["unit"]], fits, maps.concepts.marks, seed)
    scores = {"units": table["unit"].nunique(), "held_out": held_out.astype(float), "chance": chance.astype(float)}
    scores["own_judge"] = table.get("encoder", "") == model.name
    if set(maps.concepts.categories) - {"color"}:
        iou = maps.dissection.iou.set_axis(maps.concepts.phrases, axis=1).T.groupby(level=0).max()
        scores["iou"] = [iou[unit].get(phrase, 0.0) for unit, phrase in table[["unit", "phrase"]].to_numpy()]
    return table.assign(**scores)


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
    activations: np.ndarray, fits: np.ndarray, clusters: np.ndarray, seed: int, *, best_of_all: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's correlation between two arrays (image, column), and what 1% of random pairings of the images pass.

    With `best_of_all`, that is what the best of all the columns passes.
    """
    first, second = (
        unit_length((each - each.mean(0)).T * (np.ptp(each, axis=0) > 0)[:, None]).T for each in (activations, fits)
    )
    first, second = (np.ascontiguousarray(each, np.float32) for each in np.broadcast_arrays(first, second))
    rng, squares, lucky = np.random.default_rng(seed), first**2, np.empty((_PAIRINGS, first.shape[1]), np.float32)
    for row in lucky:
        # A shuffle of unequal clusters repeats some images, which changes a column's length.
        times = np.bincount(others := partners(clusters, rng), minlength=len(first)).astype(np.float32)
        lengths = np.sqrt(np.maximum(times @ squares - (times @ first) ** 2 / len(first), 1e-6))
        row[:] = np.einsum("iu,iu->u", first[others], second) / lengths
    chance = np.quantile(lucky.max(1) if best_of_all else lucky, _LEVEL, axis=0, method="higher")
    return np.einsum("iu,iu->u", first, second), chance
