"""Compare one subject with a lock, using the rules that a lock has data for."""

from collections.abc import Iterator
from dataclasses import replace

from sametok.checking import rules
from sametok.checking.context import RuleContext
from sametok.checking.findings import Comparison, Finding
from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.locks.file import Lock
from sametok.checking.locks.fingerprints import FINGERPRINTS, compare_fingerprints
from sametok.checking.rules import (
    chat_template,
    model_input,
    runtime_failure,
    settings,
    start_end_tokens,
    stop_tokens,
)
from sametok.checking.rules import lock as lock_rule
from sametok.checking.rules.protocol import Rule
from sametok.checking.verdicts import Coverage

_MAX_REMOTE_PROBE_COUNT = 100


def compare_with_lock(context: RuleContext, lock: Lock) -> tuple[Comparison, list[Finding]]:
    """Return the verdict on `context.subject`, and its findings."""
    subject = context.subject
    matches = compare_fingerprints(lock, subject)
    changed = [component for component, is_match in matches.items() if not is_match]
    probes = lock.probes
    if (max_length := subject.capabilities.max_input_length) is not None:
        probes = [probe for probe in probes if len(probe.text) <= max_length][:_MAX_REMOTE_PROBE_COUNT]
    encode = CrashIsolator(subject.session.encode)
    results = list(zip(probes, encode([probe.text for probe in probes]), strict=True))
    findings = [runtime_failure.create_finding(context, subject, encode.failure)] if encode.failure else []
    findings += lock_rule.check_probes(context, results, changed)
    coverage = Coverage(probe_count=sum(ids is not None for _, ids in results))
    incomplete_rules = coverage.unchecked
    findings += _run_rule(start_end_tokens.RULE, context, lock, incomplete_rules, is_indirect=False)
    # A runtime reads only some of the stop ids that a lock records.
    findings += _run_rule(stop_tokens.RULE, context, lock, incomplete_rules, subject.runtime is not None)
    if all(finding.severity != "error" for finding in findings):  # otherwise the chats would repeat it
        # A server sets template variables and adds tokens of its own.
        is_server = subject.runtime is not None and (
            subject.format.adds_bos_eos_to_chats or subject.capabilities.is_remote
        )
        findings += _run_rule(chat_template.RULE, context, lock, incomplete_rules, is_server)
    elif lock.chats:
        coverage.unchecked.append("the chats, which would repeat the errors")
    findings += lock_rule.check_fingerprints(context, changed)
    findings += settings.check_lock(context, lock)
    findings += rules.run_subject_rules(context, incomplete_rules, [model_input.RULE])

    compared_keys = {FINGERPRINTS[component].key for component in matches}
    coverage.is_pipeline_proved = subject.runtime is None and compared_keys == lock.fingerprints.keys()
    if missing_count := len(lock.probes) - coverage.probe_count:
        coverage.unchecked.append(f"{missing_count:,} of the lock's {len(lock.probes):,} probes")
    if subject.runtime is None and lock.settings is not None:
        coverage.compare_settings(lock.settings, lock.engine, subject)
    verdict, verdict_notes = coverage.decide_verdict(findings)

    uncompared = [
        entry.label
        for entry in FINGERPRINTS.values()
        if entry.key in lock.fingerprints.keys() - compared_keys
    ]
    notes = [f"no fingerprint to compare for: {', '.join(uncompared)}"] if uncompared else []
    notes += (*subject.capabilities.not_checked, *verdict_notes)
    if subject.runtime is None and lock.settings is None:  # `proved` then covers what the lock records
        notes.append("not checked: special-token roles and settings; write a new lock to record them")
    identical = tuple(FINGERPRINTS[component].label for component, is_match in matches.items() if is_match)
    comparison = context.create_comparison(
        verdict, probe_count=coverage.probe_count, identical_components=identical, notes=tuple(notes)
    )
    return comparison, findings


def _run_rule(
    rule: Rule, context: RuleContext, lock: Lock, incomplete_rules: list[str], is_indirect: bool
) -> Iterator[Finding]:
    """Run `rule` against `lock`.

    If `is_indirect`, the runtime is compared with its own files, provided that those match the lock. The
    rule's allowances for what a runtime does on purpose need the files.
    """
    assert rule.check_lock is not None
    if not is_indirect:
        yield from rule.check_lock(context, lock)
        return
    native = context.subject.to_native()
    if not any(rule.check_lock(replace(context, subject=native), lock)):
        yield from rules.run_subject_rules(replace(context, reference=native), incomplete_rules, [rule])
