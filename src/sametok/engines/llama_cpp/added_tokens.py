"""Matching of added tokens with the semantics of llama.cpp: the longest token first, at any position."""

import heapq
import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import override

from sametok.core.spec import AddedToken
from sametok.engines.added_tokens import Segment, TokenMatcher, index_lengths_by_prefix
from sametok.engines.character_class import build_character_class

# The token's negated size in bytes, its start offset and its content. A min-heap yields the longest first.
type _Match = tuple[int, int, str]

_ASCII_WHITESPACE = frozenset(" \t\n\v\f\r")
_NEWLINE_RUN = re.compile(r"\n+")
# The overlap analysis is quadratic in the length of each token, and is skipped above this total.
_MAX_COMPARED_CHAR_COUNT = 20_000_000


class LongestFirstMatcher(TokenMatcher):
    """A matcher that resolves overlaps in favor of the token with the most bytes, and then the leftmost."""

    def __init__(self, tokens: Iterable[AddedToken]) -> None:
        self._tokens_by_content = {token.content: token for token in tokens if token.content}
        self._lengths_by_prefix = index_lengths_by_prefix(self._tokens_by_content)
        second_characters: dict[str, str] = {}
        for prefix in self._lengths_by_prefix:
            second_characters[prefix[0]] = second_characters.get(prefix[0], "") + prefix[1:]
        # Each match consumes one character, so that overlapping tokens are all found.
        alternatives = [
            re.escape(first) + ("" if first in self._tokens_by_content else f"(?=[{re.escape(followers)}])")
            for first, followers in second_characters.items()
        ]
        self._candidate_pattern = re.compile("|".join(alternatives) or "(?!)")

    @override
    def split_text(self, text: str) -> list[Segment]:
        if not self._candidate_pattern.search(text):
            return [(0, len(text), None)] if text else []
        segments: list[Segment] = []
        previous_end = 0
        for start, end, token_id in sorted(self._select_matches(text)):
            if start > previous_end:
                segments.append((previous_end, start, None))
            segments.append((start, end, token_id))
            previous_end = end
        if previous_end < len(text):
            segments.append((previous_end, len(text), None))
        return segments

    def _select_matches(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Yield the start, end and token id of non-overlapping matches, in order of priority."""
        length = len(text)
        starts = (candidate.start() for candidate in self._candidate_pattern.finditer(text))
        heap = [match for start in starts if (match := self._find_longest_match(text, start, length))]
        heapq.heapify(heap)
        consumed = bytearray(length)  # 1 for each character that belongs to a selected match
        while heap:
            _, start, content = heapq.heappop(heap)
            end = start + len(content)
            conflict_index = consumed.find(1, start, end)
            if conflict_index >= 0:
                # A shorter token may still fit before the conflict.
                if conflict_index > start and (
                    match := self._find_longest_match(text, start, conflict_index)
                ):
                    heapq.heappush(heap, match)
                continue
            token = self._tokens_by_content[content]
            while token.lstrip and start and not consumed[start - 1] and text[start - 1] in _ASCII_WHITESPACE:
                start -= 1
            while token.rstrip and end < length and not consumed[end] and text[end] in _ASCII_WHITESPACE:
                end += 1
            consumed[start:end] = b"\1" * (end - start)
            yield start, end, token.id

    def _find_longest_match(self, text: str, start: int, max_end: int) -> _Match | None:
        for length in self._lengths_by_prefix.get(text[start : start + 2], (1,)):
            if (
                start + length <= max_end
                and (content := text[start : start + length]) in self._tokens_by_content
            ):
                return -len(content.encode()), start, content
        return None


class NewlineRunMatcher(LongestFirstMatcher):
    """A matcher that also extracts each run of newlines that is in `ids`, as llama.cpp does for gemma4."""

    def __init__(self, ids: Mapping[str, int], tokens: Iterable[AddedToken]) -> None:
        super().__init__(tokens)
        self._ids = ids

    @override
    def split_text(self, text: str) -> list[Segment]:
        segments: list[Segment] = []
        for start, end, token_id in super().split_text(text):
            if token_id is None:
                for run in _NEWLINE_RUN.finditer(text, start, end):
                    if run[0] in self._ids:
                        segments += (start, run.start(), None), (*run.span(), self._ids[run[0]])
                        start = run.end()
            segments.append((start, end, token_id))
        return [segment for segment in segments if segment[0] < segment[1]]


def is_order_independent(tokens: Sequence[AddedToken]) -> bool:
    """Return whether leftmost-first matching, as in `tokenizers`, finds the same `tokens` in every text."""
    if any(
        token.lstrip or token.rstrip or token.single_word or token.normalized or not token.content
        for token in tokens
    ):
        return False
    contents = sorted(token.content for token in tokens)
    if sum(len(content) ** 2 for content in contents) > _MAX_COMPARED_CHAR_COUNT or _can_overlap(contents):
        return False
    # With `split_special_tokens`, a special token must not hide a non-special token that it contains.
    non_special_matcher = LongestFirstMatcher(token for token in tokens if not token.special)
    return all(
        token_id is None
        for token in tokens
        if token.special
        for _, _, token_id in non_special_matcher.split_text(token.content)
    )


def _can_overlap(sorted_contents: Sequence[str]) -> bool:
    """Return whether a token can start inside another and extend beyond its end."""
    first_character = re.compile(build_character_class(content[0] for content in sorted_contents))
    for content in sorted_contents:
        # Two runs of the same character may overlap, because both matching orders resolve that identically.
        run_character = "" if content.strip(content[0]) else content[0]
        for match in first_character.finditer(content, 1):
            suffix = content[match.start() :]
            # The tokens that have `suffix` as a proper prefix are adjacent in sorted order.
            start = bisect(sorted_contents, suffix)
            end = bisect(sorted_contents, f"{suffix}\U0010ffff\U0010ffff")
            if any(other.strip(run_character) for other in sorted_contents[start:end]):
                return True
    return False
