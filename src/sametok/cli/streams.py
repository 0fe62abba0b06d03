"""Standard input and output of the commands. Newlines are not translated in either direction."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from sametok.core.errors import SametokError

STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2

_STDIN_PATH = Path("-")


def configure_output_encoding() -> None:
    """Make piped output UTF-8 in every locale, and escape characters that a terminal cannot encode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def suppress_native_stderr() -> None:
    """Redirect descriptor 2 to the null device, and move `sys.stderr` to a duplicate of the original.

    Rust libraries print every panic to descriptor 2, and sametok already reports it as one line.
    """
    encoding = getattr(sys.stderr, "encoding", None)
    if encoding and sys.stderr is sys.__stderr__:
        duplicate = os.dup(STDERR_DESCRIPTOR)
        sys.stderr = os.fdopen(duplicate, "w", buffering=1, encoding=encoding, errors="backslashreplace")
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), STDERR_DESCRIPTOR)


def read_input(argument: str | None, file: Path | None) -> str:
    """Return the text of `argument`, of `file`, or of standard input if both are None."""
    if argument is None:
        return _decode_utf8(b"".join(read_input_lines(file)), get_input_name(file))
    if file is not None:
        raise SametokError("pass the input as an argument or with --file, not both")
    return decode_argument(argument)


def decode_argument(argument: str) -> str:
    """Return the bytes of the command-line `argument` decoded as UTF-8, regardless of the locale."""
    return _decode_utf8(os.fsencode(argument), "the argument")


def _decode_utf8(data: bytes, input_name: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise SametokError(f"{input_name}: is not UTF-8 at byte {error.start}; convert it to UTF-8") from None


def get_input_name(file: Path | None) -> str:
    """Return the name of `file` for error messages."""
    return "standard input" if file in (None, _STDIN_PATH) else str(file)


def read_input_lines(file: Path | None) -> Iterator[bytes]:
    """Yield the lines of `file` with their terminators. None and `-` mean standard input."""
    try:
        if file is not None and file != _STDIN_PATH:
            with file.open("rb") as stream:
                yield from stream
        elif sys.stdin is None:
            raise SametokError("standard input is closed; pass the input as an argument or a file")
        else:
            yield from sys.stdin.buffer
    except OSError as error:
        raise SametokError(f"{get_input_name(file)}: cannot be read: {error.strerror}") from None


def split_lines(text: str) -> list[str]:
    """Split `text` at line feeds only, so that carriage returns remain part of their lines."""
    return text.removesuffix("\n").split("\n") if text else []


def encode_output(text: str) -> bytes:
    """Return `text` in the encoding of standard output, with unencodable characters escaped."""
    return text.encode(_get_stdout().encoding, "backslashreplace")


def write_bytes(chunks: Iterable[bytes]) -> None:
    """Write `chunks` to standard output unchanged, and flush it."""
    buffer = _get_stdout().buffer
    buffer.writelines(chunks)
    buffer.flush()


def write_text(text: str) -> None:
    """Write `text` to standard output without adding a newline, and flush it."""
    write_bytes([encode_output(text)])


def write_lines(lines: Iterable[str]) -> None:
    """Write each of `lines` to standard output, followed by a line feed."""
    write_bytes(encode_output(f"{line}\n") for line in lines)


def _get_stdout() -> TextIO:
    if sys.stdout is None:
        raise SametokError("standard output is closed")
    return sys.stdout
