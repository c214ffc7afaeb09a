"""Word vectors from text models, whatever their vocabulary's kind."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from dissectlib import lavise


def text_model(folder, tokens, splitter=None):
    vocabulary = {token: number for number, token in enumerate(["[UNK]", *tokens])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = splitter or tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]").save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **sizes))
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("tokens", "splitter"),
    [
        (["cat", "dog", "##ing"], None),
        (["Ġcat", "Ġdog", "ing"], tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)),
        (["▁cat", "▁dog", "ing"], tokenizers.pre_tokenizers.Metaspace()),
    ],
)
def test_whole_words_are_kept_and_read_as_their_own_tokens(tmp_path, tokens, splitter):
    text_model(tmp_path / "text", tokens, splitter)
    words = lavise.load_words(tmp_path / "text")
    assert words.words == ("cat", "dog")
    assert words.vectors[0] @ words.vectors[1] < 0.99  # both would be [UNK] if they were spelt wrongly


def test_a_model_that_is_saved_again_gives_new_vectors_even_in_bfloat16(tmp_path):
    model = text_model(tmp_path / "text", ["cat", "dog"])
    before = lavise.load_words(tmp_path / "text").vectors
    model.to(torch.bfloat16).save_pretrained(tmp_path / "text")
    np.testing.assert_allclose(lavise.load_words(tmp_path / "text").vectors, before, atol=0.02)
    torch.nn.init.normal_(model.encoder.layer[0].output.dense.weight, std=5)
    model.save_pretrained(tmp_path / "text")
    assert abs(lavise.load_words(tmp_path / "text").vectors - before).max() > 0.1
