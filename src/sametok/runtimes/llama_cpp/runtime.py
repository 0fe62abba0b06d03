"""llama.cpp as a local runtime: the user's llama-server, started on a stub model."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, override

from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError
from sametok.core.spec import Component
from sametok.formats.gguf.header import MAGIC, Header, read_model_header
from sametok.formats.gguf.keys import get_full_key
from sametok.formats.gguf.special_tokens import MASK_STRIPPING_ARCHITECTURES
from sametok.formats.gguf.stub import write_stub_gguf
from sametok.formats.source import Source
from sametok.runtimes.llama_cpp.executable import find_executable, read_version
from sametok.runtimes.llama_cpp.process import THREAD_COUNT, LlamaServerProcess, ModelLoadError
from sametok.runtimes.llama_cpp.session import LlamaServerSession
from sametok.runtimes.protocol import Prompt, Runtime, RuntimeCallError, RuntimeId, Session

# A shorter /tokenize list is not worth the cost of one connection per server thread.
_MIN_CONCURRENT_ITEM_COUNT = 64
_CHAT_TEMPLATE_KEY = "tokenizer.chat_template"
_COMPONENTS_BY_GGUF_KEY = {
    get_full_key("pre"): Component.PRE_TOKENIZER,
    get_full_key("merges"): Component.MERGES,
    get_full_key("tokens"): Component.VOCABULARY,
    get_full_key("scores"): Component.SCORES,
    get_full_key("token_type"): Component.TOKEN_TYPES,
    get_full_key("precompiled_charsmap"): Component.NORMALIZER,
    _CHAT_TEMPLATE_KEY: Component.CHAT_TEMPLATES,
}


def create_runtimes(path: str) -> list[Runtime]:
    """Return the runtime for `llama.cpp:PATH`, or for `llama.cpp` if `path` is empty."""
    return [LlamaCppRuntime(Path(path).expanduser() if path else None)]


class LlamaCppRuntime(Runtime):
    """An installed llama-server.

    Args:
        path: The executable, its directory or its installation prefix. None searches PATH.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._requested_path = path

    @cached_property
    @override
    def id(self) -> RuntimeId:
        return RuntimeId("llama.cpp", read_version(self.path))

    @cached_property
    @override
    def path(self) -> str:
        return find_executable(self._requested_path)

    @override
    def accepts_source(self, source: Source) -> bool:
        if source.file is None:
            return False
        with source.file.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC

    @override
    @contextmanager
    def open_session(self, source: Source) -> Iterator[Session]:
        if source.file is None:
            raise SametokError(f"{source.label} is not a GGUF file, and llama.cpp reads no other format")
        with tempfile.TemporaryDirectory(prefix="sametok-", ignore_cleanup_errors=True) as directory:
            stub_path = Path(directory, "stub-model.gguf")
            not_checked = _write_stub_model(source.file, source.label, stub_path)
            with closing(LlamaServerProcess(self.path, stub_path)) as process:
                try:
                    process.start()
                except ModelLoadError as error:
                    cause = _build_cause(source.label, error.gguf_key) if error.gguf_key else None
                    raise RuntimeCallError(str(error), cause) from None
                yield _LocalSession(process, source.label, not_checked)


class _LocalSession(LlamaServerSession):
    """A session on a private server, which can be sent concurrent requests."""

    def __init__(self, process: LlamaServerProcess, label: str, not_checked: tuple[str, ...]) -> None:
        super().__init__(self._post_concurrently, not_checked)
        self.process = process
        self._label = label

    @override
    def render_prompt(self, conversation: Conversation) -> Prompt | None:
        if self.process.template_error is not None:
            cause = _build_cause(self._label, _CHAT_TEMPLATE_KEY, "stops llama-server from starting")
            raise RuntimeCallError(self.process.template_error, cause)
        return super().render_prompt(conversation)

    def _post_concurrently(self, path: str, body: Any) -> Any:
        """Post `body` to `path`. A long /tokenize list is split into one request per server thread."""
        items = body.get("content")
        if not isinstance(items, list) or len(items) < _MIN_CONCURRENT_ITEM_COUNT:
            return self.process.post_requests(path, [body])[0]
        chunk_size = math.ceil(len(items) / THREAD_COUNT)
        bodies = [
            body | {"content": items[start : start + chunk_size]}
            for start in range(0, len(items), chunk_size)
        ]
        responses = self.process.post_requests(path, bodies)
        return {"tokens": list(chain.from_iterable(response["tokens"] for response in responses))}


def _build_cause(label: str, gguf_key: str, note: str = "") -> Cause:
    return Cause(label, gguf_key, note, component=_COMPONENTS_BY_GGUF_KEY.get(gguf_key))


def _write_stub_model(gguf_path: Path, label: str, stub_path: Path) -> tuple[str, ...]:
    """Write a tiny model with the tokenizer of `gguf_path`, and return the behaviour that it lacks."""
    header = read_model_header(gguf_path, label)
    try:
        write_stub_gguf(header, stub_path)
    except OSError as error:
        raise SametokError(
            f"cannot write {stub_path}: {error.strerror}; set TMPDIR to a writable directory"
        ) from None
    return _list_stub_limitations(header)


def _list_stub_limitations(header: Header) -> tuple[str, ...]:
    architecture = str(header.get_value("general.architecture"))
    return tuple(
        f"Whitespace before <mask>, which llama.cpp strips for the architecture {name}: "
        "the check runs the tokenizer in a stub model of another architecture."
        for name in MASK_STRIPPING_ARCHITECTURES
        if name in architecture
    )
