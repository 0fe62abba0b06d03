"""Writing lock files."""

import pytest

import sametok
from tests.fixtures import models


@pytest.fixture
def model(tmp_path):
    return models.write_byte_level(tmp_path / "model")


def test_lock_is_deterministic(model, tmp_path):
    lock_path = sametok.lock(model, tmp_path / "sametok.lock")
    first_contents = lock_path.read_bytes()
    assert sametok.lock(model, lock_path).read_bytes() == first_contents


def test_chat_prompt_is_recorded_as_probe(model, tmp_path):
    document = models.read_json(sametok.lock(model, tmp_path / "sametok.lock"))
    (chat,) = (chat for chat in document["chats"] if chat["name"] == "chats of several turns")
    assert {"text": chat["text"], "ids": chat["ids"], "sample": "chat prompts"} in document["probes"]
    assert chat["ids"] == sametok.load(model).encode_chat(chat["messages"], None, True).ids


def test_output_that_is_not_a_lock_is_not_overwritten(model, cli):
    output_path = model / "tokenizer.json"
    original = output_path.read_bytes()
    result = cli("lock", model, "-o", output_path)
    assert result.returncode == 2
    assert "is not a lock file" in result.stderr
    assert output_path.read_bytes() == original


@pytest.mark.parametrize("has_source_key", [True, False])
def test_default_output_replaces_only_a_lock_of_the_same_source(model, tmp_path, monkeypatch, has_source_key):
    monkeypatch.chdir(tmp_path)
    lock_path = sametok.lock(model)
    document = models.read_json(lock_path)
    assert document["source"] == "model"
    if not has_source_key:
        del document["source"]
        models.write_json(lock_path, document)
    contents = lock_path.read_bytes()
    (tmp_path / "other").mkdir()
    other_model = models.write_byte_level(tmp_path / ("other/model" if has_source_key else "model-2"))
    with pytest.raises(sametok.SametokError, match="pass -o sametok"):
        sametok.lock(other_model)
    assert lock_path.read_bytes() == contents
    assert sametok.lock("model") == lock_path
    assert sametok.lock(other_model, lock_path).read_bytes() != contents
