"""Texts split at every chunk boundary, compared with the same texts encoded whole."""

import random
from dataclasses import replace

import pytest

import sametok
from sametok import engines
from sametok.core.spec import AddedToken, Model, Spec, Vocabulary
from sametok.engines import chunking
from tests.fixtures import models

FRAGMENTS = [*"aAs1\n\t\r'`.><~▁/中é\u0301\xa0\x85\u180e😀\u0e33\uff9e\u3000\0\u200d\u0600¨İ\u1100\u1161\xad"]
FRAGMENTS += ["the", "dog", "</", "  ", "''", *" " * 14]


@pytest.fixture(autouse=True)
def split_at_every_boundary(monkeypatch):
    monkeypatch.setattr(chunking, "CHUNK_LENGTH", 1)
    monkeypatch.setattr(chunking, "_BREAK_EVEN_CHAR_COUNT", -(10**9))
    monkeypatch.setattr(chunking, "_BATCH_CHAR_COUNT", 500)


def assert_chunking_preserves_encoding(spec):
    rng = random.Random(0)
    fragments = [*FRAGMENTS, *(token.content for token in spec.added_tokens[:8])]
    texts = ["".join(rng.choices(fragments, k=rng.randrange(14))) for _ in range(1500)] + models.CORPUS
    native_engine = engines.build_engine(spec)
    chunking_engine = chunking.ChunkingEngine(spec, native_engine)
    assert sum(len(list(chunking_engine._iter_chunks(text))) for text in texts) > 1.3 * len(texts)
    for split_special_tokens in (False, True):
        expected = native_engine.encode_batch(texts, split_special_tokens)
        assert chunking_engine.encode_batch(texts, split_special_tokens) == expected
    expected = list(map(native_engine.encode_with_offsets, texts))
    assert list(map(chunking_engine.encode_with_offsets, texts)) == expected


@pytest.mark.parametrize(
    "write_model",
    [models.write_unigram, models.write_wordpiece, models.write_byte_level, models.write_metaspace],
)
@pytest.mark.parametrize(
    "token",
    [
        AddedToken(900, "the dog"),
        AddedToken(900, "the", rstrip=True),
        AddedToken(900, "dog", lstrip=True, single_word=True),
        AddedToken(900, "The", normalized=True),
        AddedToken(900, " s"),
    ],
    ids=repr,
)
def test_chunking_with_added_token_preserves_encoding(tmp_path, write_model, token):
    spec = sametok.load(write_model(tmp_path)).spec
    assert_chunking_preserves_encoding(replace(spec, added_tokens=(token, *spec.added_tokens)))


@pytest.mark.parametrize(
    "name",
    ["gemma-3", "llama-2/tokenizer.model", "mistral-v3", "deepseek-v3", "tiktoken/cl100k_base.tiktoken"],
)
def test_chunking_with_real_model_preserves_encoding(zoo, name):
    assert_chunking_preserves_encoding(sametok.load(zoo / "models" / name).spec)


def test_chunking_with_precompiled_charsmap_preserves_encoding():
    assert_chunking_preserves_encoding(sametok.load("google-t5/t5-small").spec)


def test_chunking_with_unencodable_context_prefix_encodes_whole_text():
    model = Model.from_vocabulary("WordLevel", {"unk_token": "?"}, Vocabulary(["up"], {"up": 0}))
    spec = Spec("x", "tokenizer.json", "tokenizers", model, pre_tokenizer={"type": "Whitespace"})
    assert sametok.Tokenizer(spec).encode("up up up") == [0, 0, 0]
