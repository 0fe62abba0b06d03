"""Generate the probes of the encode fuzzer, the simplest first.

Probes depend only on the two specs, so results are reproducible. A change to `generate_lock_probes` or
`get_sample_texts` changes the contents of new lock files.
"""

import random
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, islice, product

from sametok.checking.fuzzing.equivalence import is_pre_tokenization_equivalent
from sametok.checking.fuzzing.probes.character_classes import Alphabet, build_alphabet
from sametok.checking.fuzzing.probes.directed import complete_utf8, generate_directed_probes
from sametok.checking.subject import Subject, collapses_whitespace
from sametok.core.conversation import MULTI_TURN_CONVERSATION
from sametok.core.errors import SametokError
from sametok.core.samples import load_samples
from sametok.core.spec import AddedToken
from sametok.runtimes import NativeSession

# Mismatches are analyzed between batches, so that a cause is known before it affects further probes.
_BATCH_SIZE = 8_192
_CONCATENATED_BATCH_SIZE = 8 * _BATCH_SIZE
_PROBES_PER_TEXT = 96
# A digit ends a word under most pre-tokenizers, and rarely merges with its neighbours.
_SEPARATOR = "7"

# String length -> the approximate number of strings. Longer strings are built from fewer classes.
_CONCATENATED_STRING_COUNTS = {2: 40_000, 3: 50_000, 4: 25_000, 5: 8_000, 6: 4_096}
_STANDALONE_STRING_COUNTS = {1: 1_000, 2: 2_000, 3: 1_000, 4: 1_300}  # test the start and end of a text
_LOCK_STRING_COUNTS = {1: 64, 2: 170, 3: 125}

# What is placed before and after a string under test. Large families use only the first few.
_CONTEXTS = ("", "a", " ", "1", "\n", ".", "A", "'", "  ", "\t", "你")
# Every short length, and the lengths around typical limits.
_RUN_LENGTHS = (*range(1, 41), 47, 48, 49, 63, 64, 65, 99, 100, 101, 127, 128, 129, 255, 256, 257, 513)
# Long enough to overflow the stack of a recursive regex engine.
_LONG_RUN_LENGTH = 40_000

# These limits keep the number of probes bounded for any pattern and vocabulary.
_MAX_RUN_LENGTH = 4_999
_MAX_RUN_CLASS_COUNT = 64
_MAX_LITERAL_COUNT = 100
_FREQUENT_TOKEN_COUNT = 20_000
_MAX_CONTINUATION_COUNT = 12
_MAX_BOUNDARY_TOKEN_COUNT = 2_000
_MAX_TWO_SIDED_BOUNDARY_TOKEN_COUNT = 250
_MAX_REMOTE_ADDED_TOKEN_COUNT = 40
_RANDOM_PROBE_COUNT = 4_000


class ProbeFamily(StrEnum):
    """A kind of probe. The value is shown in progress messages and notes."""

    SHORT_STRINGS = "short strings"
    RUNS = "repeated characters"
    ADDED_TOKENS = "added tokens"
    PATTERN_LITERALS = "literals in patterns"
    CLASS_BOUNDARIES = "character class boundaries"
    ALL_TOKENS = "every token"
    CHANGED_TOKENS = "changed tokens"
    RANDOM = "random texts"
    DECOMPOSED_CHARACTERS = "decomposed characters"
    ALL_CODE_POINTS = "every code point"
    LONG_RUNS = "long runs"


@dataclass(frozen=True)
class ProbeBatch:
    """Probes of one family that are sent in one call.

    Attributes:
        separator: What is placed between probes to concatenate them, or None to send each alone. The fixed
            cost of a text exceeds the cost of a short probe, so most families are concatenated.
    """

    family: ProbeFamily
    probes: Sequence[str]
    separator: str | None = None

    def concatenate_probes(self) -> dict[str, Sequence[str]]:
        """Return each text to send, mapped to the probes that it contains."""
        if self.separator is None:
            return {probe: (probe,) for probe in self.probes}
        starts = range(0, len(self.probes), _PROBES_PER_TEXT)
        groups = (self.probes[start : start + _PROBES_PER_TEXT] for start in starts)
        return {self.separator.join(group): group for group in groups}


