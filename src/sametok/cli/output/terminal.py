"""Terminal output for a `Report`: colored in a terminal, plain in a pipe."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from sametok.checking import Comparison, Finding, Report
from sametok.cli.output.text import format_count, format_input, format_version_range, quote_text
from sametok.core.escape import escape_text
from sametok.core.sequences import get_common_prefix_length

_SEVERITY_COLORS = {"error": "red", "warning": "yellow", "note": "cyan"}
_VERDICT_COLORS = {
    "proved": "green",
    "agrees": "green",
    "differs": "yellow",
    "failed": "red",
    "skipped": "dim",
}
_LABEL_WIDTH = 11
# These keep a tokenization and its ids on about one terminal line.
_MAX_TOKEN_COUNT = 12
_MAX_TOKEN_COLUMN_WIDTH = 48
_CONTEXT_TOKEN_COUNT = 2  # before the first difference of long tokenizations


def print_report(report: Report) -> None:
    """Print `report` to standard output."""
    print_lines(format_report(report))


def print_lines(lines: Iterable[Text]) -> None:
    """Print `lines` to standard output, without wrapping or automatic highlighting."""
    console = Console(soft_wrap=True, highlight=False)
    for line in lines:
        console.print(line)


def format_report(report: Report) -> Iterator[Text]:
    """Yield the lines of `report`: its findings, its comparisons and a summary."""
    for finding in report.findings:
        yield from format_finding(finding)
        yield Text()
    yield _format_heading("reference", report.reference)
    for comparison in report.comparisons:
        yield from _format_comparison(comparison)
    if not report.comparisons:
        yield Text("  Nothing was compared with the reference. Pass a second source or --runtime.")
    yield from _format_version_ranges(report)
    yield Text(escape_text(_format_summary(report)), "bold")


def format_finding(finding: Finding, *, include_fix: bool = True) -> Iterator[Text]:
    """Yield the lines of `finding`. The suggested fix is omitted if `include_fix` is false."""
    yield Text.assemble(
        (f"{finding.severity}[{finding.rule}]", f"bold {_SEVERITY_COLORS[finding.severity]}"),
        (f": {escape_text(finding.message)}", "bold"),
    )
    expected, actual = _format_results(finding)
    cause = finding.cause
    values_by_label = {
        "subject": finding.subject,
        "input": format_input(finding),
        "expected": expected,
        "actual": actual,
        "cause": f"{cause.file}: {cause.field} {cause.note}".rstrip() if cause else "unknown",
        "affects": finding.affects,
        "fix": finding.fix if include_fix else None,
    }
    for label, value in values_by_label.items():
        if value is not None:
            yield Text.assemble((f"  {label:<{_LABEL_WIDTH}}", "dim"), escape_text(value))


def _format_heading(label: str, value: str) -> Text:
    return Text.assemble((label.ljust(_LABEL_WIDTH), "bold"), escape_text(value))


def _format_results(finding: Finding) -> tuple[str | None, str | None]:
    """Return the expected and actual results of `finding`, with their id lists aligned in one column."""
    start = _find_excerpt_start(finding)
    expected_tokens = _join_excerpt(finding.expected_tokens or [], start, " ") or "(none)"
    actual_tokens = _join_excerpt(finding.actual_tokens or [], start, " ") or "(none)"
    column_width = min(max(cell_len(expected_tokens), cell_len(actual_tokens)), _MAX_TOKEN_COLUMN_WIDTH)

    def format_result(result: list[int] | str | None, tokens: str, has_tokens: bool) -> str | None:
        if result is None:
            return None
        if isinstance(result, str):
            return f"{quote_text(result)}   tokens: {tokens}" if has_tokens else quote_text(result)
        padding = " " * (column_width - cell_len(tokens))
        return f"{tokens}{padding}   [{_join_excerpt(list(map(str, result)), start, ', ')}]"

    return format_result(
        finding.expected, expected_tokens, finding.expected_tokens is not None
    ), format_result(finding.actual, actual_tokens, finding.actual_tokens is not None)


def _find_excerpt_start(finding: Finding) -> int:
    """Return the index of the first token to show: shortly before the first difference of long id lists."""
    expected, actual = finding.expected, finding.actual
    if not isinstance(expected, list) or not isinstance(actual, list):
        return 0
    if max(len(expected), len(actual)) <= _MAX_TOKEN_COUNT:
        return 0
    return max(get_common_prefix_length(expected, actual) - _CONTEXT_TOKEN_COUNT, 0)


def _join_excerpt(items: Sequence[str], start: int, separator: str) -> str:
    """Join at most `_MAX_TOKEN_COUNT` of `items` from index `start`, with counts of the omitted items."""
    end = start + _MAX_TOKEN_COUNT
    parts = list(items[start:end])
    if start > 0:
        parts.insert(0, f"{start:,} identical …")
    if end < len(items):
        parts.append(f"… {len(items) - end:,} more")
    return separator.join(parts)


def _format_comparison(comparison: Comparison) -> Iterator[Text]:
    details = [f"{comparison.probes:,} probes"] if comparison.probes else []
    if comparison.verdict != "proved" and comparison.identical_stages:
        details.append(f"identical: {', '.join(comparison.identical_stages)}")
    yield Text.assemble(
        (f"  {comparison.verdict}".ljust(_LABEL_WIDTH), _VERDICT_COLORS[comparison.verdict]),
        escape_text(comparison.subject),
        (f"  {'; '.join(details)}".rstrip(), "dim"),
    )
    corpus_note = f"corpus: {comparison.corpus} change" if comparison.corpus else None
    for note in filter(None, (comparison.path, corpus_note, *comparison.notes)):
        yield Text(" " * _LABEL_WIDTH + escape_text(note), "dim")


def _format_version_ranges(report: Report) -> Iterator[Text]:
    for source, version_ranges in groupby(report.stretches, key=lambda version_range: version_range.source):
        yield _format_heading("versions", source)
        for index, version_range in enumerate(version_ranges):
            rules = ", ".join(version_range.rules) or "no findings"
            change = f"; behavior changes at {version_range.runtimes[0]}" if index > 0 else ""
            yield Text(f"  {format_version_range(version_range)}: {rules}{change}")


def _format_summary(report: Report) -> str:
    severity_counts = Counter(finding.severity for finding in report.findings)
    counts = [format_count(count, severity) for severity, count in severity_counts.items()]
    if report.ignored:
        counts.append(f"{report.ignored} ignored")
    tested_runtimes, skipped_files, not_run = [], [], list(report.not_run)
    for comparison in report.comparisons:
        if not comparison.runtime:
            if comparison.verdict == "skipped":
                skipped_files.append(comparison.subject)
            continue
        if comparison.verdict == "skipped":
            not_run.append(f"{comparison.runtime} on {comparison.source}")
        elif comparison.runtime not in tested_runtimes:
            tested_runtimes.append(comparison.runtime)
    summary = f"{', '.join(counts) or 'No findings'}. Ran {', '.join(tested_runtimes) or 'no runtime'}."
    if not_run:
        summary += f" Did not run {', '.join(not_run)}."
    if skipped_files:
        names = skipped_files[0] if len(skipped_files) == 1 else f"{len(skipped_files)} skipped files"
        summary += f" Did not check {names}."
    return summary
