"""The file in which a Dissection is saved: NumPy arrays and one JSON header, in a zip."""

import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dissectlib import cache
from dissectlib.dissection.counts import Counts, from_rows
from dissectlib.errors import InputError

FILE = "dissection.npz"
FORMAT = 1
_MATRICES = ("areas", "truths", "overlaps")


def write(
    folder: Path, header: dict[str, Any], thresholds: np.ndarray, counts: Counts, top: Sequence[np.ndarray]
) -> None:
    arrays = {"thresholds": thresholds, "present": counts.present, "top_images": top[0], "top_peaks": top[1]}
    arrays["top_masks"] = np.frombuffer(zlib.compress(top[2].data, 1), np.uint8)
    arrays["header"] = np.frombuffer(json.dumps({"format": FORMAT} | header).encode(), np.uint8)
    for name in _MATRICES:
        matrix = getattr(counts, name)
        arrays |= {f"{name}_lengths": np.diff(matrix.indptr), f"{name}_columns": matrix.indices, name: matrix.data}
    with cache.atomic(folder / FILE) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read(folder: Path) -> tuple[dict[str, Any], np.ndarray, Counts, Sequence[np.ndarray]]:
    path = folder / FILE
    if not path.is_file():
        inner = ", ".join(str(found.parent) for found in sorted(folder.glob(f"*/{FILE}")))
        raise InputError(f"{folder} holds no {FILE}. Give the folder of one layer{': ' + inner if inner else ''}.")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format"] > FORMAT:
                raise InputError(f"{path} has format {header['format']}, from a newer dissectlib. Upgrade to read it.")
            thresholds, images = arrays["thresholds"], arrays["top_images"]
            units, concepts = len(thresholds), len(header["concepts"]["name"])
            areas, truths, overlaps = (
                from_rows(arrays[f"{name}_lengths"], arrays[f"{name}_columns"], arrays[name], width)
                for name, width in zip(_MATRICES, (units, concepts, units * concepts), strict=True)
            )
            for matrix in (areas, truths, overlaps):
                matrix.check_format()  # SciPy's own loops trust the indices
            masks = np.frombuffer(zlib.decompress(arrays["top_masks"].data), np.uint8).reshape(*images.shape, -1)
            return (
                header,
                thresholds,
                Counts(areas, truths, overlaps, arrays["present"]),
                (images, arrays["top_peaks"], masks),
            )
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is cut off or damaged. Restore it, or delete it and dissect again.") from None
