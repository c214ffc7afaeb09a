"""One function for each target. Each returns a line with what it measured."""

import tempfile
from collections import deque
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import yaml

import dissectlib as dl
from benchmarks.measuring import DATA, empty_cache, isolated, real_or_demo, seconds
from dissectlib import cache
from dissectlib.counting import tally as counting
from dissectlib.dissection import dissect
from tests import reference
from tests.sets import real_recipe

STAGES = ["layer1", "layer2", "layer3", "layer4"]


def compile_loops(network, concepts):
    with empty_cache():
        dl.dissect(network, concepts.subset(range(70)), layers=STAGES)["layer4"].iou  # noqa: B018
    cache._hash_file.cache_clear()  # noqa: SLF001


def tally():
    """Thresholds and counts from stored maps and decoded labels, against the dense implementation."""
    concepts = real_or_demo("broden-mini")
    maps = dl.capture(dl.load_network(), concepts, layers=["layer4"])["layer4"]
    ours = dl.dissect_maps(maps, concepts).iou.to_numpy()  # also compiles, and decodes the labels
    labels, dense = reference.decode(concepts), []
    slow = seconds(lambda: dense.extend(reference.dissect(maps, concepts, labels=labels, dtype=torch.float32)))
    fast = np.median([seconds(lambda: dl.dissect_maps(maps, concepts).iou) for _ in range(5)])
    return (
        f"dense {slow:.1f} s, ours {fast:.2f} s: {slow / fast:.0f} times faster (target 50); "
        f"IoU within {abs(ours - dense[1]).max():.0e}"
    )


def _bare_pass(network, concepts, batch, device):
    module = network.module.to(device, memory_format=torch.channels_last)
    with torch.inference_mode():
        for start in range(0, len(concepts), batch):
            images = np.stack([concepts.image(i) for i in range(start, min(start + batch, len(concepts)))])
            module(network.prepare(images).to(device, memory_format=torch.channels_last)).cpu()


def bare_seconds(network, concepts, device="cpu"):
    """The time of a bare pass at its best batch size, and that size."""
    sample = concepts.subset(range(192))
    batch = min((4, 8, 16, 32, 64), key=lambda size: seconds(lambda: _bare_pass(network, sample, size, device)))
    return seconds(lambda: _bare_pass(network, concepts, batch, device)), batch


def against_bare(load, target):
    """`dissect` on four stages against a bare channels-last forward pass at its best batch size.

    The machine's speed drifts, so the bare pass runs before and after.
    """
    concepts, network, bare_network = real_or_demo("broden-mini"), load(), load()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    compile_loops(network, concepts)
    before, batch = bare_seconds(bare_network, concepts, device)
    with empty_cache(watched=False):
        first, again = (seconds(lambda: dl.dissect(network, concepts, layers=STAGES)) for _ in range(2))
    after = seconds(lambda: _bare_pass(bare_network, concepts, batch, device))
    return (
        f"on {device}, bare {before:.1f} and {after:.1f} s (batch {batch}), dissect {first:.1f} s: "
        f"{2 * first / (before + after):.2f} times the time (target {target}); from the cache {again:.2f} s (target 2)"
    )


def forward():
    return against_bare(dl.load_network, target=1.1)


def shuffles():
    """What the shuffles add to four stages. Only the tally differs, so that alone is timed with and without them."""
    concepts, network, times = real_or_demo("broden-mini"), dl.load_network(), {0: 0.0, counting.SHUFFLES: 0.0}
    compile_loops(network, concepts)
    real = dissect.tally

    def timed(*arguments):
        for count in [*times] * 2:
            with mock.patch.object(counting, "SHUFFLES", count):
                times[count] += seconds(lambda: results.append(real(*arguments))) / 2
        return results[-1]

    results = deque(maxlen=1)
    with empty_cache(), mock.patch.object(dissect, "tally", timed):
        whole = seconds(lambda: dl.dissect(network, concepts, layers=STAGES))
    without, with_them = times.values()
    whole -= 2 * with_them + without
    return f"{with_them - without:.2f} s on top of {whole:.1f} s: {(with_them - without) / whole:.1%} (target 3%)"


def _repeated(model, count):
    concepts, network = real_or_demo("broden-mini"), dl.load_network(model)
    compile_loops(dl.load_network(), concepts)
    with empty_cache() as peak:
        dl.dissect(network, concepts.subset(np.arange(count) % len(concepts)), layers=STAGES)
    shapes = network.layers().loc[STAGES, ["units", "height", "width"]]
    return peak.seconds / count, peak.memory, peak.disk / (4 * count * shapes.prod(axis=1).sum() / 1e9)


def scale():
    """The small set runs before and after the large one, since the machine's speed drifts."""
    before, large, after = (isolated(_repeated, "resnet18.a1_in1k", count) for count in (3_000, 30_000, 3_000))
    return (
        f"{before[0] * 1000:.1f} and {after[0] * 1000:.1f} ms an image at 3,000, {large[0] * 1000:.1f} at 30,000: "
        f"{2 * large[0] / (before[0] + after[0]):.2f} times (target 1.1); {large[1]:.2f} GB of memory (target 3); "
        f"disk {large[2]:.3f} of the float32 maps (target 0.125)"
    )


def wide():
    return (
        f"ResNet-50, four stages, 3,000 images: {_repeated('resnet50.a1_in1k', 3_000)[1]:.2f} GB of memory (target 3)"
    )


def _build(copies):
    with tempfile.TemporaryDirectory() as folder:
        recipe = real_recipe(DATA)
        (Path(folder) / "recipe.yaml").write_text(yaml.safe_dump(recipe | {"sources": recipe["sources"] * copies}))
        with empty_cache() as peak:
            count = len(dl.build_concepts(Path(folder) / "recipe.yaml", Path(folder) / "set"))
        disk = cache.size_of(Path(folder) / "set") / count / 1e3
    return f"{count:,} images at {count / peak.seconds:.0f} a second in {peak.memory:.2f} GB, {disk:.0f} kB each"


def build():
    return (
        f"{isolated(_build, 1)}; {isolated(_build, 4)} (target 100)" if DATA.exists() else "needs the real photographs"
    )


ALL = {function.__name__: function for function in (tally, forward, shuffles, build, wide, scale)}
