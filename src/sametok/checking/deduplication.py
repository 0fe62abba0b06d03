"""Reduce findings to one for each cause, however many inputs, components and subjects show it."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from sametok.checking.findings import Finding, VersionRange
from sametok.checking.rules import corpus
from sametok.checking.subject import Subject
from sametok.runtimes import RuntimeId

_SEVERITIES = ("error", "warning", "note")


def deduplicate_findings(
    comparison_findings: Iterable[Finding],
    file_findings: Iterable[Finding] = (),
    runtime_subjects: Sequence[Subject] = (),
    is_included: Callable[[Finding], bool] = lambda finding: True,
    sources_by_subject: Mapping[str, str] = {},
) -> tuple[Finding, ...]:
    """Return the most severe finding of each cause, ordered by severity.

    Args:
        comparison_findings: Findings from comparisons with the reference.
        file_findings: Findings on a source alone. One is dropped if a comparison of that source
            shows the same cause at the same or a higher severity.
        runtime_subjects: The subjects that run in a runtime, so that labels can be abbreviated.
        is_included: Applied after each cause has one finding, and before subjects are combined.
        sources_by_subject: The label of each subject's source. An unlisted subject is its own source.
    """
    by_cause: dict[Hashable, Finding] = {}
    for finding in sorted(comparison_findings, key=_get_rank):
        by_cause.setdefault((finding.subject, _get_cause_key(finding)), finding)

    def get_source_cause(finding: Finding) -> Hashable:
        return sources_by_subject.get(finding.subject, finding.subject), _get_cause_key(finding)

    best_ranks = {get_source_cause(finding): _get_rank(finding) for finding in reversed(by_cause.values())}
    remaining_file_findings = (
        finding
        for finding in file_findings
        if finding.severity == "note"
        or _get_rank(finding) < best_ranks.get(get_source_cause(finding), len(_SEVERITIES))
    )
    by_behaviour: dict[Hashable, list[Finding]] = {}
    for finding in sorted(filter(is_included, [*by_cause.values(), *remaining_file_findings]), key=_get_rank):
        by_behaviour.setdefault(_get_behaviour_key(finding), []).append(finding)
    return tuple(_combine_subjects(group, runtime_subjects) for group in by_behaviour.values())


def group_version_ranges(
    source_label: str, findings_by_release: Sequence[tuple[RuntimeId, Sequence[Finding]]]
) -> Iterator[VersionRange]:
    """Yield each run of consecutive releases that have the same findings. The input is oldest first."""
    releases = ((runtime_id, deduplicate_findings(findings)) for runtime_id, findings in findings_by_release)
    for _, group in groupby(releases, key=lambda release: set(map(_get_behaviour_key, release[1]))):
        runtime_ids, findings = zip(*group, strict=True)
        labels = tuple(runtime_id.label for runtime_id in runtime_ids)
        rule_codes = tuple(dict.fromkeys(finding.rule for finding in findings[0]))
        yield VersionRange(source_label, labels, rule_codes, runtime_ids[-1].version)


def _get_rank(finding: Finding) -> int:
    return _SEVERITIES.index(finding.severity)


def _get_cause_key(finding: Finding) -> Hashable:
    # A corpus finding adds the share of the corpus that changes, even if its cause is already reported.
    if finding.cause is None or finding.rule == corpus.RULE.code:
        # Without a cause or an input, only the message tells two defects apart.
        return finding.rule, finding.message if finding.input is None else finding.input
    return finding.cause.file, finding.cause.field


def _get_behaviour_key(finding: Finding) -> Hashable:
    return finding.rule, finding.severity, _get_cause_key(finding), finding.input, str(finding.actual)


def _combine_subjects(findings: Sequence[Finding], runtime_subjects: Sequence[Subject]) -> Finding:
    """Return one finding for all subjects, labelled like "model in transformers 5.5.3, 5.6.2"."""
    labels = tuple(dict.fromkeys(finding.subject for finding in findings))
    runtimes = {
        subject.label: (subject.source.label, subject.runtime.id)
        for subject in runtime_subjects
        if subject.runtime
    }

    def get_group_key(label: str) -> Hashable:
        if label not in runtimes:
            return None
        source_label, runtime_id = runtimes[label]
        return source_label, runtime_id.program, runtime_id.url

    groups = []
    for _, group in groupby(labels, key=get_group_key):
        first, *rest = group
        abbreviated = (runtimes[label][1].version if label in runtimes else label for label in rest)
        groups.append(", ".join([first, *abbreviated]))
    return replace(findings[0], subject="; ".join(groups), subjects=labels)
