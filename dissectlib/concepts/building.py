"""From sources to a folder in Broden's format.

The first pass stores each picture and shrinks its masks. Only then are the labels' frequencies known, so a second
pass writes the planes under the merged numbers. Between the two, the masks wait on disk.
"""

import json
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage

from dissectlib.concepts import colors, merging, pictures, writer
from dissectlib.concepts.account import write_account
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.errors import InputError
from dissectlib.loops import threaded, track
from dissectlib.tables import write_table


@dataclass(frozen=True)
class Plan:
    sources: Sequence[Source]
    size: tuple[int, int] = (224, 224)
    color_table: np.ndarray | None = None
    lossless: bool = False
    min_images: int = 1
    min_coverage: float = 0.0
    rules: merging.Rules = field(default_factory=merging.Rules)  # with the built-in ones, for public sets
    own_rules: merging.Rules = field(default_factory=merging.Rules)  # the recipe's alone, for the user's own names
    limit: int = 0  # build only so many of the images, which are the first of the whole set

    @property
    def mask_size(self) -> tuple[int, int]:
        return self.size[0] // 2, self.size[1] // 2


class _Label(NamedTuple):
    source: str
    category: str
    names: tuple[str, ...]
    whole: bool
    settled: bool


class _Job(NamedTuple):
    name: str  # in the built set
    source: Source
    sample: Sample
    waiting: Path


def write_set(plan: Plan, folder: Path, workers: int | None = None) -> None:
    """Fill an empty folder. The bytes are the same for any number of workers."""
    sources, notes, chosen = {}, [], chosen_samples(plan)
    for source in plan.sources:
        samples = [sample for _, owner, sample in chosen if owner is source]
        if (levels := _levels(samples, source)) and plan.limit:
            levels = _levels(source.samples, source)  # so that a part has the pixels that it has in the whole
        sources[source.name] = replace(source, levels=levels)
        scaling = f"16-bit values {levels.black} to {levels.white} become 0 to 255" if levels else ""
        source.notes.extend([f"Some images hold negative values, so {scaling}."] if levels and levels.black else [])
        notes.append(f"{source.name}: {len(samples):,} images{'; ' * bool(scaling)}{scaling}")
        (folder / "images" / source.name).mkdir(parents=True)
    waiting, suffix = folder / "waiting", ".png" if plan.lossless else ".jpg"
    waiting.mkdir()
    jobs = [_Job(name + suffix, sources[s.name], each, waiting / str(i)) for i, (name, s, each) in enumerate(chosen)]

    totals: dict[_Label, np.ndarray] = {}
    annotations, stored = 0, threaded(lambda job: _store(job, plan, folder), jobs, workers)
    for job, shares in zip(jobs, track(stored, "Storing images", len(jobs)), strict=True):
        annotations += job.sample.annotations or sum(label.source != "generated" for label in shares)
        for label, share in shares.items():
            totals[label] = totals.get(label, 0) + np.array([1, share])
    rows = [(*label, int(frequency), coverage) for label, (frequency, coverage) in sorted(totals.items())]
    labels = pd.DataFrame(rows, columns=[*_Label._fields, "frequency", "coverage"])
    own = {source.name: plan.own_rules for source in plan.sources if not source.published}
    merged = merging.merge(labels, plan.rules, plan.min_images, plan.min_coverage, own)
    numbers = writer.number_concepts(merged)
    number_of = {_Label(*row[1:6]): numbers.get(row.concept, 0) for row in merged.itertuples()}

    cells = threaded(lambda job: _write_planes(job, number_of, plan, folder), jobs, workers)
    index = pd.DataFrame(track(cells, "Writing masks", len(jobs)))
    shutil.rmtree(folder / "waiting")
    write_table(pd.DataFrame(map(_facts, jobs)), folder / "metadata.csv")
    write_account(folder, plan.sources, merged, annotations, notes)
    writer.write_tables(folder, index, merged, numbers)


def chosen_samples(plan: Plan) -> list[tuple[str, Source, Sample]]:
    """The images to build, in the set's order, each with its name there."""
    named, copies = [], Counter[str]()
    for source in plan.sources:
        for sample in source.samples:
            # No `;`, which splits index cells, and no `.`, which sets a plane's name apart from every picture's.
            stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", PurePosixPath(sample.file).stem))[:60]
            copies[key := f"{source.name}/{stem}".lower()] += 1
            named.append((f"{source.name}/{stem}" + f"~{copies[key]}" * (copies[key] > 1), source, sample))
    suffix = ".png" if plan.lossless else ".jpg"
    return sorted(named, key=lambda each: writer.broden_hash(each[0] + suffix))[: plan.limit or None]


