"""A finished set as a source, to extend it."""

import functools
from collections.abc import Iterator

from dissectlib.concepts.broden import read_broden
from dissectlib.concepts.conceptset import Row, read_plane
from dissectlib.concepts.samples import Region, Sample, Source
from dissectlib.concepts.sources.arguments import InputPath
from dissectlib.concepts.sources.planes import split_plane


def broden(root: InputPath) -> Source:
    """Colours are left behind: the build names them afresh, by one rule for all its sources."""
    concepts = read_broden(root)
    names = {number: (name,) for name, number, _ in concepts.concepts.to_numpy()}
    images = root / "images"

    def regions(row: Row) -> Iterator[Region]:
        for category, label in dict.fromkeys(row.labels):
            if category == "color":
                continue
            if isinstance(label, int):
                yield Region(category, names[label])
            else:
                yield from split_plane(read_plane(images / label, concepts.mask_size), names, category, images / label)

    facts = concepts.images.drop(columns=["name", "split"]).to_dict("records")
    rows = concepts.rows
    samples = [
        Sample(r.image, images / r.image, functools.partial(regions, r), f) for r, f in zip(rows, facts, strict=True)
    ]
    planes = [images / label for row in rows for _, label in row.labels if isinstance(label, str)]
    categories = tuple(category for category in concepts.categories if category != "color")
    return Source(samples, sorted(root.glob("*.csv")) + planes, categories, scaled_masks=True, settled_names=True)
