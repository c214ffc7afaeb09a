"""The widget for a reader's own photograph."""

import io
from typing import Any

import ipywidgets
import numpy as np
from PIL import Image

from dissectlib.concepts.names import plain
from dissectlib.concepts.pictures import read_photograph
from dissectlib.dissection.result import Dissection
from dissectlib.dissection.scores import CUT, check_cut
from dissectlib.effects.firing import PhotographReader
from dissectlib.networks.devices import Device
from dissectlib.networks.loading import Model
from dissectlib.views.controls import Explorer
from dissectlib.views.pictures import Strip, highlight, scaled, sheet


def photograph_explorer(
    result: Dissection,
    *,
    example: np.ndarray | None = None,
    network: Model | None = None,
    device: Device = None,
    cut: float = CUT,
) -> Explorer:
    """Upload a photograph of up to 200 MB, and see which labelled units fire on it and where.

    Args:
        result: A `Dissection`, which gives the thresholds and the labels.
        example: A photograph to show until then, as uint8 RGB of shape (height, width, 3).
        network: The network that was dissected. By default it is loaded again from the name in the result.
        device: A torch device. By default, CUDA where there is one.
        cut: The IoU above which a unit is a detector, from 0 to 1.
    """
    check_cut(cut)
    read = PhotographReader(result, network, device)

    def draw(upload: tuple[dict[str, Any], ...]) -> Image.Image:
        if upload:
            name = upload[0]["name"]
            photograph = read_photograph(_Upload(upload[0]["content"], name))[0]
        elif example is None:
            return sheet([], heading="Upload a photograph.")
        else:
            name, photograph = "an example", Image.fromarray(example)
        fired = read(photograph, cut)
        photograph.thumbnail((512, 512))
        pixels, widest = np.asarray(photograph), fired.drop_duplicates("label")
        tiles = [
            (highlight(pixels, row["mask"], 148), f"{plain(row['label'], row['category'])} (unit {unit})")
            for unit, row in widest.head(5).iterrows()
        ]
        title = f"{len(fired)} detectors of {result.layer} fire (IoU > {cut:g})"
        title += f". Shown is the widest of each label, for {len(tiles)} of their {len(widest)} labels" * bool(tiles)
        return sheet([Strip(title, [(Image.fromarray(scaled(pixels, 148)), name), *tiles])], least_width=720)

    return Explorer("Photograph explorer", draw, upload=ipywidgets.FileUpload(accept="image/*", description="Upload"))


class _Upload(io.BytesIO):
    """Bytes that messages can name."""

    def __init__(self, content: bytes, name: str) -> None:
        super().__init__(content)
        self.name = name

    def __str__(self) -> str:
        return self.name
