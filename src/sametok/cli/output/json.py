"""JSON output for a `Report`. The keys are a public interface, so each is written explicitly."""

import json

from sametok.checking import Comparison, Finding, Report


def render_json(report: Report) -> str:
    """Return `report` as ASCII-only JSON, so that no input reaches a terminal as a control character."""
    document = {
        "reference": report.reference,
        "comparisons": list(map(_convert_comparison, report.comparisons)),
        "findings": list(map(_convert_finding, report.findings)),
        "not_run": report.not_run,
        "stretches": [
            {"source": versions.source, "runtimes": versions.runtimes, "rules": versions.rules}
            for versions in report.stretches
        ],
        "ignored": report.ignored,
        "ok": report.ok,
    }
    return json.dumps(document, indent=2)


def _convert_comparison(comparison: Comparison) -> dict[str, object]:
    corpus = comparison.corpus
    return {
        "subject": comparison.subject,
        "source": comparison.source,
        "runtime": comparison.runtime,
        "verdict": comparison.verdict,
        "probes": comparison.probes,
        "path": comparison.path,
        "identical_stages": comparison.identical_stages,
        "notes": comparison.notes,
        "corpus": corpus
        and {
            "documents": corpus.documents,
            "changed_documents": corpus.changed_documents,
            "tokens": corpus.tokens,
            "changed_tokens": corpus.changed_tokens,
        },
    }


def _convert_finding(finding: Finding) -> dict[str, object]:
    cause = finding.cause
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "subject": finding.subject,
        "message": finding.message,
        "input": finding.input,
        "add_special_tokens": finding.add_special_tokens,
        "expected": finding.expected,
        "actual": finding.actual,
        "expected_tokens": finding.expected_tokens,
        "actual_tokens": finding.actual_tokens,
        "cause": cause and {"file": cause.file, "field": cause.field, "note": cause.note},
        "affects": finding.affects,
        "effects": [
            {
                "sample": impact.sample,
                "expected_tokens": impact.expected_tokens,
                "actual_tokens": impact.actual_tokens,
                "changed_tokens": impact.changed_tokens,
            }
            for impact in finding.effects
        ],
        "fix": finding.fix,
        "subjects": finding.subjects,
    }
