"""The rule `model-input`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding, Severity
from sametok.checking.fixes import CopySetting, UseGenericClass
from sametok.checking.pairs import (
    INPUT_NAMES_KEY,
    PAIR_IMPACT,
    PAIR_INPUT,
    PAIR_TEXTS,
    TYPE_IDS,
    fill_pair_template,
    is_setting_specified,
    needs_type_ids,
)
from sametok.checking.rules.protocol import Rule
from sametok.checking.setting_values import locate_setting
from sametok.checking.subject import Subject
from sametok.core.cause import Cause, CauseKind
from sametok.core.spec import Component
from sametok.formats.huggingface.effective_settings import get_effective_settings, normalize_max_length
from sametok.runtimes import SupportsPairs, SupportsSettings

_DOCUMENTATION = """
A runtime builds a different model input than the files specify, from the same token ids.

This covers the special tokens and `token_type_ids` of a text pair, the inputs that are returned, the padding,
the attention mask, the truncated side and `model_max_length`. The expected values come from the files, and
from the defaults of the model's class in transformers 4. A different default for padding is a warning,
because the padding is masked.

**Why is this bad?** A model that gets no `token_type_ids` reads both texts of a pair as the first one, and
scores worse without any error.

**Example.** No file declares `model_input_names`. The class returns `token_type_ids` in transformers 4, and
omits them in transformers 5.

