"""`load` and `Tokenizer`."""

import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import sametok
from sametok.core.spec import AddedToken
from tests.fixtures import gguf_models, models

JSON_MODEL_TYPES = ["byte_level", "metaspace", "unigram", "wordpiece"]
TEXTS = st.one_of(
    st.text(max_size=20), st.lists(st.sampled_from([*" \n.é中", "the", "<s>", "</s>"])).map("".join)
)


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    return {
        model_type: getattr(models, f"write_{model_type}")(tmp_path_factory.mktemp(model_type))
        for model_type in [*JSON_MODEL_TYPES, "sentencepiece"]
    }


@pytest.fixture(scope="module")
def loaded_tokenizers(directories):
    return {model_type: sametok.load(directory) for model_type, directory in directories.items()}


def load_oracle(directory):
    return tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))


@pytest.mark.parametrize("model_type", JSON_MODEL_TYPES)
@given(
    text=TEXTS,
    pair=st.none() | TEXTS,
    max_length=st.none() | st.integers(6, 12),
    add_special_tokens=st.booleans(),
)
def test_ids_type_ids_and_offsets_match_tokenizers(
    directories, loaded_tokenizers, model_type, text, pair, max_length, add_special_tokens
):
    oracle = load_oracle(directories[model_type])
    if max_length:
        oracle.enable_truncation(max_length)
    expected = oracle.encode(text, pair, add_special_tokens=add_special_tokens)
    options = {"add_special_tokens": add_special_tokens, "max_length": max_length}
    actual = loaded_tokenizers[model_type].encode_with_offsets(text, text_pair=pair, **options)
    assert (actual.ids, actual.offsets) == (expected.ids, expected.offsets)
    assert actual.type_ids == expected.type_ids or not add_special_tokens
    assert loaded_tokenizers[model_type].encode(text, text_pair=pair, **options) == expected.ids
    pairs = None if pair is None else [pair]
    assert loaded_tokenizers[model_type].encode_batch([text], text_pair=pairs, **options) == [expected.ids]


@pytest.mark.parametrize("model_type", JSON_MODEL_TYPES)
@given(text=TEXTS, skip_special_tokens=st.booleans())
def test_decode_matches_tokenizers(directories, loaded_tokenizers, model_type, text, skip_special_tokens):
    ids = loaded_tokenizers[model_type].encode(text)
    assert loaded_tokenizers[model_type].decode(ids, skip_special_tokens) == load_oracle(
        directories[model_type]
    ).decode(ids, skip_special_tokens)


@pytest.mark.parametrize("model_type", [*JSON_MODEL_TYPES, "sentencepiece"])
@given(
    ids=st.lists(st.integers(0, 150) | st.integers(120, 250), max_size=12), skip_special_tokens=st.booleans()
)
def test_stream_output_concatenates_to_decode_result(loaded_tokenizers, model_type, ids, skip_special_tokens):
    ids = [token_id % len(loaded_tokenizers[model_type]) for token_id in ids]
    stream = loaded_tokenizers[model_type].decode_stream(skip_special_tokens=skip_special_tokens)
    assert "".join(map(stream.step, ids)) + stream.flush() == loaded_tokenizers[model_type].decode(
        ids, skip_special_tokens
    )


def test_stream_buffers_partial_character_and_continues_from_prompt(loaded_tokenizers):
    tokenizer = loaded_tokenizers["metaspace"]
    *prompt_ids, last_id = tokenizer.encode("Hello 🦜")
    stream = tokenizer.decode_stream(prompt_ids[:-1])
    assert [stream.step(prompt_ids[-1]), stream.step(last_id), stream.flush()] == ["", "🦜", ""]
    assert tokenizer.decode_stream(tokenizer.encode("Hello")).step(tokenizer.token_to_id("▁a")) == " a"


def test_decode_preserves_text_that_tokenizers_drops(loaded_tokenizers):
    metaspace, unigram = loaded_tokenizers["metaspace"], loaded_tokenizers["unigram"]
    assert metaspace.decode([metaspace.token_to_id(token) for token in ("<0x41>", "<0xE4>")]) == "A\ufffd"
    assert unigram.decode([unigram.token_to_id("▁")] * 3) == "  "
    tokenizer = sametok.Tokenizer(
        replace(loaded_tokenizers["byte_level"].spec, added_tokens=(AddedToken(900, "<é>"),))
    )
    assert tokenizer.decode(tokenizer.encode("<é>", False)) == "<é>"


def test_normalized_added_token_decodes_with_its_prefix_space(loaded_tokenizers):
    added_tokens = (AddedToken(900, "<x>", normalized=True),)
    tokenizer = sametok.Tokenizer(replace(loaded_tokenizers["metaspace"].spec, added_tokens=added_tokens))
    ids = tokenizer.encode("a <x> a", False)
    assert (ids[1], tokenizer.decode(ids)) == (900, "a <x> a")


