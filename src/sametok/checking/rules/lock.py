"""The rule `lock`."""

from collections.abc import Iterator, Sequence

from sametok.checking.context import RuleContext
from sametok.checking.differences import describe_impact
from sametok.checking.findings import Finding
from sametok.checking.impact import measure_impact
from sametok.checking.locks.file import LockedProbe
from sametok.checking.locks.fingerprints import FINGERPRINTS, FORMAT_INDEPENDENT_COMPONENTS
from sametok.checking.plain_text import is_plain_text
from sametok.checking.rules.protocol import Rule
from sametok.core.cause import Cause
from sametok.core.shrink import get_input_complexity
from sametok.core.spec import Component

_DOCUMENTATION = """
The ids of a probe, or the fingerprint of a component, differ from those that a lock file records.

**Why is this bad?** The tokenizer has changed since the lock was written, even if no probe shows it. The
finding names the component.

**Example.** One merge of 150,000 was dropped when the tokenizer was saved again.

**Fix.** Restore the file. If the change is intended, write a new lock with `sametok lock`.
"""

_ENCODING_COMPONENTS = (
    Component.VOCABULARY,
    Component.MERGES,
    Component.SCORES,
    Component.MODEL_OPTIONS,
    Component.NORMALIZER,
    Component.PRE_TOKENIZER,
    Component.ADDED_TOKENS,
)


def check_probes(
    context: RuleContext,
    results: Sequence[tuple[LockedProbe, list[int] | None]],
    changed: Sequence[Component],
) -> Iterator[Finding]:
    """Report the simplest probe whose ids have changed. `changed` has the differing fingerprints."""
    subject = context.subject
    differing = [(probe, ids) for probe, ids in results if ids is not None and ids != probe.ids]
    if not differing:
        return
    effects = tuple(
        measure_impact(probe.sample_name, probe.ids, ids) for probe, ids in differing if probe.sample_name
    )
    plain = [result for result in differing if not effects and is_plain_text(result[0].text)]
    probe, actual = min(plain or differing, key=lambda result: get_input_complexity(result[0].text))
    candidates = [component for component in changed if component in _ENCODING_COMPONENTS]
    cause = None
    if candidates and subject.runtime:
        cause = subject.capabilities.class_selector
    elif len(candidates) == 1:
        cause = Cause.from_spec(
            subject.declared_spec, candidates[0], "has changed, and no other component has"
        )
    is_typical = bool(effects or plain)
    yield context.create_finding(
        RULE.code,
        "error" if is_typical or (candidates and not subject.runtime) else "warning",
        f"{context.subject_name} gives different ids than the lock "
        f"on {len(differing):,} of {len(results):,} probes",
        input=probe.text,
        add_special_tokens=False,
        expected=probe.ids,
        actual=actual,
        cause=cause,
        affects=describe_impact(effects, probe.text),
        effects=effects,
        fixes=(),
        advice="use the files and the release that the lock records, or write a new lock",
    )


def check_fingerprints(context: RuleContext, changed: Sequence[Component]) -> Iterator[Finding]:
    """Report each of the `changed` components."""
    for component in changed:
        # A runtime may build an equivalent pipeline from other steps, so only its vocabulary must match.
        if context.subject.runtime and component not in FORMAT_INDEPENDENT_COMPONENTS:
            continue
        # The post-processor defines both the suffix and the pair template.
        located = Component.SUFFIX if component is Component.PAIR else component
        name = "pre-tokenizer" if component is Component.PRE_TOKENIZER else FINGERPRINTS[component].label
        yield context.create_finding(
            RULE.code,
            "error",
            f"the fingerprint of the {name} differs from the lock",
            cause=Cause.from_spec(context.subject.declared_spec, located, "has changed"),
            fixes=(),
            advice="restore it, or write a new lock",
        )


RULE = Rule(code="lock", documentation=_DOCUMENTATION)
