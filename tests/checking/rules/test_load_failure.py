"""The rule `load-failure`."""

from sametok.checking import check
from tests.checking.rules.helpers import (
    assert_single_finding,
    open_json_for_edit,
    run_file_rules,
    select_errors,
)
from tests.fixtures import models

RULE = "load-failure"


def test_file_that_runtime_rejects_is_an_error(model):
    with open_json_for_edit(model / "tokenizer.json") as document:
        document["model"]["dropout"] = "none"
    assert_single_finding(select_errors(check(model).findings), RULE, "error", "tokenizer.json", "format")


def test_unknown_decoder_is_an_error_without_runtime(model):
    models.edit_json(model / "tokenizer.json", decoder={"type": "NoSuchDecoder"})
    assert_single_finding(run_file_rules(model), RULE, "error", "tokenizer.json", "decoder")


def test_merge_without_result_token_is_an_error_without_runtime(model):
    with open_json_for_edit(model / "tokenizer.json") as document:
        document["model"]["merges"].append(["z", "q"])
    finding = assert_single_finding(run_file_rules(model), RULE, "error", "tokenizer.json", "format")
    assert "z q" in finding.cause.note
