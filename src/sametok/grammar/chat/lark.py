"""A builder of Lark grammars from text, token ids and regular expressions.

llguidance's lexer uses maximal munch and never backtracks, so a long lexeme can hide a shorter one that
starts at the same offset. Literals are therefore split into characters, and free text forms one lexeme with
the delimiter that follows it.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from sametok.chat.parsing.format import Delimiter
from sametok.grammar.compiler.lowering import quote_literal
from sametok.grammar.compiler.regex import PYTHON_SHORTHANDS, escape_regex, translate_regex

EMPTY_EXPRESSION = '""'

CHARACTER_PATTERN = re.compile(r".", re.DOTALL)
# llguidance's parameter of a rule is a 64-bit set.
_PARAMETER_BIT_COUNT = 64


@dataclass(frozen=True)
class Regular:
    """A Lark expression that can be a part of a terminal.

    Attributes:
        simple_subset: A subset without `&` and `~`. As a parallel lexeme it does not change the language, but
            lets llguidance allow whole slices of the vocabulary without visiting their tokens.
    """

    expression: str
    simple_subset: str = ""


@dataclass(frozen=True)
class Symbols:
    """A Lark expression that can be a part of a rule."""

    expression: str


ANY_TEXT = Regular("/(?s:.*)/")

type Part = str | int | Regular | Symbols  # a str is literal text, and an int is a token id


class LarkBuilder:
    """The definitions of one grammar. Equal definitions share a name.

    Attributes:
        has_text_tags: Whether some free text ends at a tag that is not a token.
    """

    def __init__(self) -> None:
        self.has_text_tags = False
        self._lines: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._name_count = 0

    def write_grammar(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def reserve_name(self, prefix: str = "r") -> str:
        """Return an unused name, for a rule that `define_rule` completes later."""
        self._name_count += 1
        return f"{prefix}{self._name_count}"

    def define_rule(self, name: str, alternatives: Iterable[str]) -> None:
        self._lines.append(f"{name}: {' | '.join(alternatives)}")

    def add_rule(self, *alternatives: str) -> str:
        """Return the name of a rule that matches any of `alternatives`."""
        return self._add_definition("r", " | ".join(dict.fromkeys(alternatives)))

    def add_terminal(self, expression: str) -> str:
        """Return the name of a terminal that matches the regular `expression`."""
        return self._add_definition("T", expression)

    def join_parts(self, parts: Iterable[Part], lexeme_pattern: re.Pattern[str] = CHARACTER_PATTERN) -> str:
        """Return an expression for `parts` in order.

        A `Regular` forms one lexeme with the text around it. `lexeme_pattern` splits all other text.
        """
        symbols = []
        for is_regular, group in groupby(parts, lambda part: isinstance(part, str | Regular)):
            run = list(group)
            if not is_regular:
                symbols += [
                    part.expression if isinstance(part, Symbols) else self.add_rule(f"<[{part}]>")
                    for part in run
                ]
            elif all(isinstance(part, str) for part in run):
                lexemes = lexeme_pattern.findall("".join(map(str, run)))
                symbols += (self.add_rule(quote_literal(lexeme)) for lexeme in lexemes)
            else:
                symbols.append(self._add_lexeme(run))
        return " ".join(symbols) or EMPTY_EXPRESSION

    def _add_lexeme(self, run: list[Part]) -> str:
        """Return a symbol for `run`, which consists of text and one `Regular`."""
        index, regular = next((index, part) for index, part in enumerate(run) if isinstance(part, Regular))
        before, after = ("".join(map(str, parts)) for parts in (run[:index], run[index + 1 :]))
        prefix, suffix = (quote_literal(text) if text else "" for text in (before, after))
        lexeme = self.add_terminal(f"{prefix} {regular.expression} {suffix}")
        if not regular.simple_subset:
            return lexeme
        self.has_text_tags |= escape_regex(">") in regular.simple_subset
        return self.add_rule(lexeme, f"{self.add_terminal(f'{prefix} {regular.simple_subset}')} {suffix}")

    def add_members(
        self, required: Sequence[str], optional: Sequence[str], separator: str, endings: tuple[str, str]
    ) -> str:
        """Return an expression for all `required` and any `optional` members, in any order, each once.

        What follows them is `endings[0]` if there was no member, and otherwise `endings[1]`. Members can
        be reordered only within each group of 64.
        """
        members = [*required, *optional]
        for start in reversed(range(0, len(members), _PARAMETER_BIT_COUNT)):
            group = members[start : start + _PARAMETER_BIT_COUNT]
            required_count = min(len(required) - start, len(group))
            first, following = self.reserve_name(), self.reserve_name()
            condition = f" %if is_ones([0:{required_count}])" if required_count > 0 else ""
            steps = [
                f"{member} {following}::set_bit({index}) %if bit_clear({index})"
                for index, member in enumerate(group)
            ]
            self.define_rule(f"{first}::_", [*steps, endings[0] + condition])
            self.define_rule(
                f"{following}::_", [*(f"{separator} {step}" for step in steps), endings[1] + condition]
            )
            endings = (f"{first}::0x0", f"{following}::0x0")
        return endings[0]

    def _add_definition(self, prefix: str, definition: str) -> str:
        if (prefix, definition) not in self._names:
            name = self._names[prefix, definition] = self.reserve_name(prefix)
            self.define_rule(name, [definition])
        return self._names[prefix, definition]


def format_regex(pattern: str) -> str:
    """Return the Lark expression of `pattern`, which has the syntax of `re`."""
    return f"/{translate_regex(pattern, PYTHON_SHORTHANDS)}/"


def build_free_text(markers: Iterable[str]) -> Regular:
    """Return the texts that contain none of `markers`, even with other whitespace."""
    markers = [marker.strip() or marker for marker in dict.fromkeys(markers) if marker]
    if not markers:
        return ANY_TEXT
    excluded = "|".join(r"\s*".join(map(re.escape, "".join(marker.split()) or marker)) for marker in markers)
    # A text contains no marker if it has fewer of the markers' last characters than any marker has.
    last_characters = "".join(sorted({marker[-1] for marker in markers}))
    min_count = min(marker.count(marker[-1]) for marker in markers)
    members = re.escape(last_characters)
    subset = f"[{members}]".join([f"[^{members}]*"] * min_count)
    return Regular(f"(/(?s:.*)/ & ~{format_regex(f'(?s:.*)(?:{excluded})(?s:.*)')})", format_regex(subset))


def get_marker_text(delimiter: Delimiter) -> str:
    """Return the text of `delimiter`, or "" if it has a token, which no text can spell."""
    return "" if any(isinstance(part, int) for part in delimiter) else "".join(map(str, delimiter))
