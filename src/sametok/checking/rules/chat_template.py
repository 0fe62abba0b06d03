"""The rule `chat-template`."""

__lazy_modules__ = [
    "sametok.checking.fuzzing.chat.report",
    "sametok.checking.fuzzing.chat.search",
    "sametok.checking.fuzzing.chat.subjects",
    "sametok.checking.locks.record",
]

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sametok.checking import conversations
from sametok.checking.context import RuleContext
from sametok.checking.conversations import is_same_text, render_conversations
from sametok.checking.findings import Finding, Severity
from sametok.checking.fixes import AutomaticFix, CopyComponent
from sametok.checking.fuzzing.chat.report import add_evidence, describe_conversation
from sametok.checking.fuzzing.chat.search import ChatDifference
from sametok.checking.fuzzing.chat.subjects import add_bos_eos, find_chat_difference
from sametok.checking.locks.file import Lock
from sametok.checking.locks.fingerprints import compare_fingerprints
from sametok.checking.locks.record import format_current_dates
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.core.cause import Cause, CauseKind
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError, TemplateErrorKind, TemplateRenderError
from sametok.core.spec import Component, Spec

_DOCUMENTATION = """
A conversation gives a different prompt than in the reference, or the chat template fails.

sametok generates conversations from the variables, roles, keys and strings in both templates, and mutates
those that reach a new branch. Each side renders them with its own engine: Jinja for files and in
transformers, and `/apply-template` in llama.cpp. The finding shows the shortest conversation that differs,
and the first differing tokens.

- Between two templates, a difference is an error on any conversation in the OpenAI format that the reference
  supports. Between two engines, it is an error on a typical one, such as thinking off or two tool calls.
- A difference that needs unusual input is a warning. So is a conversation that only the reference rejects.
- A server's deliberate changes are notes: llama.cpp sets variables such as the date, joins content parts, and
  moves a system prompt or a tool result to where the template reads it.

**Why is this bad?** The model is prompted in a format that it was not trained on. Tool calls fail first.

**Example.** The template was corrected after the GGUF was converted, and the GGUF still has the old one.

**Fix.** `sametok fix` copies the reference's template. If two engines evaluate one template differently,
rewrite that part of it, or render with sametok and send ids.
"""

_CONTENT_PARTS = Conversation([{"role": "user", "content": [{"type": "text", "text": "Hello"}]}])
_SEND_IDS = "render chats with sametok's encode_chat, and send ids"


@dataclass(frozen=True)
class _Explanation:
    cause: Cause | None
    advice: str | None = None  # None if `sametok fix` is the remedy
    fixes: tuple[AutomaticFix, ...] | None = None  # None to derive them from `cause`


def check_reference(context: RuleContext) -> Iterator[Finding]:
    """Report a template that renders no conversation."""
    spec = context.subject.declared_spec
    if "default" not in spec.chat_templates or render_conversations(spec):
        return
    if conversations.try_render_text(spec, _CONTENT_PARTS):
        return
    try:
        conversations.render_text(spec, conversations.FIRST_TURN)
    except TemplateRenderError as error:
        severity: Severity = "error"
        advice = "correct the template"
        if error.kind is TemplateErrorKind.UNDEFINED_VARIABLE:
            severity, advice = "warning", "give the variable a default, or pass it in every call"
        explanation = _Explanation(Cause.from_spec(spec, Component.CHAT_TEMPLATES), advice)
        yield _create_finding(context, severity, error.reason, explanation)


def check_subject(context: RuleContext) -> Iterator[Finding]:
    """Report the shortest conversation of the most severe difference."""
    reference, subject = context.reference, context.subject
    if not reference.declared_spec.chat_templates or _is_equal_by_construction(context):
        return
    if not (subject.declared_spec.chat_templates or subject.capabilities.is_remote):
        yield from filter(None, [_report_missing_template(context)])
    elif difference := find_chat_difference(reference, subject):
        yield add_evidence(_report_difference(context, difference), difference, reference)


def check_lock(context: RuleContext, lock: Lock) -> Iterator[Finding]:
    """Report the first chat of `lock` whose prompt has changed."""
    subject = context.subject
    if not subject.capabilities.has_template_engine:
        return
    for chat in lock.chats:
        conversation = Conversation(chat.messages, chat.tools, chat.add_generation_prompt)
        actual = _render_at_lock_date(subject, lock, conversation)
        if not is_same_text(subject.declared_spec, actual, chat.text):
            is_edited = compare_fingerprints(lock, subject).get(Component.CHAT_TEMPLATES) is False
            evidence = conversations.build_evidence(conversation, chat.text, actual)
            evidence["conversation_name"] = chat.name
            yield context.create_finding(
                RULE.code,
                "error",
                f"{context.subject_name} gives the model a different prompt than the lock records",
                cause=Cause.from_spec(subject.declared_spec, Component.CHAT_TEMPLATES) if is_edited else None,
                affects=chat.name,
                fixes=(),
                **evidence,
            )
            return


def _render_at_lock_date(subject: Subject, lock: Lock, conversation: Conversation) -> str:
    """Return the prompt with the dates of `lock` in place of today's, or "" if there is none."""
    try:
        prompt = subject.session.render_prompt(conversation)
    except SametokError:
        return ""
    text, dates = prompt.text if prompt else "", format_current_dates(subject.declared_spec)
    for date_format in dates.keys() & lock.dates.keys():
        text = text.replace(dates[date_format], lock.dates[date_format])
    return text


