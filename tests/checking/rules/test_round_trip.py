"""The rule `round-trip`."""

import pytest

from tests.checking.rules.helpers import (
    add_token,
    assert_single_finding,
    open_json_for_edit,
    run_file_rules,
)
from tests.fixtures import models

RULE = "round-trip"


@pytest.mark.parametrize(
    "write_model",
    [models.write_byte_level, models.write_metaspace, models.write_unigram, models.write_wordpiece],
)
def test_missing_decoder_is_an_error(write_model, tmp_path):
    models.edit_json(write_model(tmp_path) / "tokenizer.json", decoder=None)
    finding = assert_single_finding(run_file_rules(tmp_path), RULE, "error", "tokenizer.json", "decoder")
    assert finding.actual != finding.input


@pytest.mark.parametrize("step_type", ["Replace", "ByteFallback", "Strip"])
def test_missing_decoder_step_is_an_error(metaspace_model, step_type):
    with open_json_for_edit(metaspace_model / "tokenizer.json") as document:
        decoder = document["decoder"]
        decoder["decoders"] = [step for step in decoder["decoders"] if step["type"] != step_type]
    assert_single_finding(run_file_rules(metaspace_model), RULE, "error", "tokenizer.json", "decoder")


def test_pre_tokenizer_that_drops_text_is_an_error(model):
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    models.edit_json(model / "tokenizer.json", pre_tokenizer=metaspace)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", "tokenizer.json", "pre_tokenizer")
    assert finding.actual == "Helloworld"


def test_change_by_normalizer_is_not_reported(model):
    models.edit_json(model / "tokenizer.json", normalizer={"type": "Lowercase"})
    assert run_file_rules(model) == []


@pytest.mark.parametrize(("content", "decoded"), [("größe", "gr\ufffd\ufffde"), ("Čech", "\fech")])
def test_added_token_that_decoder_reads_as_bytes_is_an_error(model, content, decoded):
    add_token(model, content, special=False)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", "tokenizer.json", "added_tokens")
    assert (finding.expected, finding.actual) == (content, decoded)


@pytest.mark.parametrize("content", ["size", "размер", "große Zahl", "<｜é｜>"])
def test_added_token_that_decoder_preserves_is_not_reported(model, content):
    add_token(model, content, special=False)
    assert run_file_rules(model) == []


def test_added_token_with_protecting_decoder_step_is_not_reported(model):
    add_token(model, "größe", special=False)
    with open_json_for_edit(model / "tokenizer.json") as document:
        step = {"type": "Replace", "pattern": {"String": "größe"}, "content": "grÃ¶ÃŁe"}
        document["decoder"] = {"type": "Sequence", "decoders": [step, document["decoder"]]}
    assert run_file_rules(model) == []
