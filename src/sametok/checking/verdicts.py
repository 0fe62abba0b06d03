"""Decide the verdict on a subject, which claims only what was compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sametok.checking.findings import Finding, Verdict
from sametok.checking.setting_values import are_comparable, is_role, list_differing_keys, list_setting_values
from sametok.checking.subject import Subject
from sametok.core.spec import Json


@dataclass
class Coverage:
    """What one comparison has established.

    Attributes:
        is_pipeline_proved: Both sides have the same components and the same engine.
        probe_count: The number of inputs for which both sides gave a result.
        differing_fields: The values outside the pipeline that are not identical, with or without a finding.
        unchecked: What was not compared. Each entry completes "not checked: ".
    """

    is_pipeline_proved: bool = False
    probe_count: int = 0
    differing_fields: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def compare_settings(self, expected: Json, expected_engine: str, subject: Subject) -> None:
        """Record how the roles and settings of `subject` relate to `expected`, those of the reference."""
        if not are_comparable(expected, expected_engine, subject):
            self.unchecked.append("special-token roles and settings, which the two sides store differently")
            return
        actual = list_setting_values(subject)
        self.differing_fields += list_differing_keys(expected, actual)
        if keys := sorted(key for key in {*expected} ^ {*actual} if not is_role(key)):
            self.unchecked.append(f"{', '.join(keys)}, which only one side sets")

    def decide_verdict(self, findings: Sequence[Finding]) -> tuple[Verdict, tuple[str, ...]]:
        """Return the verdict given `findings`, and the notes that qualify it."""
        notes = tuple(f"not checked: {entry}" for entry in self.unchecked)
        if any(finding.severity != "note" for finding in findings):
            return "differs", notes
        if not self.is_pipeline_proved:
            return ("agrees", notes) if self.probe_count else ("skipped", (*notes, "no probe gave a result"))
        if self.differing_fields:
            notes = (f"not identical: {', '.join(self.differing_fields)}", *notes)
        return "agrees" if notes else "proved", notes
