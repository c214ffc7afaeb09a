"""Dividing a set's images into two groups."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import pandas as pd

from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.concepts.loading import reload_concepts
from dissectlib.errors import InputError
from dissectlib.tables import read_table

_IMAGE_COLUMNS = ("image", "file", "filename", "file_name", "file name", "id", "image_id", "name", "path")


def read_groups(
    concepts: ConceptSet,
    *,
    file: str | Path | None = None,
    first_words: Sequence[str] = ("man",),
    second_words: Sequence[str] = ("woman",),
) -> pd.Series:
    """Divide a set's images into two groups: by a file, or else by the set's `group` column, or else by its captions.

    Args:
        concepts: The `ConceptSet`.
        file: A CSV file with the columns image (an original file name, or a COCO id) and group.
        first_words: Words in a caption that mark the first group. Their plurals in -s, -es and -men count too.
        second_words: Words that mark the second. An image with words of both lists, or of neither, is left out.

    Returns:
        The group of each image that has one, by position. Ratios are shares of the first of its two categories.
    """
    images, order = concepts.images, None
    if file:
        values, where = _from_file(Path(file), concepts), str(file)
    elif "group" in images:
        values, where = images["group"], f"The group column of {concepts.name}"
    elif "captions" in images:
        lists = [[words] if isinstance(words, str) else list(words) for words in (first_words, second_words)]
        if not all(lists):
            raise InputError("Each group needs at least one word to look for in the captions.")
        patterns = [rf"\b(?:{'|'.join(_with_plural(word.strip()) for word in words)})\b" for words in lists]
        first, second = (images["captions"].str.contains(pattern, case=False) for pattern in patterns)
        order, where = [words[0].strip().lower() for words in lists], f"The captions of {concepts.name}"
        values = first[first != second].map({True: order[0], False: order[1]})
    else:
        raise InputError(
            f"{concepts.name} has neither captions nor a group column. Give a CSV with the columns image and group."
        )
    values = values[values != ""].str.lower()
    found = sorted(set(values))
    if len(found) != 2:
        raise InputError(
            f"{where}: two groups with images are needed, but there are {len(found)}: {', '.join(found[:6]) or 'none'}."
        )
    return values.astype(pd.CategoricalDtype(order or found)).rename("group").rename_axis("image").sort_index()


def _with_plural(word: str) -> str:
    return re.sub("man$", "m[ae]n", re.escape(word.lower())) + "(?:e?s)?"


def two_groups(groups: pd.Series) -> pd.Series:
    """Any Series of two values as `read_groups` would give it. Without categories, they go in alphabetical order."""
    groups = pd.Series(groups).dropna().astype("category").cat.remove_unused_categories()
    if len(groups.cat.categories) != 2 or groups.index.dtype.kind not in "iu" or not groups.index.is_unique:
        raise InputError(
            "The groups must be a Series of two values, indexed by the images' positions. See read_groups."
        )
    return groups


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


def _from_file(path: Path, concepts: ConceptSet) -> pd.Series:
    table = read_table(path, [_IMAGE_COLUMNS, "group"])
    known = _positions(concepts)
    # The file may well describe images that a limit or a subset has left out.
    whole = known
    if "positions" in (origin := concepts.origin) or "limit" in origin.get("options", {}):
        whole = _positions(reload_concepts({"data": origin["data"], "options": origin["options"] | {"limit": 0}}))
    groups: dict[int, str] = {}
    unknown = []
    table["group"] = table["group"].str.normalize("NFC").str.lower()
    for line, name, group in table[["image", "group"]].itertuples():
        parts = _spelt(name).split("/")
        key = next((tail for start in range(len(parts)) if (tail := "/".join(parts[start:])) and tail in whole), None)
        if key is None:
            unknown.append(f"{name!r} (line {line})")
        elif len(whole[key]) > 1:
            raise InputError(f"{path}, line {line}: {name!r} fits {len(whole[key])} images. Write it with its folder.")
        elif group and any(groups.setdefault(position, group) != group for position in known.get(key, ())):
            raise InputError(f"{path}, line {line}: {name!r} is in two groups. Keep one row.")
    if unknown:
        raise InputError(
            f"{path} names {len(unknown)} images that {concepts.name} lacks: {', '.join(unknown[:3])}. "
            f"Correct or remove them; its files are named like {concepts.images['file'].iloc[0]!r}."
        )
    return pd.Series(groups, dtype=object)
