"""Conversion of GGUF headers to Specs."""

import pickle
from dataclasses import replace

import pytest

from sametok import SametokError, engines, load
from sametok.core.spec import FieldLocation
from sametok.formats import gguf
from sametok.formats.convert import convert_to_tokenizers
from sametok.formats.huggingface import tokenizer_json
from tests.fixtures import gguf_models, models

BUILDERS = [models.write_byte_level, models.write_metaspace, models.write_unigram, models.write_wordpiece]
LETTERS = [*"abcdefghijklmnop"]


@pytest.fixture
def read_gguf(tmp_path):
    def write_and_read_gguf(tokens=LETTERS, model="gpt2", **keys):
        return gguf.read_spec(
            gguf_models.write_gguf(tmp_path / "a.gguf", tokens, model=model, **keys), "a.gguf"
        )

    return write_and_read_gguf


@pytest.mark.parametrize("write_model", BUILDERS)
def test_converted_directory_matches_original_spec(tmp_path, write_model):
    directory = write_model(tmp_path / "model")
    original = tokenizer_json.parse_spec((directory / "tokenizer.json").read_bytes(), "tokenizer.json")
    spec = pickle.loads(
        pickle.dumps(gguf.read_spec(gguf_models.convert_directory(directory, tmp_path / "a"), "a"))
    )
    assert list(spec.model.vocabulary.tokens) == list(original.model.vocabulary.tokens)
    assert (spec.added_tokens, spec.prefix, spec.suffix) == (
        original.added_tokens,
        original.prefix,
        original.suffix,
    )
    texts = [" ".join(text.split()) for text in models.CORPUS[:7]]
    assert engines.build_engine(spec).encode_batch(texts) == engines.build_engine(original).encode_batch(
        texts
    )


@pytest.mark.parametrize("write_model", BUILDERS)
def test_pipeline_components_match_llama_cpp_engine(tmp_path, write_model):
    spec = gguf.read_spec(gguf_models.convert_directory(write_model(tmp_path / "model"), tmp_path / "a"), "a")
    texts = [*models.CORPUS, " ", "  a  b ", "e\u0301 é İ \0", "a</s> b<|im_end|>[SEP]c"]
    assert engines.build_engine(convert_to_tokenizers(spec)).encode_batch(texts) == engines.build_engine(
        spec
    ).encode_batch(texts)


def test_location_distinguishes_missing_key_from_present_key(read_gguf):
    assert read_gguf(model="llama").get_location("normalizer") == FieldLocation(
        "a.gguf", "tokenizer.ggml.add_space_prefix", "is missing, and llama.cpp then assumes true"
    )
    assert read_gguf(model="llama", add_space_prefix=False).get_location("normalizer").note == "is false"
    assert read_gguf(pre="gpt-2").get_location("pre_tokenizer") == FieldLocation(
        "a.gguf", "tokenizer.ggml.pre", 'is "gpt-2"'
    )
    assert (
        read_gguf().get_location("pre_tokenizer").note == 'is missing, and llama.cpp then assumes "default"'
    )
    assert "normalizer" not in read_gguf().locations
    assert read_gguf().get_location("pre_tokenizer").is_missing
    assert not read_gguf(pre="gpt-2").get_location("pre_tokenizer").is_missing


def test_control_token_inferred_from_text_has_tokens_location(read_gguf):
    by_type, by_text = read_gguf([*LETTERS, "<x>", "</s>"], token_type=[1] * 16 + [3, 1]).added_tokens
    assert (by_type.special, by_type.location.field) == (True, "tokenizer.ggml.token_type")
    assert (by_text.special, by_text.location.field) == (True, "tokenizer.ggml.tokens")
    assert "by its name" in by_text.location.note


def test_each_stop_id_key_gives_a_declared_value(read_gguf):
    spec = read_gguf([*LETTERS, "<|im_end|>"], eos_token_id=3, eot_token_id=5, eom_token_id=999)
    assert spec.stop_ids == (3, 5, 16)
    assert [(declared.value, declared.location.field) for declared in spec.declared_values] == [
        ((3,), "tokenizer.ggml.eos_token_id"),
        ((5,), "tokenizer.ggml.eot_token_id"),
    ]


def test_default_role_id_does_not_make_normal_token_special(read_gguf):
    assert read_gguf(eos_token_id=2).special_tokens == {"eos_token": "c"}


def test_named_chat_templates_are_read(read_gguf):
    keys = {"tokenizer.chat_template": "A", "tokenizer.chat_template.tool_use": "B"}
    spec = read_gguf(**keys, **{"tokenizer.chat_templates": ["tool_use"]})
    assert spec.chat_templates == {"default": "A", "tool_use": "B"}


def test_replace_pre_tokenizer_equals_changing_the_key(tmp_path):
    directory = models.write_byte_level(tmp_path / "model")
    spec = gguf.read_spec(gguf_models.convert_directory(directory, tmp_path / "a"), "a")
    for name in "gpt-2", "llama-bpe", "sarvam-moe":
        actual, expected = (
            gguf.replace_pre_tokenizer(spec, name),
            gguf.read_spec(gguf_models.copy_gguf(tmp_path / "a", tmp_path / "b", pre=name), "a"),
        )
        assert actual.model.options == expected.model.options
        assert vars(replace(actual, model=None)) == vars(replace(expected, model=None))


def test_empty_and_invalid_utf8_tokens_are_replaced(read_gguf):
    assert read_gguf(["a", "", "\udcff", "b"]).model.vocabulary.tokens == ("a", "[EMPTY_1]", None, "b")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"pre": "new\x1b"},
            r'tokenizer.ggml.pre is "new\\u001b", a pre-tokenizer that sametok does not know',
        ),
        ({"model": "rwkv"}, 'tokenizer.ggml.model is "rwkv", but sametok supports only gpt2'),
        ({"model": None}, "has no tokenizer"),
        ({"tokens": None}, "tokens is missing"),
        ({"tokens": [1, 2]}, "tokens must be an array of str"),
        ({"token_type": [1]}, "token_type has 1 entries for 16 tokens"),
        ({"add_bos_token": "yes"}, "add_bos_token must be of type bool"),
        ({"model": "bert"}, "unknown_token_id is missing or outside the vocabulary"),
        ({"model": "t5", "precompiled_charsmap": b"\xff" * 9}, "precompiled_charsmap is (damaged|corrupt)"),
    ],
)
def test_invalid_key_raises_error_that_names_it(read_gguf, keys, message):
    with pytest.raises(SametokError, match=message):
        engines.build_engine(read_gguf(**keys))


def test_file_without_merges_is_readable_but_not_loadable(read_gguf, tmp_path):
    assert read_gguf().get_location("merges").note == "is missing"
    with pytest.raises(SametokError, match=r"tokenizer\.ggml\.merges is missing"):
        load(tmp_path / "a.gguf")
