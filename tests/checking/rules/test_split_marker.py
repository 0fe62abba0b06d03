"""The rule `split-marker`."""

import pytest

from sametok.core.spec import TokenType
from tests.checking.rules.helpers import (
    ADDED_TOKENS_FIELD,
    CHAT_TEMPLATE_FIELD,
    assert_single_finding,
    get_gguf_field,
    open_json_for_edit,
    replace_token_type,
    run_file_rules,
    set_template,
)
from tests.fixtures import models

RULE = "split-marker"


@pytest.mark.parametrize(("old", "new"), [("<|im_start|>", "<|im_begin|>"), ("<|im_end|>", "</s>")])
def test_delimiter_without_token_is_an_error(model, old, new):
    set_template(model, models.CHAT_TEMPLATE.replace(old, new))
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *CHAT_TEMPLATE_FIELD)
    assert finding.input == new
    assert len(finding.actual) > 1


def test_delimiter_in_vocabulary_but_not_added_is_an_error(model):
    with open_json_for_edit(model / "tokenizer.json") as document:
        del document["added_tokens"][2]
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *ADDED_TOKENS_FIELD)
    assert finding.expected == [2]


def test_delimiter_with_normal_type_in_gguf_is_an_error(model, convert_to_gguf):
    token_types = replace_token_type(convert_to_gguf(model), "<|im_start|>", TokenType.NORMAL)
    findings = run_file_rules(convert_to_gguf(model, token_type=token_types))
    finding = assert_single_finding(findings, RULE, "error", *get_gguf_field("token_type"))
    assert finding.expected == [2]


def test_plain_tags_are_not_reported(model):
    set_template(model, models.CHAT_TEMPLATE.replace("<|im_start|>", "[INST] <tools></tools> <my_tag>"))
    assert run_file_rules(model) == []


def test_unrelated_pipe_delimiter_is_a_warning(model):
    set_template(model, models.CHAT_TEMPLATE.replace("<|im_start|>", "<|turn|>"))
    assert_single_finding(run_file_rules(model), RULE, "warning", *CHAT_TEMPLATE_FIELD)
