"""The rule `saved-truncation`."""

import pytest
from tokenizers import Tokenizer

from tests.checking.rules.helpers import (
    assert_single_finding,
    open_json_for_edit,
    run_file_rules,
)

RULE = "saved-truncation"


def save_with_truncation(directory, max_length):
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.enable_truncation(max_length)
    tokenizer.save(str(directory / "tokenizer.json"))


def save_with_padding(directory, **options):
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.enable_padding(**options)
    tokenizer.save(str(directory / "tokenizer.json"))


@pytest.mark.parametrize("stride", [0, 99])
def test_saved_truncation_is_a_warning(model, stride):
    save_with_truncation(model, 16)
    with open_json_for_edit(model / "tokenizer.json") as document:
        document["truncation"]["stride"] = stride
    finding = assert_single_finding(run_file_rules(model), RULE, "warning", "tokenizer.json", "truncation")
    assert finding.actual == finding.expected[:16] != finding.expected


def test_saved_padding_is_a_warning_only_with_fixed_length(model):
    save_with_padding(model, pad_id=1)
    assert run_file_rules(model) == []
    save_with_padding(model, pad_id=1, length=4)
    finding = assert_single_finding(run_file_rules(model), RULE, "warning", "tokenizer.json", "padding")
    assert finding.actual == [*finding.expected, 1, 1, 1]


def test_huge_saved_length_is_not_executed(model):
    save_with_truncation(model, 10**12)
    assert run_file_rules(model) == []
    for length in (4, 4_000_000_000):
        save_with_padding(model, length=length)
        finding = assert_single_finding(run_file_rules(model), RULE, "warning", "tokenizer.json", "padding")
        assert (finding.actual is None) == (length > 4)
