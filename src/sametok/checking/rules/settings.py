"""The rule `settings`."""

import json
from collections.abc import Iterator
from dataclasses import replace

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding, Severity
from sametok.checking.fixes import AutomaticFix, CopyComponent, CopySetting, ManualFix
from sametok.checking.locks.file import Lock
from sametok.checking.pairs import INPUT_NAMES_KEY, TYPE_IDS
from sametok.checking.rules.protocol import Rule
from sametok.checking.setting_values import (
    BOS_EOS_FLAGS,
    CLASS_KEY,
    GENERIC_CLASS_NAME,
    SAVED_STATE_KEYS,
    STOP_IDS_KEY,
    are_comparable,
    get_pipeline_prefix_space,
    is_role,
    list_differing_keys,
    list_setting_values,
    locate_setting,
)
from sametok.checking.subject import Subject
from sametok.core.cause import Cause
from sametok.core.spec import Component, Json
from sametok.formats.huggingface.classes import CLEAN_UP_KEY
from sametok.formats.huggingface.post_processor import get_pair_template
from sametok.formats.huggingface.writer import GENERIC_CLASS

_DOCUMENTATION = """
A copy has a different special-token role or setting than the reference.

Effective values are compared, so a default that only one side writes out is no difference. A setting that
changes the ids of typical calls is an error, and any other difference is a warning. The changes that
`sametok fix` and `sametok convert` make on purpose, such as selecting the generic class, are notes.

**Why is this bad?** The same call pads, truncates or splits the text differently, although both tokenizer
files are identical.

**Example.** A checkpoint was saved with `padding_side: right`, and the model generates in batches that must
be padded on the left.

**Fix.** `sametok fix` copies the reference's value. If the change is intended, ignore that field.
"""

# Other rules report the effects of these.
_UNREPORTED_KEYS = (STOP_IDS_KEY, *SAVED_STATE_KEYS, *BOS_EOS_FLAGS)
# The severity of a different value, and the calls that it affects. Every tokenizer class has these keys.
_IMPACTS: dict[str, tuple[Severity, str]] = {
    "padding_side": ("error", "every padded batch"),
    "truncation_side": ("error", "every truncated text"),
    "model_max_length": ("error", "long texts that are truncated or padded to the model's limit"),
    "split_special_tokens": ("error", "every text that contains a special token, such as a chat"),
    INPUT_NAMES_KEY: ("warning", "every call, which passes other arguments to the model"),
    CLEAN_UP_KEY: ("warning", "decoded text with a space before punctuation"),
    CLASS_KEY: ("warning", "any behaviour that is specific to the class"),
}


def check_subject(context: RuleContext) -> Iterator[Finding]:
    """Compare the files of a copy. `model-input` tests whether a runtime follows them."""
    reference, subject = context.reference, context.subject
    # The config files apply to every tokenizer file of a source, so only the primary file reports them.
    if context.is_same_source or not (subject.represents_files and subject.is_primary):
        return
    expected = list_setting_values(reference)
    yield from _compare_values(context, expected, reference.declared_spec.engine, "the reference")


def check_lock(context: RuleContext, lock: Lock) -> Iterator[Finding]:
    if lock.settings is None or context.subject.runtime:
        return
    for finding in _compare_values(context, lock.settings, lock.engine, "the lock"):
        yield replace(finding, fixes=(ManualFix("restore it, or write a new lock"),))


def _compare_values(
    context: RuleContext, expected: Json, reference_engine: str, reference_name: str
) -> Iterator[Finding]:
    subject, actual = context.subject, list_setting_values(context.subject)
    if not are_comparable(expected, reference_engine, subject):
        return
    differing_keys = list_differing_keys(expected, actual)
    for key in differing_keys:
        is_class_option = not (is_role(key) or key in _IMPACTS)
        if key in _UNREPORTED_KEYS or (is_class_option and CLASS_KEY in differing_keys):
            continue
        severity, affects = _get_impact(subject, key, expected.get(key), actual.get(key))
        expected_text, actual_text = (_format_value(key, values.get(key)) for values in (expected, actual))
        location = locate_setting(subject, key)
        note = f"is {actual_text}"
        if location.is_missing:
            note = "is missing" if actual.get(key) is None else f"is missing, and defaults to {actual_text}"
        cause = Cause.from_location(location, Component.SPECIAL_TOKENS if is_role(key) else None, note=note)
        fix: AutomaticFix = (
            CopyComponent(Component.SPECIAL_TOKENS, cause) if is_role(key) else CopySetting(key)
        )
        yield context.create_finding(
            RULE.code,
            severity,
            f"{subject.source.label} has a different {key} than {reference_name}",
            expected=expected_text,
            actual=actual_text,
            cause=cause,
            affects=affects,
            fixes=() if severity == "note" else (fix,),
        )


def _get_impact(subject: Subject, key: str, expected: object, actual: object) -> tuple[Severity, str]:
    spec = subject.declared_spec
    if is_role(key):
        return "warning", f"every program that reads {key}"
    severity, affects = _IMPACTS.get(key, ("warning", "a tokenizer class or a program that reads it"))
    # Each of these makes transformers follow tokenizer.json.
    file_values = {
        CLASS_KEY: GENERIC_CLASS_NAME,
        CLEAN_UP_KEY: False,
        "add_prefix_space": get_pipeline_prefix_space(spec),
    }
    if key in file_values and actual == file_values[key]:
        return "note", affects
    if key == INPUT_NAMES_KEY and isinstance(expected, list) and isinstance(actual, list):
        lost_names = [name for name in expected if name not in actual]
        has_segments = any(piece.type_id for piece in get_pair_template(spec)) and bool(spec.suffix)
        if any(name != TYPE_IDS or has_segments for name in lost_names):
            return "error", f"every call, which omits {', '.join(map(str, lost_names))}"
    return severity, affects


def _format_value(key: str, value: object) -> str:
    if value is None:
        return "unlimited" if key == "model_max_length" else "none"
    if key == CLASS_KEY:
        return GENERIC_CLASS if value == GENERIC_CLASS_NAME else f"{value}Tokenizer"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


RULE = Rule(code="settings", documentation=_DOCUMENTATION, check_subject=check_subject, check_lock=check_lock)
