"""The rule `start-end-tokens`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sametok.checking.context import Evidence, RuleContext
from sametok.checking.findings import Finding
from sametok.checking.fixes import derive_fixes, mark_speculative
from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.locks.file import Lock
from sametok.checking.pairs import (
    PAIR_IMPACT,
    PAIR_INPUT,
    PAIR_TEXTS,
    TYPE_IDS,
    fill_pair_template,
    needs_type_ids,
)
from sametok.checking.rules.protocol import Rule
from sametok.checking.setting_values import BOS_EOS_FLAGS
from sametok.checking.subject import Subject
from sametok.core.cause import Cause, CauseKind
from sametok.core.spec import Component, Spec
from sametok.engines.ids import find_affix_ids
from sametok.formats.huggingface.classes import get_tokenizer_class
from sametok.formats.huggingface.post_processor import get_pair_template

_DOCUMENTATION = """
The ids that are added before or after a text differ from the reference, or the files disagree on them.

This covers BOS, EOS, CLS and SEP. A flag that contradicts the post-processor is a warning unless a checked
runtime or copy gives different ids.

**Why is this bad?** A model that was trained with a BOS token on every text attends to it heavily, and
generates worse text without it. An embedding model pools over these tokens.

**Example.** `tokenizer_config.json` has `add_bos_token: true`, and the post-processor of `tokenizer.json`
adds nothing. transformers 4 follows the flag, and transformers 5 follows the post-processor.

