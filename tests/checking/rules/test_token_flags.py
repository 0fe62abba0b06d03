"""The rule `token-flags`."""

import pytest

from tests.checking.rules.helpers import (
    ADDED_TOKENS_FIELD,
    add_token,
    assert_single_finding,
    run_file_rules,
    set_token_flags,
)

RULE = "token-flags"


@pytest.mark.parametrize(("token", "flag"), [("<|im_end|>", "rstrip"), ("<|im_start|>", "lstrip")])
def test_flag_that_strips_template_newline_is_an_error(model, token, flag):
    set_token_flags(model, token, **{flag: True})
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *ADDED_TOKENS_FIELD)
    assert (len(finding.expected), len(finding.actual)) == (2, 1)


def test_flags_without_effect_on_chats_are_not_reported(model):
    set_token_flags(model, "<|im_start|>", rstrip=True, normalized=True)
    add_token(model, "<mask>", lstrip=True)
    assert run_file_rules(model) == []


def test_normalized_flag_that_prevents_matching_eos_is_an_error(metaspace_model):
    set_token_flags(metaspace_model, "</s>", normalized=True)
    finding = assert_single_finding(run_file_rules(metaspace_model), RULE, "error", *ADDED_TOKENS_FIELD)
    assert finding.expected[-1] == 2
    assert 2 not in finding.actual
