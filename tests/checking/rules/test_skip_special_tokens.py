"""The rule `skip-special-tokens`."""

import pytest

from tests.checking.rules.helpers import (
    ADDED_TOKENS_FIELD,
    add_token,
    assert_single_finding,
    get_gguf_field,
    run_file_rules,
    run_subject_rules,
    set_template,
    set_token_flags,
)
from tests.fixtures import models

RULE = "skip-special-tokens"


@pytest.mark.parametrize("delimiter", ["<think>", "<tool_call>", "[TOOL_CALLS]"])
def test_special_reasoning_or_tool_delimiter_is_a_warning(model, copy, convert_to_gguf, delimiter):
    token_id = add_token(model, delimiter, special=False)
    add_token(copy, delimiter, special=True)
    assert run_file_rules(model) == []
    for findings in (run_file_rules(copy), run_subject_rules(model, copy)):
        finding = assert_single_finding(findings, RULE, "warning", *ADDED_TOKENS_FIELD)
        assert (finding.input, finding.expected, finding.actual) == (f"[{token_id}]", delimiter, "")
    findings = run_subject_rules(model, convert_to_gguf(copy))
    assert_single_finding(findings, RULE, "warning", *get_gguf_field("token_type"))


def test_copy_that_decodes_control_token_is_a_warning(model, copy):
    set_token_flags(copy, "<|im_end|>", special=False)
    finding = assert_single_finding(run_subject_rules(model, copy), RULE, "warning", *ADDED_TOKENS_FIELD)
    assert finding.actual == "<|im_end|>"


@pytest.mark.parametrize(
    "word", ["ibuprofen", "Kubernetes", "COVID-19", "heart attack", "高血压", "user_name"]
)
def test_special_word_is_an_error_in_directory_and_in_gguf(model, convert_to_gguf, word):
    add_token(model, word, special=True)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *ADDED_TOKENS_FIELD)
    assert (finding.expected, finding.actual) == (word, "")
    findings = run_file_rules(convert_to_gguf(model))
    assert_single_finding(findings, "gguf-token-types", "error", *get_gguf_field("token_type"))


@pytest.mark.parametrize("content", ["en_XX", "eng_Latn", "__en__", "madeupword0000", "<drug>", "[unused1]"])
def test_special_marker_is_not_a_word(model, content):
    add_token(model, content, special=True)
    assert run_file_rules(model) == []


def test_special_word_that_template_uses_as_delimiter_is_not_reported(model):
    add_token(model, "sop", special=True)
    set_template(model, "sop" + models.CHAT_TEMPLATE)
    assert run_file_rules(model) == []
