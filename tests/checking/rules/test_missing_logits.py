"""The rule `missing-logits`."""

import json

import pytest

from sametok.formats.gguf.header import Header, Tensor, read_header
from tests.checking.rules.helpers import (
    add_token,
    assert_single_finding,
    run_file_rules,
    set_template,
)
from tests.fixtures import models

RULE = "missing-logits"
EMBEDDING_NAME = "model.embed_tokens.weight"
EMBEDDING_FIELD = ("model.safetensors", EMBEDDING_NAME)


def write_weights(directory, row_count):
    """Write an embedding of `row_count` rows, and set `vocab_size` to that."""
    models.edit_json(directory / "config.json", vocab_size=row_count)
    tensor = {"dtype": "U8", "shape": [row_count, 1], "data_offsets": [0, row_count]}
    header = json.dumps({EMBEDDING_NAME: tensor}).encode()
    data = len(header).to_bytes(8, "little") + header + bytes(row_count)
    (directory / "model.safetensors").write_bytes(data)


@pytest.fixture
def out_of_range_id(model):
    """Add a token that has no embedding row, and return its id."""
    token_id = add_token(model, "<|extra|>")
    write_weights(model, token_id)
    return token_id


def test_id_that_only_user_input_gives_is_a_warning(model, out_of_range_id):
    finding = assert_single_finding(run_file_rules(model), RULE, "warning", *EMBEDDING_FIELD)
    assert (finding.input, finding.actual) == ("<|extra|>", [out_of_range_id])


def test_id_that_template_writes_is_an_error(model, out_of_range_id):
    set_template(model, models.CHAT_TEMPLATE + "{% if add_generation_prompt %}<|extra|>{% endif %}")
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *EMBEDDING_FIELD)
    assert finding.affects == "every chat"


def test_stop_id_without_embedding_row_is_an_error(model, out_of_range_id):
    models.edit_json(model / "generation_config.json", eos_token_id=[3, out_of_range_id])
    assert_single_finding(run_file_rules(model), RULE, "error", *EMBEDDING_FIELD)


def test_stop_id_without_token_is_an_error(model):
    models.edit_json(model / "generation_config.json", eos_token_id=[3, 9999])
    assert_single_finding(run_file_rules(model), RULE, "error", "generation_config.json", "eos_token_id")


def test_vocab_size_is_used_without_weights(model):
    models.edit_json(model / "config.json", vocab_size=700)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", "config.json", "vocab_size")
    assert finding.affects == "normal text"


def test_embedding_shape_overrides_stale_vocab_size(model):
    write_weights(model, 1024)
    models.edit_json(model / "config.json", vocab_size=700)
    assert [finding.rule for finding in run_file_rules(model)] == ["vocab-size"]


def test_reserved_token_without_embedding_row_is_not_reported(model):
    write_weights(model, add_token(model, "<|reserved_0|>"))
    assert run_file_rules(model) == []


def test_embedding_shape_is_read_from_gguf(model, convert_to_gguf):
    row_count = add_token(model, "<|extra|>")
    path = convert_to_gguf(model)
    embedding = Tensor("token_embd.weight", (1, row_count), 0, 0)
    path.write_bytes(Header(read_header(path).fields, [embedding]).to_bytes())
    assert_single_finding(run_file_rules(path), RULE, "error", "model.gguf", "token_embd.weight")


def test_gemma_3_image_token_is_a_warning(zoo):
    findings = run_file_rules(zoo / "models/gemma-3")
    finding = assert_single_finding(findings, RULE, "warning", "config.json", "vocab_size")
    assert (finding.input, finding.actual) == ("<image_soft_token>", [262144])
