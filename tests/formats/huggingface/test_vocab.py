"""Reading vocab.json, vocab.txt and ByT5 tokenizers."""

import shutil

import pytest
import tokenizers

import sametok
from sametok import formats
from sametok.formats.source import resolve_source
from tests.fixtures import models
from tests.fixtures.models import encode_corpus, write_with_vocab_files


def test_standalone_vocab_txt_uses_bert_defaults(tmp_path):
    directory = write_with_vocab_files(models.write_wordpiece, tmp_path / "model")
    standalone_path = shutil.copy(directory / "vocab.txt", tmp_path / "words")
    assert encode_corpus(standalone_path) == encode_corpus(directory)
    standalone_path.write_bytes(standalone_path.read_bytes().replace(b"\n", b" \n") + b"\n")
    assert encode_corpus(standalone_path) == encode_corpus(directory)


def test_vocab_json_takes_pre_tokenizer_from_class(tmp_path):
    directory = write_with_vocab_files(models.write_byte_level, tmp_path)
    oracle = tokenizers.ByteLevelBPETokenizer(str(directory / "vocab.json"), str(directory / "merges.txt"))
    (directory / "tokenizer.json").unlink()
    assert encode_corpus(directory) == [oracle.encode(text).ids for text in models.CORPUS]
    models.edit_json(directory / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer")
    assert len(sametok.load(directory).encode("2024")) == 4


@pytest.mark.parametrize("ending", [b"\r", b" \n", b"\n \n"])
def test_merges_txt_accepts_other_line_endings(tmp_path, ending):
    directory = write_with_vocab_files(models.write_byte_level, tmp_path)
    (directory / "tokenizer.json").unlink()
    expected, merges = encode_corpus(directory), directory / "merges.txt"
    merges.write_bytes(merges.read_bytes().replace(b"\n", ending))
    assert encode_corpus(directory) == expected


def test_whisper_class_supplies_prefix_and_suffix(tmp_path):
    directory = write_with_vocab_files(models.write_byte_level, tmp_path)
    (directory / "tokenizer.json").unlink()
    models.write_json(directory / "tokenizer_config.json", {"tokenizer_class": "WhisperTokenizer"})
    models.write_json(
        directory / "added_tokens.json", {"<|startoftranscript|>": 900, "<|notimestamps|>": 901}
    )
    tokenizer = sametok.load(directory)
    a_id, b_id = (tokenizer.token_to_id(letter) for letter in "ab")
    assert tokenizer.encode("a") == [900, 901, a_id, 1]
    assert tokenizer.encode("a", text_pair="b") == [900, 901, a_id, b_id, 1]


def test_byt5_without_vocabulary_file_matches_transformers(tmp_path):
    oracle = pytest.importorskip("transformers").ByT5Tokenizer()
    text = "é <extra_id_3> a </s> b"
    models.write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "ByT5Tokenizer"})
    assert sametok.load(tmp_path).encode(text) == sametok.load(oracle).encode(text) == oracle.encode(text)


def test_vocab_json_without_merges_raises_error(tmp_path):
    models.write_json(tmp_path / "vocab.json", {"a": 0})
    with pytest.raises(sametok.SametokError, match=r"no merges\.txt"):
        sametok.load(tmp_path)


@pytest.mark.parametrize("name", ["", "vocab.json"])
def test_character_vocabulary_raises_specific_error(tmp_path, name):
    models.write_json(tmp_path / "vocab.json", {"<pad>": 0, "|": 1, "E": 2})
    with pytest.raises(sametok.SametokError, match="CTC character vocabulary"):
        formats.read_spec(resolve_source(tmp_path / name))