def _levels(samples: Sequence[Sample], source: Source) -> pictures.Levels | None:
    paths = [sample.picture for sample in samples if isinstance(sample.picture, Path)]
    levels = pictures.find_levels(track(paths, f"Checking {source.name}"))
    return levels and levels._replace(white=source.white or levels.white)


def _facts(job: _Job) -> dict[str, str]:
    exhaustive = {"exhaustive": ";".join(job.source.categories)} if job.source.exhaustive else {}
    return {"image": job.name, "source": job.source.name, "file": job.sample.file} | job.sample.facts | exhaustive


def _store(job: _Job, plan: Plan, folder: Path) -> dict[_Label, float]:
    """Store one picture and its shrunken masks. Returns the share of the picture that each label covers."""
    source, given = job.source, job.sample.picture
    picture, orientation = pictures.read_photograph(given, source.levels) if isinstance(given, Path) else (given(), 1)
    stored = picture.resize(plan.size[::-1], Image.Resampling.BILINEAR)
    Image.fromarray(np.asarray(stored)).save(folder / "images" / job.name, quality=92)  # sheds EXIF and profiles

    masks: dict[_Label, np.ndarray] = {}
    shares: dict[_Label, float] = {}
    for region in job.sample.regions():
        label = _Label(source.name, region.category, region.names, region.mask is None, source.settled_names)
        if region.mask is None:
            masks[label], shares[label] = np.ones(plan.mask_size, bool), 1.0
        elif (mask := _aligned(region, job, picture, orientation)).any():
            masks[label] = shrink(mask, plan.mask_size) | masks.get(label, False)
            shares[label] = min(1.0, shares.get(label, 0) + np.count_nonzero(mask) / mask.size)
    if plan.color_table is not None:
        sampled = np.asarray(picture.resize(plan.mask_size[::-1], Image.Resampling.NEAREST))
        names = colors.name_colors(sampled, plan.color_table)
        for code in np.unique(names):
            label = _Label("generated", "color", (f"{colors.NAMES[code]}-c",), False, True)
            masks[label] = names == code
            shares[label] = masks[label].mean()
    with job.waiting.open("wb") as file:
        file.write(json.dumps(list(masks)).encode() + b"\n")
        file.write(np.packbits(np.array(list(masks.values()), bool)).tobytes())
    return shares


def _aligned(region: Region, job: _Job, picture: Image.Image, orientation: int) -> np.ndarray:
    """A region's mask in the frame of the upright picture."""
    assert region.mask is not None
    mask, upright = region.mask, picture.size[::-1]
    if job.source.masks_follow == "file" or mask.shape != upright:
        mask = pictures.turned(mask, orientation)
    if mask.shape != upright and not job.source.scaled_masks:
        raise InputError(
            f"{region.file}: the mask is {region.mask.shape[1]} × {region.mask.shape[0]} px, but its image "
            f"{job.sample.file} is {picture.width} × {picture.height}. Give them the same size."
        )
    return mask


def shrink(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A mask at another size, by nearest neighbour. In a sparse mask, a speck that would vanish keeps one pixel."""
    rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(mask.shape, size, strict=True))
    small = mask[rows][:, columns]
    if np.count_nonzero(mask) < mask.size / 100:
        ys, xs = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
        specks, _ = ndimage.label(mask[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1], np.ones((3, 3)))
        for speck, (down, across) in enumerate(ndimage.find_objects(specks), 1):
            y, x = np.nonzero(specks[down, across] == speck)
            y = (y + down.start + ys[0]) * size[0] // mask.shape[0]
            x = (x + across.start + xs[0]) * size[1] // mask.shape[1]
            if not small[y, x].any():
                small[y[len(y) // 2], x[len(x) // 2]] = True
    return small


def _write_planes(job: _Job, number_of: dict[_Label, int], plan: Plan, folder: Path) -> dict[str, object]:
    header, packed = job.waiting.read_bytes().split(b"\n", 1)
    labels = [_Label(source, category, tuple(names), *flags) for source, category, names, *flags in json.loads(header)]
    bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(labels) * plan.mask_size[0] * plan.mask_size[1])
    categories: dict[str, dict[int, np.ndarray]] = {}
    for label, mask in zip(labels, bits.view(bool).reshape(-1, *plan.mask_size), strict=True):
        if number := number_of[label]:
            masks = categories.setdefault(label.category, {})
            masks[number] = mask | masks.get(number, False)
    split = "train" if writer.broden_hash(job.name) <= 0.7 else "val"
    row = dict(zip(writer.FIXED_COLUMNS, (job.name, split, *plan.size, *plan.mask_size), strict=True))
    stem = job.name.rpartition(".")[0]
    return row | {
        name: writer.write_cell(folder / "images", f"{stem}.{name}", masks) for name, masks in categories.items()
    }
