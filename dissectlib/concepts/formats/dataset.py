"""A PyTorch Dataset: the door for all data whose files do not state a format that we read."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image

from dissectlib import cache
from dissectlib.concepts.formats.source import Names, Region, Sample, Source, split_plane
from dissectlib.concepts.pictures import to_rgb
from dissectlib.errors import InputError
from dissectlib.loops import track


def dataset(data: Any, names: Sequence[str | None], white: float | None, limit: int) -> tuple[Source, set[tuple]]:
    """The source, and the shapes (height, width, band) of those images that are the network's input already.

    Every item is read now, for a digest of the content. If the set must be built, it is read again and compared.
    """
    where, known = (
        f"{type(data).__name__}[{{}}]".format,
        {i: (str(name),) if name else () for i, name in enumerate(names)},
    )

    @lru_cache(1)  # the builder asks for the picture, and then for its regions
    def read(index: int) -> tuple[Any, list[Region], str]:
        image, *target = item if isinstance(item := data[index], tuple | list) else [item]
        if len(target) > 1:
            raise InputError(f"{where(index)} has {len(item)} parts. Give an image, and perhaps a class or masks.")
        picture = _picture(image, white, where(index))
        regions = _regions(target[0], known, where(index)) if target else []
        arrays = [np.asarray(picture), *(region.mask for region in regions if region.mask is not None)]
        content = [(array.shape, hashlib.sha256(array.tobytes()).hexdigest()) for array in arrays]
        return picture, regions, cache.digest(content, [region.names for region in regions])

    digests, shapes, categories = [], set(), set()
    for index in track(range(min(len(data), limit or len(data))), f"Reading {type(data).__name__}"):
        picture, regions, digest = read(index)
        digests.append(digest)
        shapes.add(getattr(picture, "shape", ()))
        categories |= {region.category for region in regions}
    read.cache_clear()
    if names and not categories and len(digests) == len(data):
        cure = "In a plane of indices, 255 marks none: give such a mask as a boolean plane"
        raise InputError(f"No item of {type(data).__name__} shows any of the names. {cure}.")

    def again(index: int, part: int) -> Any:
        if read(index)[2] != digests[index]:
            raise InputError(f"{where(index)} gave two different answers. Switch off its random augmentation.")
        return read(index)[part]

    for index in [*range(min(len(digests), 8))] * 2:  # now too, since random answers may repeat in a new process
        again(index, 0)
        read.cache_clear()
    samples = [
        Sample(f"{index:06}", partial(again, index, 0), partial(again, index, 1)) for index in range(len(digests))
    ]
    return Source(samples, [], tuple(sorted(categories)), True, "dataset", cache.digest(digests)), shapes


def _picture(image: Any, white: float | None, where: str) -> Any:
    if hasattr(image, "is_floating_point"):  # a tensor, whose channels come first
        is_input, image = image.is_floating_point(), image.detach().cpu()
        if is_input and image.ndim in (2, 3):
            return np.moveaxis(image.float().numpy().reshape(-1, *image.shape[-2:]), 0, -1)
        image = (image.movedim(0, -1).squeeze(-1) if image.ndim == 3 else image).numpy()
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise InputError(
            f"{where}: the image is {type(image).__name__} {getattr(image, 'shape', '')}. Give a Pillow image, a uint8 "
            "array (height, width, 3), or the network's input as a float tensor (channel, height, width)."
        )
    return to_rgb(image, white, where)


def _regions(label: Any, names: Names, where: str) -> list[Region]:
    try:
        target = np.asarray(label)
    except ValueError:  # a ragged list, such as a detector's boxes
        target = np.asarray(label, object)
    if not names:
        raise InputError(f"{where} has a label, but nothing names it. State names=['cat', 'dog'], counting from 0.")
    if target.size == 1 and target.ndim < 2 and target.dtype.kind in "iub" and target.item() in names:
        return [Region("class", name) for name in [names[target.item()]] if name]
    planes = target[None] if target.ndim == 2 else target
    if planes.ndim == 3 and len(planes) == len(names) and (planes.dtype == bool or len(planes) > 1 >= planes.max()):
        if np.isin(planes, (0, 1)).all():
            return [Region("object", name, planes[index] > 0, where) for index, name in names.items() if name]
    elif planes.ndim == 3 and len(planes) == 1:
        return list(split_plane(planes[0], names, "object", where))
    raise InputError(
        f"{where}: its label is {target.dtype} {target.shape}. Give a class from 0 to {len(names) - 1}, a plane of "
        "such indices, or one boolean plane for each name."
    )
