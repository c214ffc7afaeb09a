"""An image-text encoder, which gives a photograph and a phrase that describes it nearly the same vector."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dissectlib import cache
from dissectlib.concepts.conceptset import ConceptSet
from dissectlib.errors import EncoderUnavailable, InputError
from dissectlib.labels import tidy
from dissectlib.loops import track
from dissectlib.networks.devices import Device, choose_device, full_precision

SIGLIP = "google/siglip-base-patch16-224"
_KINDS = ("clip", "siglip", "siglip2")
_BATCH, _PATIENCE = 16, 60  # vectors; seconds to wait for another process


class Encoder:
    """A CLIP or SigLIP model, by name or folder. Its weights are loaded only for what the cache lacks."""

    def __init__(self, source: str | Path, device: Device = None) -> None:
        self.name, self._device = str(source).removeprefix("hf:"), choose_device(device)
        if (folder := Path(self.name)).is_dir():
            self._identity = [cache.file_digest(path) for path in sorted(folder.iterdir()) if path.is_file()]
        else:
            folder = self._snapshot()
            self._identity = [self.name, folder.name]
        try:
            self._kind = json.loads((folder / "config.json").read_bytes())["model_type"]
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{folder} has no readable config.json. Give a CLIP or SigLIP model's folder.") from None
        if self._kind not in _KINDS:
            raise InputError(f"{self.name} is a {self._kind} model. The encoder must be a CLIP or SigLIP model.")

    def images(self, concepts: ConceptSet) -> np.ndarray:
        """(image, dimension), each of length 1."""
        if concepts.bands:
            raise InputError(f"{concepts.name} holds float tensors, but the encoder needs photographs.")
        side = max(concepts.image_size)

        def embed(positions: list[int]) -> np.ndarray:
            # Squashed to a square, or CLIP's processor would cut off the sides that the network sees.
            images = [np.array(Image.fromarray(concepts.image(i)).resize((side, side))) for i in positions]
            inputs = self.parts[1](images=images, input_data_format="channels_last", return_tensors="pt")
            return self._run("get_image_features", inputs)

        return stored_vectors([self._identity, "images"], concepts.image_digests(), embed, "Embedding images")

    def phrases(self, phrases: Sequence[str]) -> np.ndarray:
        """(phrase, dimension), each of length 1."""
        phrases = [tidy(phrase) for phrase in phrases]

        def embed(positions: list[int]) -> np.ndarray:
            model, _, tokenizer = self.parts
            # SigLIP was trained on lower case at one length, and reads its vector off the last token, padding or not.
            padding = "longest" if self._kind == "clip" else "max_length"
            room = {"truncation": True, "max_length": model.config.text_config.max_position_embeddings}
            inputs = tokenizer([phrases[i] for i in positions], padding=padding, return_tensors="pt", **room)
            return self._run("get_text_features", {"input_ids": inputs["input_ids"]})

        return stored_vectors([self._identity, "phrases"], phrases, embed, "Embedding phrases")

    @property
    def parts(self) -> tuple[Any, Any, Any]:
        """The model, its image processor and its tokenizer."""
        with self._fetching():
            return _load(self.name, self._kind, self._device, tuple(self._identity))

    def _run(self, method: str, inputs: Any) -> np.ndarray:
        with torch.no_grad(), full_precision():
            found = getattr(self.parts[0], method)(**{name: each.to(self._device) for name, each in inputs.items()})
        return torch.nn.functional.normalize(getattr(found, "pooler_output", found)).cpu().numpy()

    def _snapshot(self) -> Path:
        """The folder of the revision that the cache has, so that its vectors never mix with a later one's."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        with self._fetching():
            kept = try_to_load_from_cache(self.name, "config.json")
            return Path(kept if isinstance(kept, str) else hf_hub_download(self.name, "config.json")).parent

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a download fails in many ways
            cause = str(error).strip().partition("\n")[0]
            raise EncoderUnavailable(
                f"The encoder {self.name} cannot be had ({cause}). Run `dissectlib download` where there is a "
                "connection, or give the folder of a CLIP or SigLIP model as the encoder."
            ) from None


@lru_cache(1)  # so that one new phrase does not load it again
def _load(name: str, kind: str, device: torch.device, identity: tuple[str, ...]) -> tuple[Any, Any, Any]:
    import transformers

    options: dict[str, Any] = {"trust_remote_code": False} | ({} if Path(name).is_dir() else {"revision": identity[1]})
    transformers.logging.disable_progress_bar()
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it warns of token numbers that SigLIP never uses
    try:
        model, loaded = transformers.AutoModel.from_pretrained(name, output_loading_info=True, **options)
    finally:
        transformers.logging.set_verbosity(level)
    if loaded["missing_keys"]:
        raise ValueError(f"its weights lack {min(loaded['missing_keys'])}")
    # SigLIP's own tokenizer class needs sentencepiece, and its tokenizer.json does not.
    tokenizers: Any = transformers.PreTrainedTokenizerFast if kind == "siglip" else transformers.AutoTokenizer
    if len(tokenizer := tokenizers.from_pretrained(name, **options)) <= len(tokenizer.all_special_tokens):
        raise ValueError("it lacks its tokenizer's files")  # transformers makes up one that knows no word
    processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
    return model.eval().to(device, torch.float32), processor, tokenizer


def stored_vectors(
    kind: object, keys: Sequence[str], embed: Callable[[list[int]], np.ndarray], title: str
) -> np.ndarray:
    """A vector for each key. `embed` gets the positions of those that are missing, and each batch is kept at once."""
    path = cache.location("embeddings", kind)
    cache.make_folder(path.parent)
    try:
        found = _read(path, keys)
        missing = list({key: place for place, key in enumerate(keys) if key not in found}.values())
        for start in track(range(0, len(missing), _BATCH), title):
            batch = missing[start : start + _BATCH]
            new = {keys[i]: row.astype("<f4").tobytes() for i, row in zip(batch, embed(batch), strict=True)}
            with closing(sqlite3.connect(path, timeout=_PATIENCE)) as database, database:
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", new.items())
            found |= new
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be used ({error}). Try again, make room, or choose another cache.") from None
    return np.frombuffer(bytearray().join(found[key] for key in keys), "<f4").reshape(len(keys), -1)


def _read(path: Path, keys: Sequence[str]) -> dict[str, bytes]:
    try:
        with closing(sqlite3.connect(path, timeout=_PATIENCE)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
            rows = (database.execute("SELECT key, vector FROM vectors WHERE key = ?", [key]).fetchone() for key in keys)
            return dict(filter(None, rows))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):  # it may only be busy
            raise
        path.unlink()
        return _read(path, keys)
