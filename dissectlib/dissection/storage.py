"""The file in which a Dissection is saved."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dissectlib.counting.scores import Counts, Shuffled, TopImages, sparse_rows
from dissectlib.stored import Format

FILE = Format("dissection.npz", 2)  # format 2 adds the shuffles
_MATRICES = {"areas": "unit_areas", "truths": "concept_areas", "overlaps": "intersections"}  # in the file; in Counts


def write_result(folder: Path, result: Any) -> None:
    header = {name: getattr(result, name) for name in ("layer", "categories", "settings", "image_names")}
    arrays = {"thresholds": result.thresholds, "present": result.counts.present}
    arrays |= {"top_images": result.top.images, "top_peaks": result.top.peaks}
    arrays["top_masks"] = np.frombuffer(zlib.compress(result.top.bits.data, 1), np.uint8)
    if result.shuffled:
        arrays |= {"shuffled_concepts": result.shuffled.concept, "shuffled_iou": result.shuffled.iou}
    for name, field in _MATRICES.items():
        matrix = getattr(result.counts, field)
        arrays |= {f"{name}_lengths": np.diff(matrix.indptr), f"{name}_columns": matrix.indices, name: matrix.data}
    FILE.write(folder, header | {"concepts": result.concept_table.to_dict("list")}, arrays)


def read_result(folder: Path | str) -> tuple[Any, ...]:
    """The fields of a Dissection, in their order."""
    with FILE.reading(folder) as (header, arrays):
        thresholds, images, table = arrays["thresholds"], arrays["top_images"], pd.DataFrame(header["concepts"])
        widths, matrices = (len(thresholds), len(table), len(thresholds) * len(table)), {}
        for (name, field), width in zip(_MATRICES.items(), widths, strict=True):
            matrices[field] = sparse_rows(*(arrays[name + part] for part in ("_lengths", "_columns", "")), width=width)
            matrices[field].check_format()  # SciPy's own loops trust the indices
        category = np.array([header["categories"].index(name) for name in table["category"]])
        height, width = header["settings"]["mask_size"]
        counts = Counts(**matrices, present=arrays["present"], category=category, pixels=height * width)
        masks = np.frombuffer(zlib.decompress(arrays["top_masks"].data), np.uint8).reshape(*images.shape, -1)
        shuffled = Shuffled(arrays["shuffled_concepts"], arrays["shuffled_iou"]) if "shuffled_iou" in arrays else None
        about = header["layer"], tuple(header["categories"]), header["settings"], tuple(header["image_names"]), table
        return *about, thresholds, counts, TopImages(images, arrays["top_peaks"], masks), shuffled
