"""The assignment of each kind of fuzzer difference to a rule."""

import re
from pathlib import Path

import pytest

from sametok.checking import fuzzing, rules
from sametok.checking.context import RuleContext
from sametok.checking.fuzzing.difference import Difference, Divergence
from sametok.core.cause import Cause
from sametok.core.spec import Component
from tests.checking.rules.helpers import (
    read_subject,
)

ENCODING_RULES = {
    Component.VOCABULARY: "vocabulary",
    Component.MODEL_OPTIONS: "vocabulary",
    Component.MERGES: "merges",
    Component.SCORES: "merges",
    Component.NORMALIZER: "normalizer",
    Component.PRE_TOKENIZER: "splitter",
    Component.ADDED_TOKENS: "added-tokens",
    Divergence.CHARACTER_MAP: "normalizer",
    Divergence.MISSING_BYTES: "merges",
    Divergence.SAVED_TRUNCATION: "saved-truncation",
    Divergence.SCORE_TIES: "merges",
    Divergence.SPECIAL_TOKENS_AS_TEXT: "added-tokens",
    Divergence.UNICODE_TABLES: "unicode-tables",
    Divergence.UNKNOWN: "encoding",
}
DECODING_RULES = {
    Component.DECODER: "decoding",
    Divergence.CLEAN_UP: "clean-up",
    Divergence.OMITTED_TOKENS: "decoding",
    Divergence.UNKNOWN: "decoding",
}
# The fuzzers use this component only to locate a field, and never as the kind of a difference.
LOCATION_ONLY_COMPONENTS = {Component.TOKEN_TYPES}


@pytest.fixture(params=["directory", "gguf"])
def context(request, model, copy, convert_to_gguf):
    subject_path = copy if request.param == "directory" else convert_to_gguf(copy)
    return RuleContext(read_subject(model), read_subject(subject_path))


def build_difference(context, kind, input_text, expected, actual):
    cause = None if kind is Divergence.UNKNOWN else Cause(context.subject.label, "field")
    return Difference(kind, input_text, expected, actual, cause, description="differs")


def test_tables_cover_every_kind_that_fuzzers_use():
    paths = Path(fuzzing.__file__).parent.rglob("*.py")
    source_code = "".join(path.read_text("utf-8") for path in paths if path.name != "equivalence.py")
    components = {Component[name] for name in re.findall(r"\bComponent\.([A-Z_]+)", source_code)}
    assert {*components, *Divergence} - LOCATION_ONLY_COMPONENTS == {*ENCODING_RULES, *DECODING_RULES}


def test_each_encoding_difference_gets_its_rule(context):
    expected, actual = context.reference.session.encode(["a", "b"])
    for kind, code in ENCODING_RULES.items():
        finding = rules.classify_difference(context, build_difference(context, kind, "a", expected, actual))
        assert (finding.rule, finding.add_special_tokens) == (code, False), kind
        assert finding.message.startswith(context.subject.label)


def test_each_decoding_difference_gets_its_rule(context):
    for kind, code in DECODING_RULES.items():
        finding = rules.classify_difference(context, build_difference(context, kind, "[68]", "a", "b"))
        assert (finding.rule, finding.add_special_tokens) == (code, None), kind
        assert finding.message.startswith(context.subject.label)


@pytest.mark.parametrize("kind", [Component.NORMALIZER, Component.PRE_TOKENIZER])
@pytest.mark.parametrize(
    ("expected_text", "actual_text", "code", "predicate"),
    [
        ("a", "", "lost-text", "drops text"),
        ("a", " a", "prefix-space", "adds a space"),
        (" a", "a", "prefix-space", "drops a space"),
        ("<|im_end|>a", "<|im_end|> a", "prefix-space", "adds a space"),
    ],
)
def test_change_to_text_takes_precedence_over_component(
    context, kind, expected_text, actual_text, code, predicate
):
    expected, actual = context.reference.session.encode([expected_text, actual_text])
    difference = build_difference(context, kind, expected_text, expected, actual)
    finding = rules.classify_difference(context, difference)
    assert finding.rule == code
    assert predicate in finding.message
