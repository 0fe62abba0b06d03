"""The `sametok decode` command."""

import re
import sys
from contextlib import suppress
from typing import Annotated

import typer

from sametok.cli.parameters import InputFileOption, PatternOption, SourceArgument, load_tokenizer
from sametok.cli.streams import read_input, split_lines, write_bytes, write_lines
from sametok.core.errors import SametokError
from sametok.core.escape import escape_lines

# The input is parsed in chunks that end between two ids: splitting a large file at once takes gigabytes.
_CHUNK_PATTERN = re.compile(r".{1,50000}[^\s,]*", re.DOTALL)
_LIST_PUNCTUATION_TO_SPACES = str.maketrans("[],", "   ")
_MAX_ID_DIGIT_COUNT = 19  # that of a 64-bit integer
_MAX_QUOTED_LENGTH = 80  # characters of an invalid value in an error message


def run_decode(
    source: SourceArgument,
    ids: Annotated[
        list[str] | None,
        typer.Argument(help="Token ids, or a JSON list of them. Default: --file, or standard input."),
    ] = None,
    file: InputFileOption = None,
    is_token_strings: Annotated[
        bool, typer.Option("--pieces", help="Read token strings, as `encode --pieces` prints them, not ids.")
    ] = False,
    by_line: Annotated[bool, typer.Option("--lines", help="Decode each line separately.")] = False,
    skip_special_tokens: Annotated[
        bool, typer.Option("--skip-special-tokens", help="Omit special tokens from the text.")
    ] = False,
    pattern: PatternOption = None,
) -> None:
    """Decode token ids to text.

    A pipe or a file receives the exact bytes, with no trailing newline. In a terminal, control
    characters are escaped.
    """
    tokenizer = load_tokenizer(source, pattern)
    input_text = read_input(" ".join(ids) if ids else None, file).removeprefix("\ufeff")

    def get_token_id(token: str) -> int:
        if (token_id := tokenizer.token_to_id(token)) is None:
            raise SametokError(f"{tokenizer.spec.name}: has no token {token[:_MAX_QUOTED_LENGTH]!r}")
        return token_id

    rows = split_lines(input_text) if by_line else [input_text]
    if is_token_strings:
        batch = [list(map(get_token_id, _parse_token_strings(row))) for row in rows]
    else:
        batch = list(map(_parse_token_ids, rows))
    outputs = [tokenizer.decode_bytes(token_ids, skip_special_tokens) for token_ids in batch]
    if sys.stdout and sys.stdout.isatty():
        write_lines(escape_lines(output.decode(errors="surrogateescape")) for output in outputs)
    else:
        terminator = b"\n" if by_line else b""
        write_bytes(output + terminator for output in outputs)


def _parse_token_ids(text: str) -> list[int]:
    """Parse a JSON list of integers, or integers separated by whitespace, commas or brackets."""
    import msgspec

    with suppress(msgspec.DecodeError):  # several times faster, for the output of `encode --ids`
        return msgspec.json.decode(text, type=list[int])
    token_ids: list[int] = []
    for chunk in _CHUNK_PATTERN.finditer(text):
        fields = chunk[0].translate(_LIST_PUNCTUATION_TO_SPACES).split()
        # Validates the whole chunk at once, which is faster than a test of each field.
        if fields and not ("".join(fields).isdecimal() and max(map(len, fields)) <= _MAX_ID_DIGIT_COUNT):
            invalid = next(
                field for field in fields if not field.isdecimal() or len(field) > _MAX_ID_DIGIT_COUNT
            )
            raise SametokError(
                f"{invalid[:_MAX_QUOTED_LENGTH]!r} is not a token id; "
                "pass non-negative integers, or token strings with --pieces"
            )
        token_ids += map(int, fields)
    return token_ids


def _parse_token_strings(text: str) -> list[str]:
    """Parse a JSON list of strings, as `encode --pieces` prints it, or tokens separated by whitespace."""
    import msgspec

    try:
        return msgspec.json.decode(text, type=list[str])
    except msgspec.DecodeError:
        return text.split()
