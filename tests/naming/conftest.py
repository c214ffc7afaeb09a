"""A tiny CLIP with random weights, and a stand-in whose embeddings are known."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import dissectlib as dl
from dissectlib.naming.encoder import Encoder
from tests import nets, sets

COLOURS = ["red", "green", "blue"]


def tiny_encoder(folder, kind="CLIP"):
    words = ["<pad>", "<unk>", *COLOURS, "dog", "</s>"]
    cutter = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, unk_token="<unk>"))
    cutter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    cutter.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 6)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=cutter, pad_token="<pad>").save_pretrained(folder)
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = tower | {"vocab_size": 7, "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 6}
    config = getattr(transformers, f"{kind}Config")(
        text_config=text, vision_config=tower | {"image_size": 16, "patch_size": 8}
    )
    torch.manual_seed(0)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    sizes = {"size": {"height": 16, "width": 16}, "do_center_crop": False}
    getattr(transformers, f"{kind}ImageProcessor")(**sizes).save_pretrained(folder)
    return folder


@pytest.fixture
def encoder(tmp_path):
    return tiny_encoder(tmp_path / "encoder")


@pytest.fixture
def maps(tmp_path):
    """Units 0 to 2 are red, green and blue, and unit 3 is dead. The 200 images are each of one colour."""
    images = np.random.default_rng(0).integers(256, size=(200, 1, 1, 3)).repeat(8, 1).repeat(8, 2)
    folder = sets.write_broden(tmp_path / "plain", {1: ("x", "object")}, [{"object": [1]}] * 200, images=images)
    mix = torch.nn.Conv2d(3, 4, 1, bias=False)
    mix.weight.data[:, :, 0, 0] = torch.eye(4, 3)
    return dl.load_maps(nets.wrapped(torch.nn.Sequential(torch.nn.AvgPool2d(4), mix), mean=0.0), folder, layer="1")


@pytest.fixture
def seeing(encoder, monkeypatch):
    """An encoder that embeds an image as its colour, and each colour's name as that axis."""
    monkeypatch.setattr(
        Encoder, "images", lambda _, s: np.float32([[*s.image(i)[0, 0] / 255, 0] for i in range(len(s))])
    )
    axis = lambda phrase: np.eye(4, dtype=np.float32)[[*COLOURS, phrase.lower()].index(phrase.lower())]  # noqa: E731
    monkeypatch.setattr(Encoder, "phrases", lambda _, phrases: np.array([axis(phrase) for phrase in phrases]))
    return encoder
