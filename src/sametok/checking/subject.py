"""One side of a comparison: a tokenizer file in its native engine, or a source in a runtime."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sametok import formats
from sametok.core.errors import SametokError
from sametok.core.spec import Spec
from sametok.engines.token_bytes import list_token_bytes
from sametok.formats.protocol import Format
from sametok.formats.source import Source
from sametok.runtimes import Capabilities, NativeSession, Runtime, Session, parse_runtime
from sametok.visible import token_text


@dataclass(frozen=True, eq=False)
class Subject:
    """A tokenizer that can be run.

    Attributes:
        label: The name in reports, such as "gemma-2/tokenizer.json" or "gemma-2.gguf in llama.cpp b9222".
        source: The files that it was loaded from.
        declared_spec: What those files specify.
        session: What encodes and decodes.
        runtime: The program behind `session`, or None for the file's native engine.
        is_primary: False for the other tokenizer files of a source, such as a tokenizer.model.
        siblings: For the primary file, those other files.
    """

    label: str
    source: Source
    declared_spec: Spec
    session: Session
    runtime: Runtime | None = None
    is_primary: bool = True
    siblings: tuple["Subject", ...] = ()

    @classmethod
    def from_spec(cls, source: Source, spec: Spec) -> Self:
        """Return the subject that runs `spec` in its native engine."""
        return cls(spec.name, source, spec, NativeSession(spec))

    @property
    def capabilities(self) -> Capabilities:
        return self.session.capabilities

    @property
    def format(self) -> Format:
        return formats.get_format(self.declared_spec)

    @property
    def represents_files(self) -> bool:
        """Whether the files run in their native engine, or in the runtime that defines their format."""
        return self.runtime is None or (self.format.is_defined_by_runtime and not self.capabilities.is_remote)

    @property
    def effective_spec(self) -> Spec:
        """The pipeline that the runtime built if it exposes one, and otherwise `declared_spec`."""
        return self.capabilities.effective_spec or self.declared_spec

    @cached_property
    def token_bytes(self) -> list[bytes | None]:
        """The bytes of each token by id, with None for an unused id."""
        return list_token_bytes(self.effective_spec)

    def get_token_bytes(self, token_id: int) -> bytes:
        """Return the bytes of `token_id`, which are empty if there is no such token."""
        return (self.token_bytes[token_id] if 0 <= token_id < len(self.token_bytes) else None) or b""

    def decode_bytes(self, ids: Sequence[int]) -> bytes:
        """Return the concatenated bytes of `ids`, without calling the session's decoder."""
        return b"".join(map(self.get_token_bytes, ids))

    def format_tokens(self, ids: Sequence[int]) -> list[str]:
        """Return the display text of each of `ids`."""
        return [token_text(self.get_token_bytes(token_id)) or f"<{token_id}>" for token_id in ids]

    def encode_text(self, text: str, add_special_tokens: bool = False) -> list[int]:
        """Return the ids of one `text`."""
        return self.session.encode([text], add_special_tokens)[0]

    def to_native(self) -> "Subject":
        """Return the same files in their native engine."""
        return Subject.from_spec(self.source, self.declared_spec)

    def assign_runtime(self, runtime: Runtime) -> Self:
        """Return this subject labelled as running in `runtime`, without opening a session."""
        return replace(self, label=f"{self.source.label} in {runtime.id.label}", runtime=runtime)


def collapses_whitespace(subject: Subject) -> bool:
    """Return whether `subject` gives the same ids for one space and for several."""
    single, double = subject.session.encode(["a . b", "a  .  b"])
    return single == double


@contextmanager
def open_subject(native: Subject, runtime: Runtime) -> Iterator[Subject]:
    """Load the source of `native` in `runtime`."""
    with runtime.open_session(native.source) as session:
        yield replace(native.assign_runtime(runtime), session=session)


@contextmanager
def open_reference(native: Subject, trained_with: str | None) -> Iterator[Subject]:
    """Yield `native`, or its source loaded in the runtime that `trained_with` names."""
    if trained_with is None:
        yield native
        return
    runtimes = parse_runtime(trained_with)
    if len(runtimes) > 1:
        raise SametokError(f"--trained-with takes one release, but {trained_with} matches {len(runtimes)}")
    if not runtimes[0].accepts_source(native.source):
        raise SametokError(f"--trained-with {trained_with}: this runtime does not read {native.source.name}")
    with open_subject(native, runtimes[0]) as subject:
        yield subject
