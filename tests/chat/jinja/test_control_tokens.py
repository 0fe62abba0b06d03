"""Tests for the detection of control tokens."""

from dataclasses import replace

import sametok
from sametok.chat.jinja.control_tokens import find_control_tokens
from tests.fixtures import chat_tokenizers


def test_find_control_tokens_returns_special_stop_and_template_tokens():
    spec = chat_tokenizers.add_tokens(
        chat_tokenizers.build_tokenizer().spec, non_special=["<stop>", "\n\n", "<｜User｜>"]
    )
    spec = replace(spec, stop_ids=(sametok.Tokenizer(spec).token_to_id("<stop>"),))
    control_tokens = {
        token.content for token in find_control_tokens(spec, "{{ '<\\uff5cUser｜>\n\n' }}{# <think> #}")
    }
    assert control_tokens == {
        "<|begin|>",
        "<|endoftext|>",
        *chat_tokenizers.SPECIAL_TOKENS,
        "<stop>",
        "<｜User｜>",
    }
