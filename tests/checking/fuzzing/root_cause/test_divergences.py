"""A known divergence explains only the ids that it produces."""

from dataclasses import replace
from types import SimpleNamespace

from sametok.checking.fuzzing.difference import Divergence
from sametok.checking.fuzzing.root_cause.divergences import generate_known_divergences
from sametok.core.spec import Model, Vocabulary
from sametok.runtimes import RuntimeId


def list_explaining(reference, spec, predicted, actual, kind):
    subject = replace(reference, declared_spec=spec, runtime=SimpleNamespace(id=RuntimeId("mock")))
    return [
        divergence.cause.field
        for divergence in generate_known_divergences(reference, subject, spec)
        if divergence.kind is kind and divergence.explains_ids("", predicted, actual)
    ]


def test_padding_and_truncation_are_told_apart(reference):
    settings = {"truncation": {"max_length": 2}, "padding": {"pad_id": 0}}
    spec, kind = replace(reference.declared_spec, settings=settings), Divergence.SAVED_TRUNCATION
    assert list_explaining(reference, spec, [5], [5, 0], kind) == ["padding"]
    assert list_explaining(reference, spec, [5, 6, 7], [5, 6], kind) == ["truncation"]
    assert list_explaining(reference, spec, [0, 5], [5], kind) == []


def test_reordered_tokens_are_a_tie_only_if_they_spell_the_same_text(reference):
    tokens = ["a", "aa", "b"]
    vocabulary = Vocabulary(tokens, {token: index for index, token in enumerate(tokens)}, [], [-1.0] * 3)
    spec = replace(
        reference.declared_spec, model=Model.from_vocabulary("Unigram", {}, vocabulary), added_tokens=()
    )
    assert list_explaining(reference, spec, [0, 1], [1, 0], Divergence.SCORE_TIES)
    assert not list_explaining(reference, spec, [0, 2], [2, 0], Divergence.SCORE_TIES)