def get_sample_texts(reference: Subject, language_length: int | None = None) -> dict[str, str]:
    """Return the built-in samples and a chat rendered by `reference`, each text mapped to its name.

    Samples of natural languages are truncated to `language_length` characters.
    """
    # If whitespace inside a text is collapsed, whitespace at its ends is not part of typical use either.
    strips_whitespace = collapses_whitespace(reference)
    names_by_text = {}
    for sample in load_samples():
        text = sample.text[:language_length] if sample.kind == "language" else sample.text
        names_by_text[text.strip() if strips_whitespace else text] = sample.name
    with suppress(SametokError):  # the chat-template rule reports a template that fails
        if prompt := NativeSession(reference.declared_spec).render_prompt(MULTI_TURN_CONVERSATION):
            names_by_text[prompt.text] = "chat prompts"
    return names_by_text


def generate_lock_probes(reference: Subject) -> Iterator[str]:
    """Yield a few hundred short texts that exercise each component of `reference`."""
    yield from _generate_short_strings(build_alphabet([reference.effective_spec], ""), _LOCK_STRING_COUNTS)
    yield from (unit * length + "a" for unit, length in product(" \n\t1.", (4, 5, 8, 17, 33)))
    yield from (f"a{literal}a" for literal in ("'s", "'S", "'ll", "\r\n"))


def generate_remote_batches(reference: Subject) -> Iterator[ProbeBatch]:
    """Yield the batches for a remote server: a few short texts that each contain many probes."""
    characters = build_alphabet([reference.effective_spec], "").representatives
    strings = map("".join, [*product(characters[:24], repeat=2), *product(characters[:8], repeat=3)])
    added_tokens = reference.effective_spec.added_tokens[:_MAX_REMOTE_ADDED_TOKEN_COUNT]
    probes = [*strings, *(f"a{token.content} " for token in added_tokens)]
    yield ProbeBatch(ProbeFamily.SHORT_STRINGS, ["a", " a", "  a"])
    yield ProbeBatch(ProbeFamily.SHORT_STRINGS, probes, _SEPARATOR)


def generate_batches(reference: Subject, subject: Subject) -> Iterator[ProbeBatch]:
    """Yield the batches of every family. The first batch holds short strings that are sent alone."""
    specs = list(dict.fromkeys([reference.effective_spec, subject.effective_spec]))
    token_texts = _list_token_texts(reference, subject)
    alphabet = build_alphabet(specs, "".join(token_texts))
    added_tokens = [token for spec in specs for token in spec.added_tokens]
    splits_on_whitespace = collapses_whitespace(reference)
    separator = " " if splits_on_whitespace else _SEPARATOR

    standalone_strings = _generate_short_strings(alphabet, _STANDALONE_STRING_COUNTS)
    space_runs = (" " * length for length in range(5, 40))
    yield ProbeBatch(ProbeFamily.SHORT_STRINGS, [*standalone_strings, *space_runs])

    short_strings = _generate_short_strings(alphabet, _CONCATENATED_STRING_COUNTS)
    all_tokens = map(_add_word_start, token_texts) if splits_on_whitespace else token_texts
    families: list[tuple[ProbeFamily, Iterable[str], str | None]] = [
        (ProbeFamily.RUNS, _generate_runs(alphabet), None),
        (ProbeFamily.ADDED_TOKENS, _generate_added_token_probes(added_tokens), None),
        (ProbeFamily.SHORT_STRINGS, chain(short_strings, _generate_ascii_pairs()), separator),
        (ProbeFamily.PATTERN_LITERALS, _generate_literal_probes(alphabet, token_texts), separator),
        (ProbeFamily.CLASS_BOUNDARIES, _generate_boundary_probes(alphabet, token_texts), separator),
        (ProbeFamily.ALL_TOKENS, all_tokens, separator),
        (ProbeFamily.CHANGED_TOKENS, generate_directed_probes(reference, subject), None),
        (ProbeFamily.RANDOM, _generate_random_probes(alphabet, token_texts), separator),
    ]
    for family in families:
        yield from _split_into_batches(*family)

    has_runtime = reference.runtime is not None or subject.runtime is not None
    if has_runtime or not is_pre_tokenization_equivalent(reference.declared_spec, subject.declared_spec):
        yield from _split_into_batches(ProbeFamily.DECOMPOSED_CHARACTERS, _generate_decomposed_probes(), "")
        yield from _split_into_batches(ProbeFamily.ALL_CODE_POINTS, _generate_code_point_probes(), "")
    for character in "a 1.\n你":
        yield ProbeBatch(ProbeFamily.LONG_RUNS, [character * _LONG_RUN_LENGTH])


