"""HTML pages that open offline, from one file."""

from pathlib import Path
from typing import Any

import jinja2

from dissectlib import cache

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dissectlib.views"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def write_page(path: Path, template: str, **values: Any) -> None:
    with cache.atomic(path) as draft:
        _TEMPLATES.get_template(template).stream(**values).dump(str(draft), encoding="utf-8")
