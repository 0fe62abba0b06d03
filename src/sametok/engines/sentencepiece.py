"""The native engine for SentencePiece models, backed by `sentencepiece`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from operator import attrgetter
from typing import Any, override
from weakref import WeakKeyDictionary

from sentencepiece import SentencePieceProcessor

from sametok.core.errors import SametokError
from sametok.core.spec import Model, Spec, TokenType
from sametok.engines.protocol import Engine, Span
from sametok.engines.segmenting import MIN_PARALLEL_CHAR_COUNT, ModelEncoder, SegmentingEngine
from sametok.formats.sentencepiece.pipeline import Spacing, build_class_normalizer_steps, get_charsmap
from sametok.formats.sentencepiece.reader import build_model_proto, is_plain_token, parse_model_proto


class _CompiledModel:
    """The state that depends only on a `Model`, with a cache of the processors last built from it."""

    def __init__(self, model: Model) -> None:
        proto = build_model_proto(model)
        pieces, user_defined = proto.pieces, TokenType.USER_DEFINED.value
        token_types = map(attrgetter("type"), pieces) if model.native else model.vocabulary.token_types
        self.user_defined_pieces = {
            token_id: pieces[token_id].piece
            for token_id, token_type in enumerate(token_types)
            if token_type == user_defined and pieces[token_id].type == user_defined
        }
        serialized_model = model.native or proto.SerializeToString()
        self.get_processor = lru_cache(maxsize=4)(partial(_build_processor, serialized_model))


def _build_processor(
    serialized_model: bytes, disabled_ids: frozenset[int], charsmap: bytes, spacing: Spacing
) -> Any:
    """Return a processor that does not match the user-defined pieces in `disabled_ids`."""
    proto = parse_model_proto(serialized_model)
    for token_id in disabled_ids:
        # Text never encodes to a control piece. A single character stays normal: it has no other encoding.
        piece = proto.pieces[token_id]
        piece.type = TokenType.CONTROL if len(piece.piece) > 1 else TokenType.NORMAL
    proto.normalizer_spec.precompiled_charsmap = charsmap
    proto.normalizer_spec.add_dummy_prefix = spacing.add_dummy_prefix
    proto.normalizer_spec.remove_extra_whitespaces = spacing.remove_extra_whitespaces
    proto.normalizer_spec.escape_whitespaces = spacing.escape_whitespaces
    proto.trainer_spec.treat_whitespace_as_suffix = spacing.treat_whitespace_as_suffix
    return SentencePieceProcessor(model_proto=proto.SerializeToString())


class _SentencePieceEncoder(ModelEncoder):
    """A model encoder that omits the dummy prefix after an added token, unless `spacing.legacy` is set."""

    def __init__(self, get_processor: Callable[[Spacing], Any], spacing: Spacing) -> None:
        self._get_processor = get_processor
        self._spacing = spacing
        self._default_processor = get_processor(spacing)
        self._is_position_independent = spacing.legacy or not spacing.add_dummy_prefix

    @cached_property
    def _unprefixed_processor(self) -> Any:
        return self._get_processor(replace(self._spacing, add_dummy_prefix=False))

    @override
    def encode(self, text: str, is_first: bool) -> list[int]:
        ids: list[int] = self._select_processor(text, is_first).encode(text)
        return ids

    @override
    def encode_batch(self, segments: list[tuple[str, bool]]) -> list[list[int]]:
        processor = self._default_processor
        batch_mask = [self._select_processor(text, is_first) is processor for text, is_first in segments]
        texts = [text for (text, _), is_batched in zip(segments, batch_mask, strict=True) if is_batched]
        thread_count = -1 if sum(map(len, texts)) >= MIN_PARALLEL_CHAR_COUNT else 1  # -1 uses all cores
        batched_ids = iter(processor.encode(texts, num_threads=thread_count))
        return [
            next(batched_ids) if is_batched else self.encode(*segment)
            for segment, is_batched in zip(segments, batch_mask, strict=True)
        ]

    @override
    def encode_with_byte_spans(self, text: str, is_first: bool) -> tuple[list[int], list[Span]]:
        from sentencepiece.sentencepiece_pb2 import SentencePieceText

        processor = self._select_processor(text, is_first)
        pieces = SentencePieceText.FromString(processor.encode(text, out_type="serialized_proto")).pieces
        # Of the byte tokens of one character, only the last has a non-empty span. Widen the others.
        spans = [
            (
                piece.begin,
                piece.end + 1 if piece.begin == piece.end and processor.is_byte(piece.id) else piece.end,
            )
            for piece in pieces
        ]
        return [piece.id for piece in pieces], spans

    @override
    def decode(self, ids: list[int], is_first: bool) -> str:
        processor = self._default_processor
        piece_count = len(processor)
        pieces = processor.id_to_piece([token_id for token_id in ids if token_id < piece_count])
        if is_first:
            return str(processor.decode(pieces)) if pieces else ""
        # After an added token, a leading space belongs to the text. A dummy piece stops it being stripped.
        return str(processor.decode(["\0\0", *pieces]))[2:]

    def _select_processor(self, text: str, is_first: bool) -> Any:
        if is_first or self._is_position_independent:
            return self._default_processor
        # If leading spaces are removed, the dummy prefix represents the space that followed the added token.
        if self._spacing.remove_extra_whitespaces and self._starts_with_space(text):
            return self._default_processor
        return self._unprefixed_processor

    def _starts_with_space(self, text: str) -> bool:
        """Return whether `text` starts with a space after normalization."""
        return self._unprefixed_processor.normalize(f"a{text[:8]}a")[1] in " ▁"


_model_cache: WeakKeyDictionary[Model, _CompiledModel] = WeakKeyDictionary()


def build_engine(spec: Spec) -> Engine:
    """Return a `sentencepiece` engine for `spec`.

    The library matches the user-defined pieces itself, and adds no dummy prefix after them.
    `SegmentingEngine` matches the other added tokens.
    """
    if spec.model not in _model_cache:
        _model_cache[spec.model] = _CompiledModel(spec.model)
    model = _model_cache[spec.model]
    native_tokens = {
        token
        for token in spec.added_tokens
        if is_plain_token(token) and model.user_defined_pieces.get(token.id) == token.content
    }
    disabled_ids = frozenset(model.user_defined_pieces.keys() - {token.id for token in native_tokens})
    spacing = Spacing(**spec.engine_options)
    try:
        get_processor = partial(model.get_processor, disabled_ids, get_charsmap(spec))
        encoder: ModelEncoder = _SentencePieceEncoder(get_processor, spacing)
    except (RuntimeError, ValueError, OSError) as error:
        raise SametokError(
            f"{spec.name}: sentencepiece cannot load this model ({error}); download it again"
        ) from None
    if steps := build_class_normalizer_steps(spacing):
        from sametok.engines.normalizing import NormalizingEncoder

        encoder = NormalizingEncoder(encoder, steps, spec.name)
    return SegmentingEngine(encoder, [token for token in spec.added_tokens if token not in native_tokens])
