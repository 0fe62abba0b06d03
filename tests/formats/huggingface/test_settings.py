"""Application of config files to a Spec."""

import pytest

import sametok
from sametok.core.spec import FieldLocation
from tests.fixtures import models


@pytest.fixture
def directory(tmp_path):
    return models.write_byte_level(tmp_path / "m")


def load_with_config(directory, **changes):
    models.edit_json(directory / "tokenizer_config.json", **changes)
    return sametok.load(directory)


def get_values_by_location(spec, component):
    return {
        (declared.location.file, declared.location.field): declared.value
        for declared in spec.declared_values
        if declared.component == component
    }


@pytest.mark.parametrize(
    ("class_name", "expected_ids", "field"),
    [("LlamaTokenizerFast", [3], "add_bos_token"), ("Qwen2Tokenizer", [0], "post_processor")],
)
def test_bos_eos_flags_override_post_processor_only_for_some_classes(
    directory, class_name, expected_ids, field
):
    tokenizer = load_with_config(
        directory, tokenizer_class=class_name, add_bos_token=False, add_eos_token=True
    )
    assert (tokenizer.encode(""), tokenizer.spec.get_location("prefix").field) == (expected_ids, field)
    assert get_values_by_location(tokenizer.spec, "prefix") == {
        ("m/tokenizer.json", "post_processor"): (0,),
        ("m/tokenizer_config.json", "add_bos_token"): (),
    }


def test_added_tokens_from_all_config_files_are_used(directory):
    size = len(sametok.load(directory))
    models.write_json(directory / "added_tokens.json", {"<old>": size + 20})
    models.write_json(
        directory / "special_tokens_map.json", {"mask_token": {"content": "<mask>", "lstrip": True}}
    )
    tokenizer = load_with_config(
        directory, added_tokens_decoder={str(size + 10): {"content": "<new>", "special": True}}
    )
    assert tokenizer.encode("<new><old> <mask>", False) == [size + 10, size + 20, size + 21]
    assert tokenizer.mask_token_id == size + 21


def test_conflicting_id_is_recorded_but_tokenizer_file_wins(directory):
    tokenizer = load_with_config(
        directory, added_tokens_decoder={"999": {"content": "<|im_end|>", "special": True}}
    )
    assert tokenizer.encode("<|im_end|>", False) == [3]
    assert (
        get_values_by_location(tokenizer.spec, "added_tokens")[
            "m/tokenizer_config.json", "added_tokens_decoder"
        ].id
        == 999
    )


def test_special_tokens_map_overrides_only_config_without_added_tokens_decoder(directory):
    models.write_json(directory / "special_tokens_map.json", {"eos_token": "<|endoftext|>"})
    assert sametok.load(directory).eos_token_id == 1
    assert load_with_config(directory, added_tokens_decoder={}).eos_token_id == 3


def test_config_with_nan_and_text_config_is_read(directory):
    (directory / "generation_config.json").unlink()
    text = '{"x": NaN, "eos_token_id": 2, "text_config": {"vocab_size": 1024, "y": -Infinity}}'
    (directory / "config.json").write_text(text, encoding="utf-8")
    spec = sametok.load(directory).spec
    assert (spec.model_vocab_size, spec.get_location("model_vocab_size")) == (
        1024,
        FieldLocation("m/config.json", "text_config.vocab_size"),
    )
    assert spec.stop_ids == (2, 3)
    assert get_values_by_location(spec, "stop_ids") == {
        ("m/config.json", "eos_token_id"): (2,),
        ("m/tokenizer_config.json", "eos_token"): (3,),
    }
    assert sametok.load(directory).decode([1023]) == ""  # an embedding row without a token


def test_chat_templates_follow_file_precedence(directory):
    models.write_json(directory / "chat_template.json", {"chat_template": "processor"})
    named_templates = [{"name": "default", "template": "a"}, {"name": "rag", "template": "b"}]
    assert load_with_config(directory, chat_template=named_templates).spec.chat_templates == {
        "default": "a",
        "rag": "b",
    }
    assert load_with_config(directory, chat_template=None).spec.chat_templates == {"default": "processor"}
    (directory / "additional_chat_templates").mkdir()
    (directory / "additional_chat_templates/tool_use.jinja").write_text("d", encoding="utf-8")
    (directory / "chat_template.jinja").write_text("c", encoding="utf-8")
    spec = load_with_config(directory, chat_template="e").spec
    assert (spec.chat_templates, len(get_values_by_location(spec, "chat_templates"))) == (
        {"default": "c", "tool_use": "d"},
        3,
    )


def test_named_file_uses_config_files_of_its_directory(directory):
    spec = sametok.load(directory / "tokenizer.json").spec
    assert (spec.name, spec.get_location("stop_ids").file) == ("m/tokenizer.json", "m/generation_config.json")


@pytest.mark.parametrize(
    "change", [{"added_tokens_decoder": {"x": {}}}, {"eos_token": {"text": 1}}, {"chat_template": 7}]
)
def test_malformed_field_raises_error_that_names_it(directory, change):
    with pytest.raises(
        sametok.SametokError, match=f"m/tokenizer_config.json: {next(iter(change))} is malformed"
    ):
        load_with_config(directory, **change)


def test_lone_surrogate_in_special_token_is_rejected(directory):
    (directory / "special_tokens_map.json").write_bytes(rb'{"pad_token": "\ud800"}')
    with pytest.raises(sametok.SametokError, match="pad_token is malformed"):
        sametok.load(directory)


def test_role_from_class_default_has_missing_location(tmp_path):
    directory = models.write_metaspace(tmp_path)
    assert not sametok.load(directory).spec.get_location("special_tokens").is_missing
    models.write_json(directory / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer"})
    location = sametok.load(directory).spec.get_location("special_tokens")
    assert (location.field, location.is_missing) == ("eos_token", True)
