"""Naming units on real photographs: the figures of docs/results.md, and the cost."""

import tempfile
from unittest import mock

import numpy as np
import pandas as pd

import dissectlib as dl
from benchmarks.measuring import DATA, empty_cache, seconds
from dissectlib.naming.encoder import SIGLIP, Encoder
from dissectlib.naming.names import METHODS


def naming(count=2_998):
    """The settings were chosen on the first half of the images."""
    network, concepts = dl.load_network(), dl.load_concepts(DATA / "broden-mini")
    outputs, hidden = (dl.load_maps(network, concepts, layer=layer) for layer in ("fc", "layer4"))
    reliable = hidden.dissection.assess().query("reliable").index
    labels = hidden.dissection.labels().set_index("unit")["phrase"][reliable].str.lower().str.replace("_", " ")
    rows = {}
    for title, part in {
        "first half": range(count // 2),
        "second half": range(count // 2, count),
        "all": range(count),
    }.items():
        for method in METHODS:
            classes = dl.name_units(outputs.subset(part), vocabulary=network.classes, method=method)
            names = dl.name_units(hidden.subset(part), vocabulary=concepts.phrases, method=method)
            rows[title, method] = {
                "outputs": (classes["phrase"].str.lower() == pd.Series(network.classes).str.lower()).mean(),
                f"{len(labels)} reliable": (names["phrase"][reliable] == labels).mean(),
                "explained": names["explained"].mean(),
                "held_out": names["held_out"].mean(),
            }
    maps, lucky = hidden.subset(range(count)), []
    embeddings = Encoder(SIGLIP).images(maps.concepts)
    for seed in range(5):
        with mock.patch.object(Encoder, "images", return_value=np.random.default_rng(seed).permutation(embeddings)):
            lucky.append(dl.name_units(maps, vocabulary=concepts.phrases)["explained"].mean())
    return f"\n{pd.DataFrame(rows).T.round(3)}\n  explained in five random pairings: {np.round(lucky, 3)} (target 0.05)"


def phrases():
    """2,048 units against 20,000 phrases on 3,000 images, from embeddings that are random and in the cache."""
    import torch

    rng, words = np.random.default_rng(0), [f"phrase {number}" for number in range(20_000)]
    module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(2), torch.nn.Conv2d(3, 2_048, 1))

    def random(encoder, method, inputs):
        return rng.normal(size=(len(next(iter(inputs.values()))), 768)) / 768**0.5

    parts = mock.MagicMock(), lambda images, **_: {"images": images}, lambda texts, **_: {"input_ids": texts}
    with empty_cache() as peak, tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/config.json", "w") as file:  # noqa: PTH123
            file.write('{"model_type": "siglip"}')
        maps = dl.load_maps(
            dl.load_network(module, mean=0, std=1, size=32), dl.load_concepts("demo", count=3_000, size=32), layer="1"
        )
        with mock.patch.object(Encoder, "_run", random), mock.patch.object(Encoder, "parts", parts):
            Encoder(folder).images(maps.concepts), Encoder(folder).phrases(words)
        taken = seconds(lambda: dl.name_units(maps, vocabulary=words, encoder=folder))
    return f"{taken:.1f} s (target 10) in {peak.memory:.2f} GB (target 2)"


ALL = {function.__name__: function for function in (naming, phrases)}
