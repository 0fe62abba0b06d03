"""Recognize plain text: words of any script, numbers and common punctuation.

The built-in samples cover a small part of a vocabulary. A difference on plain text is an error even if no
sample shows it.
"""

import re
import unicodedata
from functools import lru_cache

PUNCTUATION = ".,;:!?'\"()[]-%&/$–—‘’“”„«»¿¡…、。，！？：；「」『』（）।॥،؛؟።፣"
# These letters have a compatibility decomposition, but keyboards produce them: Thai and Lao "am".
_TYPED_COMPATIBILITY_LETTERS = "\u0e33\u0eb3"
# Hangul is written in precomposed syllables. Conjoining jamo occur only in decomposed text.
_JAMO_NAMES = ("HANGUL CHOSEONG", "HANGUL JUNGSEONG", "HANGUL JONGSEONG")
# The first words of the Unicode names of characters that occur together in one Chinese or Japanese word.
_CJK_SCRIPTS = ("HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "IDEOGRAPHIC")

# Each character is replaced by its class: "d" digit, "p" punctuation, "a" accent, "j" joiner, "x" other, or
# an index of its script. Each script has two code points above U+00FF, for its letters and for its marks.
_FIRST_SCRIPT_CLASS = 0x100
_MAX_WORD_LENGTH = 40
_LETTERS = rf"[^dpajx][^dpx]{{0,{_MAX_WORD_LENGTH - 1}}}+"
_TERM = rf"(?:{_LETTERS}|d{{1,{_MAX_WORD_LENGTH}}}+)"
# Up to three punctuation marks surround a term or stand between terms: "(isn't)", "1,000.5", "a, b".
_CHUNK = re.compile(rf"(?=.)p{{0,3}}+(?:{_TERM}(?:p{{1,3}}+{_TERM})*+p{{0,3}}+)?")
_WORD = re.compile(_LETTERS)


class _ClassTable(dict[int, str]):
    """A table for `str.translate` that classifies each code point on first use."""

    def __init__(self) -> None:
        super().__init__()
        self._script_indexes: dict[str, int] = {}

    def __missing__(self, code_point: int) -> str:
        self[code_point] = self._classify_character(chr(code_point))
        return self[code_point]

    def _classify_character(self, character: str) -> str:
        category, name = unicodedata.category(character), unicodedata.name(character, "")
        if character in PUNCTUATION or character in "\u02bb\u02bc":  # apostrophes that are letters
            return "p"
        is_compatibility_form = not unicodedata.is_normalized("NFKC", character)
        if (is_compatibility_form and character not in _TYPED_COMPATIBILITY_LETTERS) or not name:
            return "x"
        if category == "Nd":
            return "d"
        if "\u0300" <= character <= "\u0331":  # the diacritics of orthographies, as opposed to phonetics
            return "a"
        if character in "\u200c\u200d":  # Persian and Indic spelling needs them
            return "j"
        script = name.partition(" ")[0]
        if category[0] not in "LM" or script in ("COMBINING", "MODIFIER") or name.startswith(_JAMO_NAMES):
            return "x"
        index = self._script_indexes.setdefault(
            "CJK" if script in _CJK_SCRIPTS else script, len(self._script_indexes)
        )
        return chr(_FIRST_SCRIPT_CLASS + 2 * index + (category[0] == "M"))


_CLASS_TABLE = _ClassTable()


def is_plain_text(text: str) -> bool:
    """Return whether `text` has only words of any script, numbers and common punctuation.

    The text must be in NFC, and may have one space at its start and between words. Other whitespace,
    symbols, compatibility characters, stray combining marks and words that mix scripts are not plain.
    """
    chunks = text.removeprefix(" ").split(" ")
    return unicodedata.is_normalized("NFC", text) and all(
        _is_plain_chunk(chunk.translate(_CLASS_TABLE)) for chunk in chunks
    )


@lru_cache(maxsize=4096)
def _is_plain_chunk(classes: str) -> bool:
    return _CHUNK.fullmatch(classes) is not None and all(map(_is_plain_word, _WORD.findall(classes)))


def _is_plain_word(classes: str) -> bool:
    """Return whether the word starts with a letter, has one script, and does not end with a joiner."""
    letter = ord(classes[0])
    return letter % 2 == 0 and classes[-1] != "j" and set(classes) <= {classes[0], chr(letter + 1), "a", "j"}
