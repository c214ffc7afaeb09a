"""A study's folder, and its answer key.

key.json     what each item really is. It stays with the experimenter.
raters/      all that raters get.
answers/     a place for what they send back.
scores/      what `dissectlib study score` writes.
"""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from dissectlib.errors import InputError
from dissectlib.tables import read_text

KEY = "key.json"
FORMAT = 1


class _Key(BaseModel):
    id: str
    secret: str
    task: Literal["describe", "verify"]
    items: list[dict[str, Any]]


def read_key(folder: Path) -> dict[str, Any]:
    path = folder / KEY
    if not path.is_file():
        raise InputError(f"{folder} holds no {KEY}. Give the folder that the study was exported to.")
    try:
        key = json.loads(read_text(path))
        if key["format"] > FORMAT:
            raise InputError(f"{path} has format {key['format']}, from a newer dissectlib. Upgrade to read it.")
        return _Key.model_validate(key).model_dump()
    except (json.JSONDecodeError, KeyError, TypeError, ValidationError):
        raise InputError(f"{path} is cut off or damaged. Restore it: no answer can be scored without it.") from None
