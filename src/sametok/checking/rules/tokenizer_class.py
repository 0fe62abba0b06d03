"""The rule `tokenizer-class`."""

from collections.abc import Iterator

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause, CauseKind

_DOCUMENTATION = """
`tokenizer_class` names a class that a transformers release does not have.

**Why is this bad?** transformers 4 fails to load the tokenizer, which is reported as `load-failure` if such
a release is checked. transformers 5 silently builds a different class.

**Example.** transformers 5 saves `tokenizer_class: TokenizersBackend`, which no release of transformers 4
has.

**Fix.** `sametok fix` writes `PreTrainedTokenizerFast`, which every release has.
"""

_CLASSES_NEW_IN_VERSION_5 = (
    "TokenizersBackend",
    "SentencePieceBackend",
    "PythonBackend",
    "MistralCommonBackend",
)


def check_files(context: RuleContext) -> Iterator[Finding]:
    source, class_name = context.subject.source, context.subject.declared_spec.settings.get("tokenizer_class")
    if class_name in _CLASSES_NEW_IN_VERSION_5 and source.directory:
        file = source.get_display_name(source.directory / "tokenizer_config.json")
        yield context.create_finding(
            RULE.code,
            "warning",
            f"transformers 4 has no class {class_name}",
            cause=Cause(file, "tokenizer_class", f"is {class_name}", CauseKind.UNKNOWN_CLASS),
            affects="every use of transformers 4; reproduce it with --runtime transformers==4.57.6",
        )


def check_subject(context: RuleContext) -> Iterator[Finding]:
    subject, cause = context.subject, context.subject.capabilities.class_selector
    if cause and cause.kind is CauseKind.UNKNOWN_CLASS:
        yield context.create_finding(
            RULE.code,
            "warning",
            f"{context.subject_name} does not have the tokenizer's class, and builds a different one",
            expected=str(subject.declared_spec.settings.get("tokenizer_class")),
            actual=subject.effective_spec.settings.get("tokenizer_class"),
            cause=cause,
            affects="any behaviour that is specific to the class; transformers 4 fails to load it",
        )


RULE = Rule(
    code="tokenizer-class", documentation=_DOCUMENTATION, check_files=check_files, check_subject=check_subject
)
