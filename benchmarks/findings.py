"""The figures of docs/results.md that no notebook writes. They need the real photographs."""

import numpy as np

import dissectlib as dl
from benchmarks.measuring import DATA
from dissectlib import lavise


def halves():
    """Each half of the images is dissected on its own, thresholds and all. The rule was settled on the first five."""
    concepts = dl.load_concepts(DATA / "broden-mini")
    maps, rows = dl.capture("resnet18.a1_in1k", concepts, layers=["layer4"])["layer4"], []
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(len(concepts))
        first, second = (dl.dissect_maps(maps[part], concepts.subset(part)) for part in np.array_split(order, 2))
        table, shuffled = first.assess(), dl.dissect_maps(maps, concepts.subset(order)).assess()
        kept = table["label"] == second.units["label"]
        rows.append(
            [
                kept[table["iou"] > 0.04].mean(),
                table["reliable"].sum(),
                kept[table["reliable"]].mean(),
                (shuffled["iou"] > 0.04).sum(),
                shuffled["reliable"].sum(),
                (shuffled["iou"] > shuffled["chance"]).mean(),
            ]
        )
    text = (
        "{:.0%} of detectors keep their label; {:.1f} are reliable (target 30), of which {:.1%} keep it (target 85%); "
        "shuffled, {:.1f} pass the cut, {:.1f} are reliable (target 0), and {:.2%} beat the 5% chance level"
    )
    return "".join(f"\n  seeds {i} to {i + 4}: " + text.format(*np.mean(rows[i : i + 5], axis=0)) for i in (0, 5))


def seeds():
    """LaViSE's figures on coco-people for five seeds. The default recipe was chosen on the first."""
    concepts, lines = dl.load_concepts(DATA / "coco-people"), [""]
    words, groups = lavise.load_words(concepts=concepts), lavise.read_groups(concepts)
    trained, untrained = (lavise.probe(dl.load_network(pretrained=each), concepts) for each in (True, False))
    filters = lavise.compare_groups(trained, groups)
    for seed in range(5):
        recalls = []
        for taught, held_out in (probe.split(seed=seed) for probe in (trained, untrained)):
            table = lavise.recall(lavise.train_explainer(taught, words, seed=seed), held_out, words=[5])
            recalls.append(table["recall_without_commonest"][0])
        names = lavise.train_explainer(trained, words, seed=seed).explain(trained)
        fit = lavise.correlation(lavise.concept_ratios(filters, names, concepts, groups))
        lines.append(
            f"  seed {seed}: recall without person {recalls[0]:.3f}, untrained {recalls[1]:.3f}; "
            f"ρ {fit['pearson']:.3f} over {fit['concepts']:.0f} concepts"
        )
    return "\n".join(lines)


ALL = {function.__name__: function for function in (halves, seeds)}
