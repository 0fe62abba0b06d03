"""Reading rank files, with tiktoken as the oracle."""

import codecs

import pytest
import tiktoken
from tiktoken_ext import openai_public

from sametok import SametokError, engines
from sametok.formats.tiktoken import ranks
from tests.fixtures import models, native_models
from tests.fixtures.native_models import read_path_spec, write_rank_file


def test_unknown_file_requires_pattern(tmp_path):
    with pytest.raises(SametokError, match="pattern="):
        read_path_spec(write_rank_file(tmp_path / "cl100k_base.tiktoken"))


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        (b"YWJj", "base64"),
        (b"!!! 5000", "base64"),
        (b"AAAA 7", "distinct"),
        (b"AAAA 99999999999", "distinct"),
    ],
)
def test_corrupt_file_raises_specific_error(last_line, message, tmp_path):
    path = write_rank_file(tmp_path / "a")
    path.write_bytes(path.read_bytes() + last_line)
    with pytest.raises(SametokError, match=message):
        read_path_spec(path, pattern=models.PATTERN)


def test_missing_byte_token_raises_error(tmp_path):
    table = {token: rank for token, rank in native_models.build_ranks().items() if token != b"\xff"}
    with pytest.raises(SametokError, match="0xFF"):
        read_path_spec(write_rank_file(tmp_path / "a", table), pattern=models.PATTERN)


def test_translate_regex_preserves_escapes_and_character_classes():
    assert (
        ranks.translate_regex(r"\p{N}{1,3}+|\s+$|[$]\$\p{L}+", end=r"\z") == r"\p{N}{1,3}|\s+\z|[$]\$\p{L}+"
    )


@pytest.mark.parametrize("name", ["r50k_base", "p50k_base", "cl100k_base", "o200k_base"])
def test_openai_file_with_bom_and_crlf_matches_tiktoken(zoo, name, tmp_path, monkeypatch):
    lines = (zoo / "models/tiktoken" / f"{name.replace('r50k', 'p50k')}.tiktoken").read_bytes().splitlines()
    lines = lines[:50256] if name == "r50k_base" else lines
    (tmp_path / "file").write_bytes(codecs.BOM_UTF8 + b" \r\n".join(lines))
    monkeypatch.setattr(
        openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks.parse_ranks(b" ".join(lines), "")
    )
    oracle = tiktoken.Encoding(**getattr(openai_public, name)())
    corpus = [file.read_text(encoding="utf-8") for file in sorted(zoo.glob("text/*.txt"))[::8]]
    corpus += ["a".join(oracle.special_tokens_set), "1234567\n "]
    expected = [oracle.encode(text, allowed_special="all") for text in corpus]
    assert engines.build_engine(read_path_spec(tmp_path / "file")).encode_batch(corpus) == expected


@pytest.mark.parametrize(
    ("file", "directory", "text"),
    [
        ("llama-3/original/tokenizer.model", "llama-3.1", "<|start_header_id|>a<|eot_id|>"),
        ("qwen-tiktoken/qwen.tiktoken", "qwen3", "<|im_start|>e\u0301<|im_end|>"),
    ],
)
def test_published_file_matches_its_tokenizer_json(zoo, file, directory, text):
    spec, reference = read_path_spec(zoo / "models" / file), read_path_spec(zoo / "models" / directory)
    corpus = [text, *(file.read_text(encoding="utf-8") for file in sorted(zoo.glob("text/*.txt"))[::20])]
    assert spec.prefix == reference.prefix
    assert engines.build_engine(spec).encode_batch(corpus) == engines.build_engine(reference).encode_batch(
        corpus
    )
