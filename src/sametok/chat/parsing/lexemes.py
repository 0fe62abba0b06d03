"""Comparison and matching of delimiters in marked text, without splitting a tag or a word."""

import re

from sametok.chat.parsing.marked_text import MARKER_RANGE
from sametok.core.sequences import get_common_prefix_length

# A tag is a control token, or text that looks like one.
TAG_PATTERN = re.compile(rf"<[^<>\s]{{1,40}}>|\[/?[A-Z_ ]{{2,40}}\]|[{MARKER_RANGE}]")
_LEXEME_PATTERN = re.compile(rf"{TAG_PATTERN.pattern}|\w+|.", re.DOTALL)
# Whitespace may be added next to JSON punctuation and control tokens.
_UNIT_PATTERN = re.compile(rf"[{{}}\[\](),:{MARKER_RANGE}]|[^\s{{}}\[\](),:{MARKER_RANGE}]+")


def get_common_prefix(first: str, *others: str) -> str:
    """Return the leading lexemes that all texts share."""
    lexemes = _LEXEME_PATTERN.findall(first)
    for other in others:
        del lexemes[get_common_prefix_length(lexemes, _LEXEME_PATTERN.findall(other)) :]
    return "".join(lexemes)


def get_common_suffix(first: str, second: str) -> str:
    """Return the trailing lexemes that both texts share."""
    lexemes, other_lexemes = (_LEXEME_PATTERN.findall(text)[::-1] for text in (first, second))
    return "".join(reversed(lexemes[: get_common_prefix_length(lexemes, other_lexemes)]))


def find_shared_start(first: str, second: str) -> tuple[int, int]:
    """Return the lengths of the longest prefixes of both texts that are equal except for whitespace."""
    lengths = (0, 0)
    lexemes, other_lexemes = (
        [match for match in _LEXEME_PATTERN.finditer(text) if not match[0].isspace()]
        for text in (first, second)
    )
    for lexeme, other_lexeme in zip(lexemes, other_lexemes, strict=False):
        if lexeme[0] != other_lexeme[0]:
            break
        lengths = lexeme.end(), other_lexeme.end()
    return lengths


def split_repetition(before: str, between: str, after: str) -> tuple[str, str, str]:
    """Return the opening, the closing and the separator of two items, given the text around them.

    For `[<a>1</a>, <a>2</a>]`, the arguments are "[<a>", "</a>, <a>" and "</a>]", and the result is
    "<a>", "</a>" and ", ".
    """
    closing = get_common_prefix(between, after)
    opening = get_common_suffix(before, between[len(closing) :])
    return opening, closing, between[len(closing) : len(between) - len(opening)]


def get_leading_whitespace(text: str) -> str:
    """Return the whitespace at the start of `text`."""
    return text[: len(text) - len(text.lstrip())]


def get_trailing_whitespace(text: str) -> str:
    """Return the whitespace at the end of `text`."""
    return text[len(text.rstrip()) :]


def remove_trailing_whitespace(text: str, whitespace: str) -> str:
    """Return `text` without the longest suffix of `whitespace` that it ends with."""
    while not text.endswith(whitespace):
        whitespace = whitespace[1:]
    return text.removesuffix(whitespace)


def build_delimiter_regex(delimiter: str) -> str:
    """Return a regex for the stripped `delimiter`, in which the amount of whitespace is free."""
    return r"\s*+".join(map(re.escape, _UNIT_PATTERN.findall(delimiter)))


def build_whitespace_regex(delimiter: str) -> str:
    """Return a regex for any prefix of the whitespace that `delimiter` ends with."""
    whitespace = get_trailing_whitespace(delimiter)
    return "".join(f"(?:{re.escape(character)}" for character in whitespace) + ")?" * len(whitespace)
