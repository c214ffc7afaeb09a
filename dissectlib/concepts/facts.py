"""What is known of a set's images besides their labels: a column of the user's table, and which belong together."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from dissectlib import cache
from dissectlib.concepts import copies
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.formats.source import Source
from dissectlib.concepts.pictures import opened, to_rgb
from dissectlib.errors import InputError
from dissectlib.loops import threaded, track
from dissectlib.tables import read_table, read_text

_IMAGE_COLUMNS = ("image", "file", "filename", "file_name", "file name", "id", "image_id", "name", "path")


def _spelt(name: str) -> str:
    name = unicodedata.normalize("NFC", name).lower().replace("\\", "/").removeprefix("./")
    # Spreadsheets drop an id's leading zeros, and may add a decimal.
    return str(int(match[1])) if (match := re.fullmatch(r"([0-9]{1,30})(?:[.,]0{1,2})?", name)) else name


def _positions(concepts: ConceptSet) -> dict[str, set[int]]:
    """Every name by which a user might know an image."""
    known = defaultdict(set)
    for position, row in enumerate(concepts.images.to_dict("records")):
        file = PurePosixPath(row["file"])
        for name in (row["name"], row["file"], file.name, file.stem, str(file.with_suffix("")), row.get("id", "")):
            known[_spelt(name)].add(position)
    return known


def read_column(path: Path, column: str, concepts: ConceptSet, whole: ConceptSet | None) -> pd.Series:
    """A table's values in lower case, by position. It may also list the rest of the `whole` set, or any if unknown."""
    table, known = read_table(path, [_IMAGE_COLUMNS, column]), _positions(concepts)
    everyone, values, unknown = _positions(whole) if whole else known, dict[int, str](), []
    table[column] = table[column].str.normalize("NFKC").str.lower()
    for line, name, value in table[["image", column]].itertuples():
        parts = _spelt(name).split("/")
        key = next((tail for start in range(len(parts)) if (tail := "/".join(parts[start:])) in everyone), "")
        if not key:
            unknown.append(f"{name!r} (line {line})")
        elif len(everyone[key]) > 1:
            raise InputError(f"{path}, line {line}: {name!r} fits {len(everyone[key])} images. Add its folder.")
        elif value and any(values.setdefault(position, value) != value for position in known.get(key, ())):
            raise InputError(f"{path}, line {line}: {name!r} is in two {column}s. Keep one row.")
    if unknown and (whole or not values):
        raise InputError(
            f"{path} names {len(unknown)} images that {concepts.name} lacks: {', '.join(unknown[:3])}. "
            f"Correct or remove them; its files are named like {concepts.images['file'].iloc[0]!r}."
        )
    return pd.Series(values, dtype=object)


def states_clusters(path: Path) -> bool:
    is_ours = path.name == "metadata.csv" and path.is_file()
    return is_ours and bool(re.search(r'(?im)(^|[,;\t])[" ]*cluster[" ]*([,;\t]|$)', read_text(path)))


def cluster_tables(base: Path, sources: Sequence[Source]) -> list[Path]:
    """Each metadata.csv with clusters, in `base` or on the way from there, or from a source's folder, to an image."""
    folders = {base}
    for picture, depth in {(x.picture.parent, x.file.count("/")) for each in sources for x in each.samples}:  # type: ignore[union-attr]
        way = [picture, *picture.parents]
        folders |= {*way[: depth + 1], *(each for each in way if each.is_relative_to(base))}
    return sorted(filter(states_clusters, (folder / "metadata.csv" for folder in folders)))


def stated_clusters(concepts: ConceptSet, tables: Sequence[Path], whole: ConceptSet | None) -> np.ndarray:
    """Each image's cluster by these tables, or else by the set's own. It is empty for an image that stands alone."""
    stated = concepts.images.get("cluster", pd.Series("", range(len(concepts)))).str.lower()
    for table in tables:
        stated.update(read_column(table, "cluster", concepts, whole))
    return stated.mask(stated.isin(["na", "n/a", "nan"]), "").to_numpy(str)


def cluster_marks(concepts: ConceptSet, stated: np.ndarray, find_copies: bool) -> np.ndarray:
    """For each image, a digest of its cluster's first."""
    images, digests, everyone = concepts.images, concepts.image_digests(), np.arange(len(concepts))
    links = [np.where(stated == "", everyone, copies.earliest(stated))]
    if find_copies:
        found = images["copy_of"].to_numpy(str) if "copy_of" in images else _copies(concepts, digests)
        links += [np.where(found.astype(str) == "", everyone, copies.earliest(found))]
    firsts = copies.joined(len(images), np.tile(everyone, len(links)), np.concatenate(links))
    # Files that are equal, but are stated to be independent, must differ in their marks.
    repeats = pd.Series(digests).groupby(digests).cumcount().to_numpy(np.int64)
    return (np.array([int(digest[:15], 16) for digest in digests]) + repeats)[firsts]


def _copies(concepts: ConceptSet, digests: list[str]) -> np.ndarray:
    """For a set that we did not build, and whose metadata.csv therefore does not list its copies."""

    def read(position: int) -> np.ndarray:
        with opened(path := concepts.folder / "images" / concepts.rows[position].image) as picture:
            picture.draft("RGB", (3 * copies.SIDE, 3 * copies.SIDE))
            return copies.thumbnail(to_rgb(picture, concepts.white, path))

    path = cache.location("copies", digests).with_suffix(".npy")
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    thumbnails = track(threaded(read, range(len(concepts))), "Reading images", len(concepts))
    found = copies.find_copies(np.stack(list(thumbnails)))
    with suppress(InputError), cache.atomic(path) as draft:  # a read-only cache costs only the time
        np.save(draft, found)
    return found


def account(concepts: ConceptSet) -> str:
    """How many independent images a set amounts to, and how many cross the user's own split."""
    clusters, is_train = concepts.clusters, concepts.images["split"].to_numpy() == "train"
    crossing = np.isin(clusters[~is_train], clusters[is_train]).sum()
    warning = f"; {crossing:,} held-out images have a copy, or their cluster, in train" if crossing else ""
    return f"{len(concepts):,} images, which amount to {clusters.max() + 1:,} independent ones{warning}"
