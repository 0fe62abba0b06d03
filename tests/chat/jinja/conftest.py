"""Fixtures that render templates with sametok and with transformers."""

from dataclasses import replace

import pytest

from sametok import SametokError
from sametok.chat.jinja.render import render_chat
from tests.fixtures import chat_tokenizers


@pytest.fixture(scope="module")
def spec():
    return replace(chat_tokenizers.build_bytewise_tokenizer().spec, special_tokens={})


@pytest.fixture(scope="module")
def compare_with_transformers(spec):
    """A function that asserts equal text or a failure in both libraries, and returns whether it rendered."""
    transformers = pytest.importorskip("transformers", minversion="5.27")
    from tokenizers import Tokenizer, models

    oracle = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))

    def compare_output(template, messages, **options):
        try:
            expected = oracle.apply_chat_template(messages, chat_template=template, tokenize=False, **options)
        except Exception:  # noqa: BLE001
            with pytest.raises(SametokError):
                render_chat(spec, messages, chat_template=template, **options)
            return False
        assert render_chat(spec, messages, chat_template=template, **options) == expected
        return True

    return compare_output
