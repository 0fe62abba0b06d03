"""Assign a severity, an impact and fixes to the differences that the fuzzers find."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace

from sametok.checking.context import RuleContext
from sametok.checking.file_disagreements import (
    convert_to_disagreement,
    convert_to_follower,
    is_file_disagreement,
)
from sametok.checking.findings import Finding, Severity
from sametok.checking.fixes import (
    CLASS_SELECTOR_FIELDS,
    AutomaticFix,
    ClearSetting,
    CopyComponent,
    CopyPipeline,
    Fix,
    ManualFix,
    Setting,
    UseGenericClass,
    derive_fixes,
    mark_speculative,
)
from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.fuzzing.difference import Difference, Divergence
from sametok.checking.impact import SampleImpact
from sametok.checking.plain_text import is_plain_text
from sametok.checking.subject import collapses_whitespace
from sametok.checking.tokens import find_fine_tuned_tokens, is_used_in_prompts
from sametok.core.cause import CauseKind
from sametok.core.samples import load_samples
from sametok.core.spec import Component
from sametok.formats.huggingface.classes import get_tokenizer_class

_MAX_LISTED_SAMPLE_COUNT = 6
_NEARLY_ALL_SAMPLES_FRACTION = 0.9
_NOTABLE_TOKEN_COUNT_RATIO = 1.1  # a sample that grows by more is shown with its token counts
_DECODE_ADVICE = "decode the ids with sametok.load"
_SEND_IDS_ADVICE = "encode with sametok.load, and send ids"
# Both results are a valid reading of the same file, so neither side has anything to correct.
_ENGINE_DEPENDENT_KINDS = (Divergence.SCORE_TIES, Divergence.CHARACTER_MAP)
_CLEARABLE_SETTINGS = {
    Divergence.CLEAN_UP: Setting.CLEAN_UP_TOKENIZATION_SPACES,
    Divergence.SAVED_TRUNCATION: Setting.TRUNCATION_AND_PADDING,
}


def create_difference_finding(
    context: RuleContext,
    rule: str,
    message: str,
    difference: Difference,
    find_workaround: Callable[[], str | None],
) -> Finding:
    """Return the finding for `difference`. `find_workaround` returns advice if the format has no fix."""
    if difference.is_decoding:
        shown, (severity, affects) = difference, _rate_decoding(context, difference)
    else:
        shown, severity, affects = _rate_encoding(context, difference)
    fixes = _select_fixes(context, shown, severity, find_workaround)
    if severity == "warning" and not fixes:  # a warning tells the user what to do
        severity = "note"
    finding = context.create_finding(
        rule,
        severity,
        message,
        input=shown.input,
        add_special_tokens=None if difference.is_decoding else False,
        expected=shown.expected,
        actual=shown.actual,
        cause=difference.cause,
        affects=affects,
        effects=difference.effects,
        fixes=fixes,
    )
    if difference.followed_file:
        return convert_to_follower(context, finding, difference.followed_file)
    return convert_to_disagreement(context, finding) if is_file_disagreement(context) else finding


def describe_impact(effects: Sequence[SampleImpact], text: str = "") -> str:
    """Return the `affects` text for the built-in samples that change, or else for the changed `text`."""
    if not effects and is_plain_text(text):
        return "plain text such as this input, although none of the built-in samples"
    if not effects:
        return "unusual input only: none of the built-in samples"
    sample_count = len(load_samples())
    if len(effects) >= sample_count * _NEARLY_ALL_SAMPLES_FRACTION:
        return "every text" if len(effects) >= sample_count else "nearly every text"
    ranked = sorted(effects, key=lambda effect: -effect.changed_tokens / max(effect.expected_tokens, 1))
    worst, names = ranked[0], [effect.sample for effect in ranked]
    if worst.actual_tokens > worst.expected_tokens * _NOTABLE_TOKEN_COUNT_RATIO:
        names[0] += f" ({worst.expected_tokens:,} tokens become {worst.actual_tokens:,})"
    return format_sample_names(names)


def format_sample_names(names: Sequence[str]) -> str:
    """Return the first few of `names`, followed by the count of the rest."""
    listed, rest = names[:_MAX_LISTED_SAMPLE_COUNT], names[_MAX_LISTED_SAMPLE_COUNT:]
    return ", ".join(listed) + (f" and {len(rest)} more" if rest else "")


def is_nfc_difference(difference: Difference) -> bool:
    """Return whether one side applies NFC normalization to the input and the other does not."""
    return "NFC" in difference.changed_steps and not unicodedata.is_normalized("NFC", difference.input)


def _rate_decoding(context: RuleContext, difference: Difference) -> tuple[Severity, str]:
    """Return the severity of `difference`, and which inputs it affects."""
    affects = describe_impact(difference.effects, str(difference.expected))
    is_spacing_only = str(difference.expected).replace(" ", "") == str(difference.actual).replace(" ", "")
    if is_spacing_only and collapses_whitespace(context.reference):  # the ids do not record the spacing
        return "note", affects
    return "error" if difference.effects or is_plain_text(str(difference.expected)) else "warning", affects


def _rate_encoding(context: RuleContext, difference: Difference) -> tuple[Difference, Severity, str]:
    """Return the difference to show, its severity, and which inputs it affects."""
    affects = describe_impact(difference.effects, difference.input)
    if (
        difference.kind is Divergence.SPECIAL_TOKENS_AS_TEXT
        and not context.reference.format.parses_special_tokens
    ):
        return difference, "note", "only text that contains a special token, which this format never parses"
    if difference.effects:
        return difference, "warning" if difference.kind is Divergence.SCORE_TIES else "error", affects
    if lost := _find_lost_tokens(context, difference):
        return lost[0], "error", f"{len(lost):,} added {'token' if len(lost) == 1 else 'tokens'}"
    if is_plain_text(difference.input) and not difference.ignores_plain_text:
        return difference, "error", affects
    if difference.kind is Component.NORMALIZER and is_nfc_difference(difference):
        affects = "text that is not in NFC, which includes much published Hindi, Bengali and Vietnamese"
    return difference, "warning", affects


def _find_lost_tokens(context: RuleContext, difference: Difference) -> list[Difference]:
    """Return `difference` once for each added token whose text no longer gives its id, shortest first."""
    reference, subject = context.reference, context.subject
    tokens = [token for token in difference.tokens if is_used_in_prompts(reference.declared_spec, token)]
    if not tokens or subject.capabilities.is_remote:
        return []
    tokens.sort(key=lambda token: (len(token.content), token.content))
    texts = [token.content for token in tokens]
    expected_batch, actual_batch = (
        CrashIsolator(side.session.encode)(texts) for side in (reference, subject)
    )
    return [
        replace(difference, input=token.content, expected=expected, actual=actual)
        for token, expected, actual in zip(tokens, expected_batch, actual_batch, strict=True)
        if expected and actual is not None and token.id in expected and token.id not in actual
    ]


def _select_fixes(
    context: RuleContext,
    difference: Difference,
    severity: Severity,
    find_workaround: Callable[[], str | None],
) -> Sequence[Fix]:
    if difference.cause is None:
        if severity == "error":
            return [CopyPipeline(is_speculative=True)]
        if difference.is_decoding:
            return [CopyComponent(Component.VOCABULARY, is_speculative=True), ManualFix(_DECODE_ADVICE)]
        return [ManualFix(_SEND_IDS_ADVICE)]
    if difference.kind in _ENGINE_DEPENDENT_KINDS:
        return [ManualFix(_SEND_IDS_ADVICE)] if difference.effects or severity == "error" else []
    if difference.kind is Divergence.MISSING_BYTES:
        return [ManualFix(_SEND_IDS_ADVICE)]
    if difference.is_decoding and difference.cause.kind is CauseKind.RUNTIME_LIMITATION:
        return _select_decoding_limitation_fixes(context, severity)
    if difference.kind is Divergence.UNICODE_TABLES:
        return [ManualFix("upgrade the runtime, or send it ids")]
    edits = _select_edits(difference, severity)
    if difference.concerns_added_tokens and not context.reference.format.matches_added_tokens:
        return mark_speculative(edits)
    if is_file_disagreement(context):
        return edits
    advice = find_workaround() or _find_advice(context, difference)
    return [*edits, ManualFix(advice)] if advice else edits


def _select_decoding_limitation_fixes(context: RuleContext, severity: Severity) -> list[Fix]:
    """A tokenizer class with logic of its own omits tokens on purpose, such as timestamps."""
    is_deliberate = get_tokenizer_class(context.subject.declared_spec.settings).irreplaceable_reason
    if severity == "note" or (severity == "warning" and is_deliberate):
        return []
    return [*mark_speculative([UseGenericClass()]), ManualFix(_DECODE_ADVICE)]


def _select_edits(difference: Difference, severity: Severity) -> list[AutomaticFix]:
    if isinstance(difference.kind, Divergence) and difference.kind in _CLEARABLE_SETTINGS:
        return [ClearSetting(_CLEARABLE_SETTINGS[difference.kind])]
    # A runtime that alters the pipeline without exposing it may still load the generic class unchanged.
    edits = list(derive_fixes(difference.cause)) or [UseGenericClass()]
    edits += (fix for cause in difference.joint_causes for fix in derive_fixes(cause))
    if severity == "error" and CopyComponent(Component.VOCABULARY, difference.cause) in edits:
        # If both the tokens and the merges differ, the cause names only the tokens.
        edits.append(CopyComponent(Component.MERGES, difference.cause))
    return edits


def _find_advice(context: RuleContext, difference: Difference) -> str | None:
    """Return what the user must do if `sametok fix` is not the remedy."""
    subject, field = context.subject, difference.cause and difference.cause.field
    settings = subject.declared_spec.settings
    if field == "model_type" and settings.get("tokenizer_class"):
        return context.format_convert_advice()  # config.json overrides the class, and is never edited
    if field in CLASS_SELECTOR_FIELDS and (reason := get_tokenizer_class(settings).irreplaceable_reason):
        return reason
    if difference.concerns_added_tokens and _uses_fine_tuned_token(context, difference):
        return (
            "if a fine-tune added this token, use its tokenizer as the reference; otherwise remove the token"
        )
    if subject.capabilities.is_remote:
        return "run sametok check on the files that the server loaded, to find the field"
    return None


def _uses_fine_tuned_token(context: RuleContext, difference: Difference) -> bool:
    """`fix` never removes such a token, since the model may have been trained on it."""
    if context.is_same_source:
        return False
    tokens = find_fine_tuned_tokens(context.subject.declared_spec, context.reference.declared_spec)
    return not set(tokens.values()).isdisjoint(difference.actual)
