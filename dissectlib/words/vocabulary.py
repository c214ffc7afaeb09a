"""The phrases that a unit's name is chosen from."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from dissectlib.errors import InputError
from dissectlib.labels import tidy
from dissectlib.tables import read_lines

Vocabulary: TypeAlias = Iterable[str] | str | Path | None
_MAX_PHRASES, _MAX_LENGTH = 100_000, 300
_HEADERS = ("phrase", "phrases", "word", "words", "concept", "concepts", "name", "names", "vocabulary")


def read_vocabulary(given: Vocabulary) -> list[str]:
    """Each phrase once, as it was first spelt."""
    where = given if isinstance(given, str | Path) else "The vocabulary"
    if given is None or isinstance(given, str | Path):
        lines = read_lines(Path(given) if given else Path(__file__).with_name("phrases.txt"))
        lines = [line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line for line in lines]
        header = next((place for place, line in enumerate(lines[:5]) if tidy(line) in _HEADERS), -1)
        given = lines[header + 1 :] if header == 0 or Path(where).suffix.lower() == ".csv" else lines
    phrases: dict[str, str] = {}
    for phrase in given:
        if not isinstance(phrase, str) or len(phrase) > _MAX_LENGTH:
            raise InputError(
                f"{where}: {phrase!r:.40} is no phrase of up to {_MAX_LENGTH} letters. Give one on each line."
            )
        phrases.setdefault(tidy(phrase), phrase.strip())
    phrases.pop("", None)
    if not 0 < len(phrases) <= _MAX_PHRASES:
        raise InputError(f"{where} has {len(phrases):,} phrases, outside the limits of 1 to {_MAX_PHRASES:,}.")
    return list(phrases.values())
