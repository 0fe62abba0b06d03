import codecs
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sametok
from sametok import Grammar, SametokError
from sametok.grammar.matcher import Matcher, compiled, language, lazy_dfa
from sametok.grammar.matcher.compiled import CompiledGrammar
from sametok.grammar.matcher.token_table import _SLICE_PATTERNS, TokenTable
from tests.fixtures import models
from tests.grammar.oracle import EarleyRecognizer, generate_random_gbnf

ALPHABET = "a éè"
STOP_ID = 0


def is_valid_prefix(oracle, data):
    """Return whether `data` is a valid prefix. An incomplete character is tried with each final byte."""
    try:
        text, decoded_byte_count = codecs.utf_8_decode(data, "strict", False)
    except UnicodeDecodeError:
        return False
    chart = oracle.scan_text(oracle.initial_chart, text)
    completions = (
        [bytes([0xC3, byte]).decode() for byte in b"\xa8\xa9\xaa"] if data[decoded_byte_count:] else [""]
    )
    return chart is not None and any(oracle.scan_text(chart, completion) for completion in completions)


def assert_masks_equal_brute_force(seed):
    rng = random.Random(seed)
    text = generate_random_gbnf(rng, ALPHABET)
    oracle = EarleyRecognizer(text)
    if oracle.initial_chart is None:
        return
    single_bytes = [b"a", b" ", b"\xc3", b"\xa8", b"\xa9"]
    token_bytes = [
        b"",
        *single_bytes,
        b"a",
        *(b"".join(rng.choices(single_bytes, k=rng.randint(2, 3))) for _ in range(12)),
    ]
    strips_prefix_space = rng.random() < 0.5
    token_table = TokenTable(token_bytes, int(strips_prefix_space), _SLICE_PATTERNS)
    grammar = CompiledGrammar(Grammar.from_gbnf(text)._language, token_table)
    matcher = Matcher(grammar, (STOP_ID,), allow_prefix_space=True)

    def decode_ids(ids):
        data = b"".join(token_bytes[token_id] for token_id in ids)
        return data.removeprefix(b" ") if strips_prefix_space else data

    for _ in range(12):
        ids = matcher.ids
        expected = [
            token_id
            for token_id in range(1, len(token_bytes))
            if is_valid_prefix(oracle, decode_ids([*ids, token_id]))
        ]
        is_complete = oracle.is_accepting(
            oracle.scan_text(oracle.initial_chart, decode_ids(ids).decode(errors="surrogateescape"))
        )
        is_complete &= not decode_ids(ids).endswith(b"\xc3")
        if not expected and not is_complete:
            return  # the grammar requires a character outside the alphabet
        expected_stop_ids = [STOP_ID] if is_complete else []
        assert matcher.allowed_ids().tolist() == expected_stop_ids + expected, (text, token_bytes, ids)
        assert not any(
            matcher.try_advance(token_id)
            for token_id in range(1, len(token_bytes))
            if token_id not in expected
        )
        if ids and (not expected or rng.random() < 0.3):
            matcher.rollback(rng.randint(1, len(ids)))
        elif expected:
            matcher = matcher.copy() if rng.random() < 0.2 else matcher
            matcher.advance(rng.choice(expected))


@given(st.integers(0, 2**32))
def test_masks_equal_brute_force(seed):
    assert_masks_equal_brute_force(seed)


def test_masks_equal_brute_force_when_caches_are_full(monkeypatch):
    monkeypatch.setattr(compiled, "MAX_CACHED_MASK_COUNT", 2)
    monkeypatch.setattr(lazy_dfa, "_MAX_ENTRY_COUNT", 30)
    for seed in range(15):
        assert_masks_equal_brute_force(seed)


def test_masks_equal_brute_force_without_lazy_dfa(monkeypatch):
    monkeypatch.setattr(language, "LazyDfa", lambda graph: None)
    for seed in range(15):
        assert_masks_equal_brute_force(seed)


def test_rollback_leaves_no_stale_mask(byte_level):
    alternatives = [{"prefixItems": [{"const": tag}, {"type": "integer"}], "items": False} for tag in "ab"]
    alternatives[1]["prefixItems"].append({"type": "null"})
    matcher = Grammar.from_json_schema({"type": "array", "anyOf": alternatives}).matcher(byte_level)
    comma_id = byte_level.token_to_id(",")
    for text, has_third_item in (('["a",1', False), ('["b",1', True)):
        matcher.rollback(len(matcher.ids))
        for character in text:
            matcher.advance(byte_level.token_to_id(character))
        assert (comma_id in matcher.allowed_ids()) == has_third_item


def test_mask_cache_is_bounded(byte_level):
    text = "".join(map(chr, range(33, 127)))
    matcher = Grammar.from_choices([text]).matcher(byte_level)
    for character in text:
        matcher.allowed_ids()
        matcher.advance(byte_level.token_to_id(character))
    assert len(matcher._grammar._cached_masks) == compiled.MAX_CACHED_MASK_COUNT


