"""Conversion of Specs for `tokenizers`, with each native engine as the oracle."""

import pickle
from dataclasses import replace

import pytest
from hypothesis import given, settings

from sametok import engines
from sametok.core.spec import Model, Vocabulary
from sametok.formats.convert import convert_to_tokenizers
from tests.fixtures import models
from tests.fixtures.native_models import (
    LLAMA_TRAINER_OPTIONS,
    generate_texts,
    read_path_spec,
    train_sentencepiece,
    write_tekken,
)

USER_DEFINED_OPTIONS = {"user_defined_symbols": "<turn>,▁▁▁"}
TRIMMING_OPTIONS = {"model_type": "bpe", "user_defined_symbols": "<turn>"}
MODEL_CASES = {
    "bpe": (None, LLAMA_TRAINER_OPTIONS),
    "bpe, user-defined": (None, LLAMA_TRAINER_OPTIONS | USER_DEFINED_OPTIONS),
    "bpe, not legacy": ({"legacy": False}, LLAMA_TRAINER_OPTIONS | USER_DEFINED_OPTIONS),
    "bpe, no prefix": (None, LLAMA_TRAINER_OPTIONS | USER_DEFINED_OPTIONS | {"add_dummy_prefix": False}),
    "bpe, prefix turned off": ({"add_prefix_space": False}, LLAMA_TRAINER_OPTIONS),
    "bpe, suffix": (None, LLAMA_TRAINER_OPTIONS | {"treat_whitespace_as_suffix": True}),
    "trimming": (None, TRIMMING_OPTIONS),
    "trimming, not legacy": ({"legacy": False}, TRIMMING_OPTIONS),
    "trimming, no prefix": (None, TRIMMING_OPTIONS | {"add_dummy_prefix": False}),
    "trimming, suffix": (None, TRIMMING_OPTIONS | {"treat_whitespace_as_suffix": True}),
    "unigram": (None, {"user_defined_symbols": "<turn>"}),
    "unigram, bytes": (None, LLAMA_TRAINER_OPTIONS | {"model_type": "unigram"}),
}


@pytest.fixture(scope="module", params=[*MODEL_CASES, "tekken"])
def spec(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    if request.param == "tekken":
        return read_path_spec(write_tekken(directory / "tekken.json"))
    config, options = MODEL_CASES[request.param]
    return read_path_spec(train_sentencepiece(directory, config, **options))


@pytest.fixture(scope="module")
def engine_pair(spec):
    return engines.build_engine(spec), engines.build_engine(
        pickle.loads(pickle.dumps(convert_to_tokenizers(spec)))
    )


@settings(max_examples=150)
@given(generate_texts("<turn>", "</s>", "<0x41>"))
def test_converted_spec_encodes_like_native_engine(engine_pair, text):
    native, converted = engine_pair
    assert converted.encode(text) == native.encode(text)


def test_converted_spec_decodes_like_native_engine(engine_pair):
    native, converted = engine_pair
    batch = native.encode_batch(models.CORPUS[:3])
    assert converted.decode_batch(batch, True) == native.decode_batch(batch, True)


def test_special_token_after_user_defined_piece_is_split_on_request(tmp_path):
    spec = read_path_spec(train_sentencepiece(tmp_path, **LLAMA_TRAINER_OPTIONS | USER_DEFINED_OPTIONS))
    assert 1 not in engines.build_engine(convert_to_tokenizers(spec)).encode(
        "<turn><s>", split_special_tokens=True
    )


def test_reduced_vocabulary_converts_and_encodes_identically(tmp_path):
    spec = read_path_spec(train_sentencepiece(tmp_path, **LLAMA_TRAINER_OPTIONS))
    vocabulary = spec.model.vocabulary
    ids = {token: token_id for token, token_id in vocabulary.ids.items() if token in "<unk>▁Hello▁world"}
    tokens = [token if token in ids else None for token in vocabulary.tokens]
    model = Model.from_vocabulary(
        "ScoredBPE", spec.model.options, replace(vocabulary, tokens=tokens, ids=ids)
    )
    reduced = convert_to_tokenizers(replace(spec, model=model))
    assert engines.build_engine(reduced).encode("Hello world") == engines.build_engine(spec).encode(
        "Hello world"
    )
    assert reduced.locations == spec.locations


def test_duplicate_and_invalid_gguf_merges_are_removed(tmp_path):
    tokens = ["a", "b", "c", "ab", "bc"]
    merges = [("a", "b"), ("b", "c"), ("a", "b"), ("a", "c")]
    vocabulary = Vocabulary(tokens, {token: token_id for token_id, token in enumerate(tokens)}, merges)
    spec = replace(
        read_path_spec(models.write_byte_level(tmp_path)),
        engine="llama.cpp",
        model=Model.from_vocabulary("BPE", {}, vocabulary),
    )
    assert convert_to_tokenizers(spec).model.vocabulary.merges == tuple(merges[:2])
