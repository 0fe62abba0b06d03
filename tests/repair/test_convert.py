"""Conversion of a source to a tokenizer directory."""

import pytest

from sametok import SametokError, load
from sametok.repair.convert import convert
from tests.fixtures import models
from tests.fixtures.native_models import (
    LLAMA_TRAINER_OPTIONS,
    train_sentencepiece,
    write_rank_file,
)


def test_convert_command_writes_equivalent_directory_once(cli, tmp_path):
    source = train_sentencepiece(tmp_path / "source", **LLAMA_TRAINER_OPTIONS)
    output_directory = tmp_path / "the résult"
    result = cli("convert", source, "-o", output_directory)
    assert (result.returncode, result.stderr) == (0, "")
    assert "No findings" in result.stdout
    assert "--files-only" not in result.stdout
    assert load(output_directory).encode_batch(models.CORPUS) == load(source).encode_batch(models.CORPUS)

    result = cli("convert", source, "-o", output_directory)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "already exists; specify a new path or an empty directory" in result.stderr


def test_convert_command_requires_valid_pattern_for_rank_file(cli, tmp_path):
    source, output_directory = write_rank_file(tmp_path / "a.tiktoken"), tmp_path / "out"
    assert cli("convert", source, "-o", output_directory, "--pattern", "(").returncode == 2
    assert not output_directory.exists()
    assert cli("convert", source, "-o", output_directory, "--pattern", models.PATTERN).returncode == 0
    expected = load(source, pattern=models.PATTERN).encode_batch(models.CORPUS)
    assert load(output_directory).encode_batch(models.CORPUS) == expected


def test_convert_reports_inputs_that_differ(tmp_path):
    source = train_sentencepiece(tmp_path / "source")  # tokenizers applies its NFKC rules differently
    report = convert(source, tmp_path / "out")
    finding = next(finding for finding in report.findings if isinstance(finding.expected, list))
    assert load(source).encode(finding.input, add_special_tokens=False) == finding.expected
    assert load(tmp_path / "out").encode(finding.input, add_special_tokens=False) == finding.actual


def test_convert_preserves_ids_of_real_models(zoo, tmp_path):
    corpus = [path.read_text(encoding="utf-8") for path in sorted(zoo.glob("text/*.txt"))[::8]]
    for index, name in enumerate(["models/mistral-v3", "gguf/llama-2.gguf"]):
        output_directory = tmp_path / str(index)
        assert convert(zoo / name, output_directory).ok
        assert load(output_directory).encode_batch(corpus) == load(zoo / name).encode_batch(corpus)


def test_convert_rejects_output_in_hub_cache(tmp_path):
    with pytest.raises(SametokError, match="Hub cache"):
        convert(models.write_byte_level(tmp_path / "m"), tmp_path / "models--org--name/snapshots/abc")
