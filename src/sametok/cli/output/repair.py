"""Terminal output for a `Repair`."""

import shlex
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from rich.text import Text

from sametok.checking import format_path_argument, get_recommended_fixes
from sametok.cli.output.terminal import format_finding, format_report, print_lines
from sametok.cli.output.text import format_excerpt
from sametok.core.escape import escape_text
from sametok.core.sequences import get_common_prefix_length
from sametok.repair.plan import Edit, Repair

_MAX_VALUE_LENGTH = 160  # a longer value, such as a chat template, is shown as an excerpt
_CONTEXT_LENGTH = 30  # characters before the first difference of two long values


def print_repair(repair: Repair, source: str, *, in_place: bool) -> None:
    """Print `repair` to standard output. `source` and `in_place` are the arguments of the command."""
    outcome = Text(escape_text(_format_outcome(repair, source, in_place)), "bold")
    print_lines([*_format_sections(repair), outcome])


def _format_sections(repair: Repair) -> Iterator[Text]:
    if repair.edits:
        yield _format_heading("Fixed")
        for finding in repair.mended:
            yield from format_finding(finding, include_fix=False)
            yield Text()
        yield _format_heading("Edits")
        get_file = attrgetter("file")
        for file, edits in groupby(sorted(repair.edits, key=get_file), key=get_file):
            yield Text(escape_text(file), "bold")
            for edit in edits:
                yield from _format_edit(edit)
        yield Text()
    if repair.rejected:
        yield _format_heading("Rejected edits")
        yield from (Text(escape_text(reason)) for reason in repair.rejected)
        yield Text()
    if repair.omitted:
        yield _format_heading("Not copied")
        yield from (Text(escape_text(name)) for name in repair.omitted)
        yield Text()
    if repair.edits:
        yield _format_heading("Check with the edits applied")
    elif repair.rejected:
        yield _format_heading("Check of the unchanged files")
    yield from format_report(repair.after)


def _format_heading(title: str) -> Text:
    return Text(f"== {title} ==", "bold")


def _format_edit(edit: Edit) -> Iterator[Text]:
    yield Text(f"  {escape_text(edit.field)}")
    start = 0
    if (
        edit.old is not None
        and edit.new is not None
        and max(len(edit.old), len(edit.new)) > _MAX_VALUE_LENGTH
    ):
        start = max(get_common_prefix_length(edit.old, edit.new) - _CONTEXT_LENGTH, 0)
    for sign, value, color in (("-", edit.old, "red"), ("+", edit.new, "green")):
        excerpt = format_excerpt(value, start, start + _MAX_VALUE_LENGTH) if value else "(absent)"
        yield Text(f"    {sign} {escape_text(excerpt)}", color)


def _format_outcome(repair: Repair, source: str, in_place: bool) -> str:
    if repair.written and in_place:
        undo_command = shlex.join(["sametok", "fix", format_path_argument(source), "--undo"])
        return f"Fixed {source}. To undo: {undo_command}"
    if repair.written:
        return f"Wrote {repair.written}."
    if repair.edits:
        return "Nothing was written. To apply the edits, add -o OUT or --in-place."
    if repair.rejected:
        return "Every edit was rejected, so nothing was written."
    if any(get_recommended_fixes(finding.fixes) for finding in repair.after.findings):
        return "No edit applies with these options, so nothing was written."
    if repair.after.exit_status(strict=True):
        return "The remaining findings have no automatic fix, so nothing was written."
    return "Nothing to fix, so nothing was written."
