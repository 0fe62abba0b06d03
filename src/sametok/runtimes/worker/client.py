"""The client side of the worker protocol, which `script.py` describes."""

import json
import os
import subprocess
import tempfile
import textwrap
import threading
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum, auto
from itertools import accumulate, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

from sametok.core.errors import SametokError
from sametok.runtimes.process import format_exit_status, kill_process, spawn_process
from sametok.runtimes.protocol import RuntimeCallError

LOAD_TIMEOUT_SECONDS = 180.0
CALL_TIMEOUT_SECONDS = 20.0
# The timeout of a call grows with its request, so that a slow pure-Python tokenizer does not time out.
MIN_BYTES_PER_SECOND = 10_000

_HANDSHAKE_LINE = b"sametok\n"
_EXIT_TIMEOUT_SECONDS = 5.0  # a crashing worker closes its pipes before its exit status is available
_LOG_TAIL_BYTES = 2000
_MAX_MESSAGE_LENGTH = 400


class WorkerErrorKind(StrEnum):
    """Why a request failed. The worker reports the first three, and the client detects the others."""

    EXCEPTION = auto()
    MISSING_PACKAGE = auto()
    REMOTE_CODE = auto()  # the model loads only with its own code
    CRASH = auto()
    TIMEOUT = auto()


class WorkerError(RuntimeCallError):
    """A request to a worker failed.

    Attributes:
        kind: Why it failed.
        reason: The exception's type and message, or a description of the crash or timeout.
    """

    def __init__(self, kind: WorkerErrorKind, reason: str) -> None:
        self.kind = kind
        # Slicing first keeps `shorten` fast on a message that quotes a whole vocabulary.
        self.reason = textwrap.shorten(
            reason[: 5 * _MAX_MESSAGE_LENGTH], _MAX_MESSAGE_LENGTH, placeholder=" ..."
        )
        has_exited = kind in (WorkerErrorKind.CRASH, WorkerErrorKind.TIMEOUT)
        super().__init__(self.reason if has_exited else f"raises {self.reason}")


class Reply(NamedTuple):
    """The JSON value and the raw bytes of a successful request."""

    value: Any
    payload: bytes

    def unpack_id_lists(self, list_count: int) -> list[list[int]]:
        """Return the id lists in `payload`, which holds `list_count` lengths followed by all the ids."""
        integers = array("i", self.payload).tolist()
        offsets = accumulate(integers[:list_count], initial=list_count)
        return [integers[start:end] for start, end in pairwise(offsets)]


class WorkerClient:
    """Sends requests to one worker process. It is not thread-safe.

    Attributes:
        is_alive: False once the worker has crashed, timed out or been closed.
    """

    def __init__(self, process: subprocess.Popen[bytes], log_file: IO[bytes]) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._process = process
        self._requests = process.stdin
        self._replies = process.stdout
        self._log_file = log_file
        self._is_handshake_done = False
        self.is_alive = True

    def call_method(self, method: str, *arguments: object, timeout: float | None = None) -> Reply:
        """Call `method` in the worker. The default `timeout` depends on the size of the request.

        Raises:
            WorkerError: If the method raises, or the worker crashes or times out.
        """
        request = json.dumps([method, arguments], default=dict).encode() + b"\n"
        timeout = timeout or CALL_TIMEOUT_SECONDS + len(request) / MIN_BYTES_PER_SECOND
        timer = threading.Timer(timeout, self._kill_worker)
        timer.daemon = True
        timer.start()
        try:
            header, payload = self._send_request(request)
        except (OSError, ValueError):  # the pipe broke, or the reply is truncated
            if not self.is_alive:
                raise WorkerError(WorkerErrorKind.TIMEOUT, f"timed out after {timeout:.0f} s") from None
            raise WorkerError(WorkerErrorKind.CRASH, self._read_crash_reason()) from None
        finally:
            timer.cancel()
        if "error" in header:
            raise WorkerError(WorkerErrorKind(header["error"]["kind"]), header["error"]["message"])
        return Reply(header.get("value"), payload)

    def _send_request(self, request: bytes) -> tuple[dict[str, Any], bytes]:
        if not self._is_handshake_done:
            self._is_handshake_done = _HANDSHAKE_LINE in self._replies  # consumes the lines up to it
        self._requests.write(request)
        self._requests.flush()
        header = json.loads(self._replies.readline())
        payload = self._replies.read(header["size"])
        if len(payload) < header["size"]:
            raise BrokenPipeError
        return header, payload

    def _kill_worker(self) -> None:
        self.is_alive = False
        kill_process(self._process)

    def _read_crash_reason(self) -> str:
        """Return the exit status and the last line of stderr. Kill the worker if it is still running."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        self._kill_worker()
        log_size = self._log_file.seek(0, os.SEEK_END)
        self._log_file.seek(max(0, log_size - _LOG_TAIL_BYTES))
        log_lines = self._log_file.read().decode(errors="replace").strip().splitlines()
        # A Rust panic ends with a hint about RUST_BACKTRACE, which would hide the message before it.
        message_lines = [line for line in log_lines if "RUST_BACKTRACE" not in line]
        return ": ".join([f"crashes ({format_exit_status(self._process.returncode)})", *message_lines[-1:]])


@contextmanager
def start_worker(
    command: Sequence[str], variables: Mapping[str, str], working_directory: Path
) -> Iterator[WorkerClient]:
    """Run `command` as a worker until the context exits. `variables` are added to its environment.

    Raises:
        SametokError: If `command` cannot be started.
    """
    with ExitStack() as stack:
        log_file = stack.enter_context(tempfile.TemporaryFile("a+b"))
        process_context = spawn_process(
            command,
            variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            cwd=working_directory,
        )
        try:
            process = stack.enter_context(process_context)
        except OSError as error:
            raise SametokError(f"cannot start {command[0]}: {error.strerror}") from None
        client = WorkerClient(process, log_file)
        try:
            yield client
        finally:
            client.is_alive = False
