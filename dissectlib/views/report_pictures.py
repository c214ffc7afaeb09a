"""The report's photographs and masks, in small files that the page fetches as its reader comes to them.

The masks are scripts, since a page that was opened from a disk may load a script but may not read a data file.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import dissectlib as dl
from dissectlib.loops import threaded, track
from dissectlib.views.galleries import strength
from dissectlib.views.pictures import jpeg, scaled

PICTURES = "report_files"
SHOWN = 5  # top images on a card
_BATCH = 32  # units or images in one script


def write_pictures(
    folder: Path, concepts: dl.ConceptSet, layers: Sequence[tuple[dl.Dissection, list[int], dl.Maps | None]]
) -> dict[str, Any]:
    """Each layer comes with its units in the order in which they are stored. Returns what the page must know."""
    step = -(-max(concepts.mask_size) // 112)
    wanted = _concepts_by_image([result for result, _, _ in layers])
    side = min(max(concepts.image_size), 256 if len(wanted) <= 8_000 else 160)

    def write_units(job: tuple[int, int]) -> None:
        (result, units, maps), start = layers[job[0]], job[1]
        masks = {unit: _unit_masks(result, unit, maps, step) for unit in units[start : start + _BATCH]}
        _write_script(folder, f"units-{job[0]}-{start // _BATCH}", masks)

    def write_images(batch: int) -> None:
        facts = {}
        for image in (image for image in range(batch * _BATCH, (batch + 1) * _BATCH) if image in wanted):
            (folder / f"{image}.jpg").write_bytes(jpeg(Image.fromarray(scaled(concepts.image(image), side)), 75))
            found = zip(*concepts.decode(image), strict=True)
            masks = {int(concept): _runs(mask[::step, ::step]) for concept, mask in found if concept in wanted[image]}
            facts[image] = {"name": layers[0][0].image_names[image], "masks": masks}
        _write_script(folder, f"images-{batch}", facts)

    jobs = [(place, start) for place, (_, units, _) in enumerate(layers) for start in range(0, len(units), _BATCH)]
    batches = sorted({image // _BATCH for image in wanted})
    list(track(map(write_units, jobs), "Writing masks", len(jobs)))
    list(track(threaded(write_images, batches), "Writing pictures", len(batches)))
    shape = [-(-length // step) for length in concepts.mask_size]
    height, width = concepts.image_size
    return {"folder": PICTURES, "batch": _BATCH, "shape": shape, "ratio": width / height}


def _concepts_by_image(results: Sequence[dl.Dissection]) -> dict[int, set[int]]:
    """The images on the cards, each with the concepts that such a card may be about."""
    wanted: dict[int, set[int]] = defaultdict(set)
    for result in results:
        place = {name: place for place, name in enumerate(result.concept_table["name"])}
        best = result.detectors(cut=0)
        concepts = defaultdict(set)
        for unit, label in zip(best["unit"], best["label"], strict=True):
            concepts[unit].add(place[label])
        for unit, images in enumerate(result.top.images[:, :SHOWN].tolist()):
            for image in images:
                wanted[image] |= concepts[unit]
    return dict(wanted)


def _unit_masks(result: dl.Dissection, unit: int, maps: dl.Maps | None, step: int) -> list[str]:
    masks = zip(result.top.images[unit], result.top_masks(unit)[:SHOWN, ::step, ::step], strict=False)
    return [_runs(mask) if maps is None or mask.any() else _heat(maps, image, unit) for image, mask in masks]


def _write_script(folder: Path, name: str, content: object) -> None:
    text = json.dumps(content, separators=(",", ":"))
    (folder / f"{name}.js").write_text(f'deliver("{name}", {text});\n', encoding="utf-8")


def _heat(maps: dl.Maps, image: int, unit: int) -> str:
    """A digit for each of 14 × 14 places, behind a ~ that tells it from a mask."""
    return "~" + "".join(map(str, (9 * strength(maps, image, unit, (14, 14))).round().astype(int).ravel()))


def _runs(mask: np.ndarray) -> str:
    """The lengths of alternate runs of pixels, off first."""
    edges = np.flatnonzero(np.diff(mask.ravel(), prepend=False, append=False))
    return " ".join(map(str, np.diff(edges, prepend=0).tolist()))
