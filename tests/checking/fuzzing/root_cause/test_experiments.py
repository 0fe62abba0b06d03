"""The attribution of a patch to a field, and the kind of the resulting cause."""

from dataclasses import replace
from types import SimpleNamespace

from sametok.checking.fuzzing.encode import explain_text
from sametok.checking.fuzzing.root_cause.experiments import _select_blamed_patches
from sametok.checking.fuzzing.root_cause.model_patches import generate_model_patches
from sametok.checking.fuzzing.root_cause.patches import SpecPatch
from sametok.checking.subject import Subject
from sametok.core.cause import Cause, CauseKind
from sametok.core.pipeline import build_replace_step, flatten_steps
from sametok.core.spec import AddedToken, Component, Model, Vocabulary
from sametok.runtimes import Capabilities, NativeSession, RuntimeId
from tests.checking.rules.helpers import read_subject
from tests.fixtures import models

SELECTOR = Cause("tokenizer_config.json", "tokenizer_class", "selects X", CauseKind.CLASS_OVERRIDE)


def build_lowercasing_subject(reference, class_selector):
    """Return the files of `reference` in a runtime that adds Lowercase, and exposes that pipeline."""
    spec = replace(reference.declared_spec, normalizer={"type": "Lowercase"})
    capabilities = Capabilities(effective_spec=spec, class_selector=class_selector)
    session = SimpleNamespace(encode=NativeSession(spec).encode, capabilities=capabilities)
    return replace(reference, session=session, runtime=SimpleNamespace(id=RuntimeId("lowercase")))


def test_extra_added_token_is_named_and_is_a_wrong_value(reference):
    spec = reference.declared_spec
    token = AddedToken(len(reference.token_bytes), "runtime")
    subject = Subject.from_spec(reference.source, replace(spec, added_tokens=(*spec.added_tokens, token)))
    difference = explain_text(reference, subject, "the runtime")
    cause = difference.cause
    assert difference.description == 'has "runtime" as an added token, and the reference does not'
    assert (cause.kind, cause.component) == (CauseKind.WRONG_VALUE, Component.ADDED_TOKENS)


def test_runtime_change_without_class_selector_is_ignored_field(reference):
    difference = explain_text(reference, build_lowercasing_subject(reference, None), "Hello")
    cause = difference.cause
    assert difference.changed_steps == {"Lowercase"}
    assert (cause.field, cause.note) == ("normalizer", "is overridden: the runtime adds Lowercase")
    assert (cause.kind, cause.component) == (CauseKind.IGNORED_BY_RUNTIME, Component.NORMALIZER)


def test_runtime_change_with_class_selector_keeps_its_kind_and_gains_component(reference):
    cause = explain_text(reference, build_lowercasing_subject(reference, SELECTOR), "Hello").cause
    note = "selects X, whose normalizer adds Lowercase"
    assert cause == replace(SELECTOR, note=note, component=Component.NORMALIZER)


def explain_edited(reference, text, **changes):
    subject = Subject.from_spec(reference.source, replace(reference.declared_spec, **changes))
    return explain_text(reference, subject, text)


def test_of_two_patches_the_one_whose_reversal_removes_the_difference_is_blamed(reference):
    base = replace(reference.declared_spec, pre_tokenizer=None)
    harmless, decisive = (
        SpecPatch(Component.NORMALIZER, name, None, lambda spec, _, step=step: append_step(spec, step))
        for name, step in (
            ("harmless", build_replace_step("b", "c")),
            ("decisive", build_replace_step("a", "b")),
        )
    )
    assert _select_blamed_patches([harmless, decisive], base, base, "a") == [decisive]


def append_step(spec, step):
    return replace(
        spec, normalizer={"type": "Sequence", "normalizers": [step, *flatten_steps(spec.normalizer)]}
    )


def test_token_that_lost_its_merge_names_both_fields(reference):
    model = reference.declared_spec.model
    vocabulary = model.vocabulary
    *merges, last_merge = vocabulary.merges
    token = "".join(last_merge)
    ids = {text: token_id for text, token_id in vocabulary.ids.items() if text != token}
    tokens = [None if text == token else text for text in vocabulary.tokens]
    edited = Model.from_vocabulary("BPE", model.options, Vocabulary(tokens, ids, merges))
    difference = explain_edited(
        reference, reference.get_token_bytes(vocabulary.ids[token]).decode(), model=edited
    )
    fields = [cause.field for cause in (difference.cause, *difference.joint_causes)]
    assert fields == ["model.vocab", "model.merges"]
    assert "model.merges" in difference.cause.note


def test_unk_id_of_zero_differs_from_no_unk_id(tmp_path):
    spec = read_subject(models.write_unigram(tmp_path)).declared_spec
    base, source = (
        replace(spec, model=Model.from_vocabulary("Unigram", {"unk_id": unk_id}, spec.model.vocabulary))
        for unk_id in (None, 0)
    )
    (patch,) = next(generate_model_patches(base, source))
    assert patch.location.field == "model.unk_id"


def test_changed_lowest_score_is_not_reported_as_a_missing_token(tmp_path):
    reference = read_subject(models.write_unigram(tmp_path))
    model = reference.declared_spec.model
    (token_id,) = reference.encode_text("the")
    scores = [-100.0 if index == token_id else score for index, score in enumerate(model.vocabulary.scores)]
    edited = Model.from_vocabulary("Unigram", model.options, replace(model.vocabulary, scores=scores))
    assert explain_edited(reference, "the", model=edited).kind is Component.SCORES
