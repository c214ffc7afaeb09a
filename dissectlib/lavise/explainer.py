"""The explainer: a small network from pooled features to word vectors."""

import copy
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import nn
from torch.nn import functional

from dissectlib import outputs
from dissectlib.errors import InputError
from dissectlib.labels import LAVISE, label_table
from dissectlib.lavise.attention import METHODS, pooled, top_pairs
from dissectlib.lavise.regions import region_features
from dissectlib.maps.maps import Maps
from dissectlib.networks.devices import seeded
from dissectlib.sampling import unit_numbers
from dissectlib.training.loop import fit
from dissectlib.words.vectors import Words, as_word

RECIPES = ("improved", "paper")
_FILE, _FORMAT = "explainer.safetensors", 1
_TEMPERATURE, _PULL, _DISTRACTORS, _BATCH = 0.05, 10, 512, 128


class _Affine(nn.Module):
    """What the authors' batch norms come to: they are never in training mode, so they only scale and shift."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features * self.scale + self.shift


class _Head(nn.Sequential):
    def __init__(self, units: int, dimensions: int, recipe: str) -> None:
        first, second = nn.Linear(units, units), nn.Linear(units, dimensions)
        super().__init__(_Affine(units), nn.Dropout(0.1), first, nn.ReLU(), _Affine(units), nn.Dropout(0.1), second)
        self.recipe = recipe

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if self.recipe == "improved":  # attended features and region features differ in scale, which means nothing
            features = functional.normalize(features) * features.shape[1] ** 0.5
        return functional.normalize(super().forward(features))


class PairWords(NamedTuple):
    """The words for some pairs of a unit and an image."""

    units: np.ndarray
    images: np.ndarray
    rows: np.ndarray  # (pair, word): in the vocabulary, nearest first
    cosines: np.ndarray


class _Header(BaseModel):
    words: tuple[str, ...]
    seen: tuple[str, ...]
    unseen: tuple[str, ...]
    recipe: Literal["improved", "paper"]
    layer: str


@dataclass(frozen=True, eq=False, repr=False)
class Explainer:
    """Names the filters of one layer, by turning their features into word vectors. `train_explainer` makes one.

    Attributes:
        words: The `Words` that it chooses from.
        seen: The labels that it was taught, commonest first.
        unseen: The labels of its reference set that were held back.
        recipe: How it was trained: "improved" or "paper".
    """

    words: Words
    seen: tuple[str, ...]
    unseen: tuple[str, ...]
    recipe: str
    _head: _Head
    _layer: str  # the identity of the layer

    def __repr__(self) -> str:
        return f"An explainer ({self.recipe} recipe), taught {len(self.seen)} labels, with {len(self.words):,} words"

    def explain(
        self,
        probe: Maps,
        *,
        method: str = METHODS[0],
        s: int = 5,
        p: int = 10,
        alpha: int = 10,
        units: Sequence[int] | None = None,
    ) -> pd.DataFrame:
        """Name filters, by letting each of a filter's top images vote for some words.

        Args:
            probe: The `Maps` of the layer that this explainer was trained for. The images need no labels.
            method: One of `METHODS`, which `attend` explains. "image masking" greys out the image where the filter does
                not fire, and runs the network again.
            s: The number of words that each image votes for.
            p: The number of top images.
            alpha: The number of words kept for each filter.
            units: The filters to name. By default, all.

        Returns:
            By unit: the winning `word`, all its `words` as a tuple, and the winner's `share` of the images.
        """
        chosen = np.arange(probe.shape[1]) if units is None else unit_numbers(units, probe.shape[1], probe.layer)
        pairs, _, rows, cosines = self.name_pairs(probe, method, chosen, p, s)
        table = []
        for unit in chosen:
            votes = Counter(rows[pairs == unit].ravel().tolist())
            closeness: dict[int, float] = defaultdict(float)
            for row, cosine in zip(rows[pairs == unit].ravel(), cosines[pairs == unit].ravel(), strict=True):
                closeness[row] += cosine
            ranked = sorted(votes, key=lambda row: (-votes[row], -closeness[row]))[: max(alpha, 1)]
            names = tuple(self.words.words[row] for row in ranked)
            table.append((names[0], names, votes[ranked[0]] / (pairs == unit).sum()) if ranked else (None, (), 0.0))
        return pd.DataFrame(table, pd.Index(chosen, name="unit"), ["word", "words", "share"])

    def labels(self, probe: Maps, *, words: int = 1, source: str = LAVISE, **options: Any) -> pd.DataFrame:
        """Give the filters' names in the table that all methods share. The score is the winning word's share.

        Args:
            probe: The `Maps` of the layer that this explainer was trained for.
            words: How many of a filter's words make up its phrase.
            source: The name of this method in the table.
            options: Any keywords of `explain`.

        Returns:
            The columns layer, unit, source, phrase and score.
        """
        names = self.explain(probe, **options).dropna(subset="word")
        phrases = names["words"].map(lambda each: ", ".join(each[:words]))
        return label_table(probe.layer, source, phrases, names["share"])

    def name_pairs(self, probe: Maps, method: str, units: np.ndarray, p: int, count: int) -> PairWords:
        """The `count` nearest words for each of the `p` top images of each unit."""
        if probe.identity() != self._layer:
            raise InputError(f"This explainer was trained for another network or layer than {probe}. Train one for it.")
        if count < 1:
            raise InputError("The number of words must be at least 1.")
        units, images = top_pairs(probe, np.unique(units), p)
        return PairWords(units, images, *self._decode(pooled(probe, units, images, method), count))

    def _decode(self, features: np.ndarray, count: int, batch: int = 256) -> tuple[np.ndarray, np.ndarray]:
        """A float32 search finds the candidates, and float64 ranks them, so that the batch size changes no word."""
        head, vectors = copy.deepcopy(self._head).double(), torch.tensor(self.words.vectors)
        rows, cosines = [], []
        with torch.no_grad():
            for part in torch.tensor(features).split(batch):
                predicted = head(part)
                near = (predicted.float() @ vectors.T).topk(min(count + 8, len(vectors))).indices.sort().values
                exact, order = (vectors[near].double() @ predicted[..., None])[..., 0].sort(
                    descending=True, stable=True
                )
                rows.append(near.gather(1, order)[:, :count])
                cosines.append(exact[:, :count])
        return torch.cat(rows).numpy(), torch.cat(cosines).numpy()

    def save(self, folder: str | Path) -> None:
        """Write the explainer and its vocabulary as one file, which holds no pickle.

        Args:
            folder: Where to write explainer.safetensors. It is made if need be.
        """
        header = {"format": _FORMAT, "words": self.words.words, "seen": self.seen, "unseen": self.unseen}
        text = json.dumps(header | {"recipe": self.recipe, "layer": self._layer}).encode()
        extras = {"vectors": torch.tensor(self.words.vectors), "header": torch.tensor(np.frombuffer(text, np.uint8))}
        with outputs.writing(folder, "explainer") as draft:
            (draft / _FILE).write_bytes(save(self._head.state_dict() | extras))

    @classmethod
    def load(cls, folder: str | Path) -> "Explainer":
        """Read an explainer that `save` wrote.

        Args:
            folder: The folder that holds explainer.safetensors.
        """
        path = Path(folder) / _FILE
        try:
            state = load(path.read_bytes())  # load_file would keep the file mapped
            header, vectors = json.loads(state.pop("header").numpy().tobytes()), state.pop("vectors").numpy()
            if header["format"] > _FORMAT:
                raise InputError(f"{path} has format {header['format']}, from a newer dissectlib. Upgrade to read it.")
            stored = _Header.model_validate(header)
            head = _Head(len(state["0.scale"]), vectors.shape[1], stored.recipe).eval()
            head.load_state_dict(state)
        except (OSError, KeyError, RuntimeError, SafetensorError, json.JSONDecodeError, ValidationError):
            raise InputError(f"{path} is missing, cut off or damaged. Give the folder that `save` wrote.") from None
        return cls(Words(stored.words, vectors), stored.seen, stored.unseen, stored.recipe, head, stored.layer)


def hinge_rank_loss(cosines: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Summed over the wrong words, with a margin of 1, and averaged over the samples."""
    margins = (1 - cosines.gather(1, targets[:, None]) + cosines).relu()
    return margins.scatter(1, targets[:, None], 0).sum(1).mean()


