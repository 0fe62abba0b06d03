"""What the transformers and tokenizers runtimes share: the worker's life cycle, loading and batching."""

import tempfile
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import batched
from pathlib import Path
from typing import override

from sametok.core.cause import Cause
from sametok.core.errors import CheckSkippedError, SametokError
from sametok.core.spec import Spec
from sametok.formats.huggingface import tokenizer_json
from sametok.formats.source import Source
from sametok.runtimes.process import select_variables
from sametok.runtimes.protocol import (
    Runtime,
    RuntimeCallError,
    RuntimeId,
    Session,
    SupportsPadding,
    SupportsPairs,
    SupportsSaving,
)
from sametok.runtimes.worker.client import (
    LOAD_TIMEOUT_SECONDS,
    Reply,
    WorkerClient,
    WorkerError,
    WorkerErrorKind,
)
from sametok.runtimes.worker.environments import Environment
from sametok.runtimes.worker.interpreter import start_python_worker

# Inputs per request. The timeout grows with the request, so a hang in a small one is detected sooner.
_MAX_BATCH_SIZE = 10_000
_ADAPTER_PATH = Path(__file__).with_name("adapter.py")
# The user's cache locations, thread limits and settings for the libraries' dependencies.
_INHERITED_VARIABLES = (
    *("HF_HOME", "HF_HUB_CACHE", "TOKENIZERS_PARALLELISM", "RAYON_*", "OMP_NUM_THREADS"),
    *("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "MECABRC"),
)
_LIBRARY_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "TRANSFORMERS_OFFLINE": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "TRUST_REMOTE_CODE": "False",  # otherwise one legacy tokenizer class unpickles its vocabulary
    "TIKTOKEN_CACHE_DIR": "",  # tiktoken's cache is keyed by path, and would hide a change to the file
}


