"""The interface between `check` and the programs under test."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError
from sametok.core.spec import Spec
from sametok.formats.source import Source


class RuntimeCallError(SametokError):
    """The runtime started, then rejected the model or the input, timed out or crashed.

    This becomes a finding, whose message is the program's name followed by this error's message. A runtime
    that cannot be installed or started at all raises a plain `SametokError`.

    Attributes:
        cause: The field that causes the failure, if an experiment or the runtime identified one.
    """

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class RuntimeId:
    """One version of one program. Labels are formatted from it and never parsed."""

    program: str  # "transformers", "llama.cpp", "vLLM"
    version: str = ""  # empty if a remote server does not report it
    url: str | None = None  # of a remote server, without credentials

    @property
    def label(self) -> str:
        """The name in reports, such as "transformers 5.6.2" or "vLLM 0.36.0 at http://localhost:8000"."""
        return " ".join(filter(None, (self.program, self.version, self.url and f"at {self.url}")))


@dataclass(frozen=True)
class Prompt:
    """A rendered conversation, and the ids that the model receives for it."""

    text: str
    ids: list[int]


@dataclass(frozen=True)
class ChatRewrite:
    """A deliberate change that a runtime makes to a conversation before it renders the template."""

    description: str  # display only; completes a sentence that starts with the program's name
    conversation: Conversation
    variables: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Capabilities:
    """What a session can do, and which of its behaviours are not defects."""

    # The pipeline that the runtime built. None if the runtime does not expose it.
    effective_spec: Spec | None = None
    # The field that selected the tokenizer class. Its kind is CLASS_OVERRIDE or UNKNOWN_CLASS.
    class_selector: Cause | None = None
    # `decode` concatenates token bytes, so it keeps a prefix space.
    decodes_to_bytes: bool = False
    # `decode` applies `skip_special_tokens`.
    can_skip_special_tokens: bool = True
    # False if the program renders no chats at all, so that a missing prompt is no defect.
    has_template_engine: bool = True
    # A server that sametok did not start: its files are unknown, and it gets few probes.
    is_remote: bool = False
    # The longest input that it is sent, in characters or ids. None if there is no limit.
    max_input_length: int | None = None
    # Given a conversation and the text that the template renders for it, list the possible rewrites.
    list_chat_rewrites: Callable[[Conversation, str], Iterable[ChatRewrite]] | None = None
    # Behaviour that this session cannot observe, one sentence each.
    not_checked: tuple[str, ...] = ()


class Session(Protocol):
    """One source loaded in one runtime. After a `RuntimeCallError`, the next call restarts the runtime."""

    @property
    def capabilities(self) -> Capabilities: ...

    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
        """Return the ids of each of `texts`. Special tokens in a text are parsed."""
        ...

    def decode(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        """Return the text of each id sequence in `batch`."""
        ...

    def render_prompt(self, conversation: Conversation) -> Prompt | None:
        """Render `conversation` with the runtime's template engine. Return None if it has none."""
        ...

    def get_stop_ids(self) -> frozenset[int] | None:
        """Return the ids at which the runtime ends generation, or None if it does not report them."""
        ...


@runtime_checkable
class SupportsSaving(Protocol):
    """A session of a library that can write its tokenizer to a directory."""

    def save_tokenizer(self, directory: Path) -> None:
        """Write the tokenizer to `directory` with the library's own save method."""
        ...

    def open_saved_tokenizer(self, directory: Path) -> AbstractContextManager[Session]:
        """Load `directory` in the same process, one at a time. This session stays usable."""
        ...


@runtime_checkable
class SupportsPadding(Protocol):
    """A session of a library that builds padded batches."""

    def encode_padded(self, texts: Sequence[str]) -> dict[str, list[list[int]]]:
        """Return the model inputs for `texts`: `input_ids`, `attention_mask` and any others."""
        ...


@runtime_checkable
class SupportsPairs(Protocol):
    """A session of a library that encodes a pair of texts as one model input."""

    def encode_pair(self, first_text: str, second_text: str) -> dict[str, list[int]]:
        """Return the model inputs for the pair, with special tokens: `input_ids` and any others."""
        ...


@runtime_checkable
class SupportsSettings(SupportsPadding, Protocol):
    """A session of a library that pads and truncates as tokenizer_config.json specifies."""

    def encode_truncated(self, text: str, max_length: int) -> list[int]:
        """Return the ids of `text` without special tokens, truncated to `max_length`."""
        ...

    def get_max_length(self) -> object:
        """Return the length to which the library truncates by default."""
        ...


class Runtime(Protocol):
    """One version of a program that tokenizes. Nothing is installed or started before `open_session`."""

    @property
    def id(self) -> RuntimeId: ...

    @property
    def path(self) -> str:
        """The interpreter, executable or URL."""
        ...

    def accepts_source(self, source: Source) -> bool:
        """Return whether the program reads this kind of source."""
        ...

    def open_session(self, source: Source) -> AbstractContextManager[Session]:
        """Load `source`. No process outlives the context.

        Raises:
            RuntimeCallError: If the runtime cannot load `source`.
            CheckSkippedError: If loading needs something that sametok does not provide.
        """
        ...
