"""Find the fewest edits that remove findings and cause no regression, with as few checks as possible."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from sametok.checking import Finding, ManualFix, Report, get_recommended_fixes
from sametok.repair.plan import FileRewrite, PendingEdits, Repair
from sametok.repair.selection import FindingSelection
from sametok.repair.verifier import FixVerifier

_MAX_LISTED_REGRESSION_COUNT = 3
_FALLBACK_ADVICE = "no edit that sametok knows fixes this: encode with sametok.load, and send ids"

type _Defects = dict[Hashable, Finding]  # errors and warnings, each with a single subject
type _Operation[Edits] = Callable[[Edits], Edits]


@dataclass(frozen=True)
class _Trial[Edits: PendingEdits]:
    edits: Edits
    report: Report
    regressions: Sequence[str] = ()
    adds_only_warnings: bool = False  # every regression is a new warning


def plan_repair(
    verifier: FixVerifier, unedited: PendingEdits, selection: FindingSelection
) -> tuple[Repair, list[FileRewrite]]:
    """Return the best verified edits for the findings of `selection`, as a `Repair` and as files to write."""
    before = verifier.original_report
    planner = _FixPlanner(verifier, selection, _Trial(unedited, before))
    planner.run_trials()
    best = planner.best
    before, after = selection.remove_ignored(before), selection.remove_ignored(best.report)
    repair = Repair(
        edits=tuple(best.edits.list_edits()),
        before=before,
        after=replace(after, findings=tuple(map(planner.explain_remaining, after.findings))),
        mended=tuple(filter(planner.is_fixed, before.findings)),
        rejected=tuple(planner.rejected),
        unresolved=tuple(filter(planner.is_unresolved, before.findings)),
    )
    return repair, best.edits.list_rewrites()


def _index_defects(findings: Iterable[Finding]) -> _Defects:
    return {
        (subject, _get_defect_key(finding)): replace(finding, subject=subject)
        for finding in findings
        if finding.severity != "note"
        for subject in finding.subjects or [finding.subject]
    }


def _get_defect_key(finding: Finding) -> Hashable:
    """Identify a defect by its input, since an edit that does not fix it may still change its cause."""
    field_name = finding.cause.field if finding.input is None and finding.cause else None
    return finding.rule, finding.severity, finding.input, field_name, finding.conversation_name


@dataclass
class _FixPlanner[Edits: PendingEdits]:
    verifier: FixVerifier
    selection: FindingSelection
    best: _Trial[Edits]
    rejected: list[str] = field(default_factory=list)
    _targets: dict[_Operation[Edits], set[Hashable]] = field(default_factory=dict)  # of each tried operation
    _rejected_targets: set[Hashable] = field(default_factory=set)
    _last_seen: _Defects = field(default_factory=dict)

    def run_trials(self) -> None:
        """Apply operations until none is left to try. One defect can hide another, so this iterates."""
        while True:
            edits, operations = self._apply_untried(self.best)
            if not operations:
                return
            self._evaluate_edits(edits, operations)

    def is_fixed(self, finding: Finding) -> bool:
        remaining = _index_defects(self.best.report.findings)
        removed = _index_defects([finding]).keys() - remaining.keys()
        # An edit for another defect may only have changed the shortest input of this one.
        has_moved = any(
            (other.rule, other.cause) == (finding.rule, finding.cause) for other in remaining.values()
        )
        return bool(removed) and (
            not has_moved or any(removed & targets for targets in self._targets.values())
        )

    def is_unresolved(self, finding: Finding) -> bool:
        """Return whether `finding` was requested and remains, after a rejected edit or no edit."""
        is_requested = self.selection.is_named(finding) or bool(get_recommended_fixes(finding.fixes))
        remaining = _index_defects([finding]).keys() & _index_defects(self.best.report.findings).keys()
        if not (is_requested and self.selection.is_selected(finding) and remaining):
            return False
        return not self.best.edits.list_edits() or not remaining.isdisjoint(self._rejected_targets)

    def explain_remaining(self, finding: Finding) -> Finding:
        """Return `finding` with advice in place of the `sametok fix` command, which has just been tried."""
        has_advice = any(isinstance(fix, ManualFix) or fix.needs_original for fix in finding.fixes)
        if finding.severity == "note" or has_advice or not self.selection.is_selected(finding):
            return finding
        cause = self._last_seen.get(next(iter(_index_defects([finding]))), finding).cause
        advice = (cause and self.best.edits.explain_unfixable(cause)) or _FALLBACK_ADVICE
        return replace(finding, fixes=(ManualFix(advice),))

    def _apply_untried(self, trial: _Trial[Edits]) -> tuple[Edits, list[_Operation[Edits]]]:
        """Apply each untried operation for the findings of `trial`. Also return those that changed a file."""
        untried: dict[_Operation[Edits], set[Hashable]] = {}
        for key, finding in _index_defects(trial.report.findings).items():
            if not self.selection.is_selected(finding):
                continue
            for operation in trial.edits.select_operations(finding):
                if operation not in self._targets:
                    untried.setdefault(operation, set()).add(key)
        self._targets |= untried
        edits, effective = trial.edits, []
        for operation in untried:
            if (edited := operation(edits)) is not edits:
                edits = edited
                effective.append(operation)
        return edits, effective

    def _evaluate_edits(self, edits: Edits, operations: list[_Operation[Edits]]) -> None:
        """Accept `edits`, extend them, or try their `operations` one at a time."""
        trial = self._run_trial(edits)
        remaining = _index_defects(trial.report.findings).keys()
        helpful = [operation for operation in operations if self._targets[operation] - remaining]
        if helpful and self._is_acceptable(trial, helpful):
            self.best = trial if helpful == operations else self._minimize_trial(trial, helpful)
            return
        extended, further_operations = self._apply_untried(trial)
        if further_operations:  # two defects share an input, or one edit requires another
            self._evaluate_edits(extended, operations + further_operations)
        elif trial.regressions and len(operations) > 1:
            for operation in operations:
                if (single := operation(self.best.edits)) is not self.best.edits:
                    self._evaluate_edits(single, [operation])
        elif trial.regressions:
            accepted = self.best.edits.list_edits()
            fields = dict.fromkeys(edit.field for edit in edits.list_edits() if edit not in accepted)
            regressions = "; ".join(trial.regressions[:_MAX_LISTED_REGRESSION_COUNT])
            self.rejected.append(f"changing {', '.join(fields)} would {regressions}")
            self._rejected_targets |= self._targets[operations[0]]

    def _is_acceptable(self, trial: _Trial[Edits], operations: Sequence[_Operation[Edits]]) -> bool:
        """Return whether `trial` has no regression, or trades errors for warnings in each operation."""
        if not (trial.regressions and trial.adds_only_warnings):
            return not trial.regressions
        old_errors, new_errors = (
            _index_defects(finding for finding in report.findings if finding.severity == "error").keys()
            for report in (self.best.report, trial.report)
        )
        return len(new_errors) < len(old_errors) and all(
            self._targets[operation] & (old_errors - new_errors) for operation in operations
        )

    def _minimize_trial(self, trial: _Trial[Edits], operations: Sequence[_Operation[Edits]]) -> _Trial[Edits]:
        """Return the trial of only `operations` if it is as good as `trial`."""
        smaller = self._run_trial(
            reduce(lambda edits, operation: operation(edits), operations, self.best.edits)
        )
        is_subset = (
            _index_defects(smaller.report.findings).keys() <= _index_defects(trial.report.findings).keys()
        )
        return smaller if is_subset and self._is_acceptable(smaller, operations) else trial

    def _run_trial(self, edits: Edits) -> _Trial[Edits]:
        report, other_regressions = self.verifier.check_copy(edits.list_trial_files())
        if report is None:
            return _Trial(edits, self.best.report, other_regressions)
        self._last_seen |= _index_defects(report.findings)
        new_defects = self._find_new_defects(report)
        other_regressions = [*other_regressions, *self._find_new_skips(report)]
        descriptions = (
            f"add {finding.severity}[{finding.rule}]: {finding.message}" for finding in new_defects
        )
        adds_only_warnings = not other_regressions and all(
            finding.severity == "warning" for finding in new_defects
        )
        return _Trial(
            edits, report, list(dict.fromkeys([*descriptions, *other_regressions])), adds_only_warnings
        )

    def _find_new_defects(self, report: Report) -> list[Finding]:
        """Return the findings that the edits caused, as opposed to those that they only revealed."""
        known = _index_defects(self.best.report.findings)
        verdicts = {comparison.subject: comparison.verdict for comparison in self.best.report.comparisons}
        # A rule that shows no ids reports one finding at a time, so its next one is not new.
        known_rules = {
            (finding.subject, finding.rule, severity)
            for finding in known.values()
            for severity in ("warning", finding.severity)
        }
        candidates = [
            finding
            for key, finding in _index_defects(report.findings).items()
            if key not in known
            and verdicts.get(finding.subject) != "failed"
            and (
                finding.add_special_tokens is not None
                or (finding.subject, finding.rule, finding.severity) not in known_rules
            )
        ]
        preexisting = self.verifier.find_preexisting(candidates, verdicts)
        return [finding for finding in candidates if finding not in preexisting]

    def _find_new_skips(self, report: Report) -> list[str]:
        """A finding is not fixed if its runtime is no longer checked."""
        checked = {
            comparison.subject
            for comparison in self.best.report.comparisons
            if comparison.verdict != "skipped"
        }
        return [
            f"leave {comparison.subject} unchecked"
            for comparison in report.comparisons
            if comparison.verdict == "skipped" and comparison.subject in checked
        ]
