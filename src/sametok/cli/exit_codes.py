"""The exit codes of the command, and the mapping of exceptions and signals to them."""

import os
import signal
import sys
import traceback
from enum import IntEnum
from pathlib import Path
from typing import NoReturn

import typer

from sametok.cli.streams import STDOUT_DESCRIPTOR
from sametok.core.errors import SametokError
from sametok.core.escape import escape_text

_SIGNAL_EXIT_CODE_BASE = 128


class ExitCode(IntEnum):
    """The non-zero exit codes. The codes of signals are 128 plus the signal number, as in a shell."""

    NEGATIVE_RESULT = 1  # findings, a grammar mismatch or truncated output; never a failure of sametok
    FAILURE = 2
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def install_termination_handlers() -> None:
    """Make SIGTERM and SIGHUP raise `SystemExit`, so that temporary and partial files are removed."""
    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and under nohup it must stay ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _exit_on_signal)


def _exit_on_signal(number: int, _frame: object) -> NoReturn:
    # A closing terminal sends SIGHUP twice, which would interrupt the clean-up.
    signal.signal(number, signal.SIG_IGN)
    raise SystemExit(_SIGNAL_EXIT_CODE_BASE + number)


def exit_on_exception(error: BaseException) -> NoReturn:
    """Exit with the code for `error`, after printing at most one line to standard error."""
    # typer and rich convert a broken pipe and Ctrl-C into their own exits, some with code 1.
    original: BaseException | None = error
    while isinstance(original, SystemExit | typer.Exit | typer.Abort):
        original = original.__context__
    if isinstance(original, KeyboardInterrupt):
        _exit_process(ExitCode.INTERRUPTED, "interrupted")
    if isinstance(original, BrokenPipeError):
        _exit_process(ExitCode.BROKEN_PIPE)
    if isinstance(error, SystemExit):
        raise error
    _exit_process(ExitCode.FAILURE, f"error: {_format_error(error)}")


def _format_error(error: BaseException) -> str:
    if isinstance(error, SametokError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    source_location = f"{Path(frame.filename).name}, line {frame.lineno}"
    return f"{type(error).__name__}: {error} ({source_location}). This is a bug in sametok; please report it"


def _exit_process(exit_code: ExitCode, message: str = "") -> NoReturn:
    if message:
        print(escape_text(message), file=sys.stderr)
    # Python flushes standard output at shutdown, and would report the same write error again.
    os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT_DESCRIPTOR)
    sys.exit(exit_code)
