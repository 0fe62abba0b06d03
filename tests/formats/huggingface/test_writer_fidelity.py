"""Every way of exporting a tokenizer keeps its settings and the text of its added tokens."""

import pytest
import tokenizers
import transformers

import sametok
from tests.fixtures import gguf_models, models

SETTINGS = {
    "sanitize_control_tokens": False,
    "chat_control_tokens": ["<|im_start|>"],
    "response_template": {"start_anchor": "assistant\n", "fields": {"content": {"close": "<|im_end|>"}}},
    "setting_of_a_later_release": {"a": 1},
}
PRIVATE_SETTINGS = {
    "token": "secret",
    "name_or_path": "/home/a",
    "gguf_file": "a.gguf",
    "auto_map": {"A": "a.A"},
}


@pytest.fixture
def model(tmp_path):
    return models.write_byte_level(tmp_path / "model")


def export_with_convert(model, output):
    sametok.convert(model, output)


def export_with_transformers(model, output):
    sametok.load(model).to_transformers().save_pretrained(output)


def export_with_switch(model, output):
    sametok.Switch(model, {"a": None}).save(output)


EXPORTERS = [export_with_convert, export_with_transformers, export_with_switch]


def add_tokens(model, texts):
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_tokens(texts)
    tokenizer.save(str(model / "tokenizer.json"))
    models.edit_json(model / "config.json", vocab_size=tokenizer.get_vocab_size())


@pytest.mark.parametrize("export_model", EXPORTERS)
def test_unknown_settings_are_kept_and_private_ones_are_not(model, tmp_path, export_model):
    models.edit_json(model / "tokenizer_config.json", **SETTINGS, **PRIVATE_SETTINGS)
    export_model(model, tmp_path / "output")
    config = models.read_json(tmp_path / "output/tokenizer_config.json")
    assert {key: config.get(key) for key in SETTINGS} == SETTINGS
    assert not config.keys() & PRIVATE_SETTINGS.keys()


@pytest.mark.parametrize("export_model", EXPORTERS)
def test_added_tokens_in_the_byte_level_alphabet_decode_to_their_text(model, tmp_path, export_model):
    add_tokens(model, ["größe", "größer", "(né.e)", *(f"maß{index}x" for index in range(300))])
    text = "Die größe größer (né.e) maß299x größte"
    ids = sametok.load(model).encode(text, add_special_tokens=False)
    assert tokenizers.Tokenizer.from_file(str(model / "tokenizer.json")).decode(ids) != text
    export_model(model, tmp_path / "output")
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "output")
    assert exported.encode(text, add_special_tokens=False) == ids
    assert exported.decode(ids) == sametok.load(tmp_path / "output").decode(ids) == text


def test_convert_with_strict_exits_with_1_on_a_warning(cli, model, tmp_path):
    gguf = gguf_models.convert_directory(model, tmp_path / "model.gguf", eos_token_id=3)
    models.edit_json(model / "tokenizer_config.json", tokenizer_class="TokenizersBackend")
    assert cli("convert", gguf, "-o", tmp_path / "clean", "--strict").returncode == 0
    assert cli("convert", model, "-o", tmp_path / "lenient").returncode == 0
    assert cli("convert", model, "-o", tmp_path / "strict", "--strict").returncode == 1
