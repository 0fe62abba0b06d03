"""The rule `gguf-token-types`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sametok.checking.context import Evidence, RuleContext
from sametok.checking.conversations import render_conversations
from sametok.checking.findings import Finding, Severity
from sametok.checking.rules.protocol import Rule
from sametok.checking.tokens import format_name_list, is_reserved, is_word
from sametok.core.cause import Cause
from sametok.core.spec import Component, TokenType

_DOCUMENTATION = """
A GGUF gives a token the wrong type, in a way that is detected without a reference.

This covers a BOS, EOS or padding token, or one named like `<|name|>`, that has the type `NORMAL`; a word
that is a control token; and byte tokens that are not marked as bytes. With a reference, every other type
that matters is reported as `added-tokens`.

**Why is this bad?** A normal token is never matched as a whole, so its text is split. A control token is
matched inside every word that contains it, and is omitted from responses. An unmarked byte token is printed
as `<0x0A>`.

**Example.** `<s>` has the type `NORMAL`, and the text `<s>` gives `<`, `s` and `>`.

**Fix.** `sametok fix FILE --like ORIGINAL` copies the types from the original tokenizer.
"""

_CONTROL_TOKEN_NAME = re.compile(r"<[|｜]\S+[|｜]>")
_NEWLINE_BYTE_TOKEN = "<0x0A>"
_UNDECODED_TYPES = (TokenType.CONTROL, TokenType.UNUSED, TokenType.UNDEFINED, TokenType.UNKNOWN)


def check_reference(context: RuleContext) -> Iterator[Finding]:
    if context.subject.declared_spec.format == "gguf":
        yield from _check_control_tokens(context)
        yield from _check_words(context)
        yield from _check_byte_tokens(context)


def _check_control_tokens(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    ids, special_texts = spec.model.vocabulary.ids, set(spec.special_tokens.values())
    names = {*special_texts, *filter(_CONTROL_TOKEN_NAME.fullmatch, ids)}
    names -= {token.content for token in spec.added_tokens}
    prompts = "".join(render_conversations(spec).values())
    if any(name in prompts for name in names):
        return  # the rule split-marker reports this in more detail
    candidates = [name for name in names if name in ids and not is_reserved(name)]
    candidates.sort(key=lambda name: (name not in special_texts, ids[name]))
    results = zip(candidates, context.subject.session.encode(candidates) if candidates else [], strict=True)
    if split := {name: actual for name, actual in results if ids[name] not in actual}:
        name, actual = next(iter(split.items()))
        severity: Severity = "error" if name in special_texts else "warning"
        message = f"the text of {format_name_list(list(split))} is not encoded as its id"
        evidence = Evidence(input=name, add_special_tokens=False, expected=[ids[name]], actual=actual)
        yield _create_finding(context, severity, message, ids[name], "text that contains the token", evidence)


def _check_words(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    vocabulary = spec.model.vocabulary
    words = {
        token_id: token
        for token_id, (token, token_type) in enumerate(
            zip(vocabulary.tokens, vocabulary.token_types, strict=True)
        )
        if token_type in _UNDECODED_TYPES and token and is_word(spec, token)
    }
    if words:
        token_id, word = next(iter(words.items()))
        actual = context.subject.session.decode([[token_id]], skip_special_tokens=True)[0]
        message = f"responses omit {format_name_list(list(words.values()))}, which is normal text"
        evidence = Evidence(input=str([token_id]), expected=re.sub("[Ġ▁]", " ", word), actual=actual)
        yield _create_finding(context, "error", message, token_id, "text that contains the token", evidence)


def _check_byte_tokens(context: RuleContext) -> Iterator[Finding]:
    model = context.subject.declared_spec.model
    token_id = model.vocabulary.ids.get(_NEWLINE_BYTE_TOKEN)
    if model.algorithm != "ScoredBPE" or token_id is None:
        return
    if model.vocabulary.token_types[token_id] == TokenType.NORMAL:
        evidence = Evidence(input=str([token_id]), expected="\n", actual=_NEWLINE_BYTE_TOKEN)
        affects = "responses with a character that has no token"
        yield _create_finding(
            context, "error", "byte tokens are decoded as their names", token_id, affects, evidence
        )


def _create_finding(
    context: RuleContext, severity: Severity, message: str, token_id: int, affects: str, evidence: Evidence
) -> Finding:
    spec = context.subject.declared_spec
    token_type = spec.model.vocabulary.token_types[token_id]
    type_name = TokenType(token_type).name if token_type in TokenType else token_type
    cause = Cause.from_spec(spec, Component.TOKEN_TYPES)
    cause = replace(cause, note=cause.note or f"is {type_name} for id {token_id}")
    fixes = context.derive_fixes_from_original(cause)
    return context.create_finding(
        RULE.code, severity, message, cause=cause, affects=affects, fixes=fixes, **evidence
    )


RULE = Rule(code="gguf-token-types", documentation=_DOCUMENTATION, check_reference=check_reference)