def _is_equal_by_construction(context: RuleContext) -> bool:
    """Return whether both sides are files that cannot render differently."""
    reference, subject = context.reference, context.subject
    if not context.compares_files:
        return False
    if subject.format.uses_config_files and subject.source.directory is None:
        return True  # a standalone tokenizer file has no template to compare
    if reference.format.adds_bos_eos_to_chats or subject.format.adds_bos_eos_to_chats:
        return False
    expected, actual = reference.declared_spec, subject.declared_spec
    return (expected.chat_templates, expected.special_tokens) == (
        actual.chat_templates,
        actual.special_tokens,
    )


def _report_difference(context: RuleContext, difference: ChatDifference) -> Finding:
    name = context.subject_name
    if difference.explanation:
        cause = Cause.from_spec(context.reference.declared_spec, Component.CHAT_TEMPLATES)
        explanation = _Explanation(cause, f"to control the prompt, send chat_template_kwargs, or {_SEND_IDS}")
        message = f"{name} {difference.explanation}"
    else:
        explanation = _explain_difference(context, difference)
        message = f"{name} gives the model a different prompt"
        if not isinstance(difference.actual, str):
            message = f"{name} fails on a conversation that the reference renders: {difference.actual}"
        elif not isinstance(difference.expected, str):
            message = f"{name} renders a conversation that the reference rejects: {difference.expected}"
    return _create_finding(context, difference.severity, message, explanation, difference.conversation)


def _report_missing_template(context: RuleContext) -> Finding | None:
    subject, source = context.subject, context.subject.source
    if not subject.format.uses_config_files:
        cause = Cause.from_spec(subject.declared_spec, Component.CHAT_TEMPLATES)
    elif source.directory:
        file = source.get_display_name(source.directory / "tokenizer_config.json")
        cause = Cause(file, "chat_template", "is missing", CauseKind.MISSING_FIELD, Component.CHAT_TEMPLATES)
    else:
        return None
    message = f"{source.label} has no chat template, and the reference has one"
    return _create_finding(context, "error", message, _Explanation(cause))


def _explain_difference(context: RuleContext, difference: ChatDifference) -> _Explanation:
    """Find the responsible field by giving the reference one of the subject's values at a time."""
    subject = context.subject
    reference_spec, subject_spec = context.reference.declared_spec, subject.declared_spec
    if subject.capabilities.is_remote:
        return _Explanation(None, f"start the server with the reference's template, or {_SEND_IDS}")

    conversation = difference.conversation
    reference_text = conversations.try_render_text(reference_spec, conversation)

    def changes_prompt(patched: Spec) -> bool:
        text = conversations.try_render_text(patched, conversation)
        if text is None or reference_text is None:
            return text != reference_text
        return not is_same_text(reference_spec, reference_text, text)

    if changes_prompt(replace(reference_spec, chat_templates=subject_spec.chat_templates)):
        return _Explanation(
            Cause.from_spec(subject_spec, Component.CHAT_TEMPLATES, "differs from the reference")
        )
    for role in {**reference_spec.special_tokens, **subject_spec.special_tokens}:
        token = subject_spec.special_tokens.get(role, "")
        if changes_prompt(
            replace(reference_spec, special_tokens={**reference_spec.special_tokens, role: token})
        ):
            location = subject.format.locate_special_token(subject_spec, role)
            note, kind = (
                (f"is {token}", CauseKind.WRONG_VALUE) if token else ("is missing", CauseKind.MISSING_FIELD)
            )
            return _Explanation(Cause.from_location(location, Component.SPECIAL_TOKENS, note=note, kind=kind))
    subject_text = conversations.try_render_text(subject_spec, conversation)
    served = subject_text and add_bos_eos(subject, subject_text)
    expected = reference_text and add_bos_eos(context.reference, reference_text)
    if served and expected and not is_same_text(reference_spec, expected, served):
        is_suffix = served.startswith(expected) or expected.startswith(served)
        component = Component.SUFFIX if is_suffix else Component.PREFIX
        cause = Cause.from_spec(subject_spec, component)
        if getattr(reference_spec, component) != getattr(subject_spec, component):
            return _Explanation(cause)
        runtime_name = subject.format.default_runtime
        note = f"{cause.note}, so {runtime_name} adds the token to chats, and transformers does not"
        advice = f"write the token in the template if the model expects it, or {_SEND_IDS}"
        return _Explanation(replace(cause, note=note), advice)
    note = "is evaluated differently by this runtime"
    cause = Cause.from_spec(subject_spec, Component.CHAT_TEMPLATES, note, CauseKind.IGNORED_BY_RUNTIME)
    # A format without config files has no tokenizer class to replace. The reference's template may still
    # avoid the construct that this runtime evaluates differently.
    fixes = None if subject.format.uses_config_files else (CopyComponent(Component.CHAT_TEMPLATES, cause),)
    return _Explanation(cause, f"rewrite that part of the template, or {_SEND_IDS}", fixes)


def _create_finding(
    context: RuleContext,
    severity: Severity,
    message: str,
    explanation: _Explanation,
    conversation: Conversation = conversations.FIRST_TURN,
) -> Finding:
    name = describe_conversation(conversation)
    return context.create_finding(
        RULE.code,
        severity,
        message,
        cause=explanation.cause,
        affects=name,
        fixes=explanation.fixes,
        advice=explanation.advice,
        input=conversations.format_input(conversation),
        conversation_name=name,
    )


RULE = Rule(
    code="chat-template",
    documentation=_DOCUMENTATION,
    check_reference=check_reference,
    check_subject=check_subject,
    check_lock=check_lock,
)
