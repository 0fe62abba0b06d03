"""The input of a rule, which also builds its findings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Unpack

from sametok.checking.applicability import FixApplicability
from sametok.checking.commands import format_convert_command, format_fix_command
from sametok.checking.evidence import Evidence
from sametok.checking.findings import Comparison, Finding, Severity, Verdict
from sametok.checking.fixes import (
    AutomaticFix,
    CopyPipeline,
    Fix,
    ManualFix,
    derive_fixes,
)
from sametok.checking.subject import Subject
from sametok.core.cause import Cause

__all__ = ["Evidence", "RuleContext"]


@dataclass(frozen=True)
class RuleContext:
    """A subject and the reference. The reference is also checked, as its own subject.

    Attributes:
        runtime_argument: The subject's runtime, as `--runtime` takes it.
        trained_with: The value of `--trained-with`.
    """

    reference: Subject
    subject: Subject
    runtime_argument: str | None = None
    trained_with: str | None = None

    @property
    def subject_name(self) -> str:
        """The name of the subject at the start of a message."""
        runtime = self.subject.runtime
        return runtime.id.program if runtime else self.subject.label

    @property
    def is_same_source(self) -> bool:
        """Whether the subject was loaded from the reference's own source, and not from a copy."""
        return self.subject.source == self.reference.source

    @property
    def compares_files(self) -> bool:
        """Whether both sides are files in their native engines."""
        return self.subject.runtime is None and self.reference.runtime is None

    def create_finding(
        self,
        rule: str,
        severity: Severity,
        message: str,
        *,
        cause: Cause | None = None,
        affects: str | None = None,
        fixes: Sequence[Fix] | None = None,
        advice: str | None = None,
        **evidence: Unpack[Evidence],
    ) -> Finding:
        """Return a finding on the subject.

        Args:
            rule: The code of the rule.
            severity: "error", "warning" or "note".
            message: One sentence.
            cause: The responsible field, if it is known.
            affects: Which inputs are affected.
            fixes: The edits that `fix` tries. By default they are derived from `cause`.
            advice: Shown in place of the `sametok fix` command.
            **evidence: The input and both results. Ids get their token texts.
        """
        if fixes is None:
            is_unexplained_error = cause is None and severity == "error"
            fixes = [CopyPipeline(is_speculative=True)] if is_unexplained_error else derive_fixes(cause)
        expected, actual = evidence.get("expected"), evidence.get("actual")
        if isinstance(actual, list) and "actual_tokens" not in evidence:
            evidence["actual_tokens"] = self.subject.format_tokens(actual)
        fixes = [*fixes, ManualFix(advice)] if advice else fixes
        return Finding(
            rule,
            severity,
            self.subject.label,
            message,
            expected_tokens=self.reference.format_tokens(expected) if isinstance(expected, list) else None,
            cause=cause,
            affects=affects,
            fixes=self._applicability.restrict_fixes(fixes, cause, evidence),
            fix_command=format_fix_command(
                self.subject, self.reference, self.runtime_argument, self.trained_with
            ),
            subjects=(self.subject.label,),
            **evidence,
        )

    def create_comparison(
        self,
        verdict: Verdict,
        *,
        probe_count: int = 0,
        identical_components: tuple[str, ...] = (),
        notes: tuple[str, ...] = (),
    ) -> Comparison:
        """Return the comparison of the subject with the reference."""
        subject, runtime = self.subject, self.subject.runtime
        label, path = (runtime.id.label, runtime.path) if runtime else (None, None)
        return Comparison(
            subject.label,
            subject.source.label,
            label,
            verdict,
            probe_count,
            path,
            identical_components,
            notes,
        )

    def derive_fixes_from_original(self, cause: Cause) -> tuple[AutomaticFix, ...]:
        """Return the fixes for a conversion that has lost values which only the original files have."""
        return tuple(replace(fix, needs_original=self.is_same_source) for fix in derive_fixes(cause))

    def format_convert_advice(self) -> str:
        """Return the advice for a runtime that cannot load the tokenizer from the model's directory."""
        command = format_convert_command(self.subject.source)
        return f"use sametok.load, or give the runtime a separate tokenizer directory: {command}"

    @cached_property
    def _applicability(self) -> FixApplicability:
        return FixApplicability(self.reference, self.subject, self.trained_with)
