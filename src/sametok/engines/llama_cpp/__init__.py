"""The native engine for GGUF: an emulation of llama.cpp's tokenizer on `tokenizers` and `sentencepiece`."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import override

from sametok import engines
from sametok.core.spec import Spec, TokenType
from sametok.engines.llama_cpp.added_tokens import (
    LongestFirstMatcher,
    NewlineRunMatcher,
    is_order_independent,
)
from sametok.engines.llama_cpp.models import Encoder, build_encoder
from sametok.engines.protocol import Engine, EngineFactory, Span
from sametok.engines.segmenting import ModelEncoder, SegmentingEngine
from sametok.engines.token_bytes import TokenBytesTable
from sametok.formats.gguf import PRE, require_merges

_EMPTY_TOKEN_TYPES = (TokenType.UNDEFINED, TokenType.UNUSED)  # llama.cpp decodes these to nothing


def build_engine(spec: Spec, build_inner_engine: EngineFactory = engines.build_engine) -> Engine:
    """Return an engine that gives llama.cpp's ids for `spec`, with its model run by `build_inner_engine`."""
    pre = PRE.get(spec.engine_options.get("pre", ""))
    ids, added_tokens = spec.model.vocabulary.ids, spec.added_tokens
    matches_newline_runs = pre is not None and pre.is_gemma4
    if (
        spec.model.algorithm in ("BPE", "ScoredBPE")
        and not matches_newline_runs
        and all(ids.get(token.content, token.id) == token.id for token in added_tokens)
        and is_order_independent(added_tokens)
    ):
        return _DelegatingEngine(spec, build_encoder(spec, build_inner_engine, added_tokens))
    build_matcher = partial(NewlineRunMatcher, ids) if matches_newline_runs else LongestFirstMatcher
    model_encoder = _LlamaCppModelEncoder(spec, build_encoder(spec, build_inner_engine))
    return SegmentingEngine(model_encoder, added_tokens, build_matcher)


def build_wrapper_engine(spec: Spec, build_inner_engine: EngineFactory) -> Engine:
    """Return `build_engine`, but reject a BPE model without merges, as llama.cpp does."""
    require_merges(spec)
    return build_engine(spec, build_inner_engine)


class _DelegatingEngine(Engine):
    """An engine whose `encoder` also matches the added tokens, many times faster than Python does."""

    def __init__(self, spec: Spec, encoder: Encoder) -> None:
        self._encoder = encoder
        self._decoder = SegmentingEngine(
            _LlamaCppModelEncoder(spec, encoder), spec.added_tokens, LongestFirstMatcher
        )

    @override
    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        return self._encoder.encode(text, split_special_tokens)

    @override
    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        return self._encoder.encode_batch(texts, split_special_tokens)

    @override
    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        return self._encoder.encode_with_offsets(text, split_special_tokens)

    @override
    def decode_batch(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        return self._decoder.decode_batch(batch, skip_special_tokens)


class _LlamaCppModelEncoder(ModelEncoder):
    """A model encoder that, like llama.cpp, ignores `is_first` when it encodes."""

    def __init__(self, spec: Spec, encoder: Encoder) -> None:
        self._spec = spec
        self._encoder = encoder

    @override
    def encode(self, text: str, is_first: bool) -> list[int]:
        return self._encoder.encode(text)

    @override
    def encode_batch(self, segments: list[tuple[str, bool]]) -> list[list[int]]:
        return self._encoder.encode_batch([text for text, _ in segments])

    @override
    def encode_with_byte_spans(self, text: str, is_first: bool) -> tuple[list[int], list[Span]]:
        ids, offsets = self._encoder.encode_with_offsets(text)
        byte_offsets = list(accumulate(map(len, map(str.encode, text)), initial=0))
        return ids, [(byte_offsets[start], byte_offsets[end]) for start, end in offsets]

    @override
    def decode(self, ids: list[int], is_first: bool) -> str:
        bytes_by_id, prefix_spaces = self._decoding_table
        data = b"".join([bytes_by_id.get(token_id, b"") for token_id in ids])
        return (data.removeprefix(prefix_spaces) if is_first else data).decode(errors="replace")

    @cached_property
    def _decoding_table(self) -> tuple[dict[int, bytes], bytes]:
        """The bytes of each id that llama.cpp decodes, and the spaces to strip from the start of a text."""
        table, token_types = TokenBytesTable(self._spec), self._spec.model.vocabulary.token_types
        empty_ids = {
            token_id for token_id, token_type in enumerate(token_types) if token_type in _EMPTY_TOKEN_TYPES
        }
        token_bytes = table.list_bytes(range(table.size), table.get_bytes)
        bytes_by_id = {
            token_id: data or b"" for token_id, data in enumerate(token_bytes) if token_id not in empty_ids
        }
        return bytes_by_id, b" " * table.leading_space_count
