"""A private llama-server process on the loopback interface."""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec

from sametok.core.errors import SametokError
from sametok.runtimes.http import HttpClient, HttpConnectionError, HttpTimeoutError
from sametok.runtimes.llama_cpp.output import LoggedError, parse_error_log, parse_response
from sametok.runtimes.process import format_exit_status, select_variables, spawn_process
from sametok.runtimes.protocol import RuntimeCallError

START_TIMEOUT_SECONDS = 20.0
REQUEST_TIMEOUT_SECONDS = 10.0
# A megabyte of short texts can take a third of this, because a regex is compiled for each text.
TIMEOUT_SECONDS_PER_MEGABYTE = 60.0
MEMORY_LIMIT_BYTES = 4 << 30  # enforced on Linux
THREAD_COUNT = min(os.cpu_count() or 1, 8)

_HOST = "127.0.0.1"
_MAX_START_ATTEMPT_COUNT = 10
_HEALTH_TIMEOUT_SECONDS = 1.0
_HEALTH_POLL_INTERVAL_SECONDS = 0.01
_EXIT_TIMEOUT_SECONDS = 2.0  # a crashing process closes its sockets before its exit status is available
# Options are passed as variables, so that a build which lacks one of them still starts.
_SERVER_VARIABLES = {
    "LLAMA_ARG_CTX_SIZE": "512",
    "LLAMA_ARG_N_PARALLEL": "1",
    "LLAMA_ARG_THREADS": "1",
    "LLAMA_ARG_THREADS_HTTP": str(THREAD_COUNT + 1),
    "LLAMA_ARG_DEVICE": "none",
    "LLAMA_ARG_FIT": "off",
    "LLAMA_ARG_NO_WEBUI": "1",
    "LLAMA_ARG_NO_PREFILL_ASSISTANT": "1",
    "GGML_NO_BACKTRACE": "1",  # otherwise a failed assertion starts a debugger
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}
_FALLBACK_TEMPLATE_VARIABLES = {"LLAMA_ARG_NO_JINJA": "1", "LLAMA_ARG_CHAT_TEMPLATE": "chatml"}


def build_server_variables() -> dict[str, str]:
    """Return the environment variables for llama-server.

    The user's GGML_* variables, which locate backends, are inherited. LLAMA_ARG_* and LLAMA_API_KEY are
    not, because they would change the server's options.
    """
    return select_variables("GGML_*") | _SERVER_VARIABLES


class ModelLoadError(RuntimeCallError):
    """llama-server exited while it loaded the model.

    Attributes:
        gguf_key: The GGUF key that its error concerns, if any.
    """

    def __init__(self, message: str, gguf_key: str | None) -> None:
        super().__init__(message)
        self.gguf_key = gguf_key


@dataclass(frozen=True)
class _RunningServer:
    process: subprocess.Popen[bytes]
    client: HttpClient