**Fix.** `sametok fix` writes the tokens into the post-processor, or sets the GGUF's flags.
"""

_TEXT = "a"

type Affixes = Mapping[Component, tuple[int, ...]]  # the ids for PREFIX and for SUFFIX


def check_files(context: RuleContext) -> Iterator[Finding]:
    """Report a config flag that contradicts the post-processor."""
    spec = context.subject.declared_spec
    if spec.format != "tokenizer.json":
        return
    affixes = _get_declared_affixes(spec)
    for declared in spec.declared_values:
        if declared.component not in affixes or not isinstance(declared.value, tuple):
            continue
        if not _differs_in_bos_eos(spec, declared.value, affixes[declared.component]):
            continue
        text_ids = context.subject.encode_text(_TEXT)
        flag, other = spec.get_location(declared.component), declared.location
        if other.field in BOS_EOS_FLAGS:
            flag, other = other, flag
        yield context.create_finding(
            RULE.code,
            "warning",
            f"{flag.field} and {other.field} disagree, and runtimes differ on which they follow",
            input=_TEXT,
            add_special_tokens=True,
            expected=_add_affixes(text_ids, affixes),
            actual=_add_affixes(text_ids, {**affixes, declared.component: declared.value}),
            cause=Cause.from_location(
                flag, declared.component, note=f"contradicts {other.field} in {other.file}"
            ),
            affects=f"every text, in a runtime that follows {declared.location.field}",
        )


def check_reference(context: RuleContext) -> Iterator[Finding]:
    """Report a post-processor that adds nothing, although the tokenizer class of an encoder expects it to."""
    spec = context.subject.declared_spec
    tokenizer_class = get_tokenizer_class(spec.settings)
    if spec.format != "tokenizer.json" or spec.prefix or spec.suffix or not tokenizer_class.suffix:
        return
    tokens = {**tokenizer_class.special_tokens, **spec.special_tokens}
    roles = (*tokenizer_class.prefix, *tokenizer_class.suffix)
    ids = [token_id for role in roles if (token_id := spec.get_token_id(tokens[role])) is not None]
    if len(ids) < len(roles):
        return
    text_ids, prefix_length = context.subject.encode_text(_TEXT), len(tokenizer_class.prefix)
    cause = Cause.from_spec(spec, Component.SUFFIX, "adds no token")
    yield context.create_finding(
        RULE.code,
        "warning",
        f"no special token is added to a text, but a {tokenizer_class.name} model expects "
        f"{tokens[tokenizer_class.suffix[0]]}",
        input=_TEXT,
        add_special_tokens=True,
        expected=[*ids[:prefix_length], *text_ids, *ids[prefix_length:]],
        actual=text_ids,
        cause=cause,
        affects="every text, in a runtime that follows post_processor",
        fixes=context.derive_fixes_from_original(cause),
    )


def check_subject(context: RuleContext) -> Iterator[Finding]:
    expected, actual = context.reference.declared_spec, context.subject.declared_spec
    if context.compares_files and _get_declared_affixes(expected) == _get_declared_affixes(actual):
        yield from _compare_pair_templates(context)
    elif context.compares_files and context.is_same_source and actual.format != "tokenizer.json":
        # Such a file does not store these tokens. They are defaults of its class or of its native engine.
        if actual.prefix or actual.suffix:
            for finding in _compare_single_texts(context):
                yield replace(finding, severity="note", fixes=mark_speculative(derive_fixes(finding.cause)))
    else:
        yield from _compare_single_texts(context)


def check_lock(context: RuleContext, lock: Lock) -> Iterator[Finding]:
    subject = context.subject
    expected_affixes = {Component.PREFIX: tuple(lock.prefix), Component.SUFFIX: tuple(lock.suffix)}
    text_ids, actual = subject.encode_text(_TEXT), subject.encode_text(_TEXT, add_special_tokens=True)
    if actual != (expected := _add_affixes(text_ids, expected_affixes)):
        has_prefix = actual[: len(lock.prefix) + len(text_ids)] == lock.prefix + text_ids
        yield context.create_finding(
            RULE.code,
            "error",
            f"{context.subject_name} adds different special tokens to a text than the lock records",
            input=_TEXT,
            add_special_tokens=True,
            expected=expected,
            actual=actual,
            cause=Cause.from_spec(
                subject.declared_spec, Component.SUFFIX if has_prefix else Component.PREFIX
            ),
            affects="every text",
            fixes=(),
        )


def _get_declared_affixes(spec: Spec) -> Affixes:
    return {Component.PREFIX: spec.prefix, Component.SUFFIX: spec.suffix}


def _add_affixes(text_ids: list[int], affixes: Affixes) -> list[int]:
    return [*affixes[Component.PREFIX], *text_ids, *affixes[Component.SUFFIX]]


def _differs_in_bos_eos(spec: Spec, declared_ids: tuple[int, ...], effective_ids: tuple[int, ...]) -> bool:
    """A flag refers only to BOS or EOS, and not to a language tag or CLS token beside it."""
    texts = (spec.special_tokens.get("bos_token"), spec.special_tokens.get("eos_token"))
    differing_ids = set(declared_ids) ^ set(effective_ids)
    return any(token.id in differing_ids for token in spec.added_tokens if token.content in texts)


def _compare_single_texts(context: RuleContext) -> Iterator[Finding]:
    reference, subject = context.reference, context.subject
    for text in _list_test_texts(context):
        expected, actual = _measure_affixes(reference, text), _measure_affixes(subject, text)
        if expected is None or actual is None or expected == actual:
            continue
        for component in expected:
            if expected[component] != actual[component]:
                finding = context.create_finding(
                    RULE.code,
                    "error" if text == _TEXT else "warning",
                    _describe_affix_change(context, component, expected[component], actual[component]),
                    input=text,
                    add_special_tokens=True,
                    expected=reference.encode_text(text, add_special_tokens=True),
                    actual=subject.encode_text(text, add_special_tokens=True),
                    cause=_find_cause(subject, component, expected[component], actual[component]),
                    affects="every text" if text == _TEXT else "unusual input only",
                )
                yield finding if text == _TEXT or finding.fix else replace(finding, severity="note")
        return


def _compare_pair_templates(context: RuleContext) -> Iterator[Finding]:
    specs = (context.reference.declared_spec, context.subject.declared_spec)
    if any(spec.format != "tokenizer.json" for spec in specs):
        return
    if get_pair_template(specs[0]) == get_pair_template(specs[1]):
        return
    text_ids = context.reference.session.encode(PAIR_TEXTS)
    (expected, expected_types), (actual, actual_types) = (
        fill_pair_template(spec, *text_ids) for spec in specs
    )
    if expected != actual:
        action, matters = "adds different special tokens to", bool(specs[0].suffix)  # only encoders have one
        evidence = Evidence(add_special_tokens=True, expected=expected, actual=actual)
    else:
        action, matters = f"gives different {TYPE_IDS} to", needs_type_ids(context.reference)
        evidence = Evidence(expected=str(expected_types), actual=str(actual_types))
    evidence["input"] = PAIR_INPUT
    yield context.create_finding(
        RULE.code,
        "error" if matters else "warning",
        f"{context.subject_name} {action} a pair of texts",
        cause=Cause.from_spec(specs[1], Component.SUFFIX),
        affects=PAIR_IMPACT,
        **evidence,
    )


def _list_test_texts(context: RuleContext) -> list[str]:
    """Some runtimes omit a token that the text already has, or treat an empty text specially."""
    if context.subject.capabilities.is_remote:
        return [_TEXT]
    spec = context.reference.effective_spec
    added_texts = {token.id: token.content for token in spec.added_tokens}
    with_prefix = [added_texts[token_id] + _TEXT for token_id in spec.prefix[:1] if token_id in added_texts]
    with_suffix = [_TEXT + added_texts[token_id] for token_id in spec.suffix[-1:] if token_id in added_texts]
    return [_TEXT, *with_prefix, *with_suffix, ""]


def _measure_affixes(side: Subject, text: str) -> Affixes | None:
    """Return what `side` adds around the ids of `text`. The fuzzer compares those ids themselves."""
    text_ids = CrashIsolator(side.session.encode).run_one(text)
    all_ids = CrashIsolator(lambda texts: side.session.encode(texts, add_special_tokens=True)).run_one(text)
    if text_ids is None or all_ids is None:
        return None
    affixes = find_affix_ids(text_ids, all_ids) if text_ids else (all_ids, [])
    return {Component.PREFIX: tuple(affixes[0]), Component.SUFFIX: tuple(affixes[1])} if affixes else None


def _describe_affix_change(
    context: RuleContext, component: Component, expected_ids: tuple[int, ...], actual_ids: tuple[int, ...]
) -> str:
    name, position = context.subject_name, "before" if component is Component.PREFIX else "after"
    expected = " ".join(context.reference.format_tokens(expected_ids))
    actual = " ".join(context.subject.format_tokens(actual_ids))
    if not actual:
        return f"{name} does not add {expected} {position} the text"
    if actual == expected:
        return f"{name} uses a different id for the {actual} {position} the text"
    return f"{name} adds {actual} {position} the text, where the reference adds {expected or 'nothing'}"


def _find_cause(
    subject: Subject, component: Component, expected_ids: tuple[int, ...], actual_ids: tuple[int, ...]
) -> Cause | None:
    spec = subject.declared_spec
    declared_ids = _get_declared_affixes(spec)[component]
    if declared_ids == actual_ids:
        return Cause.from_spec(spec, component)
    if declared_ids != expected_ids or subject.capabilities.is_remote:
        return None
    for declared in spec.get_declared_values(component):
        if declared.value == actual_ids:
            location = declared.location
            note = f"is ignored by this runtime, which follows {location.field} in {location.file}"
            return Cause.from_spec(spec, component, note, CauseKind.IGNORED_BY_RUNTIME)
    return subject.capabilities.class_selector


RULE = Rule(
    code="start-end-tokens",
    documentation=_DOCUMENTATION,
    check_reference=check_reference,
    check_files=check_files,
    check_subject=check_subject,
    check_lock=check_lock,
)