def balanced_loss(cosines: torch.Tensor, targets: torch.Tensor, frequencies: torch.Tensor) -> torch.Tensor:
    """A softmax over the words, and a pull towards the right one. Neither rewards a label for being common.

    Without the pull, an unsure explainer would settle between several labels and list them all.
    """
    head_start = functional.pad((frequencies / frequencies.min()).log(), (0, cosines.shape[1] - len(frequencies)))
    weights = 1 / frequencies[targets]
    pull = (1 - cosines.gather(1, targets[:, None])[:, 0]) @ weights / weights.sum()
    return functional.cross_entropy(cosines / _TEMPERATURE + head_start, targets) + _PULL * pull


def train_explainer(
    reference: Maps, words: Words, *, recipe: str = "improved", seen: float = 1.0, epochs: int = 20, seed: int = 0
) -> Explainer:
    """Teach an explainer the name of each concept, from its region in each image. Colours are left out. It is cached.

    Args:
        reference: The `Maps` of a labelled set.
        words: The `Words` to choose from. They must include the names of the set's concepts.
        recipe: "paper" uses the hinge rank loss, on masks shrunk by nearest neighbour. "improved" uses a softmax loss
            that discounts common labels, masks shrunk by area, and features scaled to one length.
        seen: The share of the concepts that is taught, from 0 to 1. The others can test it on words it has not seen.
        epochs: The number of passes over the regions.
        seed: For the starting weights, the order of the regions, and which concepts are taught.
    """
    if recipe not in RECIPES or not 0 < seen <= 1:
        raise InputError(f"recipe must be {' or '.join(map(repr, RECIPES))}, and seen a share above 0 and up to 1.")
    features, concepts = region_features(reference, nearest=recipe == "paper")
    names = pd.Series(reference.concepts.concepts["name"].map(as_word).to_numpy()[concepts])
    labels = list(names.value_counts().sort_index().sort_values(ascending=False, kind="stable").index)
    taught = set(np.random.default_rng(seed).permutation(sorted(labels))[: round(seen * len(labels))])
    if len(taught) < 2:
        raise InputError(
            f"{reference.concepts.name} leaves under two concepts to teach, colours aside. Give a labelled reference."
        )
    shown, hidden = (tuple(label for label in labels if (label in taught) == side) for side in (True, False))
    rows, vectors = [words.row(label) for label in shown], torch.tensor(words.vectors)
    # Labels held back are neither right nor wrong answers.
    others = np.setdiff1d(np.arange(len(words)), [words.row(label) for label in labels])
    inputs = torch.tensor(features[names.isin(taught)])
    targets = torch.tensor(names[names.isin(taught)].map({label: i for i, label in enumerate(shown)}).to_numpy())

    with seeded(seed):
        head = _Head(inputs.shape[1], vectors.shape[1], recipe)

    frequencies = targets.bincount()

    def loss(positions: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
        if recipe == "paper":
            return hinge_rank_loss(head(inputs[positions]) @ vectors[rows].T, targets[positions])
        # Other words compete too: the answer has to be the nearest of the whole vocabulary, not just of the labels.
        rivals = vectors[[*rows, *rng.choice(others, min(_DISTRACTORS, len(others)), replace=False)]]
        return balanced_loss(head(inputs[positions]) @ rivals.T, targets[positions], frequencies)

    key = (reference.key(), hashlib.sha256(words.vectors.tobytes()).hexdigest(), rows, hidden, recipe, _PULL)
    cpu = torch.device("cpu")
    fit(head, loss, key=key, samples=len(inputs), epochs=epochs, batch=_BATCH, rate=1e-3, seed=seed, device=cpu)
    return Explainer(words, shown, hidden, recipe, head, reference.identity())
