"""The rule `gguf-pre`."""

import pytest

from sametok.checking import check
from tests.checking.rules.helpers import (
    assert_single_finding,
    exclude_notes,
    get_gguf_field,
    open_runtime_subject,
    run_file_rules,
)
from tests.fixtures import gguf_models

RULE = "gguf-pre"
PRE_FIELD = get_gguf_field("pre")


@pytest.mark.parametrize(("pre", "severity"), [(None, "error"), ("smollm", "error"), ("qwen2", "warning")])
def test_pre_that_splits_vocabulary_tokens_is_reported(model, convert_to_gguf, pre, severity):
    findings = run_file_rules(convert_to_gguf(model, pre=pre))
    finding = assert_single_finding(findings, RULE, severity, *PRE_FIELD)
    assert len(finding.expected) == 1 < len(finding.actual)


def test_missing_pre_that_splits_no_token_is_a_warning(tmp_path):
    path = gguf_models.write_gguf(tmp_path / "model.gguf", ["a", "b", "ab"], model="gpt2", merges=["a b"])
    assert_single_finding(run_file_rules(path), RULE, "warning", *PRE_FIELD)


def test_evidence_matches_llama_cpp(model, convert_to_gguf, llama_server):
    (finding,) = run_file_rules(convert_to_gguf(model, pre="smollm"))
    for pre, ids in (("smollm", finding.actual), ("dbrx", finding.expected)):
        with open_runtime_subject(convert_to_gguf(model, pre=pre), "llama.cpp") as subject:
            assert subject.session.encode([finding.input]) == [ids]


def test_wrong_pre_with_reference_gives_one_splitter_error(model, convert_to_gguf):
    report = check(model, convert_to_gguf(model, pre="smollm"), files_only=True)
    assert_single_finding(exclude_notes(report.findings), "splitter", "error", *PRE_FIELD)


def test_unknown_pre_is_an_error_without_reference(model, convert_to_gguf):
    report = check(convert_to_gguf(model, pre="no-such-name"), files_only=True)
    assert_single_finding(exclude_notes(report.findings), RULE, "error", *PRE_FIELD)


def test_unknown_pre_gives_verdict_differs(model, convert_to_gguf):
    report = check(model, convert_to_gguf(model, pre="no-such-name"), files_only=True)
    finding = assert_single_finding(exclude_notes(report.findings), RULE, "error", *PRE_FIELD)
    assert "no-such-name" in finding.cause.note
    assert report.comparisons[0].verdict == "differs"


def test_unknown_pre_in_llama_cpp_gives_one_load_failure(model, convert_to_gguf, llama_server):
    report = check(convert_to_gguf(model, pre="no-such-name"))
    assert_single_finding(exclude_notes(report.findings), "load-failure", "error", *PRE_FIELD)


def test_wrong_pre_on_real_vocabulary_is_an_error(zoo):
    file_name = "granite-4.1-standin-wrong-pre.gguf"
    findings = run_file_rules(zoo / "gguf" / file_name)
    assert_single_finding(findings, RULE, "error", file_name, "tokenizer.ggml.pre")
