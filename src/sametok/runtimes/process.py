"""Child processes that never outlive sametok and do not inherit its secrets."""

import fnmatch
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

type Command = Sequence[str | os.PathLike[str]]

# The environment variables that every child inherits, as glob patterns.
_SYSTEM_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TEMP", "TMP", "XDG_*"),
    *("LANG", "LANGUAGE", "LC_*", "LOCALE_ARCHIVE", "TZ"),
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_*", "NIX_LD", "NIX_LD_LIBRARY_PATH"),
    # Windows
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "PROCESSOR_*", "NUMBER_OF_PROCESSORS"),
    *("USERNAME", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA"),
    *("PROGRAMDATA", "PROGRAMFILES*"),
)

# Signal handlers do not run on SIGKILL and cannot be installed from a thread, so a watchdog process kills
# the child when its own stdin closes. A fork of sametok would keep that pipe open, so the watchdog also
# polls its parent's process id.
_WATCHDOG_SCRIPT = """
import os, select, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
child_pid = int(sys.stdin.readline())
if sys.platform == "win32":
    sys.stdin.read()
    os.kill(child_pid, signal.SIGTERM)
else:
    while os.getppid() == int(sys.argv[1]) and not select.select([0], [], [], 0.5)[0]:
        pass
    os.killpg(child_pid, signal.SIGKILL)
"""
# A new process group does not receive the terminal's Ctrl-C. POSIX and Windows ignore each other's option.
_NEW_PROCESS_GROUP_OPTIONS: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}


def select_variables(*patterns: str, excluded_patterns: tuple[str, ...] = ()) -> dict[str, str]:
    """Return the environment variables that match `patterns` and none of `excluded_patterns`.

    Patterns are case-insensitive globs, so "HTTP_PROXY" also selects `http_proxy`.
    """
    names = {name for name in os.environ if _compile_globs(patterns).match(name)}
    if excluded_patterns:
        names = {name for name in names if not _compile_globs(excluded_patterns).match(name)}
    return {name: os.environ[name] for name in names}


@cache
def _compile_globs(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE)


@contextmanager
def spawn_process(
    command: Command, variables: Mapping[str, str] | None = None, **popen_options: Any
) -> Iterator[subprocess.Popen[Any]]:
    """Start `command`, and kill it and its descendants when the context or sametok exits.

    The child has its own process group, so Ctrl-C reaches only sametok and is not reported as a crash.

    Args:
        command: The executable and its arguments.
        variables: Environment variables for the child. Besides these, it inherits only the system's path,
            library and locale variables.
        **popen_options: Passed to `subprocess.Popen`.

    Raises:
        OSError: If `command` cannot be started.
    """
    system_variables = select_variables(*_SYSTEM_VARIABLES)
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT, str(os.getpid())],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        env=system_variables,
        **_NEW_PROCESS_GROUP_OPTIONS,
    ) as watchdog:
        assert watchdog.stdin is not None
        process = None
        try:
            environment = {**system_variables, **(variables or {})}
            process = subprocess.Popen(
                command, env=environment, **_NEW_PROCESS_GROUP_OPTIONS, **popen_options
            )
            watchdog.stdin.write(b"%d\n" % process.pid)
            yield process
        finally:
            if process is not None:
                kill_process(process)
                with suppress(OSError):  # flushing stdin fails if the child died before it read its input
                    process.__exit__(None, None, None)
            watchdog.kill()


def run_process(
    command: Command,
    variables: Mapping[str, str] | None = None,
    *,
    input_text: str = "",
    timeout: float | None = None,
    **popen_options: Any,
) -> subprocess.CompletedProcess[str]:
    """Run `command` to completion with `spawn_process`, and capture its output as text.

    Raises:
        OSError: If `command` cannot be started.
        subprocess.TimeoutExpired: If it runs for more than `timeout` seconds.
    """
    with spawn_process(
        command,
        variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        **popen_options,
    ) as process:
        stdout, stderr = process.communicate(input_text, timeout)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def kill_process(process: subprocess.Popen[Any]) -> None:
    """Kill a process from `spawn_process` and its descendants. Thread-safe and idempotent."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def format_exit_status(return_code: int) -> str:
    """Return a description of `return_code`, such as "Segmentation fault" or "exit status 1"."""
    signal_description = signal.strsignal(-return_code) if return_code < 0 else None
    return signal_description or f"exit status {return_code}"
