"""The results of a check."""

from dataclasses import dataclass
from typing import Literal

from sametok.checking.fixes import Fix, render_fixes
from sametok.checking.impact import CorpusImpact, SampleImpact
from sametok.core.cause import Cause

type Severity = Literal["error", "warning", "note"]
type Verdict = Literal["proved", "agrees", "differs", "failed", "skipped"]


@dataclass(frozen=True)
class Finding:
    """One defect, with its evidence. Attributes that do not apply are None or empty.

    Attributes:
        rule: The code of the rule that reports it.
        severity: "error", "warning" or "note".
        subject: The label of the files or runtime that show it. It may summarize several `subjects`.
        message: One sentence.
        input: The shortest input that shows it: a text, a list of ids or a conversation.
        add_special_tokens: How `input` was encoded. None if `input` is not a text to encode.
        expected: The reference's result: ids, or text for decoding and chat templates.
        actual: The subject's result.
        expected_tokens: The display text of each id in `expected`.
        actual_tokens: The display text of each id in `actual`.
        cause: The responsible field. None if it is unknown.
        affects: Which inputs are affected, in words.
        effects: The token counts of each built-in sample that changes.
        fixes: The edits to try, and advice.
        fix_command: The `sametok fix` command for the subject's source.
        subjects: The label of each comparison that shows it.
        conversation_name: The built-in conversation that `input` is from. `input` omits its tools.
    """

    rule: str
    severity: Severity
    subject: str
    message: str
    input: str | None = None
    add_special_tokens: bool | None = None
    expected: list[int] | str | None = None
    actual: list[int] | str | None = None
    expected_tokens: list[str] | None = None
    actual_tokens: list[str] | None = None
    cause: Cause | None = None
    affects: str | None = None
    effects: tuple[SampleImpact, ...] = ()
    fixes: tuple[Fix, ...] = ()
    fix_command: str | None = None
    subjects: tuple[str, ...] = ()
    conversation_name: str | None = None

    @property
    def fix(self) -> str | None:
        """A command or advice that removes the finding, or None."""
        return render_fixes(self.fixes, self.fix_command)


@dataclass(frozen=True)
class Comparison:
    """The result of comparing one subject with the reference.

    Attributes:
        subject: The label of the subject.
        source: The label of its source.
        runtime: The program and version. None for files in their native engine.
        verdict: "proved", "agrees", "differs", "failed" or "skipped".
        probes: The number of inputs that were compared.
        path: The runtime's interpreter, executable or URL.
        identical_stages: The components that equal the reference's.
        notes: Why it was skipped, or what was not checked.
        corpus: How much of the user's corpus changes.
    """

    subject: str
    source: str
    runtime: str | None
    verdict: Verdict
    probes: int = 0
    path: str | None = None
    identical_stages: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    corpus: CorpusImpact | None = None


@dataclass(frozen=True)
class VersionRange:
    """Consecutive releases of a runtime that have the same findings on `source`."""

    source: str
    runtimes: tuple[str, ...]  # labels, oldest first
    rules: tuple[str, ...]  # the codes of those findings
    last_version: str


@dataclass(frozen=True)
class Report:
    """The result of `check`.

    Attributes:
        reference: The label of what everything was compared with.
        comparisons: One for each subject.
        findings: Ordered by severity, errors first.
        not_run: The runtimes and rules that did not run, each with the reason.
        stretches: For a range of releases, the groups that behave the same.
        ignored: The number of findings that `ignore` excluded.
    """

    reference: str
    comparisons: tuple[Comparison, ...]
    findings: tuple[Finding, ...]
    not_run: tuple[str, ...] = ()
    stretches: tuple[VersionRange, ...] = ()
    ignored: int = 0

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    def exit_status(self, strict: bool = False) -> int:
        """Return 1 if a finding is an error, or with `strict` a warning. Otherwise return 0."""
        failing = ("error", "warning") if strict else ("error",)
        return int(any(finding.severity in failing for finding in self.findings))