def test_regex_decoder_strips_only_prefix_space(loaded_tokenizers):
    spec = loaded_tokenizers["metaspace"].spec
    strip_step = {"type": "Replace", "pattern": {"Regex": "(?<!\\n)^ "}, "content": ""}
    decoder = {"type": "Sequence", "decoders": [*spec.decoder["decoders"][:-1], strip_step]}
    tokenizer = sametok.Tokenizer(replace(spec, decoder=decoder))
    assert tokenizer.decode(tokenizer.encode(" a b", False)) == " a b"


def test_vocabulary_lookups_return_bytes_tokens_and_special_ids(loaded_tokenizers):
    byte_level, metaspace, wordpiece = (
        loaded_tokenizers["byte_level"],
        loaded_tokenizers["metaspace"],
        loaded_tokenizers["wordpiece"],
    )
    assert (
        b"".join(map(byte_level.token_bytes, byte_level.encode("a 🦜<|im_end|>", False)))
        == "a 🦜<|im_end|>".encode()
    )
    assert [metaspace.token_bytes(metaspace.token_to_id(token)) for token in ("<0xFF>", "▁a")] == [
        b"\xff",
        b" a",
    ]
    assert [wordpiece.token_bytes(token_id) for token_id in wordpiece.encode("hello")] == [
        b"[CLS]",
        b" hell",
        b"o",
        b"[SEP]",
    ]
    assert (byte_level.bos_token_id, byte_level.eos_token_id, byte_level.unk_token_id) == (0, 3, None)
    assert (byte_level.stop_ids, byte_level.all_special_ids) == ([3, 1], [0, 1, 2, 3])
    assert {
        byte_level.id_to_token(token_id): token_id for token_id in range(len(byte_level))
    } == byte_level.get_vocab()


def test_split_special_tokens_encodes_special_token_as_text(loaded_tokenizers):
    ids = loaded_tokenizers["byte_level"].encode("<|im_end|>", False, True)
    assert (3 in ids, loaded_tokenizers["byte_level"].decode(ids, skip_special_tokens=True)) == (
        False,
        "<|im_end|>",
    )


@pytest.mark.parametrize("model_type", ["wordpiece", "byte_level"])
def test_encode_arrays_matches_transformers(directories, loaded_tokenizers, model_type):
    oracle = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(directories[model_type])
    texts, pairs = ["Hello", "the quick brown fox jumps"], ["world", "a"]
    actual = loaded_tokenizers[model_type].encode_arrays(texts, text_pair=pairs, max_length=9)
    expected = oracle(texts, pairs, padding=True, truncation=True, max_length=9, return_token_type_ids=True)
    assert {key: array.tolist() for key, array in actual.items()} == {key: expected[key] for key in actual}
    assert ("token_type_ids" in actual) == (model_type == "wordpiece")


def test_encode_arrays_with_left_padding_class_pads_left(loaded_tokenizers):
    arrays = loaded_tokenizers["metaspace"].encode_arrays(["a"], padding="max_length", max_length=4)
    assert arrays["attention_mask"].tolist() == [[0, 0, 1, 1]]
    assert loaded_tokenizers["metaspace"].decode(arrays["input_ids"][0], skip_special_tokens=True) == "a"


@pytest.mark.parametrize("model_type", [*JSON_MODEL_TYPES, "sentencepiece"])
def test_tokenizer_is_thread_safe_and_pickles_identically_after_use(directories, model_type):
    tokenizer = sametok.load(directories[model_type])
    pickled, expected = pickle.dumps(tokenizer), tokenizer.encode_batch(models.CORPUS)
    copy = pickle.loads(pickled)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(copy.encode, models.CORPUS * 130)) == expected * 130
    tokenizer.decode(expected[0])
    assert pickle.dumps(tokenizer) == pickled  # `datasets` uses the pickle as a cache key


