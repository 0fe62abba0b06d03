"""The rule `corpus`."""

__lazy_modules__ = ["sametok.checking.fuzzing.encode"]

from sametok.checking.context import Evidence, RuleContext
from sametok.checking.findings import Finding
from sametok.checking.fuzzing.encode import explain_text
from sametok.checking.impact import CorpusImpact
from sametok.checking.rules.protocol import Rule

_DOCUMENTATION = """
Documents given with `--corpus` get different ids than in the reference.

**Why is this bad?** This is the text that the model will receive, so any difference in it is an error,
however rare it is elsewhere.

**Example.** A missing NFC step is only a warning on the built-in samples, but it changes most documents of
a Vietnamese corpus that was typed with combining marks.

**Fix.** Fix the other findings on the same subject, which name the cause, and check again.
"""


def create_finding(context: RuleContext, impact: CorpusImpact, example: str) -> Finding:
    """Return the finding for a corpus of which `example` is the shortest chunk that changes."""
    evidence, cause = Evidence(input=example, add_special_tokens=False), None
    if difference := explain_text(context.reference, context.subject, example):
        evidence.update(
            {"input": difference.input, "expected": difference.expected, "actual": difference.actual}
        )
        cause = difference.cause
    message = f"{context.subject_name} gives different ids on your corpus"
    return context.create_finding(
        RULE.code, "error", message, cause=cause, affects=str(impact), fixes=(), **evidence
    )


RULE = Rule(code="corpus", documentation=_DOCUMENTATION)
