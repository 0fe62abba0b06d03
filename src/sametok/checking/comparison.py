"""Compare one subject with the reference: prove equivalence or fuzz, and then run the rules on the pair."""

from sametok.checking import rules
from sametok.checking.context import RuleContext
from sametok.checking.findings import Comparison, Finding
from sametok.checking.fuzzing.decode import compare_decoding
from sametok.checking.fuzzing.encode import ProgressCallback, compare_encoding
from sametok.checking.fuzzing.equivalence import find_identical_components, is_proved_equivalent
from sametok.checking.rules import runtime_failure
from sametok.checking.setting_values import STOP_IDS_KEY, list_setting_values
from sametok.checking.subject import Subject
from sametok.checking.verdicts import Coverage


def compare_subjects(reference: Subject, subject: Subject) -> list[Finding]:
    """Return every finding from comparing `subject` with `reference`, without deduplication."""
    return compare_with_reference(RuleContext(reference, subject), lambda step: None)[1]


def compare_with_reference(
    context: RuleContext, progress: ProgressCallback
) -> tuple[Comparison, list[Finding]]:
    """Return the verdict on `context.subject`, and its findings."""
    reference, subject = context.reference, context.subject
    identical: tuple[str, ...] = ()
    if subject.runtime is None or subject.capabilities.effective_spec is not None:
        identical = find_identical_components(reference.effective_spec, subject.effective_spec)
    findings: list[Finding] = []
    notes = subject.capabilities.not_checked
    coverage = Coverage(
        context.compares_files
        and is_proved_equivalent(reference.declared_spec, subject.declared_spec, identical)
    )
    if not coverage.is_pipeline_proved:
        encoding = compare_encoding(reference, subject, progress)
        progress("decoding")
        decoding = compare_decoding(reference, subject)
        for difference in encoding.differences + decoding.differences:
            findings.append(rules.classify_difference(context, difference))
        for side, failure in encoding.failures + decoding.failures:
            findings.append(runtime_failure.create_finding(context, side, failure))
        if encoding.failures or decoding.failures:
            coverage.unchecked.append("the probes in calls that failed")
        for step, result in (("encoding", encoding), ("decoding", decoding)):
            coverage.probe_count += result.probe_count
            if not result.probe_count:
                coverage.unchecked.append(f"{step}, for which no probe gave a result on both sides")
        notes += encoding.notes + decoding.notes
    progress("rules")
    findings += rules.run_subject_rules(context, coverage.unchecked)
    if subject.represents_files and not context.is_same_source:
        _compare_declared_values(reference, subject, coverage)
    verdict, verdict_notes = coverage.decide_verdict(findings)
    comparison = context.create_comparison(
        verdict,
        probe_count=coverage.probe_count,
        identical_components=identical,
        notes=tuple(dict.fromkeys(notes + verdict_notes)),
    )
    return comparison, findings


def has_same_tokenizer(first: Subject, second: Subject) -> bool:
    """Return whether the files of `first` and `second` are identical in everything that a check reads."""
    specs = first.declared_spec, second.declared_spec
    # A location's note has the file's own value, such as the name of a pre-tokenizer.
    first_fields, second_fields = (
        (
            spec.model_vocab_size,
            [(location.field, location.note, location.is_missing) for location in spec.locations.values()],
            [(declared.component, declared.value) for declared in spec.declared_values],
        )
        for spec in specs
    )
    coverage = Coverage(
        first_fields == second_fields and is_proved_equivalent(*specs, find_identical_components(*specs))
    )
    _compare_declared_values(first, second, coverage)
    return coverage.decide_verdict([])[0] == "proved"


def _compare_declared_values(reference: Subject, subject: Subject, coverage: Coverage) -> None:
    """Record in `coverage` the roles, settings, stop ids and templates that are not identical."""
    expected, actual = reference.declared_spec, subject.declared_spec
    coverage.compare_settings(list_setting_values(reference), expected.engine, subject)
    if set(expected.stop_ids) != set(actual.stop_ids) and STOP_IDS_KEY not in coverage.differing_fields:
        coverage.differing_fields.append(STOP_IDS_KEY)
    if expected.chat_templates != actual.chat_templates:
        coverage.differing_fields.append("chat_template")
    if actual.chat_templates and not expected.chat_templates:
        coverage.unchecked.append("the chat template, because the reference has none")
