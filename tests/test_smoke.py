"""A short run of each main feature. CI also runs this file on the oldest supported Python."""

import pkgutil
from importlib import import_module

import pytest

import sametok
from tests.fixtures import gguf_models, models

OPTIONAL_PACKAGES = ("mistral_common", "torch", "transformers")


@pytest.fixture
def model(tmp_path):
    return models.write_byte_level(tmp_path / "model")


def test_every_module_imports():
    names = {module.name for module in pkgutil.walk_packages(sametok.__path__, "sametok.")}
    failures = []
    for name in sorted(names - {"sametok.__main__"}):
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL_PACKAGES:
                failures.append(name)
    assert len(names) > 100
    assert failures == []


def test_check_finds_a_defect_that_fix_removes(cli, model, tmp_path):
    gguf = gguf_models.convert_directory(model, tmp_path / "model.gguf", add_bos_token=False)
    result = cli("check", model, gguf, "--files-only")
    assert (result.returncode, result.stderr) == (1, "")
    assert "error[start-end-tokens]" in result.stdout
    repair = sametok.fix(gguf, like=model, runtimes=[], in_place=True)
    assert [edit.field for edit in repair.edits] == ["tokenizer.ggml.add_bos_token"]
    assert sametok.check(sametok.lock(model, tmp_path / "model.lock"), gguf, files_only=True).ok


def test_chat_masks_the_assistant_message(model):
    tokenizer = sametok.load(model)
    chat = tokenizer.encode_chat([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "No."}])
    labels = [token_id for token_id, is_label in zip(chat.ids, chat.assistant_mask, strict=True) if is_label]
    assert tokenizer.decode(labels) == "No.<|im_end|>"


def test_grammar_allows_only_its_choices(model):
    tokenizer = sametok.load(model)
    matcher = sametok.Grammar.from_choices(["A", "B"]).matcher(tokenizer)
    assert {tokenizer.decode([token_id]) for token_id in matcher.allowed_ids()} == {"A", "B"}
