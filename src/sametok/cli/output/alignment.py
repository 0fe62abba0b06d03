"""Alignment of the expected and actual results of a finding, for display side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from sametok.checking import Finding
from sametok.cli.output.text import format_excerpt
from sametok.core.sequences import get_common_prefix_length
from sametok.visible import token_text

# These keep a finding within one screen. Alignment also takes quadratic time in the token count.
_MAX_TOKEN_COUNT = 120
_MAX_DIFFERENCE_LENGTH = 400
# The context before the first difference. For text, it also follows the last difference.
_CONTEXT_TOKEN_COUNT = 8
_CONTEXT_LENGTH = 40


@dataclass(frozen=True)
class Token:
    """A token for display. Tokens are compared by id only."""

    id: int
    text: str = field(compare=False)


@dataclass(frozen=True)
class Column:
    """The expected and actual tokens of one span of the input. Both are empty where tokens are omitted."""

    expected: Sequence[Token]
    actual: Sequence[Token]


_OMITTED_COLUMN = Column((), ())


def align_tokens(finding: Finding) -> list[Column]:
    """Return both tokenizations of `finding` as columns. Long ones start near their first difference."""
    expected = _build_tokens(finding.expected, finding.expected_tokens)
    actual = _build_tokens(finding.actual, finding.actual_tokens)
    token_count = max(len(expected), len(actual))
    start = 0
    if token_count > _MAX_TOKEN_COUNT:
        start = max(0, get_common_prefix_length(expected, actual) - _CONTEXT_TOKEN_COUNT)
    end = start + _MAX_TOKEN_COUNT
    expected, actual = expected[start:end], actual[start:end]
    matcher = SequenceMatcher(
        None, [token.id for token in expected], [token.id for token in actual], autojunk=False
    )
    columns = [_OMITTED_COLUMN] if start > 0 else []
    for _, expected_start, expected_end, actual_start, actual_end in matcher.get_opcodes():
        columns += _split_into_columns(expected[expected_start:expected_end], actual[actual_start:actual_end])
    if end < token_count:
        columns.append(_OMITTED_COLUMN)
    return columns


def _build_tokens(result: list[int] | str | None, texts: Sequence[str] | None) -> list[Token]:
    token_ids = result if isinstance(result, list) else []
    return list(map(Token, token_ids, texts or [""] * len(token_ids)))


def _split_into_columns(expected: list[Token], actual: list[Token]) -> Iterator[Column]:
    """Yield columns that end wherever both tokenizations have covered the same text."""
    while expected or actual:
        expected_count, actual_count = _find_common_boundary(expected, actual)
        yield Column(expected[:expected_count], actual[:actual_count])
        expected, actual = expected[expected_count:], actual[actual_count:]


def _find_common_boundary(expected: list[Token], actual: list[Token]) -> tuple[int, int]:
    """Return the lengths of the shortest non-empty prefixes with equal text, or else the full lengths."""
    # In descending order, so that the shortest prefix wins where a token has no text.
    actual_count_by_text = {_join_texts(actual[:count]): count for count in range(len(actual), 0, -1)}
    for expected_count in range(1, len(expected) + 1):
        text = _join_texts(expected[:expected_count])
        if text in actual_count_by_text:
            return expected_count, actual_count_by_text[text]
    return len(expected), len(actual)


def _join_texts(tokens: Sequence[Token]) -> str:
    return "".join(token.text for token in tokens)


def split_at_difference(text: str, other: object) -> tuple[str, str, str]:
    """Return excerpts of `text` before, at and after its difference from `other`, with visible whitespace.

    If `other` is not a string, the difference is empty.
    """
    other_text = other if isinstance(other, str) else text
    start = get_common_prefix_length(text, other_text)
    end = len(text) - get_common_prefix_length(text[start:][::-1], other_text[start:][::-1])
    before = format_excerpt(text[:start], max(0, start - _CONTEXT_LENGTH), start)
    difference = format_excerpt(text[start:end], 0, _MAX_DIFFERENCE_LENGTH)
    after = format_excerpt(text[end:], 0, _CONTEXT_LENGTH)
    return token_text(before), token_text(difference), token_text(after)
