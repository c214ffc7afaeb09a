"""The figures of docs/results.md that no notebook writes. They need the real photographs."""

import numpy as np
import pandas as pd

import dissectlib as dl
from benchmarks.measuring import DATA
from dissectlib import lavise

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
        outside = [dl.dissect_maps(maps, maps.concepts.subset(rng.permutation(count))).summary() for _ in range(10)]
        inside = maps.dissection.by_chance()
        found = {"found": maps.dissection.summary(), "by_chance": inside, "outside": pd.DataFrame(outside).mean()}
        rows[count] = pd.DataFrame(found).loc[inside.index].stack()
    return f"\n{pd.DataFrame(rows).round(1)}"


def halves():
    """Each half of the images is dissected on its own, thresholds and all. The rule was settled on the first ten."""
    maps, rows = _layer4(), []
    for seed in range(20):
        order = np.random.default_rng(seed).permutation(len(maps))
        first, second = (maps.subset(part).dissection for part in np.array_split(order, 2))
        for one, other in [(first, second), (second, first)][: 2 if seed < 10 else 1]:
            table = one.assess()
            kept = table["label"] == other.units["label"]
            rows.append(
                (seed >= 10, kept[table["iou"] > 0.04].mean(), table["reliable"].sum(), kept[table["reliable"]].sum())
            )
    means = (
        pd.DataFrame(rows, columns=["new seeds", "detectors that hold", "reliable", "hold"]).groupby("new seeds").mean()
    )
    return f"\n{means.assign(hold=means['hold'] / means['reliable']).round(3)}"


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


ALL = {function.__name__: function for function in (chance, halves, seeds, bias)}
