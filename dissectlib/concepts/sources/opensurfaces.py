"""OpenSurfaces, release 0, after its own script has drawn the label images."""

import functools
from collections.abc import Iterator
from pathlib import Path

from dissectlib.concepts.broden import inside
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.concepts.sources.arguments import InputPath
from dissectlib.concepts.sources.planes import read_pixels, split_plane
from dissectlib.tables import numbers, read_table


def opensurfaces(root: InputPath) -> Source:
    """The script draws every label image 1,024 px high, whatever the size of its photograph."""
    files = [root / "photos.csv", root / "label-substance-colors.csv"]
    table = read_table(files[1], ["substance_name", "red_color"])
    spellings = [tuple(map(str.strip, name.replace(" - ", "-").split("/"))) for name in table["substance_name"]]
    names = dict(zip(numbers(table, "red_color", whole=True), spellings, strict=True))

    def regions(path: Path) -> Iterator[Region]:
        if path.exists():  # unlabelled photographs are kept
            yield from split_plane(read_pixels(path, "RGB")[..., 0], names, "material", path)

    samples = []
    for photo in read_table(files[0], ["photo_id"])["photo_id"]:
        file, mask = inside(f"{photo}.jpg", files[0]), root / "photos-labels" / f"{photo}.png"
        files += [mask] if mask.exists() else []
        samples.append(Sample(file, root / "photos" / file, functools.partial(regions, mask)))
    return Source(samples, files, ("material",), scaled_masks=True, published=True)
