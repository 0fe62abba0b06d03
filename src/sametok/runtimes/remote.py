"""A server that sametok did not start: identifies its program, and limits the inputs that it is sent.

A new server program is one module that defines `create_remote_session`, and one row of `SERVER_PROGRAMS`.
"""

import re
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, TypedDict, override

from sametok.core.conversation import Conversation
from sametok.core.errors import CheckSkippedError, RequestLimitError, SametokError
from sametok.core.spec import Json
from sametok.formats.source import Source
from sametok.runtimes.protocol import Capabilities, Prompt, Runtime, RuntimeCallError, RuntimeId, Session
from sametok.runtimes.remote_client import API_KEY_VARIABLE, RemoteClient

# Characters in a text, or ids in a sequence. Long inputs overflow the stack of llama.cpp's regex engine.
MAX_INPUT_LENGTH = 2_000
# The total length of one request's inputs. It keeps a request under the size limit with any JSON escaping.
_MAX_BATCH_LENGTH = 4_000
# The version is displayed in reports, so any other text from the server is dropped.
_VERSION_PATTERN = re.compile(r"[\w.+-]{1,60}")


@dataclass(frozen=True)
class ServerProgram:
    """How to recognize a server program.

    Attributes:
        name: The name in reports.
        module_name: The module, relative to this package. It is imported on first use.
        owned_by: The value of `owned_by` in the program's /v1/models response.
        version_paths: The endpoints that may report the version, in the order in which they are tried.
        version_key: The key of the version in their response.
    """

    name: str
    module_name: str
    owned_by: str
    version_paths: tuple[str, ...]
    version_key: str = "version"


SERVER_PROGRAMS = (
    ServerProgram("llama.cpp", "llama_cpp.remote", "llamacpp", ("/props",), version_key="build_info"),
    ServerProgram("SGLang", "sglang", "sglang", ("/server_info", "/get_server_info")),
    ServerProgram("vLLM", "vllm", "vllm", ("/version",)),
)


class _ModelListResponse(TypedDict):
    data: list[dict[str, Any]]


class RemoteRuntime(Runtime):
    """A running server. It has one model, so every source shares `session`."""

    def __init__(self, runtime_id: RuntimeId, session: Session) -> None:
        self._id = runtime_id
        self.session = session

    @property
    @override
    def id(self) -> RuntimeId:
        return self._id

    @property
    @override
    def path(self) -> str:
        return self._id.url or ""

    @override
    def accepts_source(self, source: Source) -> bool:
        """Return True: a source of any format can describe the model that the server has loaded."""
        return True

    @override
    @contextmanager
    def open_session(self, source: Source) -> Iterator[Session]:
        yield self.session


class _LimitedSession(Session):
    """Wraps the session of a server program. Rejects long inputs, and splits large batches."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    @override
    def capabilities(self) -> Capabilities:
        return replace(self._session.capabilities, is_remote=True, max_input_length=MAX_INPUT_LENGTH)

    @override
    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
        return _map_batches(lambda batch: self._session.encode(batch, add_special_tokens), texts)

    @override
    def decode(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        return _map_batches(lambda sequences: self._session.decode(sequences, skip_special_tokens), batch)

    @override
    def render_prompt(self, conversation: Conversation) -> Prompt | None:
        _validate_input_lengths([str(message.get("content")) for message in conversation.messages])
        return self._session.render_prompt(conversation)

    @override
    def get_stop_ids(self) -> frozenset[int] | None:
        with suppress(RuntimeCallError):  # an embedding server does not generate
            return self._session.get_stop_ids()
        return None


def connect_to_server(url: str) -> RemoteRuntime:
    """Identify the program at `url`, and verify that it tokenizes.

    Raises:
        SametokError: If `url` is malformed, or the server is unreachable or not a supported program.
    """
    client = RemoteClient(url)
    try:
        model = _fetch_first_model(client)
        program, version = _identify_program(client, model.get("owned_by"))
        module = import_module(f"sametok.runtimes.{program.module_name}")
        session = _LimitedSession(module.create_remote_session(client, model.get("id")))
        session.encode(["a"])
    except CheckSkippedError as error:
        raise SametokError(str(error)) from None
    except RuntimeCallError as error:
        raise SametokError(f"{client.url} {error}; check the URL and {API_KEY_VARIABLE}") from None
    return RemoteRuntime(RuntimeId(program.name, version, client.url), session)


def _fetch_first_model(client: RemoteClient) -> Json:
    """Return the first entry of /v1/models, or an empty mapping if the server lists none."""
    with suppress(RuntimeCallError):
        return next(iter(client.request_json("/v1/models", None, _ModelListResponse)["data"]), {})
    return {}


def _identify_program(client: RemoteClient, owned_by: object) -> tuple[ServerProgram, str]:
    """Return the program and its version, which is empty if unknown.

    A gateway may hide the model list or the version endpoint, so either one identifies the program.
    """
    declared_programs = [program for program in SERVER_PROGRAMS if program.owned_by == owned_by]
    for program in declared_programs or SERVER_PROGRAMS:
        version = _fetch_version(client, program)
        if version is not None:
            is_displayable = _VERSION_PATTERN.fullmatch(version) and client.redact_secrets(version) == version
            return program, version if is_displayable else ""
    if not declared_programs:
        names = ", ".join(program.name for program in SERVER_PROGRAMS)
        raise RuntimeCallError(f"is not a supported server ({names}), or hides its model list and version")
    return declared_programs[0], ""


def _fetch_version(client: RemoteClient, program: ServerProgram) -> str | None:
    for path in program.version_paths:
        with suppress(RuntimeCallError):
            version = client.request_json(path, None, dict[str, Any]).get(program.version_key)
            if isinstance(version, str):
                return version
    return None


def _validate_input_lengths(inputs: Sequence[Sized]) -> None:
    if max(map(len, inputs), default=0) > MAX_INPUT_LENGTH:
        raise RequestLimitError(
            f"a remote server is sent no input longer than {MAX_INPUT_LENGTH:,} characters or ids"
        )


def _map_batches[Input: Sized, Result](
    run_batch: Callable[[list[Input]], list[Result]], inputs: Sequence[Input]
) -> list[Result]:
    """Call `run_batch` on consecutive batches of `inputs`, and concatenate the results."""
    _validate_input_lengths(inputs)
    batches: list[list[Input]] = []
    remaining_length = 0
    for item in inputs:
        if len(item) >= remaining_length:
            batches.append([])
            remaining_length = _MAX_BATCH_LENGTH
        batches[-1].append(item)
        remaining_length -= len(item) + 1
    results = [result for batch in batches for result in run_batch(batch)]
    if len(results) != len(inputs):
        raise RuntimeCallError(f"returns {len(results)} results for {len(inputs)} inputs")
    return results
