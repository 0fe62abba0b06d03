"""Sessions on real releases of tokenizers."""

import pytest
from tokenizers import Tokenizer

from tests.fixtures import models

TEXTS = [*models.CORPUS, "", " ", "a<|im_end|>b</s>", "\0"]


@pytest.mark.parametrize("argument", ["tokenizers", "tokenizers==1.0.1"])
def test_session_applies_saved_truncation_and_padding(argument, open_session, model_directory):
    tokenizer = Tokenizer.from_file(str(model_directory / "tokenizer.json"))
    tokenizer.enable_truncation(5)
    tokenizer.enable_padding(pad_id=1, pad_to_multiple_of=2)
    tokenizer.save(str(model_directory / "tokenizer.json"))
    with open_session(argument, model_directory) as session:
        assert session.encode(TEXTS, add_special_tokens=True) == [
            tokenizer.encode(text).ids for text in TEXTS
        ]
        assert session.decode([[0, 3]]) == ["<|begin|><|im_end|>"]
        assert session.capabilities.class_selector is None
        assert session.get_stop_ids() is None
