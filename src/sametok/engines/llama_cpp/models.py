"""llama.cpp's four tokenizer algorithms, each as an adapted model for an inner engine plus corrections."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, filterfalse
from typing import Any, NamedTuple, Protocol, override
from weakref import WeakKeyDictionary

from sametok import engines
from sametok.core.errors import SametokError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import AddedToken, Algorithm, Model, Spec, TokenType, Vocabulary
from sametok.engines.byte_fallback import BYTE_TOKENS
from sametok.engines.ids import replace_ids
from sametok.engines.protocol import EngineFactory, Span
from sametok.formats.byte_level import ALPHABET
from sametok.formats.sentencepiece.pipeline import get_charsmap

# Unigram scores reach `tokenizers` as JSON, where a fraction can lose its last bit and so break a tie
# differently. Multiplied by this factor, they are integers.
_SCORE_SCALE = 2.0**36
_UNKNOWN_PENALTY = 10.0  # both libraries score unknown text this far below the lowest token
_UNREACHABLE_TOKEN = " "  # no text has a literal space by the time it reaches a Unigram or WordPiece model


class Encoder(Protocol):
    """The encoding half of `Engine`."""

    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        return self.encode_batch([text], split_special_tokens)[0]

    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]: ...

    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]: ...


@dataclass(frozen=True)
class _AdaptedModel:
    """A model that the inner engine accepts. Symbols that the real vocabulary lacks get placeholder ids."""

    model: Model
    # For each placeholder id, the real ids that llama.cpp gives instead.
    placeholders: Mapping[int, Sequence[int]] = field(default_factory=dict)


_adapted_model_cache: WeakKeyDictionary[Model, _AdaptedModel] = WeakKeyDictionary()


def build_encoder(
    spec: Spec, build_inner_engine: EngineFactory, added_tokens: tuple[AddedToken, ...] = ()
) -> Encoder:
    """Return an encoder that gives llama.cpp's ids for the model of `spec`.

    Only the BPE algorithms support `added_tokens`, which the inner engine then matches leftmost first.
    """
    emulation = _EMULATIONS[spec.model.algorithm]
    if spec.model not in _adapted_model_cache:
        _adapted_model_cache[spec.model] = emulation.adapt_model(spec)
    adapted = _adapted_model_cache[spec.model]
    inner_spec = replace(
        spec, engine="tokenizers", model=adapted.model, added_tokens=added_tokens, engine_options={}
    )
    encoder = emulation.build_encoder(inner_spec, build_inner_engine)
    return _PlaceholderResolver(encoder, adapted.placeholders) if adapted.placeholders else encoder


@dataclass(frozen=True)
class _PlaceholderResolver(Encoder):
    """An encoder that replaces the placeholder ids from `inner_encoder` with real ids."""

    inner_encoder: Encoder
    placeholders: Mapping[int, Sequence[int]]

    @override
    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        batch = self.inner_encoder.encode_batch(texts, split_special_tokens)
        return [replace_ids(ids, self.placeholders) for ids in batch]

    @override
    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        ids, offsets = self.inner_encoder.encode_with_offsets(text, split_special_tokens)
        tokens = [
            (real_id, span)
            for token_id, span in zip(ids, offsets, strict=True)
            for real_id in self.placeholders.get(token_id, (token_id,))
        ]
        return [token_id for token_id, _ in tokens], [span for _, span in tokens]


def _extend_vocabulary(vocabulary: Vocabulary, symbols: Sequence[str]) -> Vocabulary:
    if not symbols:
        return vocabulary
    new_ids = {symbol: token_id for token_id, symbol in enumerate(symbols, len(vocabulary.tokens))}
    return replace(vocabulary, tokens=[*vocabulary.tokens, *symbols], ids={**vocabulary.ids, **new_ids})


# BPE with a merge list


def _adapt_bpe_model(spec: Spec) -> _AdaptedModel:
    """Add a placeholder for each symbol that is not a token.

    llama.cpp applies merges without consulting the vocabulary, and looks up the results only at the end.
    """
    vocabulary, options = spec.model.vocabulary, spec.model.options
    symbols = chain(
        map("".join, vocabulary.merges),
        chain.from_iterable(vocabulary.merges),
        BYTE_TOKENS if options["byte_fallback"] else ALPHABET,
    )
    missing_symbols = sorted(set(filterfalse(vocabulary.ids.__contains__, symbols)))
    extended = _extend_vocabulary(vocabulary, missing_symbols)
    parts_by_symbol = [[symbol] for symbol in missing_symbols]
    if options["ignore_merges"] and any(len(symbol) > 1 for symbol in missing_symbols):
        # `ignore_merges` also matches a placeholder as a whole word, where llama.cpp applies the merges.
        merging_model = Model.from_vocabulary("BPE", {**options, "ignore_merges": False}, extended)
        engine = engines.build_engine(Spec(spec.name, spec.format, "tokenizers", merging_model))
        parts_by_symbol = [
            [extended.tokens[token_id] or "" for token_id in ids]
            for ids in engine.encode_batch(missing_symbols)
        ]
    placeholders = {
        extended.ids[symbol]: [token_id for part in parts for token_id in _resolve_symbol(part, spec.model)]
        for symbol, parts in zip(missing_symbols, parts_by_symbol, strict=True)
    }
    return _AdaptedModel(Model.from_vocabulary("BPE", options, extended), placeholders)


def _resolve_symbol(symbol: str, model: Model) -> list[int]:
    """Return the ids that llama.cpp gives for `symbol`: its own, or those of its bytes that have a token."""
    ids = model.vocabulary.ids
    if symbol in ids:
        return [ids[symbol]]
    if re.fullmatch("<0x..>", symbol):
        return []
    if model.options["byte_fallback"]:
        byte_tokens = [BYTE_TOKENS[byte] for byte in symbol.encode()]
    else:
        byte_tokens = [chr(byte) for byte in symbol.encode() if byte < 0x80]
    return [ids[token] for token in byte_tokens if token in ids]


def _build_bpe_encoder(spec: Spec, build_inner_engine: EngineFactory) -> Encoder:
    return build_inner_engine(spec)


# BPE with scores


def _adapt_scored_bpe_model(spec: Spec) -> _AdaptedModel:
    """Drop the token types, and add a placeholder for each missing byte token.

    llama.cpp merges into tokens of any type, and substitutes the ASCII character for a missing byte token.
    """
    vocabulary = spec.model.vocabulary
    missing_bytes = [byte for byte, token in enumerate(BYTE_TOKENS) if token not in vocabulary.ids]
    extended = _extend_vocabulary(vocabulary, [BYTE_TOKENS[byte] for byte in missing_bytes])
    placeholders = {}
    for byte in missing_bytes:
        has_substitute = byte < 0x80 and chr(byte) in vocabulary.ids
        placeholders[extended.ids[BYTE_TOKENS[byte]]] = [vocabulary.ids[chr(byte)]] if has_substitute else []
    # sentencepiece rejects a piece that contains NUL, so that character is routed through its byte token.
    if "\0" in vocabulary.ids:
        placeholders[extended.ids[BYTE_TOKENS[0]]] = [vocabulary.ids["\0"]]
    tokens = [None if token is None or "\0" in token else token for token in extended.tokens]
    scores = [*vocabulary.scores, *[0.0] * len(missing_bytes)]
    adapted_vocabulary = Vocabulary(tokens, extended.ids, scores=scores)
    return _AdaptedModel(
        Model.from_vocabulary("ScoredBPE", {"byte_fallback": True}, adapted_vocabulary), placeholders
    )


def _build_scored_bpe_encoder(spec: Spec, build_inner_engine: EngineFactory) -> Encoder:
    add_dummy_prefix = any(step["type"] == "Prepend" for step in flatten_steps(spec.normalizer))
    return build_inner_engine(
        replace(spec, engine="sentencepiece", engine_options={"add_dummy_prefix": add_dummy_prefix})
    )


# Unigram


def _adapt_unigram_model(spec: Spec) -> _AdaptedModel:
    """Scale the scores to integers, and make the tokens that llama.cpp never matches unreachable."""
    vocabulary = spec.model.vocabulary
    scored_types = (TokenType.NORMAL, TokenType.UNUSED)
    matched_types = (*scored_types, TokenType.USER_DEFINED)
    tokens = [
        token if token and token_type in matched_types else f"{_UNREACHABLE_TOKEN}{token_id}"
        for token_id, (token, token_type) in enumerate(
            zip(vocabulary.tokens, vocabulary.token_types, strict=True)
        )
    ]
    scores = [
        score if token_type in scored_types else 0.0
        for score, token_type in zip(vocabulary.scores, vocabulary.token_types, strict=True)
    ]
    # The library derives the score of unknown text from the lowest score. An extra token scales that too.
    lowest_score = (min(scores) - _UNKNOWN_PENALTY) * _SCORE_SCALE + _UNKNOWN_PENALTY
    scaled_vocabulary = Vocabulary(
        [*tokens, _UNREACHABLE_TOKEN],
        {token: token_id for token_id, token in enumerate(tokens)},
        scores=[*(score * _SCORE_SCALE for score in scores), lowest_score],
    )
    return _AdaptedModel(Model.from_vocabulary("Unigram", spec.model.options, scaled_vocabulary))


def _build_unigram_encoder(spec: Spec, build_inner_engine: EngineFactory) -> Encoder:
    other_steps = [step for step in flatten_steps(spec.normalizer) if step["type"] != "Precompiled"]
    engine = build_inner_engine(replace(spec, normalizer={"type": "Sequence", "normalizers": other_steps}))
    charsmap = get_charsmap(spec)
    return _CharsmapEncoder(engine, _build_charsmap_normalizer(charsmap, spec.name)) if charsmap else engine


def _build_charsmap_normalizer(charsmap: bytes, spec_name: str) -> Any:
    from sentencepiece import SentencePieceNormalizer

    from sametok.formats.sentencepiece.reader import parse_model_proto

    proto = parse_model_proto()
    settings = proto.normalizer_spec
    settings.precompiled_charsmap = charsmap
    settings.add_dummy_prefix = settings.remove_extra_whitespaces = settings.escape_whitespaces = False
    try:
        return SentencePieceNormalizer(model_proto=proto.SerializeToString())
    except (RuntimeError, ValueError, OSError):
        raise SametokError(
            f"{spec_name}: tokenizer.ggml.precompiled_charsmap is damaged; convert the model again"
        ) from None


@dataclass(frozen=True)
class _CharsmapEncoder(Encoder):
    """An encoder that applies the charsmap like sentencepiece and llama.cpp. `tokenizers` uses graphemes."""

    inner_encoder: Encoder
    normalizer: Any

    @override
    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        return self.inner_encoder.encode_batch([self.normalizer.normalize(text) for text in texts])

    @override
    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        normalized_text, alignments = self.normalizer.normalize(text, with_offsets=True)
        ids, offsets = self.inner_encoder.encode_with_offsets(normalized_text)
        return ids, [
            (alignments[start], max(alignments[end], alignments[start] + 1)) for start, end in offsets
        ]


# WordPiece


def _adapt_wordpiece_model(spec: Spec) -> _AdaptedModel:
    """Replace the unknown token with a sentinel, which marks the words that `_WordPieceEncoder` retries."""
    options = spec.model.options
    options = {**options, "unk_token": _UNREACHABLE_TOKEN, "real_unk_token": options["unk_token"]}
    vocabulary = _extend_vocabulary(spec.model.vocabulary, [_UNREACHABLE_TOKEN])
    return _AdaptedModel(Model.from_vocabulary("WordPiece", options, vocabulary))


class _WordPieceEncoder(Encoder):
    """An encoder that retries in Python the words which `tokenizers` encodes as unknown.

    llama.cpp has no limit on the word length, and treats "▁" inside a word as the start of a word. Without
    its limit, `tokenizers` would take cubic time.
    """

    def __init__(self, spec: Spec, build_inner_engine: EngineFactory) -> None:
        self._spec = spec
        self._inner_engine = build_inner_engine(spec)
        ids = spec.model.vocabulary.ids
        self._sentinel_id = ids[_UNREACHABLE_TOKEN]
        self._unknown_id = ids[spec.model.options["real_unk_token"]]

    @cached_property
    def _piece_table(self) -> tuple[dict[str, int], int]:
        """The id of each token in llama.cpp's notation, and the length of the longest token."""
        ids_by_piece = {
            token[2:] if token.startswith("##") else f"▁{token}": token_id
            for token, token_id in self._spec.model.vocabulary.ids.items()
        }
        return ids_by_piece, max(map(len, ids_by_piece))

    @cached_property
    def _normalize_text(self) -> Callable[[str], str]:
        from sametok.engines.huggingface import build_normalizer

        return build_normalizer(self._spec)

    @override
    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        return [
            self.encode_with_offsets(text)[0] if self._sentinel_id in ids else ids
            for text, ids in zip(texts, self._inner_engine.encode_batch(texts), strict=True)
        ]

    @override
    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        ids: list[int] = []
        offsets: list[Span] = []
        for token_id, (start, end) in zip(*self._inner_engine.encode_with_offsets(text), strict=True):
            if token_id == self._sentinel_id:
                word_ids = self._encode_word(self._normalize_text(text[start:end]))
            else:
                word_ids = [token_id]
            ids += word_ids
            offsets += [(start, end)] * len(word_ids)
        return ids, offsets

    def _encode_word(self, word: str) -> list[int]:
        """Return the greedy longest-match ids of `word`, or the unknown id if a part has no token."""
        ids_by_piece, max_piece_length = self._piece_table
        word = f"▁{word}"
        ids, start = [], 0
        while start < len(word):
            ends = range(min(len(word), start + max_piece_length), start, -1)
            end = next((end for end in ends if word[start:end] in ids_by_piece), None)
            if end is None:
                return [self._unknown_id]
            ids.append(ids_by_piece[word[start:end]])
            start = end
        return ids


class _Emulation(NamedTuple):
    adapt_model: Callable[[Spec], _AdaptedModel]
    build_encoder: Callable[[Spec, EngineFactory], Encoder]  # takes the spec with the adapted model


_EMULATIONS: dict[Algorithm, _Emulation] = {
    "BPE": _Emulation(_adapt_bpe_model, _build_bpe_encoder),
    "ScoredBPE": _Emulation(_adapt_scored_bpe_model, _build_scored_bpe_encoder),
    "Unigram": _Emulation(_adapt_unigram_model, _build_unigram_encoder),
    "WordPiece": _Emulation(_adapt_wordpiece_model, _WordPieceEncoder),
}
