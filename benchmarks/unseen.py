"""Why LaViSE hardly names concepts that it was not taught: the known cures, tried on one split of coco-people."""

import numpy as np
import pandas as pd
import torch

import dissectlib as dl
from benchmarks.measuring import DATA
from dissectlib import lavise
from dissectlib.lavise.explainer import METHODS, pooled, top_pairs, true_labels
from dissectlib.lavise.teaching import region_features
from dissectlib.lavise.words import as_word
from dissectlib.naming.encoder import SIGLIP, Encoder
from dissectlib.naming.scores import unit_length
from dissectlib.naming.vocabulary import read_vocabulary


def _regression(inputs, targets, weights, queries):
    """A weighted ridge regression's answers to the queries."""
    inputs, weights = unit_length(inputs), weights / weights.sum()
    centre, mean = weights @ inputs, weights @ targets
    gram = (inputs - centre).T * weights @ (inputs - centre)
    slope = np.linalg.solve(
        gram + gram.trace() / len(gram) * np.eye(len(gram)), (inputs - centre).T * weights @ (targets - mean)
    )
    return unit_length((unit_length(queries) - centre) @ slope + mean).astype(np.float32)


def unseen(photographs=2_998):
    """Recall at 20 words, with 24 of the 80 labels hidden."""
    maps = dl.load_maps("resnet18.a1_in1k", DATA / "coco-people")
    words, (taught, held_out) = lavise.load_words(concepts=maps.concepts), maps.split(seed=0)
    explainer = lavise.train_explainer(taught, words, seen=0.7, seed=0)
    units, images = top_pairs(held_out, np.arange(maps.shape[1]), 10)
    queries, truths = pooled(held_out, units, images, METHODS[0]), true_labels(held_out, units, images)
    features, concepts = region_features(taught, nearest=False)
    names = maps.concepts.concepts["name"].map(as_word)[concepts]
    features, names = features[names.isin(explainer.seen)], names[names.isin(explainer.seen)]
    labels, rows = [*explainer.seen, *explainer.unseen], {}
    kinds = {
        "seen": set(explainer.seen),
        "unseen": set(explainer.unseen),
        "without person": set(explainer.unseen) - {"person"},
    }

    def mark(title, vocabulary, answers, vectors, handicap=0):
        scores = answers @ vectors.T - np.float32(handicap) * np.isin(vocabulary, explainer.seen)
        said = [{vocabulary[i] for i in np.argpartition(-row, 20)[:20]} for row in scores]
        rows[len(vocabulary), title] = {
            kind: np.mean(
                [
                    len(true & own & given) / len(true & own)
                    for true, given in zip(truths, said, strict=True)
                    if true & own
                ]
            )
            for kind, own in kinds.items()
        } | {"chance": 20 / len(vocabulary)}

    def regressed(vectors_of):
        return _regression(features, vectors_of(list(names)), 1 / names.map(names.value_counts()).to_numpy(), queries)

    encoder, answers = Encoder(SIGLIP), explainer._head(torch.tensor(queries).float()).detach().numpy()  # noqa: SLF001
    some = sorted({*labels, *map(as_word, [*read_vocabulary(None, built_in=314).phrases, *maps.run.network.classes])})
    small = lavise.load_words(vocabulary=some)
    linear = regressed(lambda each: words.vectors[list(map(words.row, each))])
    for each in (words, small, lavise.load_words(vocabulary=labels)):
        mark("the explainer", each.words, answers, each.vectors)
        mark("a handicap of 0.1 for seen words", each.words, answers, each.vectors, 0.1)
        mark("regression onto word vectors", each.words, linear, each.vectors)
    centre = encoder.phrases(some).mean(0)
    texts = unit_length(encoder.phrases(some) - centre)
    mark(
        "regression onto the encoder's text vectors",
        some,
        regressed(lambda each: unit_length(encoder.phrases(each) - centre)),
        texts,
    )
    plain = dl.load_maps("resnet18.a1_in1k", DATA / "broden-mini").subset(range(photographs))
    seen_by_encoder = encoder.images(plain.concepts)
    answers = _regression(plain.means, seen_by_encoder - seen_by_encoder.mean(0), np.ones(len(plain)), queries)
    mark("regression onto its image vectors, with no labels", some, answers, texts)
    return f"\n{pd.DataFrame(rows).T.round(3).to_string()}"