**Fix.** `sametok fix` writes the setting to `tokenizer_config.json`, so that no release's default applies.
"""

_SHORT_TEXT = "a"
_LONG_TEXT = "a b c d e f"
_TRUNCATED_TOKEN_COUNT = 2
_MASK = "attention_mask"

type _Inputs = Mapping[str, list[int]]  # the model's arguments for one text or pair


@dataclass(frozen=True)
class _Mismatch:
    """A part of the model input that is not as the files specify."""

    action: str  # completes a sentence that starts with the runtime's name
    severity: Severity
    affects: str
    expected: list[int] | str
    actual: list[int] | str
    input: str | None = None
    setting: str | None = None  # the key of tokenizer_config.json that the runtime does not follow


def check_subject(context: RuleContext) -> Iterator[Finding]:
    subject = context.subject
    mismatches = list(_find_mismatches(subject))
    if mismatches and context.reference.runtime:  # the model was trained with that release's inputs
        trained_mismatches = list(_find_mismatches(context.reference))
        mismatches = [mismatch for mismatch in mismatches if mismatch not in trained_mismatches]
    for mismatch in mismatches:
        fix = CopySetting(mismatch.setting) if mismatch.setting else UseGenericClass()
        has_class = isinstance(subject.session, SupportsSettings)
        yield context.create_finding(
            RULE.code,
            mismatch.severity,
            f"{context.subject_name} {mismatch.action}",
            input=mismatch.input,
            expected=mismatch.expected,
            actual=mismatch.actual,
            cause=_find_cause(subject, mismatch.setting),
            affects=mismatch.affects,
            fixes=[fix] if has_class and mismatch.severity != "note" else [],
        )


def _find_mismatches(subject: Subject) -> Iterator[_Mismatch]:
    """Yield the mismatches of a runtime. They are relative to its own ids, which other rules compare."""
    session = subject.session
    if not isinstance(session, SupportsPairs):
        return
    pair_inputs = session.encode_pair(*PAIR_TEXTS)
    yield from _compare_pair(subject, pair_inputs)
    if isinstance(session, SupportsSettings):
        yield from _compare_input_names(subject, pair_inputs)
        yield from _compare_padding(subject, session)
        yield from _compare_truncation(subject, session)


def _compare_pair(subject: Subject, inputs: _Inputs) -> Iterator[_Mismatch]:
    spec = subject.declared_spec
    first_ids, second_ids = subject.session.encode(PAIR_TEXTS)
    if subject.encode_text(PAIR_TEXTS[0], add_special_tokens=True) != [
        *spec.prefix,
        *first_ids,
        *spec.suffix,
    ]:
        return  # `start-end-tokens` or `saved-truncation` reports this
    if not (spec.pair or subject.format.defines_post_processing):
        return  # the files have no template for pairs
    expected_ids, type_ids = fill_pair_template(spec, first_ids, second_ids)
    if inputs["input_ids"] != expected_ids:
        action = "adds different special tokens to a pair of texts"
        severity: Severity = "error" if spec.suffix else "note"  # only encoders, which have one, take pairs
        yield _Mismatch(action, severity, PAIR_IMPACT, expected_ids, inputs["input_ids"], PAIR_INPUT)
    elif inputs.get(TYPE_IDS, type_ids) != type_ids and needs_type_ids(subject):
        action = f"gives a pair of texts different {TYPE_IDS}"
        yield _Mismatch(action, "error", PAIR_IMPACT, str(type_ids), str(inputs[TYPE_IDS]), PAIR_INPUT)


def _compare_input_names(subject: Subject, inputs: _Inputs) -> Iterator[_Mismatch]:
    spec = subject.declared_spec
    names = get_effective_settings(spec)[INPUT_NAMES_KEY]
    if not isinstance(names, list):
        return
    is_specified = is_setting_specified(spec, INPUT_NAMES_KEY)
    severity: Severity = "error"
    if TYPE_IDS not in inputs and needs_type_ids(subject):
        action, affects = f"returns no {TYPE_IDS}", "every pair of texts, which the model reads as one text"
    elif is_specified and _MASK in names and _MASK not in inputs:
        action, affects = f"returns no {_MASK}", "every padded batch"
    elif is_specified and TYPE_IDS in inputs and TYPE_IDS not in names:
        action, affects = f"returns {TYPE_IDS}, which the model does not take", "every call of the model"
        severity = "warning"
    else:
        return
    expected, actual = ", ".join(map(str, names)), ", ".join(inputs)
    yield _Mismatch(action, severity, affects, expected, actual, PAIR_INPUT, INPUT_NAMES_KEY)


def _compare_padding(subject: Subject, session: SupportsSettings) -> Iterator[_Mismatch]:
    spec = subject.declared_spec
    pad_id = (
        spec.get_token_id(spec.special_tokens["pad_token"]) if "pad_token" in spec.special_tokens else None
    )
    ids, long_ids = subject.session.encode([_SHORT_TEXT, _LONG_TEXT], add_special_tokens=True)
    if pad_id is None or not 0 < len(ids) < len(long_ids) or set(ids) == {pad_id}:
        return
    batch = session.encode_padded([_SHORT_TEXT, _LONG_TEXT])
    padding, actual = [pad_id] * (len(long_ids) - len(ids)), batch["input_ids"][0]
    side = get_effective_settings(spec)["padding_side"]
    masks = {"left": [0] * len(padding) + [1] * len(ids), "right": [1] * len(ids) + [0] * len(padding)}
    rows = {"left": padding + ids, "right": ids + padding}
    expected = rows["left" if side == "left" else "right"]
    actual_side = next((row_side for row_side, row in rows.items() if row == actual), None)
    mismatch = _Mismatch("pads with a different token", "warning", "every padded batch", expected, actual)
    mismatch = replace(mismatch, input=_SHORT_TEXT)
    if actual_side is None:
        yield mismatch
    elif actual_side != side and is_setting_specified(spec, "padding_side"):
        severity: Severity = "error" if spec.settings.get("padding_side") else "warning"
        yield replace(
            mismatch, action=f"pads on the {actual_side}", severity=severity, setting="padding_side"
        )
    elif _MASK in batch and batch[_MASK][0] != masks[actual_side]:
        expected_mask, actual_mask = str(masks[actual_side]), str(batch[_MASK][0])
        action = f"returns an {_MASK} that does not match the padding"
        yield replace(mismatch, action=action, severity="error", expected=expected_mask, actual=actual_mask)


def _compare_truncation(subject: Subject, session: SupportsSettings) -> Iterator[_Mismatch]:
    settings = get_effective_settings(subject.declared_spec)
    expected_limit, limit = settings["model_max_length"], normalize_max_length(session.get_max_length())
    if expected_limit is not None and limit != expected_limit:
        action, affects = "has a different model_max_length", "long texts that are truncated"
        yield _Mismatch(action, "error", affects, str(expected_limit), str(limit), setting="model_max_length")
    ids, side = subject.encode_text(_LONG_TEXT), settings["truncation_side"]
    expected = ids[-_TRUNCATED_TOKEN_COUNT:] if side == "left" else ids[:_TRUNCATED_TOKEN_COUNT]
    if (actual := session.encode_truncated(_LONG_TEXT, _TRUNCATED_TOKEN_COUNT)) != expected:
        action, affects = f"does not truncate on the {side}", "every truncated text"
        yield _Mismatch(action, "error", affects, expected, actual, _LONG_TEXT, "truncation_side")


def _find_cause(subject: Subject, setting: str | None) -> Cause:
    if setting is None:
        note = "is not followed by this runtime"
        return subject.capabilities.class_selector or Cause.from_spec(
            subject.declared_spec, Component.SUFFIX, note, CauseKind.IGNORED_BY_RUNTIME
        )
    location = locate_setting(subject, setting)
    if location.is_missing:
        return Cause.from_location(location, note="is missing, so the default of this release applies")
    return Cause.from_location(location, note="is ignored by this runtime", kind=CauseKind.IGNORED_BY_RUNTIME)


RULE = Rule(code="model-input", documentation=_DOCUMENTATION, check_subject=check_subject)
