"""Keeping what was found about a network's layers in the cache, so that each is tested once."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from pydantic import BaseModel, TypeAdapter

from dissectlib import cache
from dissectlib.errors import InputError
from dissectlib.networks.behaviour import alike
from dissectlib.networks.placement import Finding
from dissectlib.networks.running import Tap


class _Record(BaseModel):
    sketch: list[float]
    finding: Finding


_RECORDS = TypeAdapter(dict[str, list[_Record]])


class Findings:
    """A layer has one record for each way in which it has been seen to answer the fixed image.

    The first sketch of each way names it from then on, so that the name does not depend on the processor.
    """

    def __init__(self, module: torch.nn.Module, key: Any) -> None:
        self._module, self._path = module, cache.location("networks", key).with_suffix(".json")
        self._records: dict[str, list[_Record]] = {}
        with suppress(OSError, ValueError):  # what is missing or damaged is found again
            self._records = _RECORDS.validate_json(self._path.read_bytes())

    def get(self, tap: Tap, sketch: Sequence[float]) -> tuple[Finding, str] | None:
        """What was found, and the name of the layer's behaviour."""
        for record in self._records.get(json.dumps(tap), []):
            if alike(record.sketch, sketch, self._module):
                return record.finding, cache.digest(record.sketch)
        return None

    def add(self, found: dict[Tap, tuple[list[float], Finding]]) -> None:
        for tap, (sketch, finding) in found.items():
            if not self.get(tap, sketch):
                self._records.setdefault(json.dumps(tap), []).append(_Record(sketch=sketch, finding=finding))
        with suppress(InputError), cache.atomic(self._path) as draft:  # a read-only cache costs only the test's time
            draft.write_bytes(_RECORDS.dump_json(self._records))
