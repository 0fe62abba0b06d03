"""The rule `resave`."""

from sametok.runtimes.huggingface.runtime import PythonSession
from tests.checking.rules.helpers import (
    assert_single_finding,
    open_runtime_subject,
    run_subject_rules,
    set_template,
)
from tests.fixtures import models

RULE = "resave"


def test_changes_after_saving_and_reloading_are_errors(model, monkeypatch):
    """The real library saves and reloads the tokenizer, and the saved files are edited in between."""
    save_tokenizer = PythonSession.save_tokenizer

    def run_rules_with_edit(subject, file_name, **changes):
        def save_and_edit(session, directory):
            save_tokenizer(session, directory)
            models.edit_json(directory / file_name, **changes)

        monkeypatch.setattr(PythonSession, "save_tokenizer", save_and_edit)
        return run_subject_rules(model, subject)

    with open_runtime_subject(model, "transformers") as subject:
        findings = run_rules_with_edit(subject, "tokenizer.json", normalizer={"type": "Lowercase"})
        finding = assert_single_finding(findings, RULE, "error", "tokenizer.json", "normalizer")
        assert len(finding.input) == 1

        findings = run_rules_with_edit(subject, "tokenizer.json", post_processor=None)
        finding = assert_single_finding(findings, RULE, "error", "tokenizer.json", "post_processor")
        assert finding.expected[0] == 0

        findings = run_rules_with_edit(subject, "tokenizer_config.json", padding_side="left")
        assert_single_finding(findings, RULE, "error", "tokenizer_config.json", "padding_side")

        (finding,) = run_rules_with_edit(subject, "tokenizer.json", model=None)
        assert "cannot save and reload the tokenizer" in finding.message


def test_template_named_with_absolute_path_is_not_saved(model, tmp_path):
    names = ("default", str(tmp_path / "outside"))
    set_template(model, [{"name": name, "template": models.CHAT_TEMPLATE} for name in names])
    with open_runtime_subject(model, "transformers") as subject:
        (finding,) = run_subject_rules(model, subject)
    assert finding.rule == RULE
    assert "outside the directory" in finding.message
    assert not list(tmp_path.glob("outside*"))
