"""A model's own tokenizer files disagree."""

import shlex
from dataclasses import replace
from types import SimpleNamespace

import pytest

import sametok
from sametok.checking import ChooseFile, compare_subjects, get_rule_documentation, get_rule_summaries
from sametok.checking.context import RuleContext
from sametok.checking.file_disagreements import merge_followers
from sametok.checking.fuzzing.encode import compare_encoding
from sametok.checking.rules import classify_difference
from sametok.formats.convert import convert_to_tokenizers
from sametok.formats.huggingface.tokenizer_json import serialize_spec
from sametok.runtimes import Capabilities, NativeSession, RuntimeId
from tests.checking.rules.helpers import exclude_notes, open_json_for_edit, read_subject
from tests.fixtures import models, native_models

pytestmark = pytest.mark.usefixtures("without_code_point_probes")


def add_tokenizer_json(directory):
    spec = convert_to_tokenizers(read_subject(directory).declared_spec)
    (directory / "tokenizer.json").write_bytes(serialize_spec(spec))
    return directory


@pytest.fixture
def model(tmp_path):
    """Return a directory with a correct tokenizer.model, and a tokenizer.json with misordered merges."""
    directory = add_tokenizer_json(models.write_sentencepiece(tmp_path / "model"))
    with open_json_for_edit(directory / "tokenizer.json") as document:
        document["model"]["merges"].reverse()
    return directory


def check_runtime(reference, spec):
    """Return the findings on a runtime that builds `spec` from the files of `reference`."""
    session = SimpleNamespace(
        encode=NativeSession(spec).encode, capabilities=Capabilities(effective_spec=spec)
    )
    subject = replace(reference, session=session).assign_runtime(SimpleNamespace(id=RuntimeId("mock", "1")))
    differences = compare_encoding(reference, subject, lambda step: None).differences
    return [classify_difference(RuleContext(reference, subject), difference) for difference in differences]


def test_disagreement_names_both_files_and_its_command_repairs_it(model):
    (finding,) = exclude_notes(sametok.check(model, files_only=True).findings)
    (choice,) = finding.fixes
    assert (finding.severity, type(choice)) == ("error", ChooseFile)
    assert finding.message.startswith("tokenizer.json and tokenizer.model disagree")
    like = model / "tokenizer.model"
    command = shlex.join(["sametok", "fix", str(model), "--like", str(like), "--in-place"])
    assert choice.commands == (("tokenizer.model", command),)

    assert not sametok.fix(model, runtimes=[], in_place=True).edits
    sametok.fix(model, like=like, runtimes=[], in_place=True)
    assert models.encode_corpus(model) == models.encode_corpus(like)


def test_runtime_that_follows_second_file_only_adds_a_command(model):
    reference = read_subject(model)
    (file,) = reference.siblings
    followers = check_runtime(reference, convert_to_tokenizers(file.declared_spec))
    assert [finding.severity for finding in followers] == ["note"]
    (finding,) = merge_followers([*compare_subjects(reference, file), *followers])
    assert finding.subject == file.label
    assert [name for name, _ in finding.fixes[0].commands] == ["tokenizer.model", "tokenizer.json"]


def test_runtime_that_follows_neither_file_is_at_fault(model):
    reference = read_subject(model)
    spec = convert_to_tokenizers(reference.siblings[0].declared_spec)
    normalizer = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, spec.normalizer]}
    findings = exclude_notes(check_runtime(reference, replace(spec, normalizer=normalizer)))
    assert [(finding.rule, finding.severity) for finding in findings] == [("normalizer", "error")]


def test_named_file_is_the_only_reference(model):
    spec = convert_to_tokenizers(read_subject(model / "tokenizer.model").declared_spec)
    findings = check_runtime(read_subject(model / "tokenizer.json"), spec)
    assert [finding.severity for finding in findings] == ["error"]


def test_vocabulary_file_that_lacks_the_pipeline_is_not_offered_as_reference(tmp_path):
    directory = models.write_with_vocab_files(models.write_byte_level, tmp_path / "model")
    header, *merges = (directory / "merges.txt").read_text("utf-8").splitlines()
    (directory / "merges.txt").write_text("\n".join([header, *reversed(merges)]), "utf-8")
    (finding,) = exclude_notes(sametok.check(directory, files_only=True).findings)
    assert (finding.severity, finding.fixes[0].commands) == ("error", ())


def test_precompiled_character_map_is_a_note_with_a_cause(tmp_path):
    directory = add_tokenizer_json(native_models.train_sentencepiece(tmp_path / "model").parent)
    findings = sametok.check(directory, files_only=True).findings
    assert all(finding.cause for finding in findings)
    assert [finding.severity for finding in findings if finding.rule == "normalizer"] == ["note"]


def test_no_rule_advises_deleting_a_file():
    for code in get_rule_summaries():
        advice = " ".join(get_rule_documentation(code).partition("**Fix.**")[2].split())
        assert not any(
            f"{verb} {noun}" in advice for verb in ("remove", "delete") for noun in ("it", "the file")
        )
