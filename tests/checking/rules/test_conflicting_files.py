"""The rule `conflicting-files`."""

import pytest

from tests.checking.rules.helpers import (
    ADDED_TOKENS_DECODER_FIELD,
    add_token,
    assert_single_finding,
    declare_token_in_config,
    run_file_rules,
)
from tests.fixtures import models

RULE = "conflicting-files"


def test_declarations_that_change_no_result_are_not_reported(model):
    declare_token_in_config(model, 2, "<|im_start|>", normalized=True)
    models.write_json(model / "added_tokens.json", {"<|im_end|>": 3})
    models.write_json(model / "special_tokens_map.json", {"eos_token": {"content": "<|im_end|>"}})
    assert run_file_rules(model) == []


def test_conflicting_id_in_added_tokens_json_is_an_error(model):
    models.write_json(model / "added_tokens.json", {"<|im_end|>": 2})
    finding = assert_single_finding(run_file_rules(model), RULE, "error", "added_tokens.json", "<|im_end|>")
    assert (finding.expected, finding.actual) == ([3], [2])


def test_conflicting_id_in_tokenizer_config_is_an_error(model):
    declare_token_in_config(model, 2, "<|im_end|>")
    assert_single_finding(run_file_rules(model), RULE, "error", *ADDED_TOKENS_DECODER_FIELD)


@pytest.mark.parametrize("flags", [{"lstrip": True}, {"special": False}])
def test_conflicting_flag_is_a_warning(model, flags):
    declare_token_in_config(model, add_token(model, "<|tool|>"), "<|tool|>", **flags)
    finding = assert_single_finding(run_file_rules(model), RULE, "warning", *ADDED_TOKENS_DECODER_FIELD)
    assert finding.expected != finding.actual


def test_token_only_in_tokenizer_config_is_a_warning(model):
    token_id = models.read_json(model / "config.json")["vocab_size"]
    models.edit_json(model / "config.json", vocab_size=1024)
    declare_token_in_config(model, token_id, "<|tool|>")
    finding = assert_single_finding(run_file_rules(model), RULE, "warning", *ADDED_TOKENS_DECODER_FIELD)
    assert finding.expected == [token_id]


def test_conflicting_role_is_a_warning(model):
    declare_token_in_config(model, 3, "<|im_end|>")
    models.write_json(model / "special_tokens_map.json", {"eos_token": "<|endoftext|>"})
    findings = run_file_rules(model)
    finding = assert_single_finding(findings, RULE, "warning", "special_tokens_map.json", "eos_token")
    assert (finding.expected, finding.actual) == ([3], [1])
