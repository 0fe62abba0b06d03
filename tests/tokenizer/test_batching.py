"""Tests for truncation."""

import pytest

from sametok import SametokError
from tests.fixtures import chat_tokenizers


@pytest.mark.parametrize("truncation", ["only_first", "only_second"])
def test_truncation_that_would_remove_a_whole_text_is_an_error(truncation):
    tokenizer, text = chat_tokenizers.build_tokenizer(), "a b c d"
    length = len(tokenizer.encode(text, False))
    options = {"text_pair": text, "truncation": truncation}
    assert len(tokenizer.encode(text, False, max_length=length + 1, **options)) == length + 1
    with pytest.raises(SametokError, match="would leave nothing"):
        tokenizer.encode(text, False, max_length=length, **options)