class LlamaServerProcess:
    """Runs `executable` on `model_path`. After a crash or a timeout, the next request restarts it.

    Attributes:
        template_error: Why the server does not start with the model's chat template. None if it does.
    """

    def __init__(self, executable: str, model_path: Path) -> None:
        self.template_error: str | None = None
        self._executable = executable
        self._model_path = model_path
        self._log_path = model_path.with_name("log")
        self._exit_stack = ExitStack()
        self._server: _RunningServer | None = None
        self._api_key = secrets.token_hex(16)  # denies other local users and web pages access to the port

    @property
    def pid(self) -> int | None:
        """The process id, or None if the server is not running."""
        return self._server.process.pid if self._server else None

    def start(self) -> None:
        """Start the server. If that fails, retry with a built-in chat template and set `template_error`.

        Raises:
            RuntimeCallError: If the server cannot load the model with either template.
            SametokError: If the executable does not work.
        """
        try:
            self._start_server({})
        except RuntimeCallError as error:
            self._start_server(_FALLBACK_TEMPLATE_VARIABLES)
            self.template_error = str(error)

    def close(self) -> None:
        """Kill the server if it is running."""
        self._server = None
        self._exit_stack.close()

    def post_requests(self, path: str, bodies: Sequence[Any]) -> list[Any]:
        """Post `bodies` to `path` concurrently, and return the parsed responses in the same order.

        Raises:
            RuntimeCallError: If the server rejects a request, times out or crashes.
        """
        server = self._server or self._start_server(
            _FALLBACK_TEMPLATE_VARIABLES if self.template_error else {}
        )
        encoded_bodies = [msgspec.json.encode(body) for body in bodies]
        timeout = REQUEST_TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_MEGABYTE * sum(map(len, encoded_bodies)) / 1e6
        try:
            responses = server.client.send_concurrent_requests(path, encoded_bodies, timeout)
        except HttpTimeoutError as error:
            self.close()
            raise RuntimeCallError(str(error)) from None
        except HttpConnectionError:
            raise RuntimeCallError(f"crashes: {self._read_crash_reason(server.process)}") from None
        return [parse_response(path, response) for response in responses]

    def _start_server(self, extra_variables: Mapping[str, str]) -> _RunningServer:
        for _ in range(_MAX_START_ATTEMPT_COUNT):
            server = self._server = self._spawn_server(extra_variables)
            if self._wait_until_ready(server):
                return server
            self.close()
            return_code, log_text = server.process.returncode, self._read_log()
            logged_error = parse_error_log(log_text)
            if not _is_transient_failure(return_code, logged_error):
                break
        reason = logged_error.message if logged_error else format_exit_status(return_code)
        if return_code > 0 and self._model_path.name not in log_text:  # it exited before it read the model
            raise SametokError(f"{self._executable} cannot start: {reason}; try another build of llama.cpp")
        gguf_key = logged_error.gguf_key if logged_error else None
        raise ModelLoadError(f"fails to load the model: {reason}", gguf_key)

    def _spawn_server(self, extra_variables: Mapping[str, str]) -> _RunningServer:
        try:
            with socket.create_server((_HOST, 0)) as listener:
                port = listener.getsockname()[1]
            with self._log_path.open("wb") as log_file:
                process_context = spawn_process(
                    [
                        self._executable,
                        "--model",
                        self._model_path.name,
                        "--host",
                        _HOST,
                        "--port",
                        str(port),
                    ],
                    {**build_server_variables(), **extra_variables, "LLAMA_API_KEY": self._api_key},
                    cwd=self._model_path.parent,
                    stdin=subprocess.DEVNULL,
                    stdout=log_file,
                    stderr=log_file,
                )
                process = self._exit_stack.enter_context(process_context)
        except OSError as error:
            raise SametokError(f"{self._executable} cannot be run: {error.strerror}") from None
        _set_resource_limits(process.pid)
        headers = {"Authorization": f"Bearer {self._api_key}"}
        client = HttpClient(f"http://{_HOST}:{port}", headers, max_connection_count=THREAD_COUNT)
        return _RunningServer(process, client)

    def _wait_until_ready(self, server: _RunningServer) -> bool:
        """Return True once the server is healthy, or False if it exits first."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while server.process.poll() is None:
            with suppress(HttpConnectionError):
                if (
                    server.client.send_request("/health", None, _HEALTH_TIMEOUT_SECONDS).status
                    == HTTPStatus.OK
                ):
                    return True
            if time.monotonic() > deadline:
                self.close()
                raise RuntimeCallError(
                    f"timed out after {START_TIMEOUT_SECONDS:.0f} s while loading the model"
                )
            time.sleep(_HEALTH_POLL_INTERVAL_SECONDS)
        return False

    def _read_crash_reason(self, process: subprocess.Popen[bytes]) -> str:
        """Return why `process` dropped a connection, and kill it if it is still running."""
        try:
            exit_description = format_exit_status(process.wait(_EXIT_TIMEOUT_SECONDS))
        except subprocess.TimeoutExpired:
            exit_description = "it dropped the connection"
        self.close()
        logged_error = parse_error_log(self._read_log())
        return logged_error.message if logged_error else exit_description

    def _read_log(self) -> str:
        return self._log_path.read_text(encoding="utf-8", errors="replace") if self._log_path.exists() else ""


def _is_transient_failure(return_code: int, logged_error: LoggedError | None) -> bool:
    """Return whether another attempt to start could give a different result.

    On a busy machine, the server can exit before it flushes its log, or lose its port to another process.
    """
    return return_code == 1 and (logged_error is None or logged_error.is_port_conflict)


def _set_resource_limits(pid: int) -> None:
    if sys.platform == "linux":
        import resource

        with suppress(OSError, ValueError):  # the process has exited, or already has a lower limit
            resource.prlimit(pid, resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
            resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
