"""The rule `start-end-tokens`."""

from sametok import formats
from sametok.checking import Subject, check
from sametok.formats.source import resolve_source
from tests.checking.rules.helpers import (
    assert_single_finding,
    get_gguf_field,
    open_json_for_edit,
    run_file_rules,
    run_subject_rules,
    select_errors,
)
from tests.fixtures import models

RULE = "start-end-tokens"
POST_PROCESSOR_FIELD = ("tokenizer.json", "post_processor")


def test_copy_without_bos_is_an_error(model, copy):
    models.edit_json(copy / "tokenizer.json", post_processor=None)
    finding = assert_single_finding(run_subject_rules(model, copy), RULE, "error", *POST_PROCESSOR_FIELD)
    assert finding.expected == [0, *finding.actual]


def test_gguf_without_bos_is_an_error(model, convert_to_gguf):
    findings = run_subject_rules(model, convert_to_gguf(model, add_bos_token=False))
    assert_single_finding(findings, RULE, "error", *get_gguf_field("add_bos_token"))


def test_eos_appended_only_by_llama_cpp_gives_one_error(model, convert_to_gguf, llama_server):
    report = check(model, convert_to_gguf(model, add_eos_token=True), runtimes=["llama.cpp"])
    errors = select_errors(report.findings)
    finding = assert_single_finding(errors, RULE, "error", *get_gguf_field("add_eos_token"))
    assert finding.actual == [*finding.expected, 3]


def test_copy_without_cls_and_sep_gives_one_error(tmp_path):
    model, copy = models.write_wordpiece(tmp_path / "model"), models.write_wordpiece(tmp_path / "copy")
    models.edit_json(copy / "tokenizer.json", post_processor=None)
    report = check(model, copy, files_only=True)
    finding = assert_single_finding(report.findings, RULE, "error", *POST_PROCESSOR_FIELD)
    assert finding.expected == [2, *finding.actual, 3]


def test_encoder_without_cls_and_sep_is_a_warning_without_reference(tmp_path):
    models.edit_json(models.write_wordpiece(tmp_path) / "tokenizer.json", post_processor=None)
    finding = assert_single_finding(run_file_rules(tmp_path), RULE, "warning", *POST_PROCESSOR_FIELD)
    assert finding.expected == [2, *finding.actual, 3]


def test_applied_flag_that_contradicts_post_processor_is_a_warning(metaspace_model):
    models.edit_json(metaspace_model / "tokenizer.json", post_processor=None)
    findings = run_file_rules(metaspace_model)
    finding = assert_single_finding(findings, RULE, "warning", "tokenizer_config.json", "add_bos_token")
    assert finding.expected == [1, *finding.actual]


def test_ignored_flag_is_a_warning_only_if_it_contradicts_post_processor(model):
    models.edit_json(model / "tokenizer_config.json", add_bos_token=True, add_eos_token=False)
    assert run_file_rules(model) == []
    models.edit_json(model / "tokenizer_config.json", add_eos_token=True)
    findings = run_file_rules(model)
    finding = assert_single_finding(findings, RULE, "warning", "tokenizer_config.json", "add_eos_token")
    assert finding.actual == [*finding.expected, 3]


def test_copy_without_separator_in_pair_is_an_error(tmp_path):
    model, copy = models.write_unigram(tmp_path / "model"), models.write_unigram(tmp_path / "copy")
    with open_json_for_edit(copy / "tokenizer.json") as document:
        del document["post_processor"]["pair"][1]
    finding = assert_single_finding(run_subject_rules(model, copy), RULE, "error", *POST_PROCESSOR_FIELD)
    assert (finding.expected.count(1), finding.actual.count(1)) == (2, 1)


def test_secondary_sentencepiece_file_without_bos_is_not_reported(metaspace_model):
    models.write_sentencepiece(metaspace_model)
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    models.write_json(metaspace_model / "tokenizer_config.json", config)
    source = resolve_source(metaspace_model)
    reference, subject = (Subject.from_spec(source, spec) for spec in formats.read_all_specs(source))
    assert run_subject_rules(reference, subject) == []
