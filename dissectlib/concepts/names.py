"""Concept names: as stored (`living_room-s`), as shown (`living room`), and as typed."""

import re
from collections.abc import Iterable

from dissectlib.errors import InputError, nearest


def plain(name: str) -> str:
    """A concept's name in ordinary words."""
    return re.sub(r"-[cs]$", "", name).replace("_", " ")


def resolve(typed: str, names: Iterable[str], owner: str) -> str:
    """The one concept that `typed` means. `skyscraper-o` asks for the name that has no suffix."""
    names, wanted = list(names), typed.strip().lower().replace("_", " ")
    spelt = {name: name.lower().replace("_", " ") for name in names}
    matches = [name for name in names if wanted in (spelt[name], plain(spelt[name]), f"{spelt[name]}-o")]
    if len(matches) == 1:
        return matches[0]
    if matches:
        forms = " or ".join(name if re.search(r"-[cs]$", name) else f"{name}-o" for name in matches)
        raise InputError(f"{typed!r} is ambiguous in {owner}: it fits {' and '.join(matches)}. Write {forms}.")
    raise InputError(f"{owner} has no concept {typed!r}. The nearest are: {nearest(wanted, names) or 'none'}.")
