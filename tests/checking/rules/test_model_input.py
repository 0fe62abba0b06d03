"""The rule `model-input`."""

from dataclasses import replace

import pytest

from sametok.checking import CopySetting
from sametok.checking.context import RuleContext
from sametok.checking.rules import model_input
from tests.checking.rules.helpers import (
    assert_single_finding,
    open_json_for_edit,
    open_runtime_subject,
    read_subject,
    run_subject_rules,
)
from tests.fixtures import models

RULE = "model-input"
CONFIG = "tokenizer_config.json"


def run_rule(subject):
    return list(model_input.check_subject(RuleContext(subject.to_native(), subject)))


def test_type_ids_that_a_release_omits_are_an_error(tmp_path):
    """The generic class returns `token_type_ids` by default only in transformers 4."""
    model = models.write_wordpiece(tmp_path / "model")
    models.write_json(model / CONFIG, {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"})
    models.write_json(model / "config.json", {"type_vocab_size": 2})
    with open_runtime_subject(model, "transformers==4.57.6") as subject:
        assert run_rule(subject) == []
    with open_runtime_subject(model, "transformers==5.6.2") as subject:
        finding = assert_single_finding(run_rule(subject), RULE, "error", CONFIG, "model_input_names")
        assert finding.fixes == (CopySetting("model_input_names"),)
        assert list(model_input.check_subject(RuleContext(subject, subject))) == []  # as --trained-with
        models.write_json(model / "config.json", {"type_vocab_size": 1})
        assert run_rule(subject) == []


def test_runtime_is_compared_with_the_files(tmp_path):
    """The runtime loads the model once, and is then compared with edited files."""
    model = models.write_wordpiece(tmp_path / "model")
    config = models.read_json(model / CONFIG)
    with open_runtime_subject(model, "transformers") as loaded:
        assert run_rule(loaded) == []
        for key, value, severity in [
            ("padding_side", "left", "error"),
            ("truncation_side", "left", "error"),
            ("model_max_length", 64, "error"),
            ("model_input_names", ["input_ids", "attention_mask"], "warning"),
        ]:
            models.write_json(model / CONFIG, config | {key: value})
            subject = replace(loaded, declared_spec=read_subject(model).declared_spec)
            assert_single_finding(run_rule(subject), RULE, severity, CONFIG, key)
        models.write_json(model / CONFIG, config | {"pad_token": "[MASK]"})
        (finding,) = run_rule(replace(loaded, declared_spec=read_subject(model).declared_spec))
        assert (finding.expected[-1], finding.actual[-1]) == (4, 0)
        models.write_json(model / CONFIG, config)
        processor = {"type": "RobertaProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]}
        models.edit_json(model / "tokenizer.json", post_processor=processor)
        (finding,) = run_rule(replace(loaded, declared_spec=read_subject(model).declared_spec))
        assert (finding.severity, finding.expected.count(3), finding.actual.count(3)) == ("error", 3, 2)


@pytest.mark.parametrize(("type_count", "severity"), [(2, "error"), (1, "warning")])
def test_copy_with_other_type_ids_is_reported(model, copy, type_count, severity):
    for directory in (model, copy):
        models.edit_json(directory / CONFIG, model_input_names=["input_ids", "token_type_ids"])
        models.edit_json(directory / "config.json", type_vocab_size=type_count)
    with open_json_for_edit(copy / "tokenizer.json") as document:
        document["post_processor"]["pair"][3]["Sequence"]["type_id"] = 0
    findings = run_subject_rules(model, copy)
    finding = assert_single_finding(
        findings, "start-end-tokens", severity, "tokenizer.json", "post_processor"
    )
    assert (finding.expected, finding.actual) == ("[0, 0, 1, 1]", "[0, 0, 1, 0]")


def test_albert_gets_no_type_ids_in_transformers_5_6():
    with open_runtime_subject("albert/albert-base-v2", "transformers==5.6.2") as subject:
        finding = assert_single_finding(run_rule(subject), RULE, "error", CONFIG, "model_input_names")
    assert "token_type_ids" in finding.expected
    assert "token_type_ids" not in finding.actual
