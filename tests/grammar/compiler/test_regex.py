import re

import pytest

from sametok import Grammar, SametokError

TEXTS = ["", "ab", "aab", "a{", *"abA&-[]{/1é_ \n<~\b"]
PATTERNS = [
    *("", "a|", "a(ab)|aab", "^a*b$", r"a\Z", "a{,2}b", "a{", "a+?b", "(?i)a", "(?P<x>a)b"),
    *(".", "/", "\n", r"\/", r"\<", r"\w", r"\W", r"\é"),
    *("[a&&b]", "[[a]", "[]a]", "[^]a]", "[a~~b]", "[+--]", r"[\w-]", r"[\b]", r"[^\d\s]"),
]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("pattern", PATTERNS)
def test_regex_matches_same_texts_as_python(pattern):
    grammar = Grammar.from_regex(pattern)
    assert list(filter(grammar.matches, TEXTS)) == [text for text in TEXTS if re.fullmatch(pattern, text)]


@pytest.mark.parametrize(
    "pattern", ["(a", "[a", "a\\", "(?=a)a", r"(a)\1", r"\ba", "a*+a", r"[^\s\S]", "\ud800", "*a"]
)
def test_unsupported_regex_raises_single_line_error(pattern):
    with pytest.raises(SametokError, match=r"^[^\n]*(pattern|grammar)[^\n]*$"):
        Grammar.from_regex(pattern)


def test_whitespace_class_matches_python_whitespace():
    whitespace = list(filter(str.isspace, map(chr, range(0x3100))))
    assert Grammar.from_regex(r"\s+").matches("".join(whitespace))
    assert not any(map(Grammar.from_regex(r"\S").matches, whitespace))
