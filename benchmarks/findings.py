"""The figures of docs/results.md that no notebook writes. They need the real photographs."""

import itertools

import numpy as np
import pandas as pd

import dissectlib as dl
from benchmarks.measuring import DATA
from dissectlib import lavise
from dissectlib.dissection.statistics import EARLIER_RELIABILITY
from tests.simulation import KINDS, findings

HALVED = {  # the rule for reliable labels was chosen on the first of these
    "choosing": [("resnet18.a1_in1k", "layer3"), ("resnet18.a1_in1k", "layer4"), ("mobilenetv2_100.ra_in1k", None)],
    "others": [("efficientnet_b0.ra_in1k", None), ("resnet50.a1_in1k", None), ("hf:facebook/dinov2-small", None)],
}
GROUPINGS = {  # the rule was fixed on the first
    "man, woman": (["man"], ["woman"]),
    "sitting, standing": (["sitting", "sits"], ["standing", "stands"]),
    "young, adult": (["boy", "girl", "child", "kid", "young"], ["adult", "men", "women", "people"]),
}


def _layer4():
    return dl.load_maps("resnet18.a1_in1k", DATA / "broden-mini", layer="layer4")


def chance():
    """`by_chance` against ten shuffles made from outside, on the first images of the set."""
    whole, rows = _layer4(), {}
    for count in (100, 300, 1_000, len(whole)):
        maps, rng = whole.subset(range(count)), np.random.default_rng(0)
        outside = [dl.dissect_maps(maps[:], maps.concepts.subset(rng.permutation(count))).summary() for _ in range(10)]
        inside = maps.dissection.by_chance()
        found = {"found": maps.dissection.summary(), "by_chance": inside, "outside": pd.DataFrame(outside).mean()}
        rows[count] = pd.DataFrame(found).loc[inside.index].stack()
    return f"\n{pd.DataFrame(rows).round(1)}"


def halves(networks=("choosing", "others")):
    """Each half of the images is dissected on its own, thresholds and all, and its labels are tried on the other."""
    concepts, rows = dl.load_concepts(DATA / "broden-mini"), []
    for role in networks:
        for (model, layer), seed in itertools.product(HALVED[role], range(8) if role == "choosing" else range(10, 15)):
            parts = dl.load_maps(model, concepts, layer=layer).split(share=0.5, seed=seed)
            for one, other in itertools.permutations([part.dissection for part in parts]):
                table = one.assess()
                holds = table["label"] == other.units["label"]
                rules = {"detectors": table["iou"] > 0.04, "without the lead": EARLIER_RELIABILITY.passed(table, 0.04)}
                for rule, passed in (rules | {"reliable": table["reliable"]}).items():
                    rows.append((role, f"{model} {one.layer}", rule, passed.sum(), holds[passed].sum()))
    table = pd.DataFrame(rows, columns=["role", "layer", "rule", "labels", "hold"])
    table = pd.concat([table, table.assign(layer="all")]).groupby(["role", "layer", "rule"]).mean()
    return f"\n{table.assign(share=table['hold'] / table['labels']).round(3).to_string()}"


def false_findings():
    """Each test's rate of false findings, on simulated collections whose labels are drawn at random."""
    rates = {kind: pd.DataFrame([findings(kind, seed) for seed in range(30)]).mean() for kind in KINDS}
    return f"\n{pd.DataFrame(rates).round(3).to_string()}"


def seeds():
    """LaViSE's recall on coco-people for five seeds. The default recipe was chosen on the first."""
    concepts, lines = dl.load_concepts(DATA / "coco-people"), [""]
    words = lavise.load_words(concepts=concepts)
    trained, untrained = (dl.load_maps(dl.load_network(pretrained=each), concepts) for each in (True, False))
    for seed in range(5):
        recalls = []
        for taught, held_out in (probe.split(seed=seed) for probe in (trained, untrained)):
            table = lavise.recall(lavise.train_explainer(taught, words, seed=seed), held_out, words=[5])
            recalls.append(table["recall_without_commonest"][0])
        lines.append(f"  seed {seed}: recall without person {recalls[0]:.3f}, untrained {recalls[1]:.3f}")
    return "\n".join(lines)


def bias(names=None):
    """The correlation of found and annotated ratios under each rule, for five seeds of the explainer."""
    maps, lines = dl.load_maps("resnet18.a1_in1k", DATA / "coco-people"), [""]
    if names is None:
        words = lavise.load_words(concepts=maps.concepts)
        names = [lavise.train_explainer(maps, words, seed=seed).explain(maps) for seed in range(5)]
    sure = [table[table["share"] >= 0.5] for table in names]
    for title, (first, second) in GROUPINGS.items():
        groups = lavise.read_groups(maps.concepts, first_words=first, second_words=second)
        filters = lavise.compare_groups(maps, groups)

        def ratios(table, part=groups, filters=filters, **options):
            return lavise.concept_ratios(filters, table, maps.concepts, part, **options).set_index("concept")

        tables = {
            "the paper's": [ratios(each, weighted=False) for each in names],
            "weighted, the default": [ratios(each) for each in names],
            "weighted, names that half the votes chose": [ratios(each) for each in sure],
            "the same, five explainers pooled": [ratios(pd.concat(sure))],
        }
        lines.append(f"  {title}: {dict(groups.value_counts())}, {filters['reported'].sum()} filters reported")
        for rule, each in tables.items():
            fits = pd.DataFrame(map(lavise.correlation, each))
            rho, count = fits["pearson"], fits["concepts"].mean()
            lines.append(f"    {rule}: {rho.mean():.3f} ({rho.min():.2f} to {rho.max():.2f}), {count:.0f} concepts")
        parts = [groups.sample(frac=0.5, random_state=seed) for seed in range(20)]
        halved = [
            [ratios(names[0], x, min_images=5)["annotated_ratio"] for x in (p, groups.drop(p.index))] for p in parts
        ]
        lines.append(f"    annotated, half against half: {np.mean([a.corr(b) for a, b in halved]):.2f}")
    return "\n".join(lines)


ALL = {function.__name__: function for function in (chance, halves, false_findings, seeds, bias)}
