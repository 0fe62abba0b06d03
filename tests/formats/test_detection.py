"""Format detection, and selection of the reference file in a directory."""

import shutil
import subprocess
import sys

import pytest

import sametok
from sametok import formats
from sametok.formats.convert import convert_to_tokenizers
from sametok.formats.huggingface import tokenizer_json
from sametok.formats.registry import TOKENIZER_FILE_PATTERNS
from sametok.formats.source import resolve_source
from tests.fixtures import gguf_models, models, native_models
from tests.fixtures.models import encode_corpus, write_with_vocab_files


def test_format_is_detected_by_content_not_name(tmp_path):
    directory = models.write_metaspace(tmp_path / "model")
    assert encode_corpus(
        shutil.copy(directory / "tokenizer.json", tmp_path / "tokenizer.model")
    ) == encode_corpus(directory)


def test_read_all_specs_reports_unreadable_files(tmp_path):
    directory = models.write_sentencepiece(models.write_metaspace(tmp_path / "m"))
    (directory / "original").mkdir()
    (directory / "original/tokenizer.model").write_bytes(b"")
    *specs, failure = formats.read_all_specs(resolve_source(directory))
    assert [spec.name for spec in specs] == ["m/tokenizer.json", "m/tokenizer.model"]
    assert (failure.name, "is empty" in failure.reason) == ("m/original/tokenizer.model", True)


def test_tekken_is_reference_only_with_same_vocabulary(tmp_path, zoo):
    document = models.read_json(zoo / "models/mistral-tekken/tekken.json")
    document["vocab"], document["config"]["default_vocab_size"] = document["vocab"][:500], 1500
    models.write_json(models.write_byte_level(tmp_path) / "tekken.json", document)
    assert sametok.load(tmp_path).spec.format == "tokenizer.json"
    converted = convert_to_tokenizers(sametok.load(tmp_path / "tekken.json").spec)
    (tmp_path / "tokenizer.json").write_bytes(tokenizer_json.serialize_spec(converted))
    assert [spec.format for spec in formats.read_all_specs(resolve_source(tmp_path))] == [
        "tekken",
        "tokenizer.json",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b'{"version": "1.0", "model": {"vocab', "not valid JSON"),
        (b'{"version": "1.0", "decoder": {"a":' + b"[" * 100_000, "nested too deeply"),
        (b'{"version": "9", "model": {}}', "format 9"),
        (b'{"model": {"type": "Novel", "vocab": {}}}', "model.type is 'Novel'"),
        (b'{"model": {"vocab": {"a": 4000000000}, "merges": []}}', "model.vocab"),
        (b'{"model": {"vocab": {"a": 0}, "merges": ["a b"]}}', "cannot load"),
        (b'{"model": {"vocab": {}}, "post_processor": {"type": "TemplateProcessing"}}', "post_processor"),
        (b'{"model": {"vocab": {}}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [1]}}', "pre_tok"),
        (b'{"hidden_size": 1}', "missing required field `model`"),
        (b"Just some words.", "is not a tokenizer.json"),
    ],
    ids=range(13),
)
def test_invalid_file_raises_one_line_error(tmp_path, content, message):
    (tmp_path / "tokenizer.json").write_bytes(content)
    with pytest.raises(sametok.SametokError, match=message) as error:
        sametok.load(tmp_path)
    assert "\n" not in str(error.value)


def test_file_patterns_have_expected_priority():
    assert TOKENIZER_FILE_PATTERNS == (
        "tokenizer.json",
        "tekken.json",
        "tokenizer.model",
        "spiece.model",
        "sentencepiece*.model",
        "spm*.model",
        "tiktoken.model",
        "tokenizer.model.v*",
        "*.tiktoken",
        "vocab.json",
        "vocab.txt",
        "original/tokenizer.model",
    )


def test_every_registered_format_is_detected(tmp_path):
    directory = write_with_vocab_files(models.write_byte_level, tmp_path / "model")
    (tmp_path / "byt5").mkdir()
    models.write_json(tmp_path / "byt5/tokenizer_config.json", {"tokenizer_class": "ByT5Tokenizer"})
    paths = {
        "tokenizer.json": directory,
        "gguf": gguf_models.convert_directory(directory, tmp_path / "a"),
        "tekken": native_models.write_tekken(tmp_path / "b"),
        "ranks": native_models.write_rank_file(tmp_path / "c"),
        "sentencepiece": models.write_sentencepiece(tmp_path / "d"),
        "vocab": directory / "vocab.json",
        "bytes": tmp_path / "byt5",
    }
    for name, entry in formats.FORMATS.items():
        pattern = models.PATTERN if entry.format.accepts_pattern else None
        spec = native_models.read_path_spec(paths[name], pattern=pattern)
        assert (spec.format, formats.get_format(spec)) == (name, entry.format)


def test_pattern_is_rejected_for_format_with_own_pre_tokenizer(tmp_path):
    with pytest.raises(sametok.SametokError, match="pattern= is only for rank files"):
        native_models.read_path_spec(models.write_byte_level(tmp_path), pattern=models.PATTERN)


def test_weights_file_is_used_only_without_other_tokenizer_files(tmp_path):
    directory = models.write_byte_level(tmp_path / "m")
    gguf_models.convert_directory(directory, directory / "a.gguf")
    (directory / "mmproj.gguf").write_bytes(b"GGUF")
    assert [spec.name for spec in formats.read_all_specs(resolve_source(directory))] == ["m/tokenizer.json"]
    (directory / "tokenizer.json").unlink()
    (directory / "config.json").write_bytes(b"invalid, and ignored for a GGUF")
    assert [spec.name for spec in formats.read_all_specs(resolve_source(directory))] == ["m/a.gguf"]


@pytest.mark.parametrize("leading_keys", [{}, {"comment": "a first key that the header test does not know"}])
def test_reading_tokenizer_json_imports_no_other_parser(tmp_path, leading_keys):
    path = models.write_sentencepiece(models.write_metaspace(tmp_path)) / "tokenizer.json"
    models.write_json(path, leading_keys | models.read_json(path))
    script = (
        "import sys; from sametok.formats import read_spec, source;"
        "read_spec(source.resolve_source(sys.argv[1])); print(*sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True
    )
    assert not {"google.protobuf", "sentencepiece", "sametok.formats.gguf"} & set(process.stdout.split())
