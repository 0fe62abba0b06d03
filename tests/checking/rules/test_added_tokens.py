"""The rule `added-tokens`, on a single file."""

from tokenizers import Tokenizer

from tests.checking.rules.helpers import (
    ADDED_TOKENS_FIELD,
    add_token,
    assert_single_finding,
    run_file_rules,
)

RULE = "added-tokens"


def test_gap_before_added_token_is_an_error(model):
    add_token(model, "<|tool|>", 900)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *ADDED_TOKENS_FIELD)
    library_id = Tokenizer.from_file(str(model / "tokenizer.json")).token_to_id("<|tool|>")
    assert finding.expected == [900]
    assert finding.actual == [library_id] != [900]


def test_gap_before_reserved_token_is_not_reported(model):
    add_token(model, "<|tool|>")
    add_token(model, "<|reserved_7|>", 900)
    assert run_file_rules(model) == []


def test_two_added_tokens_with_one_id_are_an_error(model):
    add_token(model, "<|b|>", add_token(model, "<|a|>"))
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *ADDED_TOKENS_FIELD)
    assert "also the id of <|a|>" in finding.cause.note


def test_added_token_with_second_id_in_vocabulary_is_an_error(model):
    add_token(model, "he")
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *ADDED_TOKENS_FIELD)
    assert "the file also has it at" in finding.cause.note
