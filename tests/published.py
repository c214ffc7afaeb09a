"""Our labels for resnet50.tv_in1k against those of a published run of NetDissect-Lite on the real Broden."""

import pandas as pd

import dissectlib as dl


def agreement(result, data):
    """For our reliable labels and our detectors: the share that equal the published label, and that share by chance."""
    theirs = dl.read_netdissect(data / "published" / "lite" / "resnet50_imagenet_layer4.csv").units["label"]
    table, rows = result.assess(), {}
    for name, chosen in {"reliable": table["reliable"], "detectors": table["iou"] > 0.04}.items():
        ours, others = table["label"][chosen], theirs[chosen]
        chance = ours.map(others.value_counts(normalize=True)).fillna(0).mean()  # among the same units, in any order
        known = ours.isin(set(theirs))
        rows[name] = len(ours), (ours == others).mean(), chance, known.sum(), (ours == others)[known].mean()
    columns = ["labels", "equal", "chance", "in_both_runs", "equal_of_those"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns)
