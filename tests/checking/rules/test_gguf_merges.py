"""The rule `gguf-merges`."""

import pytest

from sametok.formats.gguf.header import read_header
from tests.checking.rules.helpers import (
    assert_single_finding,
    get_gguf_field,
    run_file_rules,
)
from tests.fixtures import models

RULE = "gguf-merges"


@pytest.mark.parametrize("merge_count", [0, 200])
def test_missing_merges_are_an_error(model, convert_to_gguf, merge_count):
    merges = read_header(convert_to_gguf(model)).get_value("tokenizer.ggml.merges")
    findings = run_file_rules(convert_to_gguf(model, merges=merges[:merge_count] or None))
    finding = assert_single_finding(findings, RULE, "error", *get_gguf_field("merges"))
    assert len(finding.expected) == 1 < len(finding.actual)


@pytest.mark.parametrize("write_model", [models.write_metaspace, models.write_unigram])
def test_equal_or_missing_scores_are_an_error(write_model, tmp_path, convert_to_gguf):
    directory = write_model(tmp_path / "model")
    token_count = len(read_header(convert_to_gguf(directory)).get_value("tokenizer.ggml.scores"))
    for scores in ([-1000.0] * token_count, None):
        findings = run_file_rules(convert_to_gguf(directory, scores=scores))
        finding = assert_single_finding(findings, RULE, "error", *get_gguf_field("scores"))
        assert finding.expected != finding.actual
