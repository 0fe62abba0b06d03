"""Generate plain text: every word of two vocabularies, numbers, and punctuation in context."""

from collections.abc import Iterator
from itertools import batched, chain

from sametok.checking.plain_text import PUNCTUATION, is_plain_text
from sametok.checking.subject import Subject

_WORDS_PER_PHRASE = 96
# The most frequent words are also tested in upper case and title case.
_CASED_WORD_COUNT = 1_000
_NUMBERS = (*map(str, range(2_100)), "3.14", "0.5", "1,000", "10000", "1,000,000", "1234567890", "12:30")


def generate_plain_phrases(reference: Subject, subject: Subject) -> Iterator[str]:
    """Yield texts that satisfy `is_plain_text`, each with many words. Words with low ids come first."""
    tokens = dict.fromkeys(chain(reference.token_bytes, subject.token_bytes))
    texts = dict.fromkeys(token.strip(b" ").decode(errors="replace") for token in tokens if token)
    words = list(filter(is_plain_text, texts))
    cased_words = (cased for word in words[:_CASED_WORD_COUNT] for cased in (word.title(), word.upper()))
    punctuated = (context.format(mark) for mark in PUNCTUATION for context in ("{}", "a{}", "{}a", "a{}a"))
    all_words = chain(words, filter(is_plain_text, cased_words), _NUMBERS, punctuated)
    return map(" ".join, batched(all_words, _WORDS_PER_PHRASE))
