"""The rule `duplicate-tokens`."""

from sametok.core.spec import TokenType
from tests.checking.rules.helpers import (
    ADDED_TOKENS_DECODER_FIELD,
    assert_single_finding,
    declare_token_in_config,
    get_gguf_field,
    open_json_for_edit,
    run_file_rules,
)
from tests.fixtures import models

RULE = "duplicate-tokens"


def test_two_vocabulary_tokens_with_one_id_are_an_error(model):
    with open_json_for_edit(model / "tokenizer.json") as document:
        document["model"]["vocab"]["is"] = document["model"]["vocab"]["he"]
    assert_single_finding(run_file_rules(model), RULE, "error", "tokenizer.json", "model.vocab")


def test_config_token_with_id_of_normal_token_is_an_error(tmp_path):
    directory = models.write_sentencepiece(tmp_path / "model")
    declare_token_in_config(directory, 300, "<|tool|>")
    assert_single_finding(run_file_rules(directory), RULE, "error", *ADDED_TOKENS_DECODER_FIELD)


def test_repeated_text_in_gguf_is_an_error(model, convert_to_gguf):
    tokens = [*models.read_json(model / "tokenizer.json")["model"]["vocab"], "he"]
    token_types = [TokenType.CONTROL.value] * 4 + [TokenType.NORMAL.value] * (len(tokens) - 4)
    gguf_path = convert_to_gguf(model, tokens=tokens, token_type=token_types)
    assert_single_finding(run_file_rules(gguf_path), RULE, "error", *get_gguf_field("tokens"))
