"""The selection of edits, with a fake verifier whose findings come from a table."""

from dataclasses import dataclass, field

import pytest

from sametok.checking import Finding, Report, UseGenericClass
from sametok.core.cause import Cause
from sametok.repair.plan import Edit
from sametok.repair.planner import plan_repair
from sametok.repair.selection import FindingSelection


@dataclass(frozen=True)
class FakeEdits:
    """Edits to fields that are named by one letter. Editing a field addresses the rule of that name."""

    fields: frozenset = frozenset()

    def select_operations(self, finding):
        return [OPERATIONS[finding.rule]] if finding.rule in OPERATIONS else []

    def list_edits(self):
        return [Edit("file", name, "old", "new") for name in sorted(self.fields)]

    def list_rewrites(self):
        return "".join(sorted(self.fields))

    list_trial_files = list_rewrites

    def explain_unfixable(self, cause):
        return f"{cause.field} is unfixable"


# The rule "x" has no operation.
OPERATIONS = {name: lambda edits, name=name: FakeEdits(edits.fields | {name}) for name in "abc"}


@dataclass
class FakeVerifier:
    rules_by_edited_fields: dict  # each letter of a value is a rule with an error, or in upper case a warning
    preexisting_rules: str = ""
    checked_edits: list = field(default_factory=list)

    @property
    def original_report(self):
        return self.check_copy("")[0]

    def check_copy(self, edited_fields):
        self.checked_edits.append(edited_fields)
        findings = map(build_finding, self.rules_by_edited_fields[edited_fields])
        return Report("reference", (), tuple(findings)), []

    def find_preexisting(self, findings, compared_labels):
        return [finding for finding in findings if finding.rule in self.preexisting_rules]


def build_finding(letter):
    rule, severity = letter.lower(), "warning" if letter.isupper() else "error"
    cause, fixes = Cause("file", rule), (UseGenericClass(),)
    return Finding(
        rule, severity, "m", rule, rule, False, cause=cause, fixes=fixes, fix_command="sametok fix m"
    )


@pytest.mark.parametrize(
    ("rules_by_edited_fields", "preexisting_rules", "expected_fields", "has_rejected_edit"),
    [
        pytest.param({"": ""}, "", "", False, id="no finding"),
        pytest.param({"": "x"}, "", "", False, id="no operation"),
        pytest.param({"": "ab", "ab": ""}, "", "ab", False, id="one trial for all edits"),
        pytest.param({"": "a", "a": "a"}, "", "", False, id="edit removes nothing"),
        pytest.param({"": "a", "a": "x"}, "", "", True, id="edit adds a finding"),
        pytest.param({"": "a", "a": "x"}, "x", "a", False, id="edit reveals a preexisting finding"),
        pytest.param({"": "a", "a": "b", "ab": ""}, "", "ab", False, id="edit requires another"),
        pytest.param({"": "ab", "ab": "b", "a": "b"}, "", "a", False, id="ineffective edit is dropped"),
        pytest.param({"": "a", "a": "X"}, "", "a", False, id="edit replaces an error with a warning"),
        pytest.param({"": "A", "a": "X"}, "", "", True, id="edit replaces a warning with a warning"),
        pytest.param({"": "aB", "ab": "X", "a": "B"}, "", "a", True, id="warning is due to another edit"),
        pytest.param({"": "ab", "ab": "x", "a": "bx", "b": "a"}, "", "b", True, id="regression is dropped"),
    ],
)
def test_planner_keeps_only_edits_that_remove_findings_and_add_none(
    rules_by_edited_fields, preexisting_rules, expected_fields, has_rejected_edit
):
    verifier = FakeVerifier(rules_by_edited_fields, preexisting_rules)
    repair, edited_fields = plan_repair(verifier, FakeEdits(), FindingSelection())
    assert edited_fields == expected_fields
    assert list(dict.fromkeys(verifier.checked_edits)) == list(rules_by_edited_fields)
    expected_advice = [f"{rule.lower()} is unfixable" for rule in rules_by_edited_fields[expected_fields]]
    assert [finding.fix for finding in repair.after.findings] == expected_advice
    assert bool(repair.rejected) == has_rejected_edit


@pytest.mark.parametrize(
    ("rules_by_edited_fields", "expected_status"),
    [
        pytest.param({"": "A", "a": "A"}, 1, id="edit changes nothing"),
        pytest.param({"": "A", "a": "x"}, 1, id="edit is rejected"),
        pytest.param({"": "A", "a": ""}, 0, id="dry run of an edit that works"),
    ],
)
def test_exit_status_is_1_if_requested_fix_of_warning_fails(rules_by_edited_fields, expected_status):
    repair, _ = plan_repair(FakeVerifier(rules_by_edited_fields), FakeEdits(), FindingSelection())
    assert repair.exit_status() == expected_status
