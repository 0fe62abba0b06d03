"""Tests for the inference of turn delimiters."""

import re

import pytest

import sametok
from sametok.chat.jinja.attribution.delimiters import find_turn_end_ids
from tests.fixtures import chat_tokenizers


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("meta-llama-Llama-3.1-8B-Instruct", ["<|eot_id|>"]),
        ("openai-gpt-oss-120b", ["<|return|>"]),
        ("Apertus-8B-Instruct", ["<|assistant_end|>"]),
        ("CohereForAI-c4ai-command-r7b-12-2024-tool_use", ["<|END_RESPONSE|>", "<|END_OF_TURN_TOKEN|>"]),
        ("GLM-4.7-Flash", []),
    ],
)
def test_find_turn_end_ids_returns_terminators_of_zoo_template(templates, name, expected):
    spec = chat_tokenizers.add_tokens(
        chat_tokenizers.build_tokenizer().spec, set(re.findall(r"<\|\w+\|>", templates[name]))
    )
    turn_end_ids = find_turn_end_ids(spec, templates[name])
    assert list(map(sametok.Tokenizer(spec).id_to_token, turn_end_ids)) == expected
