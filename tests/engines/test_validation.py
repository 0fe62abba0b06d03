"""Configurations that would make `tokenizers` panic, abort or exhaust memory."""

import base64
import random
from dataclasses import replace

import pytest

import sametok
from sametok import SametokError, engines
from sametok.core.pipeline import build_replace_step, build_sequence
from sametok.core.spec import Model
from sametok.formats.sentencepiece.pipeline import get_charsmap


def build_engine_with_normalizer(spec, steps):
    return engines.build_engine(replace(spec, normalizer=build_sequence("normalizers", *steps)))


def test_merges_without_continuing_subword_prefix_are_rejected(byte_level_spec):
    model = Model.from_vocabulary("BPE", {"continuing_subword_prefix": "x"}, byte_level_spec.model.vocabulary)
    with pytest.raises(SametokError, match="does not start with continuing_subword_prefix 'x'"):
        engines.build_engine(replace(byte_level_spec, model=model))  # the library would abort the process


@pytest.mark.parametrize(
    "components",
    [
        {"normalizer": {"type": "Prepend", "prepend": ""}},
        {"pre_tokenizer": {"type": "FixedLength", "length": 0}},
    ],
)
def test_empty_step_is_rejected_without_panic(byte_level_spec, components, capfd):
    with pytest.raises(SametokError, match="step is empty"):
        engines.build_engine(replace(byte_level_spec, **components)).encode("a")
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.parametrize("pattern", ["^", "b*"])
def test_insertion_at_start_is_rejected_only_before_rewriting_step(byte_level_spec, pattern, capfd):
    steps = [{"type": "Lowercase"}, build_replace_step(pattern, "x")]
    spec_without_pre_tokenizer = replace(byte_level_spec, pre_tokenizer=None)
    assert build_engine_with_normalizer(spec_without_pre_tokenizer, steps).encode("A")
    for spec, ordered_steps, failing_step_type in (
        (spec_without_pre_tokenizer, steps[::-1], "Lowercase"),
        (byte_level_spec, steps, "ByteLevel"),
    ):
        with pytest.raises(SametokError, match=f"matches the empty string, and {failing_step_type} fails"):
            build_engine_with_normalizer(spec, ordered_steps).encode("A")
    assert "panicked" not in capfd.readouterr().err


def test_merge_longer_than_any_token_is_rejected_without_panic(byte_level_spec, capfd):
    vocabulary = byte_level_spec.model.vocabulary
    longest_token = max(vocabulary.ids, key=lambda token: len(token.encode()))
    model = Model.from_vocabulary("BPE", {}, replace(vocabulary, merges=[(longest_token, longest_token)]))
    with pytest.raises(SametokError, match=r"not in model\.vocab"):
        engines.build_engine(replace(byte_level_spec, model=model))
    assert "panicked" not in capfd.readouterr().err


def test_corrupt_charsmap_is_rejected_or_runs_without_panic(byte_level_spec, capfd):
    charsmap, rng = get_charsmap(sametok.load("google-t5/t5-small").spec), random.Random(0)
    text, rejected_count = "".join(map(chr, range(0x3400))), 0
    for _ in range(40):
        data = bytearray(charsmap[: rng.choice([len(charsmap)] * 3 + [rng.randrange(len(charsmap))])])
        data[rng.randrange(len(data))] = rng.randrange(256)
        step = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(data).decode()}
        try:
            engines.build_engine(replace(byte_level_spec, normalizer=step)).encode(text)
        except SametokError:
            rejected_count += 1
    assert 0 < rejected_count < 40
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([build_replace_step("a", "a" * 200)] * 4, "expand a short text beyond 20000 characters"),
        ([build_replace_step("a", "b" * 1000)], "has 1000 characters, which exceeds the limit of 256"),
        ([{"type": "ByteLevel"}] * 40, "expand a short text beyond 20000 characters"),
    ],
)
def test_steps_with_unbounded_expansion_are_rejected(byte_level_spec, steps, message):
    with pytest.raises(SametokError, match=message):
        build_engine_with_normalizer(byte_level_spec, steps)


def test_many_independent_replacements_are_accepted(byte_level_spec):
    steps = [build_replace_step(chr(0x2000 + offset), "...") for offset in range(200)]
    engine = build_engine_with_normalizer(byte_level_spec, steps)
    assert engine.encode("…") == engine.encode("...")
