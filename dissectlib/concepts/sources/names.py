"""Lists that say what each index in a mask stands for, as people and their tools write them."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dissectlib.errors import InputError
from dissectlib.settings import read_yaml
from dissectlib.tables import numbers, read_lines, read_table

Names = Mapping[int, tuple[str, ...]]
_BACKGROUND = re.compile(r"_*(background|bg|void|none|unlabell?ed)_*", re.IGNORECASE)
_INDEX_FIRST = r'"?(?P<index>[0-9]+)"?(?:\s*[:,;=]\s*|[.)]?\s+)(?P<name>.+)'
_INDEX_LAST = r'(?P<name>.+?)\s*[:,;=\t]\s*"?(?P<index>[0-9]+)"?'
_WITH_COLOUR = r"(?P<name>\D.*?)\s*[:,;\t]\s*(\d+)[,;\t]\s*(\d+)[,;\t]\s*(\d+)(?::.*)?"


class NameList(NamedTuple):
    names: Names
    colours: Mapping[tuple[int, ...], int] = {}  # the index that each colour of a mask stands for
    is_guess: bool = False  # nothing says that the list starts at 1 and not at 0


def synonyms(text: str) -> tuple[str, ...]:
    return tuple(name for part in re.split(r"[,;\t]", text) if (name := part.strip().strip('"').strip()))


def read_names(given: Path | list[str], *, first: int | None = None) -> NameList:
    """Without numbers or a `first` index, a list counts from 0 if it starts with the background, and else from 1."""
    if isinstance(given, list):
        lines = given
    elif given.suffix.lower() in (".json", ".yaml", ".yml"):
        content = read_yaml(given)
        content = next((content[key] for key in ("names", "id2label") if key in (content or ())), content)
        if isinstance(content, dict):
            return NameList(_numbered(_pairs(content, given), given))
        lines = content if isinstance(content, list) and all(isinstance(each, str) for each in content) else []
    elif numbered := _read_numbered(given):
        return NameList(numbered)
    else:
        lines = read_lines(given)
    coloured = [match for line in lines if (match := re.fullmatch(_WITH_COLOUR, line))]
    if coloured and len(coloured) >= len(lines) - 1:  # CVAT's label map, or a table under its header
        coloured.sort(key=lambda match: not _BACKGROUND.fullmatch(match["name"]))  # CVAT gives it 0 wherever it stands
        colours = {tuple(map(int, match.groups()[1:])): index for index, match in enumerate(coloured)}
        names = {i: () if _BACKGROUND.fullmatch(m["name"]) else (m["name"].strip('"'),) for i, m in enumerate(coloured)}
        return NameList(names, colours)
    listed = [synonyms(line) for line in lines if synonyms(line) and line != "__ignore__"]  # LabelMe's index -1
    if not listed:
        raise InputError(f"{given} lists no names. Write one on each line.")
    if first is None and _BACKGROUND.fullmatch(listed[0][0]):
        return NameList(dict(enumerate(listed[1:], 1)))
    if first is None and any(_BACKGROUND.fullmatch(name[0]) and "back" in name[0].lower() for name in listed):
        raise InputError(f"{given}: the background is not first, so its index is unclear. Number the lines: `0: name`.")
    return NameList(dict(enumerate(listed, 1 if first is None else first)), is_guess=first is None)


def _pairs(content: dict[str, Any], path: Path) -> list[tuple[int, str]]:
    for pairs in (list(content.items()), [(index, name) for name, index in content.items()]):
        if all(isinstance(index, str) and index.isdecimal() and isinstance(name, str) for index, name in pairs):
            return [(int(index), name) for index, name in pairs]
    raise InputError(f"{path} does not pair each name with one index. Write lines such as `3: name`.")


def _read_numbered(path: Path) -> Names | None:
    """Names under their indices, from a table or from lines such as `3: sky`. None if the list has no numbers."""
    table = None
    with contextlib.suppress(InputError):
        indices = ("index", "idx", "id", "number", "value", "pixel value", "class_id", "label_id")
        table = read_table(path, [indices, ("name", "label", "class", "class_name", "category")])
    if table is not None:
        return _numbered(zip(numbers(table, "index", whole=True), table["name"], strict=True), path)
    lines = read_lines(path)
    if sum(bool(re.fullmatch(_WITH_COLOUR, line)) for line in lines) >= max(1, len(lines) - 1):
        return None
    for pattern in (_INDEX_FIRST, _INDEX_LAST):
        matches = [re.fullmatch(pattern, line) for line in lines]
        if 2 * sum(map(bool, matches)) >= max(1, len(matches)) and (matches[-1] or sum(map(bool, matches)) > 1):
            first = next(place for place, match in enumerate(matches) if match)  # what stands above it is a title
            if stray := [line for line, match in zip(lines[first:], matches[first:], strict=True) if not match]:
                raise InputError(f"{path}: the line {stray[0]!r} has no index, unlike the others. Write `3: name`.")
            return _numbered([(int(match["index"]), match["name"]) for match in matches if match], path)
    stems = [match[1] for line in lines if (match := re.fullmatch(r"(.+?) +\d+", line))]
    if len(set(stems)) > 1 and len(stems) >= len(lines) - 1:
        raise InputError(
            f"{path}: the lines end in numbers, which may be indices or parts of the names. Put each index first: "
            "`3: name`."
        )
    return None


def _numbered(pairs: Iterable[tuple[int, str]], path: Path) -> Names:
    names: dict[int, tuple[str, ...]] = {}
    for index, text in pairs:
        if names.setdefault(index, synonyms(text)) != synonyms(text) or not names[index]:
            raise InputError(f"{path}: index {index} has two names, or none. Give it one line with its name.")
    return names


def require_names(path: Path) -> Names:
    if (names := _read_numbered(path)) is None:
        raise InputError(f"{path} does not list names with their indices. Restore the data set's own file.")
    return names
