"""`Tokenizer.to_transformers`."""

import copy
import logging

import pytest

from sametok import SametokError, load
from tests.fixtures import models
from tests.fixtures.native_models import LLAMA_TRAINER_OPTIONS, train_sentencepiece, write_tekken

transformers = pytest.importorskip("transformers")

MODEL_WRITERS = {
    "byte-level": models.write_byte_level,
    "metaspace": models.write_metaspace,
    "wordpiece": models.write_wordpiece,
    "sentencepiece": lambda directory: train_sentencepiece(directory, **LLAMA_TRAINER_OPTIONS),
    "not legacy": lambda directory: train_sentencepiece(
        directory, {"legacy": False}, **LLAMA_TRAINER_OPTIONS
    ),
    "tekken": lambda directory: write_tekken(directory / "tekken.json"),
}


@pytest.mark.parametrize("model_type", MODEL_WRITERS)
def test_converted_tokenizer_preserves_ids_after_copy_and_save(model_type, tmp_path, caplog):
    tokenizer = load(MODEL_WRITERS[model_type](tmp_path))
    converted = tokenizer.to_transformers()
    assert converted.is_fast
    converted.save_pretrained(tmp_path / "saved")
    for variant in (
        converted,
        copy.deepcopy(converted),
        transformers.AutoTokenizer.from_pretrained(tmp_path / "saved"),
    ):
        assert variant(models.CORPUS)["input_ids"] == tokenizer.encode_batch(models.CORPUS)
    assert "cannot express" not in caplog.text


def test_settings_are_inherited_and_logged_unless_overridden(tmp_path, caplog):
    directory = models.write_metaspace(tmp_path)
    settings = {"add_eos_token": True, "model_max_length": 99, "clean_up_tokenization_spaces": True}
    models.edit_json(directory / "tokenizer_config.json", **settings, chat_template="{{ bos_token }}x")
    tokenizer = load(directory)
    text_ids = tokenizer.encode("Hello", add_special_tokens=False)

    converted = tokenizer.to_transformers()
    assert {key: getattr(converted, key) for key in settings} == settings
    assert (converted.add_bos_token, converted.encode("Hello")) == (True, [1, *text_ids, 2])
    assert converted.apply_chat_template([{"role": "user", "content": ""}], tokenize=False) == "<s>x"

    with caplog.at_level(logging.INFO, "sametok"):
        converted = tokenizer.to_transformers(add_bos_token=False, model_max_length=5, eos_token="<unk>")
    assert (converted.encode("Hello"), converted.model_max_length) == ([*text_ids, 0], 5)
    assert "padding_side='left'" in caplog.text
    assert "model_max_length" not in caplog.text


def test_converted_tokenizer_with_pad_token_override_pads_batch(tmp_path):
    batch = load(models.write_metaspace(tmp_path)).to_transformers(pad_token="</s>")(
        ["a", "a b c"], padding=True
    )
    assert list(batch) == ["input_ids", "attention_mask"]
    assert (batch["input_ids"][0][0], batch["attention_mask"][0][0]) == (2, 0)


def test_add_bos_token_without_bos_token_is_rejected(tmp_path):
    with pytest.raises(SametokError, match="bos_token"):
        load(models.write_unigram(tmp_path)).to_transformers(add_bos_token=True)


@pytest.mark.parametrize("model_type", ["byte-level", "metaspace", "not legacy", "tekken"])
@pytest.mark.parametrize("add_prefix_space", [True, False])
def test_add_prefix_space_override_changes_ids(model_type, add_prefix_space, tmp_path):
    tokenizer = load(MODEL_WRITERS[model_type](tmp_path))
    converted = tokenizer.to_transformers(add_prefix_space=add_prefix_space)
    ids = converted.encode("Hello, world", add_special_tokens=False)
    assert converted.decode(converted.encode(" a", add_special_tokens=False)) == " a"
    expected = b" Hello, world" if add_prefix_space else b"Hello, world"
    assert b"".join(map(tokenizer.token_bytes, ids)) == expected


def test_inexact_conversion_logs_mismatching_input(tmp_path, caplog):
    tokenizer = load(train_sentencepiece(tmp_path))
    converted = tokenizer.to_transformers()
    [record] = [record for record in caplog.records if record.name == "sametok"]
    _, text, expected, actual = record.args
    assert tokenizer.encode(text, add_special_tokens=False) == expected != actual
    assert converted.encode(text, add_special_tokens=False) == actual


def test_converted_tokenizer_works_in_pipeline_and_generate(torch, tmp_path):
    tokenizer = load(train_sentencepiece(tmp_path, **LLAMA_TRAINER_OPTIONS))
    converted = tokenizer.to_transformers(pad_token="</s>")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(converted), **sizes)).eval()
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False, "pad_token_id": 2}

    unpadded_ids = model.generate(torch.tensor([tokenizer.encode("Hello")]), **options)[0].tolist()
    inputs = converted(["Hello", "The quick brown fox"], padding=True, return_tensors="pt")
    assert model.generate(**inputs, **options)[0, -4:].tolist() == unpadded_ids[-4:]
    pipeline = transformers.pipeline("text-generation", model=model, tokenizer=converted)
    assert pipeline("Hello", return_tensors=True, **options)[0]["generated_token_ids"] == unpadded_ids
