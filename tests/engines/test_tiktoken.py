"""The `tiktoken` engine, compared with the library."""

import unicodedata
from dataclasses import replace

import pytest
import tiktoken
from hypothesis import given

from sametok import SametokError, engines
from sametok.core.spec import AddedToken, Model
from tests.fixtures import models
from tests.fixtures.native_models import build_ranks, generate_texts, read_path_spec, write_rank_file

ORACLE = tiktoken.Encoding(
    "", pat_str=models.PATTERN, mergeable_ranks=build_ranks(), special_tokens={"<|x|>": 9000}
)


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    spec = read_path_spec(
        write_rank_file(tmp_path_factory.mktemp("model") / "a.tiktoken"), pattern=models.PATTERN
    )
    return replace(spec, added_tokens=(AddedToken(9000, "<|x|>", special=True),))


@given(generate_texts("<|x|>"))
def test_engine_on_random_text_matches_tiktoken(spec, text):
    engine, ids = engines.build_engine(spec), ORACLE.encode(text, allowed_special="all")
    assert engine.encode(text) == ids
    assert engine.encode(text, split_special_tokens=True) == ORACLE.encode_ordinary(text)
    assert engine.decode_batch([ids]) == [text]
    assert engine.decode_batch([ids], skip_special_tokens=True) == [text.replace("<|x|>", "")]
    assert [start for start, _ in engine.encode_with_offsets(text)[1]] == ORACLE.decode_with_offsets(ids)[1]


def test_engine_built_from_vocabulary_matches_tiktoken_on_large_batch(spec):
    batch = [text * 100 for text in models.CORPUS]
    rebuilt_spec = replace(spec, model=Model.from_vocabulary("RankedBPE", {}, spec.model.vocabulary))
    assert engines.build_engine(rebuilt_spec).encode_batch(batch) == ORACLE.encode_ordinary_batch(batch)


def test_million_repeated_characters_encode_without_panic(spec, capfd):
    engine, ranks = engines.build_engine(spec), build_ranks()
    hello_ids = ORACLE.encode(" Hello")
    ids = engine.encode("the" + " " * (10**6 + 1) + "Hello")
    assert ids == [ranks[b"the"], *ORACLE.encode(" " * 1000) * 1000, *hello_ids]
    assert engine.encode("a" * 10**6) == ORACLE.encode("a" * 1000) * 1000
    assert capfd.readouterr().err == ""


def test_offsets_with_nfc_refer_to_original_text(spec):
    text = "cafe\u0301 the"
    ids, offsets = engines.build_engine(replace(spec, normalizer={"type": "NFC"})).encode_with_offsets(text)
    assert ids == ORACLE.encode(unicodedata.normalize("NFC", text))
    assert text[slice(*offsets[-1])] == " the"


@pytest.mark.parametrize("pattern", ["(", "cl100k", r"\w+", r"\S*|\s", r"(?:(?=a)a*)*b|[\s\S]"])
def test_invalid_pattern_is_rejected_without_panic(pattern, tmp_path, capfd):
    path = write_rank_file(tmp_path / "a")
    with pytest.raises(SametokError, match="pattern"):
        engines.build_engine(read_path_spec(path, pattern=pattern)).encode("a" * 100)
    assert capfd.readouterr().err == ""
