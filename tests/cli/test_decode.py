"""Tests of `sametok decode`."""

import pytest


def test_decode_keeps_special_tokens_by_default(cli, model_directory):
    assert cli("decode", model_directory, "0", "3").stdout == "<|begin|><|im_end|>"


@pytest.mark.parametrize(
    ("argument", "message"), [("1.5", "'1.5' is not a token id"), ("99999", "has no id 99999")]
)
def test_decode_reports_invalid_id_in_one_line(cli, model_directory, argument, message):
    result = cli("decode", model_directory, argument)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
