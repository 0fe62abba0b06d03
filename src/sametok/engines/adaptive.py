"""An engine that starts on the native library and switches to fastokens when the workload justifies it."""

import os
from collections.abc import Sequence
from functools import cached_property
from operator import length_hint
from threading import Thread
from typing import Literal, override

from sametok import engines
from sametok.core.errors import SametokError
from sametok.core.spec import Spec
from sametok.engines.chunking import CHUNK_LENGTH, ChunkingEngine
from sametok.engines.fastokens import engine as fastokens
from sametok.engines.fastokens.offsets import OffsetCalculator, can_derive_offsets
from sametok.engines.protocol import Engine, Span

type EngineChoice = Literal["auto", "makers", "fastokens"]  # "makers" selects the native engine

# Building fastokens takes as long as encoding megabytes with the native engine, and the process cannot exit
# during the build. So the build starts in the background only after earlier calls have encoded a fraction of
# the break-even character count, and a call waits for it only when the total has reached that count.
_BACKGROUND_BUILD_FRACTION = 0.25
_CALL_OVERHEAD_CHAR_COUNT = 200  # the fixed cost of a call, as the number of characters that take as long
_MIN_BUILD_CHAR_COUNT = 200_000  # a smaller workload never triggers a build
_EFFECTIVE_CORE_COUNT = min(os.cpu_count() or 1, 8)  # native engines gain little from more cores on a batch


class AdaptiveEngine(Engine):
    """An engine that validates its input and uses fastokens where that is both exact and faster.

    The ids are always those of the native engine.
    """

    def __init__(self, spec: Spec, choice: EngineChoice = "auto") -> None:
        if choice not in ("auto", "makers", "fastokens"):
            raise SametokError(f"engine must be 'auto', 'makers' or 'fastokens', got {choice!r}")
        self._spec = spec
        self._inner_engine: AdaptiveEngine | None = None  # set only for a wrapper engine
        self._native_engine = self._build_native_engine(choice)
        if choice != "makers":
            self._native_engine = ChunkingEngine(spec, self._native_engine)
        self._fastokens: fastokens.FastokensEncoder | None = None
        self._build_thread: Thread | None = None
        self._encoded_char_count = 0
        self._is_build_pending = choice != "makers" and fastokens.is_supported(spec)
        if choice == "fastokens":
            if self._is_build_pending:
                self._build_fastokens()
            if self.name != "fastokens":
                raise SametokError(
                    f"{spec.name}: engine='fastokens' is unavailable, because fastokens is not installed or "
                    "not known to be exact on this pipeline; use engine='auto'"
                )

    @property
    def name(self) -> str:
        """The name of the library that currently encodes."""
        return "fastokens" if (self._inner_engine or self)._fastokens else self._spec.engine

    @override
    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        if self._is_build_pending:
            self._record_workload(length_hint(text), 1)
        try:
            if self._fastokens is not None:
                return self._fastokens.encode(text, split_special_tokens)
        except (TypeError, ValueError, AttributeError):
            pass  # invalid input, which `_validate_text` reports, or a byte that has no token
        _validate_text(text)
        return self._native_engine.encode(text, split_special_tokens)

    @override
    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        if self._is_build_pending:
            self._record_workload(sum(map(length_hint, texts)), len(texts))
        try:
            if self._fastokens is not None:
                return self._fastokens.encode_batch(texts, split_special_tokens)
        except (TypeError, ValueError, AttributeError):
            return [self.encode(text, split_special_tokens) for text in texts]
        for text in texts:
            _validate_text(text)
        return self._native_engine.encode_batch(texts, split_special_tokens)

    @override
    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        _validate_text(text)
        if self._is_build_pending:
            self._record_workload(len(text), 1)
        if self._fastokens is not None and self._offset_calculator is not None:
            ids = self.encode(text, split_special_tokens)
            if (offsets := self._offset_calculator.compute_offsets(text, ids)) is not None:
                return ids, offsets
        return self._native_engine.encode_with_offsets(text, split_special_tokens)

    @override
    def decode_batch(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        return self._native_engine.decode_batch(batch, skip_special_tokens)

    def _build_native_engine(self, choice: EngineChoice) -> Engine:
        """Return the native engine. A wrapper engine is accelerated by making its inner engine adaptive."""
        if not engines.uses_wrapper_engine(self._spec):
            return engines.build_engine(self._spec)

        def build_inner_engine(inner_spec: Spec) -> AdaptiveEngine:
            self._inner_engine = AdaptiveEngine(inner_spec, choice)
            return self._inner_engine

        return engines.build_wrapper_engine(self._spec, build_inner_engine)

    @cached_property
    def _offset_calculator(self) -> OffsetCalculator | None:
        return OffsetCalculator(self._spec) if can_derive_offsets(self._spec) else None

    @cached_property
    def _break_even_char_count(self) -> int:
        return fastokens.estimate_break_even_char_count(self._spec)

    def _record_workload(self, char_count: int, text_count: int) -> None:
        """Add a call to the running total, and start or await the build if the total justifies it."""
        previous_char_count = self._encoded_char_count
        self._encoded_char_count += max(char_count, _CALL_OVERHEAD_CHAR_COUNT)
        if self._encoded_char_count < _MIN_BUILD_CHAR_COUNT:
            return
        # The native engine encodes texts and chunks in parallel, which raises the break-even point.
        parallelism = min(max(text_count, char_count // CHUNK_LENGTH, 1), _EFFECTIVE_CORE_COUNT)
        should_wait = self._encoded_char_count >= self._break_even_char_count * parallelism
        # The current call is excluded: a single large job does not predict further calls.
        is_busy = previous_char_count >= self._break_even_char_count * _BACKGROUND_BUILD_FRACTION
        thread = self._build_thread
        # If the thread is dead and the build is still pending, the thread was lost in a fork.
        can_start = not (thread and thread.is_alive()) and self._is_build_pending
        if can_start and (should_wait or is_busy):
            thread = self._start_build_thread()
        if thread and should_wait:
            thread.join()

    def _start_build_thread(self) -> Thread:
        # A daemon thread that returns from Rust during interpreter shutdown aborts the process.
        thread = Thread(target=self._build_fastokens, name="sametok-fastokens", daemon=False)
        thread.start()
        self._build_thread = thread
        return thread

    def _build_fastokens(self) -> None:
        try:
            self._fastokens = fastokens.build_encoder(self._spec, self._native_engine)
        finally:
            self._is_build_pending = False


def _validate_text(text: object) -> None:
    if not isinstance(text, str):
        raise SametokError(f"text must be a str, got {type(text).__name__}")
    if text.isascii():
        return
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code_point = ord(text[error.start])
        raise SametokError(
            f"text contains a lone surrogate, U+{code_point:04X}, at character {error.start}; "
            "remove or replace it"
        ) from None
