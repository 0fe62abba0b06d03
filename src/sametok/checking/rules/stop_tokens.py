"""The rule `stop-tokens`."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from sametok.checking import conversations
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding, Severity
from sametok.checking.fixes import CopyComponent, Fix, ManualFix
from sametok.checking.locks.file import Lock
from sametok.checking.model_config import generates_text
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.checking.tokens import find_template_turn_end_ids, is_plausible_stop_id, is_reserved_id
from sametok.core.cause import Cause, CauseKind
from sametok.core.spec import Component, FieldLocation, Spec

_DOCUMENTATION = """
Generation does not stop at the end of the assistant's turn, stops at ordinary text, or stops at different
ids than the reference.

The end-of-turn token is found by rendering an assistant message with the chat template. It must be among
the stop ids of each runtime. transformers' `generate` reads only `eos_token_id` in `generation_config.json`,
or in `config.json` if that file does not exist. A stop id that is ordinary text, such as `#`, is an error,
and a warning in a file that `generate` does not read.

**Why is this bad?** The model finishes its answer and continues with invented turns until the length limit.
A stop id that is text truncates every response that contains it.

**Example.** The template ends assistant messages with `<|eot_id|>`, and every file lists only
`<|end_of_text|>`.

**Fix.** `sametok fix` corrects the ids in `generation_config.json`, or sets the GGUF's keys.
"""


def check_reference(context: RuleContext) -> Iterator[Finding]:
    if not generates_text(context.subject):
        return
    findings = [*_check_implausible_ids(context), *_check_missing_ids(context)]
    # One field has one finding, and the first is the most specific.
    findings.sort(key=lambda finding: finding.severity != "error")
    by_field = {
        finding.cause and (finding.cause.file, finding.cause.field): finding for finding in findings[::-1]
    }
    yield from reversed(by_field.values())


def _check_implausible_ids(context: RuleContext) -> Iterator[Finding]:
    """Report each field with a stop id that is ordinary text, or that has no token."""
    spec, effective_ids = context.subject.declared_spec, _get_file_stop_ids(context.subject)
    reported_ids = set()
    for location, ids in _list_declarations(spec):
        wrong_ids = [token_id for token_id in ids if _is_wrong_stop_id(spec, token_id)]
        if not wrong_ids or wrong_ids[0] in reported_ids:
            continue
        reported_ids.update(wrong_ids)
        text, is_effective = spec.get_token_text(wrong_ids[0]), wrong_ids[0] in effective_ids
        name = "generation" if is_effective else f"a program that reads {location.file}"
        kept_ids = {token_id for token_id in ids if is_plausible_stop_id(spec, token_id)}
        eos_ids = {spec.get_token_id(spec.special_tokens.get("eos_token", ""))} - {None, *wrong_ids}
        expected = {*kept_ids, *find_template_turn_end_ids(spec)[-1:]} or eos_ids
        cause = Cause.from_location(location, Component.STOP_IDS, note=location.note or f"is {list(ids)}")
        yield context.create_finding(
            RULE.code,
            "error" if is_effective and (text or not kept_ids) else "warning",
            f"{name} stops at the ordinary token {text}"
            if text
            else f"the stop id {wrong_ids[0]} is not a token",
            expected=sorted(token_id for token_id in expected if token_id is not None) or None,
            actual=sorted(ids),
            cause=cause,
            affects="every response that contains that token" if text else "stopping: it is never generated",
            fixes=[CopyComponent(Component.STOP_IDS, cause)],
        )


def _is_wrong_stop_id(spec: Spec, token_id: int) -> bool:
    # The rule missing-logits reports an id without an embedding row.
    has_row = spec.model_vocab_size is None or token_id < spec.model_vocab_size
    return has_row and not is_plausible_stop_id(spec, token_id)


def _check_missing_ids(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    stop_ids, turn_end_ids = _get_file_stop_ids(context.subject), find_template_turn_end_ids(spec)
    if turn_end_ids:
        if stop_ids.isdisjoint(turn_end_ids):
            yield _report_missed_turn_end(context, turn_end_ids, stop_ids)
        return
    eos_ids = [
        token.id for token in spec.added_tokens if token.content == spec.special_tokens.get("eos_token")
    ]
    if stop_ids and eos_ids and stop_ids.isdisjoint(eos_ids):
        message = f"generation does not stop at the tokenizer's EOS token, {spec.get_token_text(eos_ids[0])}"
        yield _create_finding(
            context, "warning", message, eos_ids, stop_ids, "texts that end with that token"
        )


def check_subject(context: RuleContext) -> Iterator[Finding]:
    subject, reference_spec = context.subject, context.reference.declared_spec
    expected = _get_file_stop_ids(context.reference)
    actual = subject.session.get_stop_ids() if subject.runtime else _get_file_stop_ids(subject)
    if actual is None or actual == expected or _is_standalone_file(subject):
        return
    turn_end_ids = find_template_turn_end_ids(reference_spec)
    if turn_end_ids and actual.isdisjoint(turn_end_ids):
        yield _report_missed_turn_end(context, turn_end_ids, actual)
        return
    if context.is_same_source and not subject.capabilities.is_remote:
        return
    if reference_spec.format == "ranks" and not reference_spec.get_declared_values(Component.STOP_IDS):
        return  # many models share one rank file, which does not say where each of them stops
    # llama.cpp also stops at tokens with certain names, so only ids that a file declares are unexpected.
    declared = {token_id for _, ids in _list_declarations(subject.declared_spec) for token_id in ids}
    unexpected = sorted((declared & actual) - {*reference_spec.stop_ids, *turn_end_ids}) if expected else []
    missing = _find_missing_ids(reference_spec, expected, actual)
    never_stops = bool(missing) and not turn_end_ids and actual.isdisjoint(expected)
    name = context.subject_name
    if unexpected and not never_stops:
        token_id = unexpected[0]
        is_control = any(token.id == token_id and token.special for token in reference_spec.added_tokens)
        token_name = reference_spec.get_token_text(token_id) or token_id
        message = f"{name} stops at {token_name}, and the reference does not"
        affects = "responses that contain that token"
        yield _create_finding(
            context, "warning" if is_control else "error", message, expected, actual, affects, token_id
        )
    elif missing:
        message = (
            f"{name} does not stop at {reference_spec.get_token_text(missing[0])}, and the reference does"
        )
        affects = "every generation" if never_stops else "responses that end with that token"
        yield _create_finding(
            context, "error" if never_stops else "warning", message, expected, actual, affects
        )


def check_lock(context: RuleContext, lock: Lock) -> Iterator[Finding]:
    """Compare the union of the stop ids of all files, which is what a lock records."""
    spec = context.subject.declared_spec
    expected, actual = set(lock.stop_ids), set(spec.stop_ids)
    if spec.engine == lock.engine:
        if expected == actual:
            return
        is_error = bool(expected - actual)
    else:
        # A conversion may have fewer keys for stop ids, and its runtime may add others by name.
        missing = _find_missing_ids(spec, expected, actual)
        if not missing:
            return
        chat_stop_ids = ([token_id for token_id in chat.ids if token_id in expected] for chat in lock.chats)
        is_error = any(ids and ids[-1] in missing for ids in chat_stop_ids) or expected.isdisjoint(actual)
    yield context.create_finding(
        RULE.code,
        "error" if is_error else "warning",
        f"{context.subject_name} has different stop ids than the lock",
        expected=sorted(expected),
        actual=sorted(actual),
        cause=Cause.from_spec(spec, Component.STOP_IDS),
        fixes=(),
    )


def _get_file_stop_ids(subject: Subject) -> frozenset[int]:
    return frozenset(subject.format.get_effective_stop_ids(subject.declared_spec))


def _find_missing_ids(spec: Spec, expected: Collection[int], actual: Collection[int]) -> list[int]:
    """Return the `expected` ids that `actual` lacks, apart from placeholders."""
    return [
        token_id
        for token_id in sorted(expected)
        if token_id not in actual and not is_reserved_id(spec, token_id)
    ]


def _list_declarations(spec: Spec) -> list[tuple[FieldLocation, tuple[int, ...]]]:
    declarations = spec.get_declared_values(Component.STOP_IDS)
    return [
        (declared.location, declared.value) for declared in declarations if isinstance(declared.value, tuple)
    ]


def _is_standalone_file(subject: Subject) -> bool:
    """Return whether `subject` is a tokenizer file without the config files that store stop ids."""
    has_stop_ids = Component.STOP_IDS in subject.declared_spec.locations
    return subject.runtime is None and subject.format.uses_config_files and not has_stop_ids


def _report_missed_turn_end(
    context: RuleContext, turn_end_ids: tuple[int, ...], actual: frozenset[int]
) -> Finding:
    spec = context.reference.declared_spec
    name = context.subject_name if context.subject.runtime else "generation"
    message = (
        f"{name} does not stop at {spec.get_token_text(turn_end_ids[-1])}, which ends the assistant's turn"
    )
    affects = "every chat: responses continue to the length limit"
    finding = _create_finding(context, "error", message, turn_end_ids[-1:], actual, affects)
    return replace(finding, input=conversations.ASSISTANT_CONTENT + conversations.get_text_after_reply(spec))


def _create_finding(
    context: RuleContext,
    severity: Severity,
    message: str,
    expected: Collection[int],
    actual: Collection[int],
    affects: str,
    unexpected_id: int | None = None,
) -> Finding:
    cause = None
    fixes: list[Fix] = [ManualFix("pass the ids as stop tokens in each request")]
    if not context.subject.capabilities.is_remote:
        cause = _find_cause(context.subject, actual, unexpected_id)
        fixes = [CopyComponent(Component.STOP_IDS, cause)]
    return context.create_finding(
        RULE.code,
        severity,
        message,
        expected=sorted(expected),
        actual=sorted(actual),
        cause=cause,
        affects=affects,
        fixes=fixes,
    )


def _find_cause(subject: Subject, actual: Collection[int], unexpected_id: int | None) -> Cause:
    spec, directory = subject.declared_spec, subject.source.directory
    if subject.runtime and not actual and directory and subject.format.uses_config_files:
        file = subject.source.get_display_name(directory / "generation_config.json")
        return Cause(file, "eos_token_id", "is missing", CauseKind.MISSING_FIELD, Component.STOP_IDS)
    declarations = dict(_list_declarations(spec))
    locations = (location for location, ids in declarations.items() if unexpected_id in ids)
    location = next(locations, spec.get_location(Component.STOP_IDS))
    note = location.note or f"is {list(declarations.get(location, ()))}"
    return Cause.from_location(location, Component.STOP_IDS, note=note)


RULE = Rule(
    code="stop-tokens",
    documentation=_DOCUMENTATION,
    check_reference=check_reference,
    check_subject=check_subject,
    check_lock=check_lock,
)