class PythonRuntime(Runtime):
    """One release of a library, in `environment`."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment

    @property
    @override
    def id(self) -> RuntimeId:
        return RuntimeId(self.environment.library, self.environment.version)

    @property
    @override
    def path(self) -> str:
        return str(self.environment.interpreter)

    @override
    @contextmanager
    def open_session(self, source: Source) -> Iterator[Session]:
        with (
            tempfile.TemporaryDirectory(prefix="sametok-", ignore_cleanup_errors=True) as working_directory,
            closing(self.create_session(source, Path(working_directory))) as session,
        ):
            session.load_source()
            yield session

    @abstractmethod
    def create_session(self, source: Source, working_directory: Path) -> "PythonSession":
        """Return a session for `source` that has not started its worker yet."""


class PythonSession(Session, SupportsSaving, SupportsPadding, SupportsPairs):
    """A source loaded in a worker. It is thread-safe, and restarts the worker after a crash or a timeout.

    Args:
        runtime: The library to run.
        source: The model.
        working_directory: A temporary directory for the worker.
        name_or_path: The argument with which the library loads `source`.
        extra_package: A package that a cached environment needs to load `source`.
    """

    def __init__(
        self,
        runtime: PythonRuntime,
        source: Source,
        working_directory: Path,
        name_or_path: str,
        extra_package: str = "",
    ) -> None:
        self._runtime = runtime
        self._source = source
        self._working_directory = working_directory
        self._name_or_path = name_or_path
        self._extra_package = extra_package
        self._handle = "source"  # identifies this session's tokenizer in the worker
        self._hide_frameworks = True  # becomes False if none is installed, or if loading needs one
        self._exit_stack = ExitStack()
        self._client: WorkerClient | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    @override
    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
        id_lists: list[list[int]] = []
        for batch in batched(texts, _MAX_BATCH_SIZE):
            id_lists += self._call_tokenizer("encode", batch, add_special_tokens).unpack_id_lists(len(batch))
        return id_lists

    @override
    def decode(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        texts: list[str] = []
        for id_lists in batched(map(list, batch), _MAX_BATCH_SIZE):
            texts += self._call_tokenizer("decode", id_lists, skip_special_tokens).value
        return texts

    @override
    def encode_padded(self, texts: Sequence[str]) -> dict[str, list[list[int]]]:
        return dict(self._call_tokenizer("encode_padded", list(texts)).value)

    @override
    def encode_pair(self, first_text: str, second_text: str) -> dict[str, list[int]]:
        return dict(self._call_tokenizer("encode_pair", first_text, second_text).value)

    @override
    def save_tokenizer(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._call_tokenizer("save_tokenizer", str(directory.absolute()), timeout=LOAD_TIMEOUT_SECONDS)

    @override
    @contextmanager
    def open_saved_tokenizer(self, directory: Path) -> Iterator[Session]:
        source = Source(str(directory), self._source.label, directory.absolute())
        with closing(self._runtime.create_session(source, self._working_directory)) as session:
            # Sharing the worker avoids importing the library again.
            session._handle = "saved"
            session._hide_frameworks = self._hide_frameworks
            session._client = self._client
            session._lock = self._lock
            with self._lock:
                session.load_source()
            yield session

    def load_source(self) -> None:
        """Load the source, and start a worker first if none is running.

        Raises:
            RuntimeCallError: If the library cannot load it. `cause` is found by loading edited copies.
            CheckSkippedError: If it needs remote code, or a package that a cached environment lacks.
            SametokError: If the library cannot be installed or imported.
        """
        error = self._try_load(self._name_or_path)
        if error and error.kind is WorkerErrorKind.REMOTE_CODE:
            raise CheckSkippedError(
                f"{self._source.label} needs its own code (trust_remote_code), which sametok never runs"
            )
        if error and self._hide_frameworks:  # hiding them may have caused the failure
            self._hide_frameworks = False
            self._restart_worker()
            error = self._try_load(self._name_or_path)
        if error is None:
            return
        if error.kind is WorkerErrorKind.MISSING_PACKAGE and not self._runtime.environment.user_interpreter:
            raise CheckSkippedError(
                f"needs another package; use python:PATH with an environment that has it ({error.reason})"
            )
        reason = error.reason.replace(self._name_or_path, self._source.label)
        # After a crash or a timeout, each experiment could take as long again.
        can_experiment = self._source.directory is not None and self._get_live_client() is not None
        cause = self._find_load_failure_cause() if can_experiment else None
        raise RuntimeCallError(f"fails to load the model: {reason}", cause)

    def close(self) -> None:
        """Kill the worker. Later calls raise `SametokError`."""
        self._is_closed = True
        self._exit_stack.close()

    @abstractmethod
    def _find_load_failure_cause(self) -> Cause | None:
        """Return the field that prevents the library from loading the source's directory."""

    def _can_load(self, path: Path) -> bool:
        return self._try_load(str(path)) is None

    def _read_effective_spec(self) -> Spec | None:
        """Return the pipeline that the library built, or None if sametok cannot read it."""
        pipeline_json = self._call_tokenizer("serialize_pipeline", timeout=LOAD_TIMEOUT_SECONDS).payload
        if not pipeline_json:
            return None
        try:
            return tokenizer_json.parse_spec(
                pipeline_json, f"{self._source.label} in {self._runtime.id.label}"
            )
        except SametokError:  # the notation is newer than sametok
            return None

    def _call_tokenizer(self, method: str, *arguments: object, timeout: float | None = None) -> Reply:
        """Call `method` of this session's adapter in the worker."""
        with self._lock:
            if self._get_live_client() is None:
                self.load_source()
            assert self._client is not None
            return self._client.call_method(
                "call_tokenizer", self._handle, method, *arguments, timeout=timeout
            )

    def _try_load(self, name_or_path: str) -> WorkerError | None:
        """Load `name_or_path` under this session's handle, and return the error if that fails."""
        client = self._get_live_client() or self._restart_worker()
        try:
            client.call_method("load_tokenizer", self._handle, name_or_path, timeout=LOAD_TIMEOUT_SECONDS)
        except WorkerError as error:
            return error
        return None

    def _get_live_client(self) -> WorkerClient | None:
        return self._client if self._client and self._client.is_alive else None

    def _restart_worker(self) -> WorkerClient:
        environment, label = self._runtime.environment, self._runtime.id.label
        if self._is_closed:
            raise SametokError(f"the session of {label} is closed")
        self._exit_stack.close()
        python_command = environment.prepare_command(self._extra_package)
        variables = select_variables(*_INHERITED_VARIABLES) | _LIBRARY_VARIABLES
        client = self._client = self._exit_stack.enter_context(
            start_python_worker(python_command, _ADAPTER_PATH, variables, self._working_directory)
        )
        try:
            self._hide_frameworks = client.call_method(
                "import_library", environment.library, self._hide_frameworks, timeout=LOAD_TIMEOUT_SECONDS
            ).value
        except WorkerError as error:
            raise SametokError(f"{label} does not start in {python_command[0]}: {error}") from None
        return client
