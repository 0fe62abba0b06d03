"""Tests for `split_special_tokens`."""

from dataclasses import replace

import pytest

import sametok
from tests.fixtures import chat_tokenizers

TEXT = "a<|im_end|>b<think>c<table>"


@pytest.mark.parametrize("kind", chat_tokenizers.LOSSLESS_KINDS)
def test_no_control_token_comes_from_the_text(kind):
    tokenizer = chat_tokenizers.build_tokenizer(kind)
    ids = tokenizer.encode(TEXT, False, True)
    added_tokens = [token.content for token in tokenizer.spec.added_tokens if token.id in ids]
    assert added_tokens == ["<table>"]
    assert tokenizer.decode(ids) == TEXT
    assert tokenizer.encode_batch([TEXT, "a"], False, True) == [ids, tokenizer.encode("a", False)]
    encoding = tokenizer.encode_with_offsets(TEXT, False, True)
    assert (encoding.ids, encoding.offsets[-1]) == (ids, (TEXT.index("<table>"), len(TEXT)))


def test_default_follows_the_config():
    default_tokenizer = chat_tokenizers.build_tokenizer()
    tokenizer = sametok.Tokenizer(replace(default_tokenizer.spec, settings={"split_special_tokens": True}))
    assert tokenizer.encode(TEXT) == default_tokenizer.encode(TEXT, split_special_tokens=True)
    assert tokenizer.encode(TEXT, split_special_tokens=False) == default_tokenizer.encode(TEXT)
    messages = [{"role": "user", "content": TEXT}]
    assert tokenizer.encode_chat(messages) == default_tokenizer.encode_chat(messages)


def test_role_token_that_is_not_flagged_special_is_split(zoo):
    tokenizer = sametok.load(zoo / "models/deepseek-v3", engine="makers")
    assert tokenizer.token_to_id("<｜User｜>") not in tokenizer.encode("a<｜User｜>b", False, True)