@pytest.mark.parametrize("model_type", ["byte_level", "sentencepiece"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tokenizer: tokenizer.encode("a\ud800"), "lone surrogate, U\\+D800, at character 1"),
        (lambda tokenizer: tokenizer.encode_batch(["a", "\udc80" * 2_000_000]), "lone surrogate"),
        (lambda tokenizer: tokenizer.encode(b"a"), "text must be a str, got bytes"),
        (lambda tokenizer: tokenizer.encode_batch([None]), "text must be a str, got NoneType"),
        (lambda tokenizer: tokenizer.encode_batch("abc"), "texts must be a list of str, got str"),
        (lambda tokenizer: tokenizer.encode_batch({"text": ["a"]}), "texts must be a list of str, got dict"),
        (lambda tokenizer: tokenizer.encode("a", max_length="3"), "must be an integer"),
        (lambda tokenizer: tokenizer.encode_batch(["a"], text_pair=[]), "equal lengths, got 1 and 0"),
        (lambda tokenizer: tokenizer.encode("a", max_length=0), "max_length must be at least 1, .* got 0"),
        (lambda tokenizer: tokenizer.encode_batch(["a"], text_pair="b"), "text_pair must be a list of str"),
        (lambda tokenizer: tokenizer.encode("a", truncation="x"), "truncation must be .* got 'x'"),
        (lambda tokenizer: tokenizer.encode_arrays(["a"], padding="x"), "padding must be .* got 'x'"),
        (lambda tokenizer: tokenizer.encode_arrays(["a"], padding_side="top"), "padding_side .* got 'top'"),
        (lambda tokenizer: tokenizer.decode([-1]), "has no id -1"),
        (lambda tokenizer: tokenizer.decode(np.array([2**40])), "has no id"),
        (lambda tokenizer: tokenizer.decode([[1]]), "flat list"),
        (lambda tokenizer: tokenizer.decode(b"ab"), "ids must be a flat list of integers, got bytes"),
        (lambda tokenizer: tokenizer.decode_batch(None), "batch must be .* got NoneType"),
        (lambda tokenizer: tokenizer.decode_stream(None), "prompt_ids must be .* got NoneType"),
        (lambda tokenizer: tokenizer.decode_stream().step("1"), "must be an integer"),
        (lambda tokenizer: tokenizer.token_bytes(10**6), "has no id"),
    ],
)
def test_invalid_input_raises_sametok_error(directories, model_type, call, message):
    with pytest.raises(sametok.SametokError, match=message):
        call(sametok.load(directories[model_type]))


def test_load_rejects_gguf_without_merges(directories, tmp_path):
    with pytest.raises(sametok.SametokError, match="merges"):
        sametok.load(
            gguf_models.convert_directory(directories["byte_level"], tmp_path / "m.gguf", merges=None)
        )


def test_load_from_tokenizer_object_preserves_ids_and_settings(directories, loaded_tokenizers):
    assert sametok.load(load_oracle(directories["unigram"])).encode("Hello") == loaded_tokenizers[
        "unigram"
    ].encode("Hello")
    with pytest.raises(sametok.SametokError, match="cannot load a dict"):
        sametok.load({})
    transformers_tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(
        directories["byte_level"]
    )
    transformers_tokenizer.add_tokens(["<new>"])
    tokenizer = sametok.load(transformers_tokenizer)
    assert tokenizer.encode("a<new>") == transformers_tokenizer.encode("a<new>")
    assert (tokenizer.stop_ids, tokenizer.spec.chat_templates) == ([3], {"default": models.CHAT_TEMPLATE})


@pytest.mark.parametrize(
    ("name", "text", "add_special_tokens", "ids"),
    [
        ("gemma-2", "\t" * 6 + "test", False, [255973, 2195]),
        ("granite-4.1-standin", "<context>", False, [35628, 29]),
        ("deepseek-v3.2-standin", "a", True, [0, 67]),
        ("llama-2", " a", False, [29871, 263]),
        ("mistral-v3", "Hello", False, [23325]),
    ],
)
def test_real_model_encodes_to_expected_ids_and_round_trips(zoo, name, text, add_special_tokens, ids):
    tokenizer = sametok.load(zoo / "models" / name)
    assert tokenizer.encode(text, add_special_tokens) == ids
    assert tokenizer.decode(ids, skip_special_tokens=True) == text


def test_example_script_loads_unknown_model_type(tmp_path, capsys):
    pytest.importorskip("transformers")
    models.write_json(
        models.write_byte_level(tmp_path) / "config.json", {"model_type": "novel", "rope_scaling": {}}
    )
    runpy.run_path(Path(__file__).parents[2] / "examples/load_without_model_class.py")["main"](str(tmp_path))
    ids = sametok.load(tmp_path).encode("a")
    assert (
        capsys.readouterr().out
        == f"model type: novel\nsametok: {ids}\ntransformers: {ids}\nmodel_max_length: 2048\n"
    )


def test_length_and_padding_options_accept_transformers_aliases(directories):
    tokenizer, text = sametok.load(directories["byte_level"]), models.CORPUS[0]
    assert tokenizer.encode(text, max_length=np.int64(3)) == tokenizer.encode(text)[:3]
    assert tokenizer.encode(text, truncation="do_not_truncate", max_length=3) == tokenizer.encode(text)
    assert tokenizer.encode_arrays(["", "a"], padding=True)["attention_mask"].tolist() == [[1, 0], [1, 1]]
