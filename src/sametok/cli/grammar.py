"""The `sametok grammar` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sametok.cli.exit_codes import ExitCode
from sametok.cli.parameters import InputFileOption, StartRuleOption, read_grammar
from sametok.cli.streams import read_input, write_text
from sametok.core.escape import escape_text

if TYPE_CHECKING:
    from sametok.grammar import Grammar
    from sametok.grammar.matcher.language import Mismatch

# Both keep the description of a mismatch within a few terminal lines.
_CONTEXT_LENGTH = 60  # characters on each side of the mismatch
_MAX_RANGE_COUNT = 40  # ranges of expected characters


def run_grammar(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A GBNF grammar or a JSON Schema.")],
    text: Annotated[str | None, typer.Argument(help="A text to match against the grammar.")] = None,
    file: InputFileOption = None,
    start_rule: StartRuleOption = "root",
    accept_prefix: Annotated[
        bool, typer.Option("--prefix", help="Also accept a text that is a prefix of a match.")
    ] = False,
) -> None:
    """Validate a grammar, and match a text against it.

    If the text does not match, prints the first invalid position and the characters expected there.
    Under a JSON Schema, every valid instance matches, whatever its key order, escapes and whitespace.

    \b
    Exit codes:
      0  The grammar is valid, and the text (if any) matches.
      1  The text does not match.
      2  The grammar is invalid, or an input cannot be read.
    """
    grammar = read_grammar(path, start_rule)
    if text is None and file is None:
        write_text(f"{escape_text(str(path))} is a valid grammar\n")
        return
    input_text = read_input(text, file)
    if file is not None:
        input_text = _normalize_file_text(input_text, grammar)
    problem = _describe_problem(input_text, grammar)
    write_text(problem or "the text matches\n")
    if problem and not (accept_prefix and grammar.matches_prefix(input_text)):
        raise typer.Exit(ExitCode.NEGATIVE_RESULT)


def _describe_problem(text: str, grammar: "Grammar") -> str | None:
    """Return why `text` does not match `grammar`, or is invalid under its schema. None means it matches."""
    from sametok.grammar.schema.validation import InvalidJsonError, describe_violation

    mismatch = grammar.mismatch(text)
    if mismatch is None:
        return None
    if grammar.json_schema is None:
        return _format_mismatch(text, mismatch)
    try:
        violation = describe_violation(grammar.json_schema, text)
    except InvalidJsonError:
        return _format_mismatch(text, mismatch)
    # The mismatch of a complete instance may be a valid escape or key order, so it is not shown.
    return violation and f"{escape_text(violation)}\n"


def _normalize_file_text(text: str, grammar: "Grammar") -> str:
    """Return `text` without the characters that editors add to a file.

    A byte order mark is always removed. CRLF line endings and a final newline are kept if `grammar`
    accepts them.
    """
    without_bom = text.removeprefix("\ufeff")
    with_lf_endings = without_bom.replace("\r\n", "\n")
    candidates = (without_bom, with_lf_endings, with_lf_endings.removesuffix("\n"))
    for is_accepted in (grammar.matches, grammar.matches_prefix):
        for candidate in candidates:
            if is_accepted(candidate):
                return candidate
    return with_lf_endings


def _format_mismatch(text: str, mismatch: "Mismatch") -> str:
    from rich.cells import cell_len

    from sametok.grammar.compiler.gbnf import format_location

    offset = mismatch.offset
    problem = "is incomplete" if offset == len(text) else "does not match the grammar"
    before = escape_text(text[max(0, offset - _CONTEXT_LENGTH) : offset].rpartition("\n")[2])
    rest_of_line = text[offset : offset + _CONTEXT_LENGTH].partition("\n")[0]
    after = escape_text(rest_of_line or text[offset : offset + 1])  # shows a newline that is the mismatch
    return (
        f"the text {problem} at {format_location(text, offset)}\n"
        f"  {before}{after}\n"
        f"  {' ' * cell_len(before)}^\n"
        f"expected {_format_expected_characters(mismatch)}\n"
    )


def _format_expected_characters(mismatch: "Mismatch") -> str:
    parts = [
        _quote_character(first) if first == last else f"{_quote_character(first)}-{_quote_character(last)}"
        for first, last in mismatch.expected
    ]
    if len(parts) > _MAX_RANGE_COUNT:
        parts[_MAX_RANGE_COUNT:] = [f"and {len(parts) - _MAX_RANGE_COUNT} more"]
    if mismatch.could_end:
        parts.append("or the end of the text" if parts else "the end of the text")
    return " ".join(parts)


def _quote_character(code_point: int) -> str:
    return "'\"'" if code_point == ord('"') else f'"{escape_text(chr(code_point))}"'
