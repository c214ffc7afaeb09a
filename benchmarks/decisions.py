"""The effects of units and learnt directions: the figures of docs/results.md, and their cost."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import dissectlib as dl
from benchmarks.measuring import DATA, empty_cache, real_or_demo, seconds


def effects(count=4):
    """`unit_effects` against zeroing each unit in a whole pass of its own, on images of buses."""
    network, concepts = dl.load_network(), real_or_demo("broden-mini")
    concepts = concepts.subset(concepts.images_of("bus" if DATA.exists() else "cup")[:count])
    batch, lines = network.prepare(np.stack([concepts.image(i) for i in range(count)])), [""]
    for layer in ("layer4", "layer3"):
        first = dl.unit_effects(network, concepts, layer=layer, measured=0)
        output, tables, means = first.attrs["output"], [], []

        def ours(layer=layer, output=output, tables=tables):
            tables.append(dl.unit_effects(network, concepts, layer=layer, output=output))

        def plain(layer=layer, output=output, means=means, units=first.index):
            for unit in [[], *([each] for each in units)]:
                off = torch.tensor(unit, dtype=torch.long)
                part = network.module.get_submodule(layer)
                with torch.no_grad(), part.register_forward_hook(lambda _, __, maps: maps.index_fill(1, off, 0)):  # noqa: B023
                    means.append(network.module.eval()(batch)[:, output].mean().item())

        cost = seconds(ours) / seconds(plain)
        truth, effect = means[0] - pd.Series(means[1:]), tables[0]["effect"]
        top = len(set(truth.nlargest(10).index) & set(effect.nlargest(10).index))
        lines.append(
            f"  {layer}: largest error {abs(effect - truth).max():.1e}, correlation {effect.corr(truth):.3f} "
            f"({first['effect'].corr(truth):.3f} before any is measured), {top} of the top 10, {cost:.3f} of the time"
        )
    return "\n".join(lines)


def directions():
    """Learnt on half of the images, and counted on the others. The defaults were tried on the halving of seed 100."""
    taught, held_out = dl.load_maps(dl.load_network(), real_or_demo("broden-mini")).split(share=0.5)
    rows = {}
    for method in ("units", 0.01, 0.02, "autoencoder", "nmf", "pca"):
        maps, row = held_out, {}
        if isinstance(method, float):  # the units with larger masks, as those of sparse directions are
            maps, method = replace(held_out, quantile=method), f"units, q = {method}"
        elif method != "units":
            with empty_cache() as taken:
                learnt = dl.learn_directions(taught, method=method)
            maps, row = learnt.apply(held_out), {"seconds": taken.seconds} | dict(learnt.measure(held_out))
        for cut in (0.04, 0.1):
            row[f"unique at {cut}"] = maps.dissection.summary(cut=cut)["unique_detectors"]
            row[f"chance at {cut}"] = maps.dissection.by_chance(cut=cut)["unique_detectors"]
        rows[method] = row | {"reliable labels": maps.dissection.assess().query("reliable")["label"].nunique()}
    return f"\n{pd.DataFrame(rows).round(2).to_string()}"


ALL = {function.__name__: function for function in (effects, directions)}
