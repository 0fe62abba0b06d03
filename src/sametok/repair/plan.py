"""The edits of a repair, and its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from sametok.checking import Finding, Report
from sametok.core.cause import Cause


@dataclass(frozen=True)
class Edit:
    """A change to one field. `old` and `new` are display texts, or None if the field is absent."""

    file: str
    field: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class FileRewrite:
    """The old and new bytes of one file, or None if it is absent. For a GGUF they are only the header."""

    name: str  # relative to the source's directory
    old: bytes | None
    new: bytes | None


class PendingEdits(Protocol):
    """A source with edits that are not written yet. Instances are immutable."""

    def select_operations(self, finding: Finding) -> Sequence[Callable[[Self], Self]]:
        """Return the operations that apply `finding.fixes` to this format.

        An operation is idempotent, and returns its argument itself if it changes nothing.
        """
        ...

    def list_edits(self) -> list[Edit]: ...

    def list_rewrites(self) -> list[FileRewrite]: ...

    def list_trial_files(self) -> list[FileRewrite]:
        """Return the files to write to a trial copy, which has no weights."""
        ...

    def explain_unfixable(self, cause: Cause) -> str | None:
        """Return why no edit removes a finding with `cause`, and the workaround, if that is known."""
        ...


@dataclass(frozen=True)
class Repair:
    """The result of `fix`.

    Attributes:
        edits: The changes that passed verification.
        before: The report on the source without them.
        after: The report on a copy with them. The `fix` of each finding says why it remains.
        mended: The findings that the edits remove.
        rejected: A sentence for each edit that was tried and caused a regression.
        written: The path that was written, or None.
        unresolved: The findings that the repair was asked to remove, and whose edits were rejected or
            changed nothing.
        omitted: The files and directories of the source that the copy at `written` lacks.
    """

    edits: tuple[Edit, ...]
    before: Report
    after: Report
    mended: tuple[Finding, ...]
    rejected: tuple[str, ...] = ()
    written: Path | None = None
    unresolved: tuple[Finding, ...] = ()
    omitted: tuple[str, ...] = ()

    def exit_status(self, strict: bool = False) -> int:
        """Return 1 if a finding is `unresolved`. Otherwise return `Report.exit_status`.

        That is the status of `after` if the edits were written, and of `before` if not.
        """
        return 1 if self.unresolved else (self.after if self.written else self.before).exit_status(strict)


def summarize_list_change(old: Sequence[object], new: Sequence[object]) -> tuple[str, str]:
    """Return the `Edit.old` and `Edit.new` texts for two long lists."""
    changed_count = sum(before != after for before, after in zip(old, new, strict=False))
    changed_count += abs(len(old) - len(new))
    return f"{len(old):,} entries", f"{len(new):,} entries, {changed_count:,} changed"
