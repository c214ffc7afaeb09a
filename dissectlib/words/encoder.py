"""An image-text encoder, which gives a photograph and a phrase that describes it nearly the same vector."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.errors import EncoderUnavailable, InputError
from dissectlib.labels import tidy
from dissectlib.networks.devices import Device, choose_device, full_precision
from dissectlib.words.store import stored_vectors

SIGLIP = "google/siglip-base-patch16-224"
_KINDS = ("clip", "siglip", "siglip2")


class Encoder:
    """A CLIP or SigLIP model, by name or folder. Its weights are loaded only for what the cache lacks."""

    def __init__(self, source: str | Path, device: Device = None) -> None:
        self.name, self._device = str(source).removeprefix("hf:"), choose_device(device)
        self._options: dict[str, Any] = {}
        if (folder := Path(self.name)).is_dir():
            self._identity = [cache.file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()]
        else:
            folder = self._fetch(self._snapshot)
            self._identity, self._options["revision"] = [self.name, folder.name], folder.name
        try:
            self._kind = json.loads((folder / "config.json").read_bytes())["model_type"]
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder} has no readable config.json. Give the folder of a CLIP or SigLIP model."
            ) from None
        if self._kind not in _KINDS:
            raise InputError(f"{self.name} is a {self._kind} model. The encoder must be a CLIP or SigLIP model.")
        self.key = self.name, self._device, *self._identity

    def images(self, concepts: ConceptSet) -> np.ndarray:
        """(image, dimension), each of length 1."""

        def embed(positions: list[int]) -> np.ndarray:
            images = [concepts.image(position).copy() for position in positions]
            inputs = self._parts[1](images=images, input_data_format="channels_last", return_tensors="pt")
            return self._run("get_image_features", inputs)

        return stored_vectors([self._identity, "images"], concepts.image_digests(), embed, "Embedding images")

    def phrases(self, phrases: Sequence[str]) -> np.ndarray:
        """(phrase, dimension), each of length 1."""
        phrases = [tidy(phrase) for phrase in phrases]

        def embed(positions: list[int]) -> np.ndarray:
            model, _, tokenizer = self._parts
            # SigLIP was trained on lower case at one length, and reads its vector off the last token, padding or not.
            padding = "longest" if self._kind == "clip" else "max_length"
            room = {"truncation": True, "max_length": model.config.text_config.max_position_embeddings}
            inputs = tokenizer([phrases[i] for i in positions], padding=padding, return_tensors="pt", **room)
            return self._run("get_text_features", {"input_ids": inputs["input_ids"]})

        return stored_vectors([self._identity, "phrases"], phrases, embed, "Embedding phrases")

    def download(self) -> None:
        _ = self._parts

    @cached_property
    def _parts(self) -> tuple[Any, Any, Any]:
        """The model, its image processor and its tokenizer."""
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        # SigLIP's own tokenizer class needs sentencepiece, and its tokenizer.json does not.
        kind: Any = transformers.PreTrainedTokenizerFast if self._kind == "siglip" else transformers.AutoTokenizer

        def load() -> tuple[Any, Any, Any]:
            options: dict[str, Any] = self._options | {"trust_remote_code": False}
            level = transformers.logging.get_verbosity()
            transformers.logging.set_verbosity_error()  # it warns of token numbers that SigLIP never uses
            try:
                model, loaded = transformers.AutoModel.from_pretrained(
                    self.name, dtype=torch.float32, output_loading_info=True, **options
                )
            finally:
                transformers.logging.set_verbosity(level)
            if loaded["missing_keys"]:
                raise ValueError(f"its weights lack {min(loaded['missing_keys'])}")
            processor = transformers.AutoImageProcessor.from_pretrained(self.name, **options)
            return model.eval().to(self._device), processor, kind.from_pretrained(self.name, **options)

        return self._fetch(load)

    def _run(self, method: str, inputs: Any) -> np.ndarray:
        import torch

        with torch.no_grad(), full_precision():
            found = getattr(self._parts[0], method)(**{name: each.to(self._device) for name, each in inputs.items()})
        return torch.nn.functional.normalize(getattr(found, "pooler_output", found)).cpu().numpy()

    def _snapshot(self) -> Path:
        """The folder of the revision that the cache has, so that its vectors never mix with a later one's."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        kept = try_to_load_from_cache(self.name, "config.json", **self._options)
        return Path(
            kept if isinstance(kept, str) else hf_hub_download(self.name, "config.json", **self._options)
        ).parent

    def _fetch(self, load: Any) -> Any:
        try:
            return load()
        except Exception as error:  # a download fails in many ways
            cause = str(error).strip().partition("\n")[0]
            raise EncoderUnavailable(
                f"The encoder {self.name} cannot be had ({cause}). Run `dissectlib download` where there is a "
                "connection, or give the folder of a CLIP or SigLIP model as the encoder."
            ) from None


_last: dict[tuple[Any, ...], Encoder] = {}


def load_encoder(source: str | Path, device: Device = None) -> Encoder:
    """The encoder that was used last stays in memory, so that one new phrase does not load it again."""
    encoder = Encoder(source, device)
    if encoder.key not in _last:
        _last.clear()
    return _last.setdefault(encoder.key, encoder)
