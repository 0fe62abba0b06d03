"""Checks of models against a lock."""

import shutil

import pytest

import sametok
from tests.checking.rules.helpers import exclude_notes, open_json_for_edit, select_errors, set_template
from tests.fixtures import gguf_models, models


@pytest.fixture
def model(tmp_path):
    return models.write_byte_level(tmp_path / "model")


@pytest.fixture
def lock_path(model, tmp_path):
    """Return the path of a lock of the unmodified `model`."""
    return sametok.lock(model, tmp_path / "sametok.lock")


def find_defects(reference, source, files_only=True):
    return exclude_notes(sametok.check(reference, source, files_only=files_only).findings)


def test_unchanged_model_is_proved_without_original(lock_path, model, tmp_path):
    moved_directory = shutil.move(model, tmp_path / "copy")
    report = sametok.check(lock_path, moved_directory, files_only=True)
    assert [comparison.verdict for comparison in report.comparisons] == ["proved"]
    assert report.ok


@pytest.mark.parametrize("index", [0, 100, 300, -1])
def test_single_missing_merge_is_an_error(lock_path, model, index):
    with open_json_for_edit(model / "tokenizer.json") as document:
        del document["model"]["merges"][index]
    (finding,) = find_defects(lock_path, model)
    assert (finding.rule, finding.severity, finding.cause.field) == ("lock", "error", "model.merges")


def test_change_that_no_probe_shows_names_its_component(lock_path, model):
    normalizer = {"type": "Replace", "pattern": {"String": "zqzq"}, "content": "z"}
    models.edit_json(model / "tokenizer.json", normalizer=normalizer)
    (finding,) = find_defects(lock_path, model)
    assert (finding.input, finding.cause.field) == (None, "normalizer")
    assert "normalizer" in finding.message


def test_changed_pair_template_is_reported(lock_path, model):
    with open_json_for_edit(model / "tokenizer.json") as document:
        del document["post_processor"]["pair"][2]
    (finding,) = find_defects(lock_path, model)
    assert (finding.rule, finding.cause.field) == ("lock", "post_processor")


def test_conversion_is_compared_by_behaviour(lock_path, model, tmp_path):
    assert find_defects(lock_path, gguf_models.convert_directory(model, tmp_path / "good.gguf")) == []
    defective_path = gguf_models.convert_directory(model, tmp_path / "bad.gguf", add_bos_token=False)
    (finding,) = find_defects(lock_path, defective_path)
    assert finding.cause.field == "tokenizer.ggml.add_bos_token"


def test_changed_template_and_stop_ids_are_reported(lock_path, model):
    set_template(model, models.CHAT_TEMPLATE + " ")
    assert [finding.rule for finding in find_defects(lock_path, model)] == ["chat-template"]
    models.edit_json(model / "generation_config.json", eos_token_id=3)
    assert "stop-tokens" in [finding.rule for finding in find_defects(lock_path, model)]


def test_template_with_current_date_matches_lock_from_another_day(model, tmp_path):
    date_format, lock_date = "%A %B", "Someday Thermidor"
    set_template(model, "{{ strftime_now('%A %B') }}" + models.CHAT_TEMPLATE)
    lock_path = sametok.lock(model, tmp_path / "sametok.lock")
    with open_json_for_edit(lock_path) as document:
        for chat in document["chats"]:
            chat["text"] = chat["text"].replace(document["dates"][date_format], lock_date)
        document["dates"] = {date_format: lock_date}
    assert find_defects(lock_path, model) == []


def test_transformers_is_compared_with_lock(tmp_path):
    repo_id = "HuggingFaceTB/SmolLM2-135M-Instruct"
    files_lock_path = sametok.lock(repo_id, tmp_path / "files.lock")
    assert files_lock_path.stat().st_size < 150_000
    (finding,) = select_errors(find_defects(files_lock_path, repo_id, files_only=False))
    assert finding.cause.field == "tokenizer_class"

    runtime_lock_path = sametok.lock(repo_id, tmp_path / "trained.lock", trained_with="transformers")
    (finding,) = select_errors(find_defects(runtime_lock_path, repo_id, files_only=False))
    assert (finding.subject, finding.cause.field) == (f"{repo_id}/tokenizer.json", "pre_tokenizer")


@pytest.mark.usefixtures("llama_server")
def test_llama_cpp_is_compared_with_chats_of_lock(lock_path, model, tmp_path):
    gguf_path = gguf_models.convert_directory(model, tmp_path / "good.gguf", add_bos_token=True)
    assert find_defects(lock_path, gguf_path, files_only=False) == []

    # Jinja has the `center` filter, and llama.cpp's template engine does not.
    set_template(model, models.CHAT_TEMPLATE + "{{ 'a' | center(3) }}")
    sametok.lock(model, lock_path)
    gguf_path = gguf_models.convert_directory(model, tmp_path / "other.gguf")
    assert find_defects(lock_path, gguf_path) == []
    (finding,) = find_defects(lock_path, gguf_path, files_only=False)
    assert (finding.rule, finding.severity) == ("chat-template", "error")
    assert "llama.cpp" in finding.subject


@pytest.mark.parametrize(("turn_end", "severity"), [("<|im_end|>", "warning"), ("<|begin|>", "error")])
def test_stop_id_lost_in_conversion_has_same_severity_as_against_files(model, tmp_path, turn_end, severity):
    models.edit_json(model / "generation_config.json", eos_token_id=[3, 1, 0])
    set_template(model, models.CHAT_TEMPLATE.replace("<|im_end|>", turn_end))
    gguf_path = gguf_models.convert_directory(model, tmp_path / "model.gguf")
    for reference in (model, sametok.lock(model, tmp_path / "sametok.lock")):
        findings = find_defects(reference, gguf_path)
        assert [finding.severity for finding in findings if finding.rule == "stop-tokens"] == [severity]


def test_lock_is_rejected_alone_or_as_subject(lock_path, model, cli):
    for sources, message in [
        ([lock_path], "contains ids and no tokenizer"),
        ([model, lock_path], "pass it first"),
    ]:
        result = cli("check", *sources)
        assert result.returncode == 2
        assert message in result.stderr
