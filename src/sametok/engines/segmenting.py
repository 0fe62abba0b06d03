"""An engine that splits text at added tokens and passes the remaining segments to a model encoder."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Protocol, override

from sametok.core.spec import AddedToken
from sametok.engines.added_tokens import AddedTokenMatcher, Segment, TokenMatcher
from sametok.engines.protocol import Engine, Span

# For a batch with fewer characters, starting threads costs more than it saves.
MIN_PARALLEL_CHAR_COUNT = 20_000


class ModelEncoder(Protocol):
    """An encoder and decoder for the text between added tokens.

    `is_first` is true if no token precedes the text. Some models add a prefix space only there.
    """

    def encode(self, text: str, is_first: bool) -> list[int]: ...

    def encode_batch(self, segments: list[tuple[str, bool]]) -> list[list[int]]:
        """Return the ids for each `(text, is_first)` in `segments`."""
        ...

    def encode_with_byte_spans(self, text: str, is_first: bool) -> tuple[list[int], list[Span]]:
        """Return the ids of `text`, and the span of UTF-8 bytes that each token covers."""
        ...

    def decode(self, ids: list[int], is_first: bool) -> str: ...


class SegmentingEngine(Engine):
    """An engine composed of `model_encoder` and the `added_tokens` that it does not match itself."""

    def __init__(
        self,
        model_encoder: ModelEncoder,
        added_tokens: Sequence[AddedToken],
        build_matcher: Callable[[Iterable[AddedToken]], TokenMatcher] = AddedTokenMatcher,
    ) -> None:
        self._model_encoder = model_encoder
        self._added_tokens = added_tokens
        self._build_matcher = build_matcher

    @cached_property
    def _full_matcher(self) -> TokenMatcher:
        return self._build_matcher(self._added_tokens)

    @cached_property
    def _non_special_matcher(self) -> TokenMatcher:
        return self._build_matcher(token for token in self._added_tokens if not token.special)

    @cached_property
    def _added_tokens_by_id(self) -> dict[int, AddedToken]:
        return {token.id: token for token in reversed(self._added_tokens)}  # the first alias wins

    @override
    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        ids: list[int] = []
        for start, end, token_id in self._split_text(text, split_special_tokens):
            if token_id is None:
                ids += self._model_encoder.encode(text[start:end], start == 0)
            else:
                ids.append(token_id)
        return ids

    @override
    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        segments_by_text = [self._split_text(text, split_special_tokens) for text in texts]
        model_inputs = [
            (text[start:end], start == 0)
            for text, segments in zip(texts, segments_by_text, strict=True)
            for start, end, token_id in segments
            if token_id is None
        ]
        model_outputs = iter(self._model_encoder.encode_batch(model_inputs))
        batch: list[list[int]] = [[] for _ in texts]
        for ids, segments in zip(batch, segments_by_text, strict=True):
            for _, _, token_id in segments:
                ids += next(model_outputs) if token_id is None else (token_id,)
        return batch

    @override
    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        ids: list[int] = []
        offsets: list[Span] = []
        for start, end, token_id in self._split_text(text, split_special_tokens):
            if token_id is None:
                segment_text = text[start:end]
                segment_ids, byte_spans = self._model_encoder.encode_with_byte_spans(segment_text, start == 0)
                ids += segment_ids
                offsets += _convert_to_character_spans(segment_text, byte_spans, start)
            else:
                ids.append(token_id)
                offsets.append((start, end))
        return ids, offsets

    @override
    def decode_batch(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        return [self._decode_ids(ids, skip_special_tokens) for ids in batch]

    def _split_text(self, text: str, split_special_tokens: bool) -> list[Segment]:
        return (self._non_special_matcher if split_special_tokens else self._full_matcher).split_text(text)

    def _decode_ids(self, ids: Sequence[int], skip_special_tokens: bool) -> str:
        parts: list[str] = []
        pending_ids: list[int] = []
        for token_id in ids:
            token = self._added_tokens_by_id.get(token_id)
            if token is None:
                pending_ids.append(token_id)
            elif not (skip_special_tokens and token.special):
                parts += self._model_encoder.decode(pending_ids, not parts), token.content
                pending_ids = []
        return "".join(parts) + self._model_encoder.decode(pending_ids, not parts)


def _convert_to_character_spans(text: str, byte_spans: list[Span], offset: int) -> list[Span]:
    """Return `byte_spans` in characters, shifted by `offset`. A partial character is widened to the whole."""
    is_lead_byte = (byte & 0xC0 != 0x80 for byte in text.encode() + b" ")
    char_counts = list(accumulate(is_lead_byte, initial=offset))  # characters that start before each byte
    return [(char_counts[start + 1] - 1, char_counts[end]) for start, end in byte_spans]
