"""The rule `load-failure`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sametok import engines
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.fixes import (
    CLASS_SELECTOR_FIELDS,
    AutomaticFix,
    CopyPipeline,
    Fix,
    ManualFix,
    RemoveByteOrderMark,
    UseGenericClass,
)
from sametok.checking.library import load_in_tokenizers
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause, CauseKind
from sametok.core.errors import SametokError, TokenizerFileError
from sametok.core.spec import Component, Model, Spec, Vocabulary
from sametok.runtimes import RuntimeCallError

_DOCUMENTATION = """
A runtime cannot load the model, because it does not support the format, the class or a setting.

**Why is this bad?** The model cannot be used in that runtime, even if its tokenizer files are correct.

**Example.** `rope_scaling` under an unknown `model_type` makes `AutoTokenizer` fail while it reads
`config.json`.

**Fix.** Change the field that the finding names. If it is in `config.json`, use `sametok.load`, or write the
tokenizer to a separate directory with `sametok convert`.
"""


def create_finding(context: RuleContext, error: RuntimeCallError) -> Finding:
    """Return the finding for a runtime that raised `error` while it loaded the subject."""
    message, fixes = f"{context.subject_name} {error}", _select_fixes(context, error.cause)
    return context.create_finding(
        RULE.code, "error", message, cause=error.cause, affects="every use", fixes=fixes
    )


def check_reference(context: RuleContext) -> Iterator[Finding]:
    """Report a file that `tokenizers` rejects. With nothing to compare, it would never be loaded."""
    spec = context.subject.declared_spec
    if spec.format != "tokenizer.json" or (cause := _find_invalid_field(spec)) is None:
        return
    try:
        load_in_tokenizers(context.subject)
    except TokenizerFileError as error:
        advice = "correct that field, or download the file again"
        yield context.create_finding(
            RULE.code, "error", error.reason, cause=cause, affects="every use", advice=advice
        )


def _select_fixes(context: RuleContext, cause: Cause | None) -> Sequence[Fix]:
    subject = context.subject
    if not subject.format.uses_config_files:
        return [CopyPipeline(is_speculative=cause is None or context.is_same_source)]
    if cause is None:
        return [ManualFix(context.format_convert_advice())]
    edits: list[AutomaticFix] = []
    if cause.kind is CauseKind.BYTE_ORDER_MARK:
        edits = [RemoveByteOrderMark()]
    elif cause.field in CLASS_SELECTOR_FIELDS or cause.file_name != "config.json":
        edits = [UseGenericClass()]
    if cause.file_name == "tokenizer_config.json":
        return edits
    if cause.file == subject.declared_spec.name:
        advice = (
            "use a release that supports this field, or save the tokenizer with the release that serves it"
        )
        return [*edits, ManualFix(advice)]
    return [*edits, ManualFix(context.format_convert_advice())]


def _find_invalid_field(spec: Spec) -> Cause | None:
    """Test each component on an empty model, which is much faster than loading the file."""
    empty = Spec(spec.name, spec.format, spec.engine, Model.from_vocabulary("BPE", {}, Vocabulary((), {})))
    for component in (Component.NORMALIZER, Component.PRE_TOKENIZER, Component.DECODER):
        try:
            engines.build_engine(replace(empty, **{component.value: getattr(spec, component)}))
        except SametokError:
            return Cause.from_spec(spec, component)
    ids, has_prefix = spec.model.vocabulary.ids, spec.model.options.get("continuing_subword_prefix")
    for left, right in spec.model.vocabulary.merges:
        if not (left in ids and right in ids and (has_prefix or left + right in ids)):
            note = (
                f"is invalid: model.merges has {left} {right}, but model.vocab lacks an operand or the result"
            )
            return Cause(spec.name, "format", note)
    return None


RULE = Rule(code="load-failure", documentation=_DOCUMENTATION, check_reference=check_reference)