def _split_into_batches(
    family: ProbeFamily, probes: Iterable[str], separator: str | None
) -> Iterator[ProbeBatch]:
    remaining = iter(probes)
    batch_size = _BATCH_SIZE if separator is None else _CONCATENATED_BATCH_SIZE
    while batch := list(islice(remaining, batch_size)):
        yield ProbeBatch(family, batch, separator)


def _list_token_texts(reference: Subject, subject: Subject) -> list[str]:
    tokens = dict.fromkeys(chain(reference.token_bytes, subject.token_bytes))
    return list(filter(None, dict.fromkeys(map(complete_utf8, filter(None, tokens)))))


def _generate_short_strings(alphabet: Alphabet, counts_by_length: Mapping[int, int]) -> Iterator[str]:
    for length, count in counts_by_length.items():
        characters = alphabet.representatives[: round(count ** (1 / length))]
        yield from map("".join, product(characters, repeat=length))


def _generate_ascii_pairs() -> Iterator[str]:
    """Return all ASCII pairs. A class representative hides a split if no merge crosses it."""
    return map("".join, product([*map(chr, range(0x20, 0x7F)), "\n", "\r", "\t"], repeat=2))


def _generate_runs(alphabet: Alphabet) -> Iterator[str]:
    lengths = set(_RUN_LENGTHS)
    for count in alphabet.repeat_counts:
        lengths |= {count - 1, count, count + 1, 2 * count}
    units = [*" \n\t\r.-=*#_/0aA", "\r\n", " \n", "1234567890", "2024", "the", "▁", "\u3000", "\u00a0"]
    for unit, length in product(units, sorted(length for length in lengths if 0 < length <= _MAX_RUN_LENGTH)):
        run = (unit * length)[:length]
        yield from (run, f"a{run}a", f"{run}1", f".{run}\n", f" {run} ")
    for members, length in product(alphabet.classes[:_MAX_RUN_CLASS_COUNT], range(2, 13)):
        yield from (members[0] * length, f" {(members * length)[:length]} a")


def _generate_added_token_probes(tokens: Sequence[AddedToken]) -> Iterator[str]:
    texts_by_flags: dict[tuple[bool, ...], dict[str, None]] = {}
    for token in tokens:
        flags = (token.special, token.lstrip, token.rstrip, token.single_word, token.normalized)
        texts_by_flags.setdefault(flags, {})[token.content] = None
    for texts in map(list, texts_by_flags.values()):
        for text in texts:
            yield from (text, f"a{text}a", f"a {text} a", f"\n{text}\n", text.swapcase())
        # Tokens with the same flags are matched by the same code, so the first and last few represent all.
        representatives = texts[:16] + texts[16:][-4:]
        for text in representatives:
            yield from (left + text + right for left, right in product(_CONTEXTS, repeat=2))
            yield from (text[0] + text, text + text[-1], text[:-1] + text)
            yield from (text + space + other for space, other in product(("", " "), representatives[:4]))