@pytest.mark.parametrize(
    "write_tokenizer",
    [models.write_byte_level, models.write_metaspace, models.write_unigram, models.write_sentencepiece],
)
def test_random_allowed_ids_decode_to_matching_text(write_tokenizer, tmp_path):
    tokenizer, rng = sametok.load(write_tokenizer(tmp_path)), random.Random(0)
    grammar = Grammar.from_regex(" ?(the|你好)( [a-z]{1,3}| é){0,2}")
    for _ in range(40):
        matcher = grammar.matcher(tokenizer)
        while not matcher.is_stopped:
            matcher.advance(rng.choice(matcher.allowed_ids()))
        assert grammar.matches(tokenizer.decode(matcher.ids[:-1]))


def test_first_token_may_have_prefix_space_that_decoding_removes(metaspace):
    (prefixed_id,) = metaspace.encode("the", add_special_tokens=False)
    grammar = Grammar.from_choices(["the"])
    assert metaspace.id_to_token(prefixed_id) == "▁the"
    assert prefixed_id in grammar.matcher(metaspace).allowed_ids()
    assert prefixed_id not in grammar.matcher(metaspace, opening_space=False).allowed_ids()
    assert prefixed_id not in Grammar.from_choices([" the"]).matcher(metaspace).allowed_ids()


def test_stop_ids_are_allowed_only_when_text_is_complete(byte_level):
    a_id, b_id = byte_level.token_to_id("a"), byte_level.token_to_id("b")
    matcher = Grammar.from_regex("[ab]").matcher(byte_level, stop_ids=[1, 3, b_id])
    assert matcher.allowed_ids().tolist() == [a_id]
    assert not matcher.try_advance(1)
    matcher.advance(a_id)
    assert matcher.allowed_ids().tolist() == [1, 3, b_id]
    matcher.advance(3)
    assert matcher.is_stopped
    matcher.rollback(2)
    assert not matcher.is_complete


def test_special_tokens_are_not_text(byte_level):
    allowed = Grammar.from_regex("(?s).+").matcher(byte_level).allowed_ids()
    assert not set(allowed) & set(byte_level.all_special_ids)


@pytest.mark.parametrize("pattern", ["a", "[a-z ]+", "(?s).+"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("extra_width", [-100, 0, 5000])
def test_apply_keeps_allowed_logits_at_any_width(byte_level, pattern, dtype, extra_width):
    matcher, width = Grammar.from_regex(pattern).matcher(byte_level), len(byte_level) + extra_width
    logits = np.random.default_rng(0).normal(size=width).astype(dtype)
    logits[0] = np.nan
    original_logits = logits.copy()
    allowed = [token_id for token_id in matcher.allowed_ids() if token_id < width]
    result = matcher.apply(logits)
    assert np.flatnonzero(result != -np.inf).tolist() == allowed
    assert (result.dtype, result[allowed].tolist()) == (dtype, logits[allowed].tolist())
    np.testing.assert_array_equal(logits, original_logits)


def test_empty_mask_error_gives_reason(byte_level, tmp_path):
    with pytest.raises(SametokError, match="only token ids that exceed the model's 10 logits"):
        Grammar.from_choices(["z"]).matcher(byte_level).allowed_ids(10)
    with pytest.raises(SametokError, match="no stop id"):
        Grammar.from_choices([""]).matcher(byte_level, stop_ids=[]).allowed_ids()
    with pytest.raises(SametokError, match="a character that the tokenizer cannot encode"):
        Grammar.from_choices(["☃"]).matcher(models.write_unigram(tmp_path), opening_space=False).allowed_ids()


def test_invalid_advance_and_rollback_raise_and_preserve_state(byte_level):
    matcher = Grammar.from_choices(["a"]).matcher(byte_level)
    for token_id in (-1, 0, len(byte_level) + ord("a"), 2**70):
        with pytest.raises(SametokError, match="does not allow"):
            matcher.advance(token_id)
    with pytest.raises(SametokError, match="count must be between 0 and the 0 accepted ids, got 1"):
        matcher.rollback()
    assert matcher.allowed_ids().tolist() == [byte_level.token_to_id("a")]


def test_non_special_added_tokens_are_text(zoo):
    tokenizer = sametok.load(zoo / "models/gemma-3")
    matcher = Grammar.from_regex("<div>|<end_of_turn>").matcher(tokenizer)
    assert tokenizer.token_to_id("<div>") in matcher.allowed_ids()
    assert tokenizer.token_to_id("<end_of_turn>") not in matcher.allowed_ids()
    matcher.advance(tokenizer.token_to_id("<div>"))
    assert matcher.allowed_ids().tolist() == sorted(tokenizer.stop_ids) == [1, 106]
