"""A network and the images that it is run on, as it is and with units switched off."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image

from dissectlib.concepts.loading import Data, load_concepts
from dissectlib.concepts.pictures import is_picture, read_photograph
from dissectlib.errors import InputError, nearest
from dissectlib.labels import tidy
from dissectlib.loops import track
from dissectlib.networks.devices import Device, borrowed, choose_device
from dissectlib.networks.layers import Survey
from dissectlib.networks.loading import Model, load_network
from dissectlib.networks.replaying import rerunner
from dissectlib.networks.running import Layer, Tap, outputs

Images: TypeAlias = Data | np.ndarray
Gated = Callable[[torch.Tensor], torch.Tensor]  # from a factor for each unit, (unit) or (image, unit), to the scores
_BATCH = 16


def as_picture(photograph: Any) -> Image.Image:
    """One photograph, from a file or an array."""
    if not isinstance(photograph, np.ndarray):
        return read_photograph(Path(photograph) if isinstance(photograph, str) else photograph)[0]
    if photograph.dtype != np.uint8 or photograph.shape[2:] not in ((), (3,), (4,)) or photograph.ndim < 2:
        raise InputError(
            f"The photograph is {photograph.dtype} of shape {photograph.shape}, but must be uint8 (height, width, 3)."
        )
    return Image.fromarray(photograph).convert("RGB")


class Trial:
    """The images are those of a set, or one photograph."""

    def __init__(self, network: Model, concepts: Images, device: Device) -> None:
        self.network, self.device = load_network(network), choose_device(device)
        if isinstance(concepts, np.ndarray):
            pixels = np.asarray(as_picture(concepts))
            self.names, self._image, size = ["the photograph"], lambda position: pixels, pixels.shape[:2]
        elif isinstance(concepts, str | Path) and Path(concepts).is_file() and is_picture(Path(concepts)):
            size = self.network.size or (224, 224)
            pixels = np.asarray(as_picture(concepts).resize(size[::-1], Image.Resampling.BILINEAR))
            self.names, self._image = [Path(concepts).name], lambda position: pixels
        else:
            images = load_concepts(concepts)
            self.names, self._image, size = list(images.images["name"]), images.image, images.image_size
        self.survey = Survey(self.network, size)

    def layer(self, name: str | None) -> Layer:
        return self.survey.resolve(name or None, placed=False)[-1]

    def _batches(self, title: str, positions: np.ndarray | None) -> Iterator[np.ndarray]:
        chosen = range(len(self.names)) if positions is None else positions
        for start in track(range(0, len(chosen), _BATCH), title):
            yield np.stack([self._image(position) for position in chosen[start : start + _BATCH]])

    def scores(
        self, changes: Mapping[Tap, Callable[[torch.Tensor], torch.Tensor]], positions: np.ndarray | None = None
    ) -> np.ndarray:
        return outputs(self.network, self._batches("Running", positions), self.survey.size, self.device, changes)

    def output_names(self) -> list[str]:
        """The network's classes, or else the outputs' numbers."""
        count = self.scores({}, np.zeros(1, int)).shape[1]
        return list(self.network.classes) if len(self.network.classes) == count else list(map(str, range(count)))

    def gated(
        self, layer: Layer, work: Callable[[torch.Tensor, Gated], torch.Tensor], positions: np.ndarray | None = None
    ) -> np.ndarray:
        """The rows that `work` makes of each batch's intact scores, and of its scores with the units scaled."""

        def rows(images: np.ndarray) -> np.ndarray:
            batch = self.network.batch(images, self.survey.size, self.device)
            intact, rerun = rerunner(self.network, layer.tap, batch)
            if not intact.isfinite().all():
                raise InputError(f"{self.network.name} gives NaN or infinity. Check its weights, mean and deviation.")
            return work(intact, lambda gates: rerun(lambda each: layer.layout.scaled(each, gates))).cpu().numpy()

        with torch.inference_mode(False), borrowed(self.network.module, self.device), torch.no_grad():
            return np.concatenate([rows(images) for images in self._batches("Switching units off", positions)])


def output_number(output: int | str, names: Sequence[str], network: str) -> int:
    """An output that is given by its number or by its class's name."""
    if not isinstance(output, str):
        if isinstance(output, bool) or output not in range(len(names)):
            raise InputError(f"{network} has no output {output}. Its outputs count from 0 to {len(names) - 1}.")
        return int(output)
    found = [place for place, name in enumerate(names) if tidy(output) in map(tidy, [name, *name.split(",")])]
    if len(found) > 1:
        raise InputError(f"{output!r} names the outputs {found} of {network}. Give one of these numbers.")
    if not found and output.strip().isdecimal():
        return output_number(int(output), names, network)
    if not found:
        cure = "Its classes are not known: give a number" if names[0] == "0" else f"Nearest: {nearest(output, names)}"
        raise InputError(f"{network} has no class {output!r}. {cure}.")
    return found[0]
