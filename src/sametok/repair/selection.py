"""The findings that a repair addresses, as `--only` and `--ignore` select them."""

from collections.abc import Iterable
from dataclasses import replace

from sametok import checking
from sametok.checking import Finding, IgnoreEntry, Report
from sametok.core.spec import Component


class FindingSelection:
    """Selects the findings that match an entry of `only`, if it has any, and no entry of `ignore`.

    Raises:
        SametokError: If an entry is malformed or names no rule.
    """

    def __init__(self, only: Iterable[IgnoreEntry] = (), ignore: Iterable[IgnoreEntry] = ()) -> None:
        self._only = checking.parse_ignores([only] if isinstance(only, str) else only, "only")
        self._ignore = checking.parse_ignores([ignore] if isinstance(ignore, str) else ignore)

    def is_selected(self, finding: Finding) -> bool:
        return not self._is_ignored(finding) and (not self._only or self.is_named(finding))

    def is_named(self, finding: Finding) -> bool:
        """Return whether `only` asks for `finding` explicitly."""
        return any(entry.matches_finding(finding) for entry in self._only)

    def remove_ignored(self, report: Report) -> Report:
        """Return `report` without the findings that `ignore` matches."""
        findings = tuple(finding for finding in report.findings if not self._is_ignored(finding))
        ignored_count = report.ignored + len(report.findings) - len(findings)
        return replace(report, findings=findings, ignored=ignored_count)

    def find_frozen_components(self, report: Report) -> set[Component]:
        """Return the components that cause findings in `report`, none of which is selected."""
        components: dict[bool, set[Component]] = {True: set(), False: set()}
        for finding in report.findings:
            if finding.severity != "note" and finding.cause and finding.cause.component:
                components[self.is_selected(finding)].add(finding.cause.component)
        return components[False] - components[True]

    def _is_ignored(self, finding: Finding) -> bool:
        return any(entry.matches_finding(finding) for entry in self._ignore)
