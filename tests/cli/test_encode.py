"""Tests of `sametok encode`."""

import json

import pytest

import sametok
from tests.fixtures import models


def test_encode_prints_tokens_with_visible_whitespace(cli, model_directory):
    rows = [line.split() for line in cli("encode", model_directory, "Hello a\n\x1b").stdout.splitlines()]
    assert [text for _, text in rows] == ["<|begin|>", "Hello", "·a", "\\n", "\\u001b"]
    assert [int(token_id) for token_id, _ in rows] == sametok.load(model_directory).encode("Hello a\n\x1b")


def test_encode_counts_tokens_of_file(cli, model_directory, tmp_path):
    (tmp_path / "text").write_bytes(b"<|im_end|>")
    assert cli("encode", model_directory, "--file", tmp_path / "text", "--count").stdout == "2\n"


def test_encode_with_split_special_tokens_emits_no_special_id(cli, model_directory):
    result = cli("encode", model_directory, "<|im_end|>", "--ids", "--split-special-tokens")
    assert 3 not in json.loads(result.stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--file", "absent"], b"absent: cannot be read"),
        ([], b"standard input: is not UTF-8 at byte 1"),
        (["--ids", "--count"], b"at most one of --ids, --pieces and --count"),
    ],
)
def test_encode_reports_invalid_input_in_one_line(cli, model_directory, arguments, message):
    result = cli("encode", model_directory, *arguments, input=b"a\xff", text=False)
    assert (result.returncode, result.stderr.count(b"\n")) == (2, 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    "normalizer",
    [
        {"type": "Precompiled", "precompiled_charsmap": None},
        {"type": "Replace", "pattern": {"Regex": "^"}, "content": "x"},
    ],
)
def test_encode_reports_rust_panic_in_one_line(cli, tmp_path, normalizer):
    models.edit_json(models.write_byte_level(tmp_path) / "tokenizer.json", normalizer=normalizer)
    result = cli("encode", tmp_path, "Hi")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "tokenizers cannot" in result.stderr
