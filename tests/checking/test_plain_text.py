"""The predicate that makes a difference an error although no built-in sample shows it."""

import pytest

from sametok.checking.plain_text import is_plain_text

WORDS = [
    " money",
    "Doctor",
    "größe",
    "Привет",
    " भारत",
    "น้ำ",
    "你好",
    "食べる",
    "サーバー",
    "세계",
    "می\u200cخواهم",
]
WORDS += ["ẹ\u0301kọ\u0301", "oʻzbek", "ⵜⴰⵎⴰⵣⵉⵖⵜ"]
PHRASES = [
    "7",
    " 1,000.5",
    "२०२४",
    ".",
    " ?",
    "...",
    "(isn't)",
    "well-known",
    "Hello, world!",
    "你好，世界。",
]
WHITESPACE = ["", " ", "  a", "a ", "a  b", "a\n", "\t", "\x85", "a\u00a0b", " ▁"]
UNUSUAL = [
    "e\u0301",
    "\u0301",
    "\u093e",
    "\u1100\u1161\u11a8",
    "ﬁ",
    "Ａ",
    "¾",
    "a你",
    "a\u200d",
    "a\ufe0f",
    "\ud800",
]
UNUSUAL += ["</s>", "<|im_end|>", "a****", "-------", " \U0001fae9", "a" * 100, "1" * 100, "a1"]


@pytest.mark.parametrize("text", WORDS + PHRASES, ids=ascii)
def test_words_numbers_and_punctuation_are_plain(text):
    assert is_plain_text(text)


@pytest.mark.parametrize("text", WHITESPACE + UNUSUAL, ids=ascii)
def test_other_text_is_not_plain(text):
    assert not is_plain_text(text)
