"""Every command that `check` prints runs as printed, and removes its finding."""

import shlex
import shutil
from pathlib import Path
from random import Random

import pytest
from typer.testing import CliRunner

from sametok import check, convert
from sametok.checking import format_convert_command, read_subjects
from sametok.checking.commands import format_fix_command
from sametok.cli import build_app
from sametok.formats.source import Source, resolve_source
from tests.checking.rules.helpers import MODIFIED_TEMPLATE, add_token, open_json_for_edit
from tests.fixtures import fault_injection, gguf_models, models
from tests.fixtures.models import edit_json

ORIGINAL, COPY = "the original's", "-my copy"


@pytest.fixture(autouse=True)
def _run_without_runtimes(tmp_path, monkeypatch, short_search):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sametok.checking.targets.find_missing_requirement", lambda argument: "not needed")


def list_suggestions(*sources):
    findings = check(*sources, files_only=True).findings
    return [finding for finding in findings if "sametok fix" in (finding.fix or "")]


def assert_suggested_commands_work(*sources):
    suggestions = list_suggestions(*sources)
    assert suggestions, check(*sources, files_only=True).findings
    for command in {finding.fix[finding.fix.index("sametok fix") :] for finding in suggestions}:
        result = CliRunner().invoke(build_app(), shlex.split(command)[1:], catch_exceptions=False)
        assert (result.exit_code, "To undo" in result.output) == (0, True), result.output
    assert list_suggestions(*sources) == []


def write_pair(write_model):
    return write_model(Path(ORIGINAL)), write_model(Path(COPY))


@pytest.mark.parametrize(
    ("write_model", "inject_fault"),
    [
        (models.write_byte_level, fault_injection.remove_merge),
        (models.write_byte_level, fault_injection.swap_ids),
        (models.write_metaspace, fault_injection.drop_normalizer),
        (models.write_unigram, fault_injection.drop_normalizer),
        (models.write_wordpiece, fault_injection.rename_token),
    ],
)
def test_command_for_fault_in_tokenizer_json(write_model, inject_fault):
    original, copy = write_pair(write_model)
    with open_json_for_edit(copy / "tokenizer.json") as document:
        assert inject_fault(document, Random(1))
    assert_suggested_commands_work(original, copy)


@pytest.mark.parametrize(
    ("file_name", "changes"),
    [
        ("tokenizer_config.json", {"chat_template": MODIFIED_TEMPLATE}),
        ("tokenizer_config.json", {"chat_template": models.CHAT_TEMPLATE.replace("im_start", "im_strat")}),
        ("tokenizer_config.json", {"chat_template": None}),
        ("tokenizer_config.json", {"bos_token": "<|endoftext|>"}),
        ("tokenizer_config.json", {"pad_token": "<|im_end|>"}),
        ("tokenizer_config.json", {"pad_token": None}),
        ("tokenizer_config.json", {"padding_side": "left"}),
        ("tokenizer_config.json", {"model_max_length": 16}),
        ("tokenizer_config.json", {"split_special_tokens": True}),
        ("special_tokens_map.json", {"eos_token": "<|endoftext|>"}),
        ("generation_config.json", {"eos_token_id": 2}),
        ("generation_config.json", {"eos_token_id": [3, 1, 40]}),
        ("tokenizer.json", {"post_processor": None}),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}),
        (
            "tokenizer.json",
            {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": False}},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_command_for_changed_field(file_name, changes):
    original, copy = write_pair(models.write_byte_level)
    edit_json(copy / file_name, **changes)
    assert_suggested_commands_work(original, copy)


@pytest.mark.parametrize(
    "changes",
    [
        {"pre": "gpt-2"},
        {"eos_token_id": 40},
        {"add_bos_token": False},
        {"tokenizer.chat_template": MODIFIED_TEMPLATE},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_command_for_changed_gguf_key(changes):
    original = models.write_byte_level(Path(ORIGINAL))
    assert_suggested_commands_work(original, gguf_models.convert_directory(original, "-m.gguf", **changes))


def test_command_for_pair_template():
    original, copy = write_pair(models.write_unigram)
    with open_json_for_edit(copy / "tokenizer.json") as document:
        del document["post_processor"]["pair"][1]
    assert_suggested_commands_work(original, copy)


@pytest.mark.parametrize(("key", "changed_index"), [("legacy", 0), ("legacy", 1), ("add_prefix_space", 1)])
def test_command_for_sentencepiece_setting(key, changed_index):
    directories = write_pair(models.write_sentencepiece)
    edit_json(directories[changed_index] / "tokenizer_config.json", **{key: False})
    assert_suggested_commands_work(*directories)
    assert not Path(COPY, "tokenizer.json").exists()


def test_command_for_misordered_merges_beside_sentencepiece_model():
    original = models.write_sentencepiece(Path(ORIGINAL))
    convert(original, COPY)
    shutil.copy(original / "tokenizer.model", COPY)
    with open_json_for_edit(Path(COPY, "tokenizer.json")) as document:
        document["model"]["merges"].reverse()
    assert_suggested_commands_work(COPY)
    assert models.encode_corpus(COPY) == models.encode_corpus(original)


def test_no_command_for_tokenizer_of_another_model():
    assert list_suggestions(models.write_byte_level(Path(ORIGINAL)), models.write_metaspace(Path(COPY))) == []


def test_no_command_for_token_without_embedding_row():
    original, copy = write_pair(models.write_byte_level)
    edit_json(original / "config.json", vocab_size=add_token(original, "<new>") + 1)
    assert list_suggestions(original, copy) == []


def test_no_command_with_placeholder_for_gguf_without_original():
    path = gguf_models.convert_directory(models.write_byte_level(Path(ORIGINAL)), "m.gguf", pre="default")
    (finding,) = (finding for finding in check(path, files_only=True).findings if finding.rule == "gguf-pre")
    assert finding.fix == "pass the model's original tokenizer to `fix` with --like"


def test_output_path_of_command_is_not_taken():
    directory = models.write_byte_level(Path("name"))
    Path("tokenizer").touch()
    (subject,) = read_subjects(Source("org/name", "org/name", directory, repo="org/name"))
    assert format_fix_command(subject, subject, None, None) == "sametok fix org/name -o name-2"
    assert format_convert_command(resolve_source("name")) == "sametok convert name -o tokenizer-2"
