"""The rule `vocab-size`."""

import pytest

from sametok.formats.gguf.header import Header, Tensor, read_header
from tests.checking.rules.helpers import assert_single_finding, get_gguf_field, run_file_rules
from tests.checking.rules.test_missing_logits import write_weights
from tests.fixtures import models

RULE = "vocab-size"


@pytest.mark.parametrize("vocab_size", [1000, 1025])
def test_vocab_size_unequal_to_row_count_is_an_error(model, vocab_size):
    write_weights(model, 1024)
    models.edit_json(model / "config.json", vocab_size=vocab_size)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", "config.json", "vocab_size")
    assert (finding.expected, finding.actual) == ("1024", str(vocab_size))


def test_vocab_size_of_text_config_takes_precedence(model):
    write_weights(model, 1024)
    models.edit_json(model / "config.json", text_config={"vocab_size": 1000})
    assert_single_finding(run_file_rules(model), RULE, "error", "config.json", "text_config.vocab_size")


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"vocab_size": 1000, "padded_vocab_size": 1024},
        {"vocab_size": 1000, "additional_vocab_size": 24},
        {"vocab_size": 1000, "pad_vocab_size_multiple": 64},
        {"vocab_size": 1000, "text_config": {"vocab_size": 1024}},
    ],
)
def test_declared_padding_is_not_reported(model, config):
    write_weights(model, 1024)
    models.edit_json(model / "config.json", **config)
    assert run_file_rules(model) == []


def test_gguf_with_fewer_tokens_than_rows_is_an_error(model, convert_to_gguf):
    path = convert_to_gguf(model)
    embedding = Tensor("token_embd.weight", (1, 1024), 0, 0)
    path.write_bytes(Header(read_header(path).fields, [embedding]).to_bytes())
    assert_single_finding(run_file_rules(path), RULE, "error", *get_gguf_field("tokens"))
