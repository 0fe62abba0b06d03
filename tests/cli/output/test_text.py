"""Tests of the text forms that the terminal and HTML outputs share."""

import pytest

from sametok.checking.findings import Finding
from sametok.cli.output.text import format_input


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", '""'),
        ("a" * 30_000, '30,000 × "a"'),
        ("x" + " a" * 129 + '"', '"x" + 129 × " a" + "\\""'),
        ("e\u0301", '"e\\u0301"'),
    ],
    ids=["empty", "repeated", "mixed", "not NFC"],
)
def test_format_input_can_be_retyped(text, expected):
    assert format_input(Finding("prefix-space", "error", "subject", "message", input=text)) == expected
