"""The file in which a Dissection is saved: NumPy arrays and one JSON header, in a zip."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict  # the one that pydantic needs before Python 3.12

from dissectlib.counting.counts import Counts, SparseRows
from dissectlib.counting.geometry import Axis, Geometry
from dissectlib.counting.shuffles import Shuffled
from dissectlib.counting.tally import Tally, TopImages
from dissectlib.errors import InputError

FILE = "dissection.npz"
FORMAT = 2  # which adds the shuffles
_MATRICES = {"areas": "unit_areas", "truths": "concept_areas", "overlaps": "intersections"}  # in the file; in Counts
_Size = Annotated[list[int], Field(min_length=2, max_length=2)]


@with_config(ConfigDict(extra="allow"))
class Record(TypedDict):
    """A network or a concept set that a result came from."""

    name: str
    origin: dict[str, Any] | None  # the arguments that load it again
    fingerprint: str | None


@with_config(ConfigDict(extra="allow"))
class Settings(TypedDict):
    """How a result was made. What concerns the network is missing if it was made from a plain array."""

    quantile: float
    upsampling: str
    mask_size: _Size
    geometry: list[list[int | float]]  # the Axis of the rows, and that of the columns
    data: Record
    network: Record
    versions: NotRequired[dict[str, str]]  # of the libraries that computed it
    device: NotRequired[str]
    input_size: NotRequired[_Size]
    mean: NotRequired[list[float]]
    std: NotRequired[list[float]]
    channel_order: NotRequired[str]
    notes: NotRequired[list[str]]  # what was chosen for the user: which weights, which preprocessing
    cells: NotRequired[str]  # what the test of their places found
    behaviour: NotRequired[list[float]]  # a sketch of the layer's answer to a fixed image
    network_layer: NotRequired[str]  # the layer's name in the network, whatever the result is called
    changes: NotRequired[list[str]]  # what was done to its maps, such as a rotation; the units are then not its own
    change_keys: NotRequired[list[str]]  # which tell those changes from all others
    seen_images: NotRequired[int]  # how many of the images its directions were learnt on


def geometry_of(settings: Settings) -> Geometry:
    return Geometry(
        *(Axis(int(axis[0]), int(axis[1]), axis[2], axis[3], any(axis[4:])) for axis in settings["geometry"])
    )


class ConceptColumns(BaseModel):
    name: list[str]
    number: list[int]
    category: list[str]


class Header(BaseModel):
    layer: str
    categories: tuple[str, ...]
    settings: Settings
    image_names: tuple[str, ...]
    concepts: ConceptColumns


def write(folder: Path, header: Header, tally: Tally) -> None:
    top = tally.top
    arrays = {"thresholds": tally.thresholds, "present": tally.counts.present}
    arrays |= {"top_images": top.images, "top_peaks": top.peaks}
    if tally.shuffled:
        arrays |= {"shuffled_concepts": tally.shuffled.concept, "shuffled_iou": tally.shuffled.iou}
    arrays["top_masks"] = np.frombuffer(zlib.compress(top.bits.data, 1), np.uint8)
    arrays["header"] = np.frombuffer(json.dumps({"format": FORMAT} | header.model_dump()).encode(), np.uint8)
    for name, field in _MATRICES.items():
        matrix = getattr(tally.counts, field)
        arrays |= {f"{name}_lengths": np.diff(matrix.indptr), f"{name}_columns": matrix.indices, name: matrix.data}
    np.savez(folder / FILE, **arrays)  # type: ignore[arg-type]


def read(folder: Path) -> tuple[Header, Tally]:
    path = folder / FILE
    if not path.is_file():
        inner = ", ".join(str(found.parent) for found in sorted(folder.glob(f"*/{FILE}")))
        raise InputError(f"{folder} holds no {FILE}. Give the folder of one layer{': ' + inner if inner else ''}.")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            content = json.loads(arrays["header"].tobytes())
            if content["format"] > FORMAT:
                raise InputError(f"{path} has format {content['format']}, from a newer dissectlib. Upgrade to read it.")
            header = Header.model_validate(content)
            return header, _tally(arrays, header)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError):
        raise InputError(f"{path} is cut off or damaged. Restore it, or delete it and dissect again.") from None


def _tally(arrays: Any, header: Header) -> Tally:
    thresholds, images = arrays["thresholds"], arrays["top_images"]
    units, concepts, matrices = len(thresholds), len(header.concepts.name), {}
    for (name, field), width in zip(_MATRICES.items(), (units, concepts, units * concepts), strict=True):
        matrices[field] = SparseRows(arrays[f"{name}_lengths"], arrays[f"{name}_columns"], arrays[name]).matrix(width)
        matrices[field].check_format()  # SciPy's own loops trust the indices
    category = np.array([header.categories.index(name) for name in header.concepts.category])
    height, width = header.settings["mask_size"]
    counts = Counts(**matrices, present=arrays["present"], category=category, pixels=height * width)
    masks = np.frombuffer(zlib.decompress(arrays["top_masks"].data), np.uint8).reshape(*images.shape, -1)
    shuffled = Shuffled(arrays["shuffled_concepts"], arrays["shuffled_iou"]) if "shuffled_iou" in arrays else None
    return Tally(thresholds, counts, TopImages(images, arrays["top_peaks"], masks), shuffled)
