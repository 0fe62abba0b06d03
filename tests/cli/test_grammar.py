"""Tests of `sametok grammar`."""

import os

import pytest


@pytest.fixture
def grammar_path(tmp_path):
    path = tmp_path / "é sums.gbnf"
    path.write_bytes('\ufeffroot ::= (n "+" n "\\n")+  # é\r\nn ::= [0-9]+ | "π"\r\n'.encode())
    return path


def test_grammar_accepts_valid_grammar_and_matching_text(cli, grammar_path):
    assert cli("grammar", grammar_path).stdout.endswith("is a valid grammar\n")
    result = cli("grammar", grammar_path, "1+π\n")
    assert (result.returncode, result.stdout) == (0, "the text matches\n")


def test_grammar_shows_mismatch_position_and_expected_characters(cli, grammar_path):
    result = cli("grammar", grammar_path, "1+2\n3+\x1b4")
    assert result.returncode == 1
    assert result.stdout.splitlines() == [
        "the text does not match the grammar at line 2, column 3",
        "  3+\\u001b4",
        "    ^",
        'expected "0"-"9" "π"',
    ]


def test_grammar_prefix_accepts_incomplete_text_in_ascii_locale(cli, grammar_path):
    assert cli("grammar", grammar_path, "1+").returncode == 1
    result = cli("grammar", grammar_path, "1+", "--prefix", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0
    assert result.stdout.startswith("the text is incomplete at line 1, column 3")


def test_grammar_ignores_bom_and_line_endings_of_text_file(cli, tmp_path):
    (tmp_path / "schema.json").write_text('{"required": ["a"], "type": "object"}')
    (tmp_path / "text.json").write_bytes(b'\xef\xbb\xbf{\r\n  "a": 1\r\n}\r\n')
    assert cli("grammar", tmp_path / "schema.json", "--file", tmp_path / "text.json").returncode == 0


@pytest.mark.parametrize(
    ("content", "message"), [(b"root ::= (", "line 1, column 10"), (b"\xff", "not UTF-8"), (b"", "is empty")]
)
def test_grammar_reports_invalid_file_in_one_line(cli, tmp_path, content, message):
    (tmp_path / "bad.gbnf").write_bytes(content)
    result = cli("grammar", tmp_path / "bad.gbnf")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "bad.gbnf: " in line
    assert message in line


def test_grammar_validates_json_in_any_serialization(cli, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(
        '{"name": "f", "schema": {"properties": {"a": {"const": "é"}, "b": {"maximum": 1}}}}', "utf-8"
    )
    result = cli("grammar", path, ' {"b" :  1e-05, "a": "\\u00e9"}\n')
    assert (result.returncode, result.stdout) == (0, "the text matches\n")
    result = cli("grammar", path, '{"b": 1e5, "a": "\\u00e9"}')
    assert (result.returncode, result.stdout) == (1, "the value at /b is not valid under the schema\n")
