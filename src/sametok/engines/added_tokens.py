"""Matching of added tokens with the semantics of `tokenizers`, for libraries that have no added tokens."""

import re
from collections.abc import Iterable, Iterator
from typing import Protocol, override

from sametok.core.spec import AddedToken
from sametok.engines.character_class import build_character_class

# Start offset, end offset, and the id of the added token. The id is None for the text between added tokens.
type Segment = tuple[int, int, int | None]

# Unicode's White_Space property. `str.isspace` also accepts four control characters.
_WHITESPACE = frozenset("\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000").union(
    map(chr, range(0x2000, 0x200B))
)


class TokenMatcher(Protocol):
    """A strategy for finding added tokens in a text."""

    def split_text(self, text: str) -> list[Segment]:
        """Return non-empty, consecutive segments that cover `text`."""
        ...


class AddedTokenMatcher(TokenMatcher):
    """A two-pass matcher. Tokens flagged `normalized` are matched in the text that the others leave."""

    def __init__(self, tokens: Iterable[AddedToken]) -> None:
        tokens = [token for token in tokens if token.content]
        groups = ([token for token in tokens if token.normalized == flag] for flag in (False, True))
        self._passes = [_LeftmostLongestMatcher(group) for group in groups if group]

    @override
    def split_text(self, text: str) -> list[Segment]:
        segments: list[Segment] = [(0, len(text), None)] if text else []
        for matcher in self._passes:
            previous_segments, segments = segments, []
            for start, end, token_id in previous_segments:
                if token_id is None:
                    segments += matcher.iter_segments(text[start:end], start)
                else:
                    segments.append((start, end, token_id))
        return segments


class _LeftmostLongestMatcher:
    """A matcher that finds candidate positions with a regex, and then looks up substrings by length.

    One regex of all the tokens would take longer to compile than the model takes to load.
    """

    def __init__(self, tokens: Iterable[AddedToken]) -> None:
        self._tokens_by_content = {token.content: token for token in tokens}
        self._lengths_by_prefix = index_lengths_by_prefix(self._tokens_by_content)
        prefixes = self._lengths_by_prefix.keys()
        pairs = [prefix for prefix in prefixes if len(prefix) == 2]
        pair_start = build_character_class(pair[0] for pair in pairs)
        pair_end = build_character_class(pair[1] for pair in pairs)
        single = build_character_class(prefix for prefix in prefixes if len(prefix) == 1)
        # A pattern that starts with a plain character class lets `re` skip ahead in C.
        any_start = build_character_class(prefix[0] for prefix in prefixes)
        self._find_candidate = re.compile(f"{any_start}(?:(?<={pair_start}){pair_end}|(?<={single}))").search

    def iter_segments(self, text: str, offset: int) -> Iterator[Segment]:
        """Yield the segments of `text`, with `offset` added to their positions."""
        consumed_length = position = 0
        while match := self._find_candidate(text, position):
            start = match.start()
            token = self._find_longest_token(text, start)
            if token is None:
                position = start + 1
                continue
            position = end = start + len(token.content)
            if token.single_word and (
                _is_word_character(text[start - 1 : start]) or _is_word_character(text[end : end + 1])
            ):
                continue
            while token.lstrip and start > consumed_length and text[start - 1] in _WHITESPACE:
                start -= 1
            while token.rstrip and text[end : end + 1] in _WHITESPACE:
                end += 1
            if start > consumed_length:
                yield offset + consumed_length, offset + start, None
            yield offset + start, offset + end, token.id
            consumed_length = position = end
        if consumed_length < len(text):
            yield offset + consumed_length, offset + len(text), None

    def _find_longest_token(self, text: str, start: int) -> AddedToken | None:
        for length in self._lengths_by_prefix.get(text[start : start + 2], (1,)):
            if token := self._tokens_by_content.get(text[start : start + length]):
                return token
        return None


def index_lengths_by_prefix(contents: Iterable[str]) -> dict[str, list[int]]:
    """Return the lengths to try, longest first, for the first two characters of each of `contents`.

    Every list ends with 1, because a one-character token can match before any second character.
    """
    lengths_by_prefix: dict[str, set[int]] = {}
    for content in contents:
        lengths_by_prefix.setdefault(content[:2], {1}).add(len(content))
    return {prefix: sorted(lengths, reverse=True) for prefix, lengths in lengths_by_prefix.items()}


def _is_word_character(character: str) -> bool:
    r"""Return whether Rust's `\w` matches. Like an identifier, it includes marks, digits and connectors."""
    return bool(character) and (character.isalpha() or f"a{character}".isidentifier())
