"""What a run needs from outside: checked before it starts, or fetched ahead of time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dissectlib as dl
from dissectlib import cache, lavise
from dissectlib.workbook.presets import Job


def _values(jobs: Sequence[Job], *endings: str) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    for job in jobs:
        values = job.notebook.defaults | job.parameters
        for name, value in values.items():
            for item in value if isinstance(value, list) else [value]:
                if item and name.endswith(endings):
                    yield name, item, values


def _networks(jobs: Sequence[Job]) -> list[tuple[str, str]]:
    found = _values(jobs, "model", "models")
    return list(
        dict.fromkeys((model, values.get("weights", "") if name == "model" else "") for name, model, values in found)
    )


def check(jobs: Sequence[Job]) -> None:
    """Name every missing file at once. Models on the Hugging Face hub are fetched when a notebook gets to them."""
    paths = dict.fromkeys(value for job in jobs for _, value, _ in _values([job], "") if isinstance(value, str))
    faults = [
        f"{path} does not exist. Check the path."
        for path in paths
        if Path(path).is_absolute() and not Path(path).exists()
    ]
    for model, weights in _networks(jobs):
        if not weights and model.startswith(("places365:", "torchvision:")):
            try:
                dl.load_network(model)
            except dl.InputError as error:
                faults.append(str(error))
    if faults:
        raise dl.InputError(" ".join(faults))


def fetch(jobs: Sequence[Job]) -> Iterator[tuple[str, int]]:
    """Fetch each data set and model. Yields its name, and the bytes that it added."""
    from dissectlib.naming.encoder import Encoder

    check(jobs)
    steps: dict[str, Any] = {data: (dl.load_concepts, data, {}) for _, data, _ in _values(jobs, "data", "recipe")}
    steps |= {model: (dl.load_network, model, {"weights": weights}) for model, weights in _networks(jobs)}
    steps |= {source: (lavise.load_words, source, {}) for _, source, _ in _values(jobs, "word_vectors")}
    steps |= {name: (lambda name: Encoder(name).parts, name, {}) for _, name, _ in _values(jobs, "encoder")}
    for name, (load, source, options) in steps.items():
        before = _stored_bytes()
        load(source, **options)
        yield name, _stored_bytes() - before


def stores() -> dict[str, Path]:
    """The folders that a run takes its downloads from, by the variable that moves each."""
    import torch
    from huggingface_hub import constants

    return {
        "DISSECTLIB_CACHE": cache.root().parent,
        "HF_HOME": Path(constants.HF_HUB_CACHE),
        "TORCH_HOME": Path(torch.hub.get_dir()),
    }


def _stored_bytes() -> int:
    return sum(map(cache.size_of, stores().values()))
