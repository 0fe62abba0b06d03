"""When `AdaptiveEngine` builds fastokens, and how it handles extreme inputs."""

import threading

import pytest

import sametok
from sametok.engines import adaptive
from sametok.engines.fastokens import engine as fastokens
from tests.fixtures import models


def test_many_calls_switch_auto_engine_to_fastokens_but_not_pinned_engine(requires_fastokens, tmp_path):
    directory = models.write_byte_level(tmp_path)
    automatic, pinned = sametok.load(directory, engine="auto"), sametok.load(directory, engine="makers")
    expected = automatic.encode("Hello world")
    assert automatic.engine == "tokenizers"
    assert all(
        automatic.encode("Hello world") == pinned.encode("Hello world") == expected for _ in range(1100)
    )
    assert (automatic.engine, pinned.engine) == ("fastokens", "tokenizers")


def test_encode_waits_for_build_only_after_break_even(requires_fastokens, tmp_path, monkeypatch):
    build_allowed, build_encoder = threading.Event(), fastokens.build_encoder
    monkeypatch.setattr(
        fastokens, "build_encoder", lambda *arguments: build_allowed.wait(60) and build_encoder(*arguments)
    )
    monkeypatch.setattr(fastokens, "estimate_break_even_char_count", lambda spec: 700_000)
    monkeypatch.setattr(adaptive, "_EFFECTIVE_CORE_COUNT", 1)
    tokenizer, text = sametok.load(models.write_byte_level(tmp_path)), "Hello world. " * 20_000
    expected = tokenizer.encode(text)
    assert tokenizer._engine._build_thread is None  # a single call does not predict further calls
    assert tokenizer.encode(text) == expected
    assert (tokenizer._engine._build_thread.is_alive(), tokenizer.engine) == (True, "tokenizers")
    build_allowed.set()
    assert tokenizer.encode(text) == expected
    assert tokenizer.engine == "fastokens"


@pytest.mark.parametrize(
    "write_model", [models.write_byte_level, models.write_metaspace, models.write_sentencepiece]
)
@pytest.mark.parametrize("character", " a")
def test_million_repeated_characters_round_trip(tmp_path, write_model, character):
    tokenizer, text = sametok.load(write_model(tmp_path)), character * 1_000_000
    assert tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)) == text
