"""The native engine for rank files and Tekken, backed by `tiktoken`."""

from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import override
from weakref import WeakKeyDictionary

import tiktoken

from sametok.core.errors import SametokError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Model, Spec
from sametok.engines.protocol import Engine, Span
from sametok.engines.segmenting import MIN_PARALLEL_CHAR_COUNT, ModelEncoder, SegmentingEngine
from sametok.formats import byte_level
from sametok.formats.tiktoken import ranks

# tiktoken abandons a match after a million steps. A well-behaved pattern reaches that only on a text with at
# least this many characters.
_MIN_LONG_WORD_LENGTH = 50_000
_SPLIT_TIMEOUT_SECONDS_PER_CHARACTER = 2e-5  # for such a text; about fifty times the usual duration
# Threads help only if each text releases the GIL for long enough.
_MIN_PARALLEL_AVERAGE_LENGTH = 1000
_PATTERN_PROBE = "It's 2024,  Éa\u0301\t中\r\n\n (😀) "
# Only `Encoding.encode` reports a failed match without a panic, and it is slow if there is no special token.
_DUMMY_SPECIAL_TOKENS = {"\U0010ffff\U0010fffe": 2**32 - 2}


class _TiktokenEncoder(ModelEncoder):
    def __init__(self, spec: Spec) -> None:
        self._spec_name = spec.name
        self._pattern = spec.engine_options["pattern"]
        mergeable_ranks = _load_ranks(spec)
        self._valid_ids = set(mergeable_ranks.values())
        try:
            self._encoding = tiktoken.Encoding(
                spec.name,
                pat_str=self._pattern,
                mergeable_ranks=mergeable_ranks,
                special_tokens=_DUMMY_SPECIAL_TOKENS,
            )
        except ValueError as error:
            raise SametokError(f"{spec.name}: tiktoken cannot compile the pattern: {error}") from None
        self._validate_pattern()

    @override
    def encode(self, text: str, is_first: bool) -> list[int]:
        try:
            return self._encoding.encode(text, disallowed_special=())
        except ValueError:
            if len(text) < _MIN_LONG_WORD_LENGTH:
                raise self._build_backtracking_error() from None
        encode_word = self._encoding._encode_single_piece
        return [token_id for word in self._split_words(text) for token_id in encode_word(word)]

    @override
    def encode_batch(self, segments: list[tuple[str, bool]]) -> list[list[int]]:
        min_char_count = max(MIN_PARALLEL_CHAR_COUNT, _MIN_PARALLEL_AVERAGE_LENGTH * len(segments))
        if len(segments) < 2 or sum(len(text) for text, _ in segments) < min_char_count:
            return [self.encode(*segment) for segment in segments]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self.encode, *zip(*segments, strict=True)))

    @override
    def encode_with_byte_spans(self, text: str, is_first: bool) -> tuple[list[int], list[Span]]:
        ids = self.encode(text, is_first)
        byte_counts = map(len, self._encoding.decode_tokens_bytes(ids))
        return ids, list(pairwise(accumulate(byte_counts, initial=0)))

    @override
    def decode(self, ids: list[int], is_first: bool) -> str:
        return self._encoding.decode([token_id for token_id in ids if token_id in self._valid_ids])

    def _validate_pattern(self) -> None:
        """Reject a pattern that matches the empty string (tiktoken panics) or skips text (it is dropped)."""
        remedy = "pass the model's own regular expression as pattern="
        if "" in self._split_words(_PATTERN_PROBE):
            raise SametokError(
                f"{self._spec_name}: pattern {self._pattern[:80]!r} matches the empty string; {remedy}"
            )
        if self.decode(self.encode(_PATTERN_PROBE, True), True) != _PATTERN_PROBE:
            raise SametokError(
                f"{self._spec_name}: pattern {self._pattern[:80]!r} does not match every character; {remedy}"
            )

    def _split_words(self, text: str) -> list[str]:
        """Return the matches of the pattern, from the `regex` module, which has no backtracking limit."""
        import regex

        timeout = 1 + len(text) * _SPLIT_TIMEOUT_SECONDS_PER_CHARACTER
        try:
            matches = regex.finditer(ranks.translate_regex(self._pattern, end=r"\Z"), text, timeout=timeout)
            return [match[0] for match in matches]
        except (TimeoutError, MemoryError):
            raise self._build_backtracking_error() from None
        except regex.error as error:
            raise SametokError(f"{self._spec_name}: the pattern has unsupported syntax: {error}") from None

    def _build_backtracking_error(self) -> SametokError:
        return SametokError(
            f"{self._spec_name}: pattern {self._pattern[:80]!r} causes catastrophic backtracking "
            "on this text; correct the pattern"
        )


def _load_ranks(spec: Spec) -> dict[bytes, int]:
    if spec.model.native is not None:
        return ranks.parse_ranks(spec.model.native, spec.name)
    ids = spec.model.vocabulary.ids
    mergeable_ranks = {byte_level.decode_byte_level(token): token_id for token, token_id in ids.items()}
    return ranks.validate_ranks(mergeable_ranks, spec.name)


_encoder_cache: WeakKeyDictionary[Model, dict[str, _TiktokenEncoder]] = WeakKeyDictionary()


def build_engine(spec: Spec) -> Engine:
    """Return a `tiktoken` engine for `spec`."""
    encoders_by_pattern = _encoder_cache.setdefault(spec.model, {})
    pattern = spec.engine_options["pattern"]
    if pattern not in encoders_by_pattern:
        encoders_by_pattern[pattern] = _TiktokenEncoder(spec)
    encoder: ModelEncoder = encoders_by_pattern[pattern]
    if spec.normalizer:
        from sametok.engines.normalizing import NormalizingEncoder

        encoder = NormalizingEncoder(encoder, flatten_steps(spec.normalizer), spec.name)
    return SegmentingEngine(encoder, spec.added_tokens)
