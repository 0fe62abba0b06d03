"""Minimization of a failing input."""

import re
from collections.abc import Callable, Iterator
from functools import cache

# Replacement characters for `shrink_text`, the most readable first.
_SIMPLE_CHARACTERS = "a1\n .A"
# Printable ASCII, line feed, tab, Latin-1 letters and the combining acute accent.
_COMMON_CHARACTERS = re.compile("[ -~\n\t\u00c0-\u00ff\u0301]+")
# Each predicate call may be a request to a runtime, so only about this many deletions of one size are tried.
_MAX_DELETION_COUNT = 48
# Up to this length, the exhaustive passes (every substring, every replacement) are affordable.
_MAX_EXHAUSTIVE_LENGTH = 12

# The weights of `get_input_complexity`.
_CHARACTER_COST = 2
_RARE_CHARACTER_EXTRA_COST = 3
_SPACE_MARKER_COST = 100


def shrink_input[Items: (str, tuple[int, ...])](value: Items, predicate: Callable[[Items], bool]) -> Items:
    """Return a short, non-empty subsequence of `value` that satisfies `predicate`, as `value` must.

    Slices of decreasing size are deleted for as long as `predicate` stays true. A short result is then
    replaced by its shortest substring that satisfies `predicate`.
    """
    predicate = cache(predicate)
    size = len(value) // 2
    while size:
        smaller = next(filter(predicate, _generate_deletions(value, size)), None)
        if smaller:
            value = smaller
            size = min(size, len(value) // 2)
        else:
            size //= 2
    if len(value) <= _MAX_EXHAUSTIVE_LENGTH:
        value = next(filter(predicate, _generate_substrings(value)), value)
    return value


def shrink_text(text: str, predicate: Callable[[str], bool]) -> str:
    """Return `shrink_input(text, predicate)`, with characters replaced by simpler ones where possible."""
    text = shrink_input(text, predicate)
    if len(text) > _MAX_EXHAUSTIVE_LENGTH:
        return text
    for index, character in enumerate(text):
        simpler_characters = _SIMPLE_CHARACTERS.partition(character)[0]
        candidates = (text[:index] + simpler + text[index + 1 :] for simpler in simpler_characters)
        text = next(filter(predicate, candidates), text)
    return text


def get_input_complexity(text: str) -> int:
    """Return how hard `text` is to read: its length, with extra weight on rare characters.

    Users do not type "▁", the marker that tokenizers write for a space, so it costs more than a long run of
    spaces.
    """
    rare_count = len(_COMMON_CHARACTERS.sub("", text))
    marker_cost = _SPACE_MARKER_COST if "▁" in text else 0
    return _CHARACTER_COST * len(text) + _RARE_CHARACTER_EXTRA_COST * rare_count + marker_cost


def _generate_deletions[Items: (str, tuple[int, ...])](value: Items, size: int) -> Iterator[Items]:
    """Yield copies of `value` that each lack one slice of `size` items, starting with the last slice."""
    last_start: int = len(value) - size
    stride: int = max(size, last_start // _MAX_DELETION_COUNT)
    for start in (last_start, *range(0, last_start, stride)):
        yield value[:start] + value[start + size :]


def _generate_substrings[Items: (str, tuple[int, ...])](value: Items) -> Iterator[Items]:
    """Yield the non-empty proper substrings of `value`, shortest first."""
    for size in range(1, len(value)):
        for start in range(len(value) - size + 1):
            yield value[start : start + size]
