"""Export of a Spec as a tokenizer directory."""

import errno
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from sametok import SametokError, engines, load, runtimes
from sametok.core.spec import AddedToken, Model, Vocabulary
from sametok.formats.huggingface.writer import build_tokenizer_config, write_directory
from tests.fixtures import models
from tests.fixtures.native_models import (
    LLAMA_TRAINER_OPTIONS,
    read_path_spec,
    train_sentencepiece,
    write_tekken,
)

TEXTS = ["a", " Hello world,  the end", "the</s>the<|im_end|> [INST]\n\n2"]
LOAD_SCRIPT = """
import json, sys, transformers
texts, results = json.loads(sys.argv[1]), []
for directory in sys.argv[2:]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = dict(tokenizer(texts, padding=True))
    results.append([batch, tokenizer("a", "b").input_ids, tokenizer.chat_template])
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """By exported directory: the source, its padding padding_side, and whether it has token type ids."""
    root = tmp_path_factory.mktemp("models")
    prefixed = models.write_byte_level(root / "prefixed")
    pre_tokenizer = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True, "use_regex": True}
    models.edit_json(prefixed / "tokenizer.json", pre_tokenizer=pre_tokenizer)
    special_token_settings = {
        "additional_special_tokens": ["<|im_start|>"],
        "extra_special_tokens": {"end_token": "<|im_end|>"},
    }
    models.edit_json(prefixed / "tokenizer_config.json", **special_token_settings)
    sources = [
        (prefixed, "right", False),
        (models.write_metaspace(root / "metaspace"), "left", False),
        (models.write_wordpiece(root / "wordpiece"), "right", True),
        (train_sentencepiece(root / "llama", {"legacy": False}, **LLAMA_TRAINER_OPTIONS), "left", False),
        (train_sentencepiece(root / "xlmr", {"tokenizer_class": "XLMRobertaTokenizer"}), "right", False),
        (write_tekken(root / "tekken.json"), "right", False),
    ]
    for index, (source, *_) in enumerate(sources):
        write_directory(read_path_spec(source), root / str(index))
    return {str(root / str(index)): source for index, source in enumerate(sources)}


@pytest.mark.parametrize("release", ["==4.51.3", "==4.57.6", "==5.6.2", ""])
def test_exported_directory_loads_identically_in_transformers(exported, release):
    [runtime] = runtimes.parse_runtime(f"transformers{release}")
    try:
        python = runtime.environment.prepare_command()[0]
    except SametokError as error:
        pytest.skip(f"needs a package index: {error}")
    process = subprocess.run(
        [python, "-c", LOAD_SCRIPT, json.dumps(TEXTS), *exported], capture_output=True, check=True
    )
    for (source, padding_side, type_ids), result in zip(
        exported.values(), json.loads(process.stdout), strict=True
    ):
        tokenizer, (batch, pair, template) = load(source), result
        rows = zip(batch["input_ids"], batch["attention_mask"], strict=True)
        unpadded_ids = [
            [token_id for token_id, is_attended in zip(*row, strict=True) if is_attended] for row in rows
        ]
        assert unpadded_ids == tokenizer.encode_batch(TEXTS)
        assert batch["attention_mask"][0][0 if padding_side == "left" else -1] == 0
        assert ("token_type_ids" in batch) == type_ids
        assert pair == tokenizer.encode("a", text_pair="b")
        assert template == tokenizer.spec.chat_templates.get("default")


@pytest.mark.parametrize(
    "write_model", [models.write_byte_level, models.write_unigram, models.write_wordpiece]
)
def test_added_tokens_keep_ids_across_unused_ids(write_model, tmp_path):
    spec = read_path_spec(write_model(tmp_path / "source"))
    size = len(spec.model.vocabulary.tokens)
    renamed = replace(spec.added_tokens[0], content="<renamed>")
    extra_tokens = (AddedToken(size + 3, "<far>"), AddedToken(size + 9, "<farther>", special=True))
    spec = replace(spec, added_tokens=(renamed, *spec.added_tokens[1:], *extra_tokens))
    write_directory(spec, tmp_path / "out")
    reloaded = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    text = "<farther>the<far><renamed>"
    assert reloaded.encode(text, add_special_tokens=False).ids == engines.build_engine(spec).encode(text)
    reloaded.add_tokens(["<next>"])
    assert reloaded.token_to_id("<next>") == size + 10


def test_runs_of_character_without_token_are_exported(tmp_path):
    spec = read_path_spec(
        train_sentencepiece(tmp_path / "source", **LLAMA_TRAINER_OPTIONS | {"add_dummy_prefix": False})
    )
    original = spec.model.vocabulary
    tokens = [*original.tokens, "~~", "~~~"]
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    vocabulary = Vocabulary(
        tokens, ids, scores=[*original.scores, 0, 0], token_types=[*original.token_types, 1, 1]
    )
    spec = replace(spec, model=Model.from_vocabulary("ScoredBPE", spec.model.options, vocabulary))
    write_directory(spec, tmp_path / "out")
    texts = [f"a{'~' * count}a" for count in range(9)]
    assert load(tmp_path / "out").encode_batch(texts, add_special_tokens=False) == engines.build_engine(
        spec
    ).encode_batch(texts)


def test_settings_round_trip_through_export(tmp_path):
    source = models.write_byte_level(tmp_path / "source")
    models.edit_json(source / "tokenizer_config.json", model_max_length=77, auto_map={"AutoTokenizer": "a.B"})
    spec = replace(
        read_path_spec(source), chat_templates={"default": "a\r\n", "tool_use": "é"}, stop_ids=(3, 1)
    )
    write_directory(spec, tmp_path / "out")
    reloaded = read_path_spec(tmp_path / "out")
    assert (reloaded.chat_templates, reloaded.stop_ids) == (spec.chat_templates, spec.stop_ids)
    assert (reloaded.settings["model_max_length"], reloaded.settings["clean_up_tokenization_spaces"]) == (
        77,
        False,
    )
    assert "auto_map" not in reloaded.settings


def test_existing_output_is_not_overwritten(tmp_path):
    spec = read_path_spec(models.write_byte_level(tmp_path))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for target in (tmp_path, tmp_path / "tokenizer.json", tmp_path / "tokenizer.json/below"):
        with pytest.raises(SametokError, match=r"already exists|cannot be written"):
            write_directory(spec, target)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("target", ["new", "."])
def test_full_disk_leaves_no_partial_output(target, tmp_path, monkeypatch):
    spec, parent = read_path_spec(models.write_byte_level(tmp_path / "source")), tmp_path / "parent"
    parent.mkdir()

    def write_bytes(path, data, original_write_bytes=Path.write_bytes):
        if path.name == "tokenizer_config.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        original_write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        with pytest.raises(SametokError, match="No space"):
            write_directory(spec, parent / target)
    assert list(parent.iterdir()) == []
    write_directory(spec, parent / target)
    assert len(list((parent / target).iterdir())) == 3


@pytest.mark.parametrize(
    ("settings", "expected_length"), [({"max_len": 77}, 77), ({"max_len": 77, "model_max_length": 99}, 99)]
)
def test_legacy_max_len_becomes_model_max_length(settings, expected_length, tmp_path):
    spec = replace(read_path_spec(models.write_byte_level(tmp_path)), settings=settings)
    config = build_tokenizer_config(spec)
    assert config["model_max_length"] == expected_length
    assert "max_len" not in config
