"""The `sentencepiece` engine, compared with the library."""

import pickle
from dataclasses import replace

import pytest
from hypothesis import given
from sentencepiece import SentencePieceProcessor

from sametok import engines
from sametok.core.spec import AddedToken, Model
from tests.fixtures import models
from tests.fixtures.native_models import (
    LLAMA_TRAINER_OPTIONS,
    generate_texts,
    read_path_spec,
    train_sentencepiece,
)

USER_DEFINED_OPTIONS = {"user_defined_symbols": "<turn>,▁▁▁"}
TRAINER_OPTIONS = {
    "bpe": LLAMA_TRAINER_OPTIONS | USER_DEFINED_OPTIONS,
    "unigram": USER_DEFINED_OPTIONS,
    "no prefix": LLAMA_TRAINER_OPTIONS | USER_DEFINED_OPTIONS | {"add_dummy_prefix": False},
    "suffix": {"treat_whitespace_as_suffix": True},
}


@pytest.fixture(scope="module", params=TRAINER_OPTIONS)
def spec_and_oracle(request, tmp_path_factory):
    path = train_sentencepiece(tmp_path_factory.mktemp("model"), **TRAINER_OPTIONS[request.param])
    return read_path_spec(path), SentencePieceProcessor(str(path))


@pytest.fixture
def spec(tmp_path):
    return read_path_spec(train_sentencepiece(tmp_path, **TRAINER_OPTIONS["bpe"]))


@given(generate_texts("<turn>", "▁", "<s>"))
def test_engine_on_random_text_matches_sentencepiece(spec_and_oracle, text):
    spec, oracle = spec_and_oracle
    engine, ids = engines.build_engine(spec), oracle.encode(text)
    assert engine.encode(text, True) == engine.encode_with_offsets(text, True)[0] == ids
    assert engine.encode_batch([text, "", "a"], True) == [ids, [], oracle.encode("a")]
    if oracle.unk_id() not in ids:
        assert engine.decode_batch([[1, *ids, 2]], skip_special_tokens=True) == [oracle.decode(ids)]


def test_engine_built_from_vocabulary_or_pickle_matches_sentencepiece(spec_and_oracle):
    spec, oracle = spec_and_oracle
    model = Model.from_vocabulary(spec.model.algorithm, spec.model.options, spec.model.vocabulary)
    for rebuilt_spec in (replace(spec, model=model), pickle.loads(pickle.dumps(spec))):
        assert engines.build_engine(rebuilt_spec).encode_batch(models.CORPUS) == oracle.encode(models.CORPUS)


def test_user_defined_piece_can_be_removed_made_special_or_aliased(spec):
    [turn_token] = [token for token in spec.added_tokens if token.content == "<turn>"]
    other_tokens = tuple(token for token in spec.added_tokens if token != turn_token)
    assert turn_token.id in engines.build_engine(spec).encode("a<turn>")

    plain_text_ids = engines.build_engine(replace(spec, added_tokens=other_tokens)).encode("a<turn>")
    assert turn_token.id not in plain_text_ids
    assert engines.build_engine(spec).decode_batch([plain_text_ids]) == ["a<turn>"]

    special_engine = engines.build_engine(
        replace(spec, added_tokens=(*other_tokens, replace(turn_token, special=True)))
    )
    assert special_engine.encode("a<turn>")[-1] == turn_token.id
    assert special_engine.encode("a<turn>", split_special_tokens=True) == plain_text_ids

    aliased_engine = engines.build_engine(
        replace(spec, added_tokens=(*other_tokens, AddedToken(turn_token.id, "@@")))
    )
    assert aliased_engine.encode("a<turn>@@") == [*plain_text_ids, turn_token.id]


@pytest.mark.parametrize("options", [LLAMA_TRAINER_OPTIONS, {}], ids=["bpe", "unigram"])
def test_prefix_space_after_added_token_is_added_only_in_legacy_mode(options, tmp_path):
    def round_trip_text(legacy, text):
        engine = engines.build_engine(
            read_path_spec(train_sentencepiece(tmp_path, {"legacy": legacy}, **options))
        )
        assert engine.encode_batch([text]) == [engine.encode(text)]
        return engine.decode_batch([engine.encode(text)])[0]

    assert round_trip_text(True, "the</s>the") == "the</s> the"
    assert round_trip_text(False, "the</s>the") == "the</s>the"
    assert round_trip_text(False, "the</s> the") == "the</s> the"


def test_offsets_of_multibyte_text_are_in_characters(spec):
    text = "é</s>Hello \U0001fae9"
    ids, offsets = engines.build_engine(spec).encode_with_offsets(text)
    assert offsets[ids.index(2)] == (1, 5)
    assert offsets[-4:] == [(11, 12)] * 4
    assert "".join(text[start:end] for start, end in offsets[:-3]) == text


@pytest.mark.parametrize("character", " a")
def test_million_repeated_characters_round_trip(spec, character):
    engine = engines.build_engine(spec)
    assert engine.decode_batch([engine.encode(character * 10**6)]) == [character * 10**6]


@pytest.mark.parametrize("name", ["llama-2", "mistral-v3", "gemma-2", "gemma-3"])
def test_engine_on_real_model_matches_sentencepiece(zoo, name):
    path = zoo / "models" / name / "tokenizer.model"
    corpus = [file.read_text(encoding="utf-8") for file in sorted(zoo.glob("text/*.txt"))[::8]]
    corpus += [" " * 32, "\t\ttest", "a[REFERENCE_DOC_1]b<table>"]
    expected = SentencePieceProcessor(str(path)).encode(corpus)
    assert engines.build_engine(read_path_spec(path)).encode_batch(corpus) == expected
