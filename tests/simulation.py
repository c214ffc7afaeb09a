"""Collections in which images belong together, with labels that are drawn at random, and one planted detector."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
from torch import nn

import dissectlib as dl
from dissectlib import lavise
from dissectlib.naming import names
from tests import nets
from tests.sets import scene

KINDS = "distinct", "exact copies", "noisy and shifted copies", "stated patients"
UNITS, NAMES = 64, [f"thing {number}" for number in range(8)]


def collection(kind, rng, sources=60):
    """The set, and each image's source. A source's images share its boxes, and their number varies."""
    sizes = np.ones(3 * sources, int) if kind == "distinct" else rng.integers(1, 8, sources)
    owners, items, first = np.arange(len(sizes)).repeat(sizes), [], rng.integers(10**6)
    boxes = np.zeros((len(sizes), len(NAMES), 32, 32), bool)
    for own in boxes:
        for name, top, left in rng.integers([len(NAMES), 6, 6], size=(2, 3)):
            own[name, 4 * top : 4 * top + 12, 4 * left : 4 * left + 12] = True
    for place, owner in enumerate(owners):
        pixels = scene(first + (place if kind == "stated patients" else owner), place if "noisy" in kind else None)
        items.append((np.roll(pixels, rng.integers(-2, 3, 2) * ("shifted" in kind), (0, 1)), boxes[owner]))
    stated = owners if kind == "stated patients" else None
    return dl.load_concepts(items, names=NAMES, size=32, categories=["object"], clusters=stated), owners


def findings(kind, seed):
    """By test, its false findings on units that know the source but not the labels, and whether unit 0 is found."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    concepts, owners = collection(kind, rng)
    real = dl.load_maps(nets.wrapped(nn.Sequential(nn.AvgPool2d(4))), concepts, layer="0", quantile=0.02)

    def by_source(*shape):
        return (
            rng.normal(size=(owners[-1] + 1, *shape))[owners] + 0.2 * rng.normal(size=(len(owners), *shape))
        ).astype("f")

    grids = by_source(UNITS, 4, 4).repeat(2, 2).repeat(2, 3) + by_source(UNITS, 1, 1)
    null = replace(real, _array=grids.copy())
    truth = np.array([concepts.masks(i).get(NAMES[0], np.zeros((16, 16)))[::2, ::2] for i in range(len(concepts))])
    grids[:, 0] = 10 * truth + rng.random(truth.shape)
    planted = replace(real, _array=grids)
    assessed, compared = null.dissection.assess(), dl.compare({"": null.dissection}).iloc[0]
    coin, shows = pd.Series(rng.integers(2, size=owners[-1] + 1)[owners]), pd.Series(truth.any((1, 2)))
    embeddings = np.c_[shows, by_source(15)].astype("f")
    patches = by_source(1 + 16, 16)  # the whole image's comes first

    def axes(words):
        """An axis for each of the words 0 to 15. The built-in rivals fit nothing."""
        return np.array([np.arange(16).astype(str) == word for word in words], "f")

    encoder = mock.Mock(images=lambda _: embeddings, embeddings=lambda _: patches, phrases=axes, prompts=axes)
    encoder.name, encoder.identity = "made up", [kind, seed]
    with mock.patch.object(names, "Encoder", lambda *_, **__: encoder):
        options = {"vocabulary": list(map(str, range(16)))}
        explained = [dl.name_units(null, method=x, **options)["explained"].mean() for x in ("masks", "whole-images")]
        answers, sought = (dl.search_units(*pair)["answers"] for pair in ((null, "5"), (planted, "0")))
    matches = dl.match_units(null, replace(real, _array=by_source(UNITS, 4, 4).repeat(2, 2).repeat(2, 3)))
    found = planted.dissection.assess()["reliable"][0], lavise.compare_groups(planted, shows)["reported"][0], sought[0]
    return {
        "any q-value below 0.1": (assessed["q_value"] < 0.1).any(),
        "any reliable label": assessed["reliable"].any(),
        "labels above their chance": (assessed["iou"] > assessed["chance"]).mean(),
        "count beyond chance": compared["beyond_chance"],
        "any filter reported": lavise.compare_groups(null, coin)["reported"].any(),
        "units explained": explained[0],
        "units explained from whole images": explained[1],
        "any unit answers": answers.any(),
        "matches above their chance": (matches["correlation"] > matches["chance"]).mean(),
        "planted detector found": all(found),
    }
