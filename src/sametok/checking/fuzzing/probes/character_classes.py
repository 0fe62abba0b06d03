"""Partition characters into the equivalence classes that two tokenizers can distinguish.

Characters that every pattern and normalizer treats identically are also split identically. A few dozen
representatives therefore cover all of Unicode, and all short strings over them can be enumerated.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from tokenizers import Regex, normalizers

from sametok.core.pipeline import normalize_steps
from sametok.core.spec import Spec
from sametok.engines.huggingface import build_text_pipeline

# The classes of these characters come first, in this order. Longer probes use only the first few classes.
_PRIORITY_CHARACTERS = "a 1\n.A'\t\r你é\u0301-$▁"
# What a pre-tokenizer without a regex distinguishes, and what a runtime that hides its pipeline may.
_COMMON_CHARACTER_SETS = (
    *(rf"\p{{{name}}}" for name in ("Lu", "Ll", "L", "M", "N", "Nd", "P", "S", "C", "Han")),
    *(r"\s", r"\w", r"[\x00-\x7f]", " ", r"\n", r"\r", r"\t", "'", "▁"),
)
_COMMON_LITERALS = ("'s", "'t", "'re", "'ve", "'m", "'ll", "'d")
# Bounds the length of an example match, since a pattern may have any repeat count.
_MAX_EXAMPLE_REPEAT_COUNT = 1_000
# Enough evenly spaced characters of a general category to reach several scripts.
_CHARACTERS_PER_CATEGORY = 12

_REGEX_LEXEME = re.compile(
    r"""(?P<set>\[\^?\]?(?:\\.|[^\[\]\\]|\[(?:\\.|[^\[\]\\]|\[(?:\\.|[^\]\\])*\])*\])*\]
               |\\[pP](?:\{[^}]*\}|.)|\\[sSdDwWhH])
       |(?P<count>\{[\d,]+\})
       |\(\?(?:<?[=!]|>|[a-z-]*[:)])|\\[bBAzZG]|[()|?*+^$.]
       |(?P<literal>\\x\{\w+\}|\\u\w{4}|\\x\w\w|\\.|.)""",
    re.VERBOSE | re.DOTALL,
)
_CODE_POINT_ESCAPE = re.compile(r"\\x\{([\da-fA-F]+)\}|\\u([\da-fA-F]{4})|\\x([\da-fA-F]{2})")
_CONTROL_ESCAPES = {r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\f": "\f", r"\v": "\v"}


@dataclass(frozen=True)
class Alphabet:
    """The building blocks of probes.

    Attributes:
        classes: The members of each equivalence class, the most readable first.
        literals: The literal strings in patterns and normalizers, and a match of each regex alternative.
        repeat_counts: The bounds of the patterns' quantifiers.
    """

    classes: tuple[str, ...]
    literals: tuple[str, ...]
    repeat_counts: tuple[int, ...]

    @property
    def representatives(self) -> str:
        """The first member of each class."""
        return "".join(members[0] for members in self.classes)


@dataclass
class _PatternScanner:
    """Collects the character sets, literals and repeat counts of normalizers and pre-tokenizers."""

    character_sets: list[str] = field(default_factory=lambda: list(_COMMON_CHARACTER_SETS))
    literals: list[str] = field(default_factory=lambda: list(_COMMON_LITERALS))
    repeat_counts: list[int] = field(default_factory=list)
    characters: list[str] = field(default_factory=list)
    alternatives: list[list[str]] = field(default_factory=list)  # each as its characters and character sets

    def scan_regex(self, pattern: str) -> None:
        self.characters += _unescape_code_points(pattern)
        literal = ""
        alternative: list[str] = []
        for lexeme in _REGEX_LEXEME.finditer(pattern + "|"):
            if character := lexeme["literal"]:
                alternative.append(_unescape_code_points(_CONTROL_ESCAPES.get(character, character))[-1])
                literal += alternative[-1]
                continue
            self.literals.append(literal)
            literal = ""
            if lexeme["set"]:
                self.character_sets.append(lexeme["set"])
                alternative.append(lexeme["set"])
            elif counts := [int(count) for count in re.findall(r"\d+", lexeme["count"] or "")]:
                self.repeat_counts += counts
                alternative += alternative[-1:] * (min(counts[0], _MAX_EXAMPLE_REPEAT_COUNT) - 1)
            elif lexeme[0] == "|":
                self.alternatives.append(alternative)
                alternative = []

    def scan_spec(self, spec: Spec) -> None:
        for step in normalize_steps(spec.normalizer) + normalize_steps(spec.pre_tokenizer):
            pattern = step.get("pattern", {})
            self.scan_regex(pattern.get("Regex", ""))
            self.literals.append(pattern.get("String", ""))
            self.literals += (step.get(key, "") for key in ("content", "prepend", "replacement", "delimiter"))


def build_alphabet(specs: Sequence[Spec], text: str) -> Alphabet:
    """Return the alphabet that `specs` induce on the characters of `text` and on a sample of Unicode."""
    scanner = _PatternScanner()
    for spec in specs:
        scanner.scan_spec(spec)
    literals = tuple(filter(None, dict.fromkeys(scanner.literals)))
    pattern_characters = "".join([*scanner.characters, *literals])
    universe = "".join(dict.fromkeys(_PRIORITY_CHARACTERS + _sample_unicode() + text + pattern_characters))
    members_by_set = {
        character_set: _find_set_members(character_set, universe)
        for character_set in dict.fromkeys(scanner.character_sets)
    }
    groups: list[set[str]] = [{literal} for literal in literals if len(literal) == 1]
    groups += members_by_set.values()
    for spec in specs:
        groups += _group_by_normalization(spec, universe)
    first_members = {
        character_set: next(filter(members.__contains__, universe), "")
        for character_set, members in members_by_set.items()
    }
    example_matches = (
        "".join(first_members.get(item, item) for item in alternative) for alternative in scanner.alternatives
    )
    return Alphabet(
        _partition_characters(universe, groups),
        tuple(filter(None, dict.fromkeys([*literals, *example_matches]))),
        tuple(sorted(set(scanner.repeat_counts))),
    )


def _partition_characters(universe: str, groups: Sequence[set[str]]) -> tuple[str, ...]:
    """Return the classes of characters in `universe` that belong to exactly the same `groups`."""
    signatures = dict.fromkeys(universe, 0)
    for bit, group in enumerate(groups):
        for character in group:
            signatures[character] |= 1 << bit
    classes: dict[int, list[str]] = {}
    for character, signature in signatures.items():
        classes.setdefault(signature, []).append(character)
    return tuple(map("".join, classes.values()))


def _unescape_code_points(pattern: str) -> str:
    def decode_escape(escape: re.Match[str]) -> str:
        code_point = int(escape[escape.lastindex or 0], 16)
        is_scalar_value = code_point < 0xD800 or 0xDFFF < code_point < 0x110000
        return chr(code_point) if is_scalar_value else " "

    return _CODE_POINT_ESCAPE.sub(decode_escape, pattern)


@cache
def _sample_unicode() -> str:
    """Return ASCII, Latin-1, all space separators, and a few characters of every general category."""
    by_category: dict[str, list[str]] = {}
    for character in map(chr, [*range(0x100, 0xD800), *range(0xE000, 0x10000), *range(0x1F300, 0x1F700)]):
        by_category.setdefault(unicodedata.category(character), []).append(character)
    samples = (
        "".join(members[:: len(members) // _CHARACTERS_PER_CATEGORY + 1]) for members in by_category.values()
    )
    latin1 = "".join(map(chr, [*range(0x20, 0x7F), *range(0xFF, 0x7E, -1), *range(0x20)]))
    return latin1 + "".join(by_category["Zs"]) + "".join(samples)


def _find_set_members(character_set: str, universe: str) -> set[str]:
    """Return the characters of `universe` that `character_set` matches in the regex engine of tokenizers."""
    try:
        remover = normalizers.Replace(Regex(f"(?:{character_set})+"), "")
    except Exception:  # noqa: BLE001 - tokenizers raises a plain Exception for a set that it cannot parse
        return set()
    return set(universe).difference(remover.normalize_str(universe))


def _group_by_normalization(spec: Spec, universe: Iterable[str]) -> Iterator[set[str]]:
    """Yield the sets of characters that the normalizer deletes, maps to a space, replaces and expands."""
    if not normalize_steps(spec.normalizer):
        return
    normalize_text = build_text_pipeline(spec.normalizer, None).normalizer.normalize_str
    prefix, _, suffix = normalize_text("x0y").partition("0")
    normalized_space = normalize_text("x y")
    # The key is the length of the replacement, capped at 2, or None for a space.
    groups: dict[int | None, set[str]] = {}
    for character in universe:
        result = normalize_text(f"x{character}y")
        if result != f"{prefix}{character}{suffix}":
            key = None if result == normalized_space else min(len(result) - len(prefix + suffix), 2)
            groups.setdefault(key, set()).add(character)
    yield from groups.values()
