"""The rule `saved-truncation`."""

from collections.abc import Iterator
from typing import Any

from sametok.checking.context import Evidence, RuleContext
from sametok.checking.findings import Finding
from sametok.checking.fixes import ClearSetting, Setting
from sametok.checking.fuzzing.difference import Difference, Divergence
from sametok.checking.library import load_in_tokenizers
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.core.cause import Cause
from sametok.engines.huggingface import translate_panics

_DOCUMENTATION = """
`tokenizer.json` was saved with truncation or fixed-length padding enabled.

transformers overrides both on every call, so this is a warning unless a checked runtime applies them.

**Why is this bad?** Every program that loads the file with `tokenizers` silently truncates long texts, or
appends padding that it may then count, embed or pool over.

**Example.** The file was saved after a call with `truncation=True, max_length=128`. A text of 500 tokens now
gives 128.

**Fix.** `sametok fix` sets `truncation` and `padding` to null.
"""

_MAX_TESTED_TOKEN_COUNT = 2**18


def check_files(context: RuleContext) -> Iterator[Finding]:
    subject, spec = context.subject, context.subject.declared_spec
    if spec.format != "tokenizer.json" or not (
        spec.settings.get("truncation") or spec.settings.get("padding")
    ):
        return
    tokenizer = load_in_tokenizers(subject)
    truncation, padding = tokenizer.truncation or {}, tokenizer.padding or {}
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if 0 < (max_length := truncation.get("max_length", 0)) <= _MAX_TESTED_TOKEN_COUNT:
        # The stride affects only the overflow, and an invalid one makes the library panic.
        tokenizer.enable_truncation(**{**truncation, "stride": 0})
        if evidence := _find_evidence(subject, tokenizer, "a " * (max_length + 1)):
            action = f"truncates texts to {max_length:,} tokens"
            yield _create_finding(context, "truncation", action, "longer texts", evidence)
    if length := max(padding.get("length") or 0, padding.get("pad_to_multiple_of") or 0):
        tokenizer.enable_padding(**padding)
        evidence = (
            _find_evidence(subject, tokenizer, "a") if length <= _MAX_TESTED_TOKEN_COUNT else Evidence()
        )
        if evidence is not None:
            yield _create_finding(
                context, "padding", f"pads texts to {length:,} tokens", "shorter texts", evidence
            )


def describe_difference(context: RuleContext, difference: Difference) -> str | None:
    if difference.kind is not Divergence.SAVED_TRUNCATION:
        return None
    return f"{context.subject_name} truncates or pads the ids, as the file specifies"


def _find_evidence(subject: Subject, tokenizer: Any, text: str) -> Evidence | None:
    with translate_panics(subject.declared_spec.name, "encode the text"):
        actual = tokenizer.encode(text, add_special_tokens=False).ids
    expected = subject.encode_text(text)
    return (
        None
        if actual == expected
        else Evidence(input=text, add_special_tokens=False, expected=expected, actual=actual)
    )


def _create_finding(context: RuleContext, field: str, action: str, texts: str, evidence: Evidence) -> Finding:
    return context.create_finding(
        RULE.code,
        "warning",
        f"tokenizers {action}, as the file specifies",
        cause=Cause(context.subject.declared_spec.name, field, "is saved in the file"),
        affects=f"{texts}, in every program that loads the file with tokenizers",
        fixes=[ClearSetting(Setting.TRUNCATION_AND_PADDING)],
        **evidence,
    )


RULE = Rule(
    code="saved-truncation",
    documentation=_DOCUMENTATION,
    check_files=check_files,
    describe_difference=describe_difference,
)
