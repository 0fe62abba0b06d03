"""The rule `skip-special-tokens`."""

import re
from collections.abc import Iterator

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding, Severity
from sametok.checking.fixes import AutomaticFix, CopySpecialFlags, UseGenericClass
from sametok.checking.model_config import generates_text
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.checking.tokens import format_name_list, is_word
from sametok.core.cause import Cause, CauseKind
from sametok.core.spec import AddedToken, Component

_DOCUMENTATION = """
Decoding with `skip_special_tokens` removes a word, or a delimiter of reasoning or of a tool call.

A word that was added as a special token is an error; in a GGUF it is reported as `gguf-token-types`.
A copy or a runtime that skips different added tokens than the reference is also reported.

**Why is this bad?** Servers decode with `skip_special_tokens=True` and then search the text for these
delimiters. Without them, reasoning appears in the answer and tool calls are returned as plain text.
A special word is missing from every response.

**Example.** `<think>` has `special: true`, so `<think>a</think>` is decoded as `a`.

**Fix.** Set `special` to false for such tokens (in a GGUF, use the type `USER_DEFINED`), or configure the
server to decode with `skip_special_tokens=False`.
"""

_DELIMITER_NAME = re.compile(r"think|thought|reasoning|(tool|function).?call", re.IGNORECASE)


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    if context.subject.format.uses_config_files:
        words = [token for token in spec.added_tokens if token.special and is_word(spec, token.content)]
        if words and generates_text(context.subject):
            message = (
                f"responses omit {format_name_list([word.content for word in words])}, which is normal text"
            )
            advice = "set special to false for these tokens, and remove them from additional_special_tokens"
            yield _create_finding(context, words[0], message, words[0].content, advice, "error")
    delimiters = [token for token in spec.added_tokens if _is_special_delimiter(context, token)]
    if delimiters and spec.chat_templates:
        message = f"skip_special_tokens removes {format_name_list([token.content for token in delimiters])}"
        advice = "set special to false for these tokens, or decode with skip_special_tokens=False"
        yield _create_finding(context, delimiters[0], message, delimiters[0].content, advice)


def check_subject(context: RuleContext) -> Iterator[Finding]:
    reference, subject = context.reference, context.subject
    if subject.capabilities.is_remote:
        return
    # Converters cannot always preserve the flag, so across formats only delimiters are compared.
    is_plain_copy = reference.declared_spec.format == subject.declared_spec.format and subject.runtime is None
    expected_flags = {
        (token.id, token.content): token.special for token in reference.effective_spec.added_tokens
    }
    changed = [
        token
        for token in subject.effective_spec.added_tokens
        if expected_flags.get((token.id, token.content), token.special) != token.special
        and (is_plain_copy or _is_special_delimiter(context, token))
    ]
    if not changed:
        return
    first, expected = changed[0], _decode_skipping_special(reference, changed[0])
    if expected != _decode_skipping_special(subject, first):
        name = (
            context.subject_name
            if subject.capabilities.can_skip_special_tokens
            else subject.declared_spec.name
        )
        verb = "removes" if first.special else "keeps"
        names = format_name_list([token.content for token in changed if token.special == first.special])
        message = f"{name} {verb} {names} with skip_special_tokens, unlike the reference"
        yield _create_finding(context, first, message, expected)


def _is_special_delimiter(context: RuleContext, token: AddedToken) -> bool:
    is_stop_token = token.id in context.reference.declared_spec.stop_ids
    return token.special and not is_stop_token and _DELIMITER_NAME.search(token.content) is not None


def _decode_skipping_special(side: Subject, token: AddedToken) -> str:
    session = side.session if side.capabilities.can_skip_special_tokens else side.to_native().session
    return session.decode([[token.id]], skip_special_tokens=True)[0]


def _create_finding(
    context: RuleContext,
    token: AddedToken,
    message: str,
    expected: str,
    advice: str | None = None,
    severity: Severity = "warning",
) -> Finding:
    spec = context.subject.declared_spec
    declared = next((other for other in spec.added_tokens if other.content == token.content), token)
    location = declared.location or spec.get_location(Component.ADDED_TOKENS)
    note, kind = f"marks {token.content} as {'special' if declared.special else 'not special'}", None
    fixes: list[AutomaticFix] = []
    if declared.special != token.special:
        note, kind = f"{note}, and the runtime ignores that", CauseKind.IGNORED_BY_RUNTIME
        fixes.append(UseGenericClass())
    cause = Cause.from_location(location, Component.ADDED_TOKENS, note=note, kind=kind)
    return context.create_finding(
        RULE.code,
        severity,
        message,
        input=str([token.id]),
        expected=expected,
        actual=_decode_skipping_special(context.subject, token),
        cause=cause,
        affects="responses that are decoded with skip_special_tokens, as servers do",
        fixes=[*fixes, CopySpecialFlags(cause)],
        advice=advice,
    )


RULE = Rule(
    code="skip-special-tokens",
    documentation=_DOCUMENTATION,
    check_reference=check_reference,
    check_subject=check_subject,
)
