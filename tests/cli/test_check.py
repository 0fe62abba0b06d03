"""Tests of `sametok check`."""

import json

import pytest

from tests.fixtures import models

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def model_pair(tmp_path):
    """Return a model directory and a copy that differs only on text that is not in NFC."""
    copy = models.write_byte_level(tmp_path / "copy")
    models.edit_json(copy / "tokenizer.json", normalizer={"type": "NFC"})
    return models.write_byte_level(tmp_path / "original"), copy


def test_readme_command_finds_dropped_digits_pre_tokenizer(cli):
    result = cli("check", SMOLLM2, "--runtime", "transformers@latest")
    assert result.returncode == 1, result.stderr
    assert (
        'input      "\\n\\n1"\n  expected   \\n\\n 1    [1116, 33]\n  actual     \\n \\n 1   [198, 198, 33]'
        in result.stdout
    )
    assert "tokenizer_class makes it build GPT2Tokenizer, whose pre_tokenizer drops Digits" in result.stdout
    assert "Markdown" in result.stdout
    assert result.stderr == ""


def test_check_json_reports_warning_that_fails_only_with_strict(cli, model_pair):
    result = cli("check", *model_pair, "--files-only", "--json")
    report = json.loads(result.stdout)
    (comparison,) = report["comparisons"]
    (finding,) = (finding for finding in report["findings"] if finding["severity"] != "note")
    assert (result.returncode, report["reference"]) == (0, "original/tokenizer.json")
    assert (comparison["subject"], comparison["verdict"]) == ("copy/tokenizer.json", "differs")
    assert (finding["rule"], finding["input"], finding["add_special_tokens"]) == (
        "normalizer",
        "a\u0301",
        False,
    )
    assert finding["cause"] == {"file": "copy/tokenizer.json", "field": "normalizer", "note": "adds NFC"}
    assert cli("check", *model_pair, "--files-only", "--strict").returncode == 1
    assert cli("check", *model_pair, "--files-only", "--strict", "--ignore", "normalizer").returncode == 0


@pytest.mark.parametrize(
    ("entry", "exit_code"),
    [
        ('"normalizer"', 0),
        ('{ rule = "normalizer", subject = "copy", input = "a\\u0301" }', 0),
        ('{ rule = "normalizer", field = "decoder" }', 1),
        ('"normaliser"', 2),
        ('{ rule = "normalizer", file = "copy" }', 2),
    ],
)
def test_check_applies_ignore_entries_of_pyproject(cli, model_pair, tmp_path, entry, exit_code):
    (tmp_path / "pyproject.toml").write_text(f"[tool.sametok]\nignore = [{entry}]\n")
    result = cli("check", *model_pair, "--files-only", "--strict", cwd=model_pair[0])
    assert result.returncode == exit_code
    assert ("1 ignored" in result.stdout) == (exit_code == 0)


def test_check_proves_identical_directories_and_lists_runtimes_not_run(cli, tmp_path):
    result = cli("check", *(models.write_byte_level(tmp_path / name) for name in "ab"), "--files-only")
    assert "  proved   b/tokenizer.json\n" in result.stdout
    assert result.stdout.endswith("Ran no runtime. Did not run transformers (--files-only).\n")


def test_check_disambiguates_directories_with_same_name(cli, tmp_path):
    for name in ("old", "new"):
        models.write_byte_level(tmp_path / name / "model")
    report = json.loads(cli("check", "old/model", "new/model", "--files-only", "--json", cwd=tmp_path).stdout)
    assert report["reference"] == "old/model/tokenizer.json"
    assert report["comparisons"][0]["subject"] == "new/model/tokenizer.json"


def test_check_escapes_control_characters_in_tokens(cli, model_pair):
    document = models.read_json(model_pair[1] / "tokenizer.json")
    token = document["added_tokens"][0] | {"id": len(document["model"]["vocab"]), "content": "\x1b[2J[red]"}
    models.edit_json(
        model_pair[1] / "tokenizer.json", normalizer=None, added_tokens=[*document["added_tokens"], token]
    )
    output = cli("check", *model_pair, "--files-only").stdout
    assert '"\\u001b[2J[red]"' in output
    assert "\x1b" not in output


@pytest.mark.parametrize("runtime", ["transformers==0.0.404", "llama.cpp:/no/such/server", "vllm"])
def test_check_exits_with_2_if_runtime_cannot_start(cli, model_pair, runtime):
    result = cli("check", model_pair[0], "--runtime", runtime)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
