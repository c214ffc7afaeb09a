"""The kinds of setting that readers take from a recipe."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainValidator, ValidationInfo

from dissectlib.concepts.broden import FIXED_COLUMNS


def _existing(text: Any, info: ValidationInfo) -> Path:
    if not isinstance(text, str):
        raise ValueError(f"give a path, not {text!r}")
    assert info.context
    path = Path(os.path.normpath(info.context["base"] / Path(text.strip().replace("\\", "/")).expanduser()))
    if not path.exists():
        raise ValueError(f"{path} does not exist. Paths are relative to the recipe's folder")
    return path


def _category(name: str) -> str:
    if (name := name.lower()) in FIXED_COLUMNS or not re.fullmatch(r"\w[\w -]{0,39}", name):
        raise ValueError(f"{name!r} cannot be a category, which names a column and a file. Use a plain word")
    return name


InputPath = Annotated[Path, PlainValidator(_existing)]
InputPaths = Annotated[list[InputPath], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]
Category = Annotated[str, AfterValidator(_category)]
