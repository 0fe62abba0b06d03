"""The rule `runtime-failure`."""

from sametok.checking.context import RuleContext
from sametok.checking.differences import describe_impact, format_sample_names
from sametok.checking.findings import Finding
from sametok.checking.fixes import ManualFix
from sametok.checking.fuzzing.crash_isolation import CallFailure
from sametok.checking.plain_text import is_plain_text
from sametok.checking.rules.protocol import Rule
from sametok.checking.subject import Subject
from sametok.core.samples import load_samples

_DOCUMENTATION = """
A runtime crashes, times out or raises an error on some input. The finding has the smallest such input that
was found.

It is an error if a built-in sample or a plain word causes it.

**Why is this bad?** Anyone who can send that text can stop the server.

**Example.** 30,000 repetitions of `a` overflow the stack of llama.cpp's regex engine.

**Fix.** Upgrade the runtime, limit the input length, or encode with sametok and send ids.
"""


def create_finding(context: RuleContext, side: Subject, failure: CallFailure) -> Finding:
    """Return the finding for a `failure` of `side`, which is the subject or the reference."""
    text = str(list(failure.input)) if isinstance(failure.input, tuple) else failure.input
    sample_names = [sample.name for sample in load_samples() if text and text in sample.text]
    name = context.subject_name if side.label == context.subject.label else "the reference"
    return Finding(
        RULE.code,
        "error" if sample_names or text is None or is_plain_text(text) else "warning",
        side.label,
        f"{name} {failure.message}",
        input=text,
        add_special_tokens=False if isinstance(failure.input, str) else None,
        affects=format_sample_names(sample_names) if sample_names else text and describe_impact((), text),
        fixes=(
            ManualFix("upgrade the runtime, reject such input, or encode with sametok.load and send ids"),
        ),
        subjects=(side.label,),
    )


RULE = Rule(code="runtime-failure", documentation=_DOCUMENTATION)