def _generate_literal_probes(alphabet: Alphabet, token_texts: Sequence[str]) -> Iterator[str]:
    """Yield each literal, such as 's, in each letter case, and before tokens that can merge with its end."""
    frequent_texts = token_texts[:_FREQUENT_TOKEN_COUNT]
    for literal in alphabet.literals[:_MAX_LITERAL_COUNT]:
        for variant in dict.fromkeys([literal, literal.upper(), literal.title()]):
            yield from (left + variant + right for left, right in product(_CONTEXTS[:7], repeat=2))
            for offset in range(min(len(variant), 3)):
                continuations = (text for text in frequent_texts if text.startswith(variant[offset:]))
                for text in islice(continuations, _MAX_CONTINUATION_COUNT):
                    yield "a" + variant[:offset] + text


def _generate_boundary_probes(alphabet: Alphabet, token_texts: Sequence[str]) -> Iterator[str]:
    """Yield, in several contexts, a token for each sequence of two or three character classes.

    A different split changes the ids only where a token would have crossed it.
    """
    class_indexes = {
        ord(member): index for index, members in enumerate(alphabet.classes) for member in members
    }
    tokens_by_classes: dict[str, str] = {}
    for text in token_texts:
        tokens_by_classes.setdefault(text.translate(class_indexes), text)
    tokens_by_ngram: dict[str, str] = {}
    for width, classes in product((2, 3), sorted(tokens_by_classes, key=len)):
        for start in range(len(classes) - width + 1):
            tokens_by_ngram.setdefault(classes[start : start + width], tokens_by_classes[classes])
    for rank, text in enumerate(islice(dict.fromkeys(tokens_by_ngram.values()), _MAX_BOUNDARY_TOKEN_COUNT)):
        if rank < _MAX_TWO_SIDED_BOUNDARY_TOKEN_COUNT:
            yield from (left + text + right for left, right in product(_CONTEXTS[:9], repeat=2))
        else:
            yield from (probe for context in _CONTEXTS[1:6] for probe in (context + text, text + context))


def _add_word_start(text: str) -> str:
    """Prefix a word-internal token with a character, since it cannot occur directly after a space."""
    return text if text[0] == " " else "0" + text


def _generate_random_probes(alphabet: Alphabet, token_texts: Sequence[str]) -> Iterator[str]:
    rng = random.Random(0)
    for _ in range(_RANDOM_PROBE_COUNT):
        parts = rng.choices(token_texts or ["a"], k=4) + rng.choices(_CONTEXTS, k=3)
        parts += (rng.choice(members) for members in rng.choices(alphabet.classes, k=3))
        rng.shuffle(parts)
        yield "".join(parts)


def _generate_decomposed_probes() -> Iterator[str]:
    """Yield the NFD form of each character, and each combining mark before marks in non-canonical order."""
    for character in map(chr, chain(range(0xA0, 0xD800), range(0xF900, 0x1E000))):
        if (decomposed := unicodedata.normalize("NFD", character)) != character:
            yield " " + decomposed
        elif unicodedata.combining(character):
            yield f" a{character}\u0301\u0323"


def _generate_code_point_probes() -> Iterator[str]:
    # Patterns split "'s" differently after a letter and after a symbol, which reveals the character's class.
    yield from map(" %c's".__mod__, chain(range(0xD800), range(0xE000, 0x34000), range(0xE0000, 0xE1000)))
    # The rest is unassigned or private in every Unicode version, so each 32 code points share one context.
    for start in chain(range(0x34000, 0xE0000, 32), range(0xE1000, 0x110000, 32)):
        yield f" {start:c}"
        yield from map(chr, range(start + 1, start + 31))
        yield f"{start + 31:c}'s"
