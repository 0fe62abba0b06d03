"""All rules together: on unmodified models, on inherited defects, and on sessions that fail."""

from dataclasses import replace

import pytest

from sametok import engines
from sametok.checking import check, rules
from sametok.checking.context import RuleContext
from sametok.runtimes import RuntimeCallError, parse_runtime
from tests.checking.rules.helpers import (
    TEMPLATE_WITHOUT_BOS,
    open_runtime_subject,
    read_subject,
    run_file_rules,
    run_subject_rules,
    select_errors,
    set_template,
)
from tests.fixtures import models

CONVERTIBLE_MODEL_WRITERS = [
    models.write_byte_level,
    models.write_metaspace,
    models.write_unigram,
    models.write_wordpiece,
]


class FailingSession:
    """A session on which every call raises `RuntimeCallError`."""

    def __init__(self, capabilities):
        self.capabilities = capabilities

    def raise_error(self, *arguments, **options):
        raise RuntimeCallError("crashes")

    encode = decode = render_prompt = get_stop_ids = raise_error


@pytest.mark.parametrize("write_model", [*CONVERTIBLE_MODEL_WRITERS, models.write_sentencepiece])
def test_unmodified_directory_and_copy_have_no_findings(write_model, tmp_path):
    assert run_file_rules(write_model(tmp_path / "model")) == []
    assert run_subject_rules(tmp_path / "model", write_model(tmp_path / "copy")) == []


@pytest.mark.parametrize("write_model", CONVERTIBLE_MODEL_WRITERS)
def test_correct_gguf_has_no_findings(write_model, tmp_path, convert_to_gguf):
    directory = write_model(tmp_path / "model")
    gguf_path = convert_to_gguf(directory)
    assert run_file_rules(gguf_path) == []
    assert run_subject_rules(directory, gguf_path) == []


def test_correct_gguf_has_no_findings_in_llama_cpp(model, convert_to_gguf, llama_server):
    gguf_path = convert_to_gguf(model)
    with open_runtime_subject(gguf_path, "llama.cpp") as subject:
        assert run_subject_rules(model, subject) == []
        assert run_subject_rules(gguf_path, subject) == []


def test_unmodified_directory_has_no_findings_in_transformers(model):
    with open_runtime_subject(model, "transformers") as subject:
        assert run_subject_rules(model, subject) == []
        assert run_subject_rules(subject, model) == []


@pytest.mark.parametrize("name", ["llama-2", "granite-4.1-standin", "qwen3"])
def test_real_directory_and_gguf_have_no_findings(zoo, name):
    directory, gguf_path = zoo / "models" / name, zoo / "gguf" / f"{name}.gguf"
    assert run_file_rules(directory) == []
    assert run_file_rules(gguf_path) == []
    assert run_subject_rules(directory, gguf_path) == []


def test_check_of_correct_files_builds_no_engine_with_merges(model, copy, monkeypatch):
    for directory in (model, copy):
        set_template(directory, TEMPLATE_WITHOUT_BOS)
    built_specs, build_engine = [], engines.build_engine

    def record_and_build_engine(spec):
        built_specs.append(spec)
        return build_engine(spec)

    monkeypatch.setattr(engines, "build_engine", record_and_build_engine)
    assert check(model, copy, files_only=True).findings == ()
    assert built_specs
    assert not any(spec.model.vocabulary.merges for spec in built_specs)


def test_defect_that_copy_inherits_is_reported_once(model, copy):
    for directory in (model, copy):
        models.edit_json(directory / "config.json", vocab_size=700)
        models.edit_json(directory / "generation_config.json", eos_token_id=1)
    errors = select_errors(check(model, copy, files_only=True).findings)
    assert sorted(finding.rule for finding in errors) == ["missing-logits", "stop-tokens"]


def test_defect_only_in_copy_names_file_of_copy(model, copy):
    models.edit_json(copy / "config.json", vocab_size=700)
    (finding,) = rules.run_file_rules(RuleContext(read_subject(model), read_subject(copy)))
    assert finding.cause.file == "copy/config.json"


def test_session_that_always_fails_raises_from_no_rule(model, convert_to_gguf, llama_server):
    with open_runtime_subject(convert_to_gguf(model), "llama.cpp") as subject:
        findings = run_subject_rules(model, replace(subject, session=FailingSession(subject.capabilities)))
    assert [finding.rule for finding in findings] == ["chat-template"]


def test_rules_that_cannot_finish_are_listed_with_reason(model):
    reference, incomplete_rules = read_subject(model), []
    (runtime,) = parse_runtime("tokenizers==0.22.0")
    subject = replace(reference, session=FailingSession(reference.capabilities), runtime=runtime)
    list(rules.run_subject_rules(RuleContext(reference, subject), incomplete_rules))
    (entry,) = incomplete_rules
    assert "stop-tokens" in entry
    assert entry.endswith(f"on {reference.label} (crashes)")

    list(rules.run_subject_rules(RuleContext(reference, reference), incomplete_rules))
    assert incomplete_rules == [entry]
