"""The parser for GBNF, the grammar notation of llama.cpp and transformers-CFG."""

import difflib
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NoReturn

from sametok.core.errors import SametokError
from sametok.grammar.compiler.expressions import (
    EMPTY_SET,
    LAST_CODE_POINT,
    UNICODE_RANGES,
    Node,
    RuleReference,
    Rules,
    TokenTerminal,
    build_alternation,
    build_character_class,
    build_concatenation,
    build_repetition,
)
from sametok.grammar.compiler.rewrites import factor_alternatives

# These bound the time, stack and memory that an untrusted grammar can use. docs/limits.md lists them.
MAX_GRAMMAR_LENGTH = 2_000_000
MAX_NESTING_DEPTH = 100
MAX_REPETITION_COUNT = 100_000

# difflib takes quadratic time, so only the start of each name is compared for a suggestion.
_MAX_COMPARED_NAME_LENGTH = 100

_WHITESPACE_AND_COMMENTS = re.compile(r"(?:\s+|#.*)*+")
_RULE_NAME = re.compile(r"[\w-]++")
_RULE_HEAD = re.compile(r"([\w-]++)\s*+::=")
_TOKEN_TERMINAL = re.compile(r"!?<(?:\[[0-9]{1,10}\]|(?!\[)[^>\n]+)>")
_UNESCAPED_TEXT = re.compile(r'[^"\\\ud800-\udfff]*')
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|([nrt!-/:-@\[-`{-~]))")
_COUNTED_QUANTIFIER = re.compile(r"\{\s*+([0-9]{0,18})\s*+(,?)\s*+([0-9]{0,18})\s*+\}")
_CONTROL_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_QUANTIFIER_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_HINTS_BY_CHARACTER = {
    "'": "; write literals in double quotes",
    "<": "; write a token as <text> or <[ID]>",
    "!": "; it negates only a token, as in !<text> or !<[ID]>",
}


def parse_gbnf(text: str, start: str | None) -> Rules:
    """Return the rules of the grammar `text`, which must define the rule `start` unless that is None."""
    if not isinstance(text, str):
        raise SametokError(f"text must be the GBNF source as a str, got {type(text).__name__}")
    if len(text) > MAX_GRAMMAR_LENGTH:
        raise SametokError(
            f"the grammar has {len(text):,} characters, above the limit of {MAX_GRAMMAR_LENGTH:,}; shorten it"
        )
    rules = _Parser(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")).parse_rules()
    if start is not None and start not in rules:
        first_name = next(iter(rules), None)
        hint = f"define it, or choose another, such as {first_name!r}" if first_name else "it has no rules"
        raise SametokError(f"the grammar has no start rule {start!r}; {hint}")
    return rules


def format_location(text: str, offset: int) -> str:
    """Return the 1-based line and column of the character at `offset` in `text`."""
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    return f"line {line}, column {column}"


@lru_cache(maxsize=4096)
def _build_character(character: str) -> Node:
    """Return the node for `character`. Equal characters share a node, which left-factoring relies on."""
    return build_character_class([(ord(character), ord(character))])


@dataclass
class _Parser:
    """A recursive-descent parser."""

    text: str
    offset: int = 0
    reference_offsets: dict[str, int] = field(default_factory=dict)  # of the first reference to each rule
    token_terminals: dict[str, Node] = field(default_factory=dict)  # equal terminals share a node

    def parse_rules(self) -> Rules:
        rules: dict[str, Node] = {}
        while character := self._peek_character():
            head = _RULE_HEAD.match(self.text, self.offset)
            if not head:
                self._raise_error("unmatched ')'" if character == ")" else "expected `name ::= ...`")
            self.offset = head.end()
            rules[head[1]], _ = self._parse_alternation(0)  # as in llama.cpp, the last definition wins
        self._validate_references(rules)
        return rules

    def _validate_references(self, rules: Rules) -> None:
        for name, offset in self.reference_offsets.items():
            if name not in rules:
                candidates = [rule_name[:_MAX_COMPARED_NAME_LENGTH] for rule_name in rules]
                similar = difflib.get_close_matches(name[:_MAX_COMPARED_NAME_LENGTH], candidates, n=1)
                hint = f"did you mean {similar[0]!r}?" if similar else "define it, or quote it as a literal"
                self._raise_error(f"the rule {name!r} is not defined; {hint}", offset)

    def _parse_alternation(self, group_depth: int) -> tuple[Node, int]:
        """Return the expression before the next rule or `)`, and the nesting depth of its repetitions."""
        alternatives: list[list[Node]] = [[]]
        max_repetition_depth = 0
        while (character := self._peek_character()) not in ("", ")"):
            if _RULE_HEAD.match(self.text, self.offset):
                break
            if character == "|":
                self.offset += 1
                alternatives.append([])
                continue
            if character == "(":
                node, repetition_depth = self._parse_group(group_depth + 1)
            else:
                node, repetition_depth = self._parse_atom(character), 0
            while bounds := self._parse_quantifier():
                node = build_repetition(node, *bounds)
                repetition_depth += 1
                self._validate_depth(repetition_depth)
            alternatives[-1].append(node)
            max_repetition_depth = max(max_repetition_depth, repetition_depth)
        factored = factor_alternatives([build_concatenation(items) for items in alternatives])
        return build_alternation(factored), max_repetition_depth

    def _parse_group(self, group_depth: int) -> tuple[Node, int]:
        self._validate_depth(group_depth)
        opening_offset = self.offset
        self.offset += 1
        result = self._parse_alternation(group_depth)
        if self._peek_character() != ")":
            self._raise_error("unclosed '('", opening_offset)
        self.offset += 1
        return result

    def _parse_atom(self, character: str) -> Node:
        if character == '"':
            return self._parse_literal()
        if character == "[":
            return self._parse_character_class()
        if character == ".":
            self.offset += 1
            return build_character_class(UNICODE_RANGES)
        if token := _TOKEN_TERMINAL.match(self.text, self.offset):
            self.offset = token.end()
            return self.token_terminals.setdefault(token[0], TokenTerminal(token[0]))
        if character in "*+?{":
            self._raise_error(f"the quantifier {character!r} has no expression to repeat")
        name = _RULE_NAME.match(self.text, self.offset)
        if not name:
            self._raise_error(f"unexpected {character!r}{_HINTS_BY_CHARACTER.get(character, '')}")
        self.reference_offsets.setdefault(name[0], self.offset)
        self.offset = name.end()
        return RuleReference(name[0])

    def _parse_literal(self) -> Node:
        opening_offset = self.offset
        self.offset += 1
        characters: list[str] = []
        while not self.text.startswith('"', self.offset):
            unescaped = _UNESCAPED_TEXT.match(self.text, self.offset)
            if unescaped and unescaped[0]:
                characters.extend(unescaped[0])
                self.offset = unescaped.end()
                continue
            character_offset = self.offset
            characters.append(self._parse_character(opening_offset))
            if _build_character(characters[-1]) is EMPTY_SET:
                self._raise_error(
                    "a surrogate is not a character; write the full code point, as in \\U0001F600",
                    character_offset,
                )
        self.offset += 1
        return build_concatenation(map(_build_character, characters))

    def _parse_character_class(self) -> Node:
        opening_offset = self.offset
        negated = self.text.startswith("[^", opening_offset)
        self.offset += 2 if negated else 1
        ranges = []
        while not self.text.startswith("]", self.offset):
            range_offset = self.offset
            low = high = self._parse_character(opening_offset)
            if self.text.startswith("-", self.offset) and not self.text.startswith("-]", self.offset):
                self.offset += 1
                high = self._parse_character(opening_offset)
            if high < low:
                self._raise_error(
                    f"the range from {low!r} to {high!r} is reversed; write a literal hyphen as \\-",
                    range_offset,
                )
            ranges.append((ord(low), ord(high)))
        if not ranges:
            self._raise_error("empty character class; write a literal bracket as \\]", opening_offset)
        self.offset += 1
        return build_character_class(ranges, negated=negated)

    def _parse_character(self, opening_offset: int) -> str:
        """Return the next character, unescaped, of the literal or class that starts at `opening_offset`."""
        if self.offset == len(self.text):
            self._raise_error(f"unclosed {self.text[opening_offset]!r}", opening_offset)
        if self.text[self.offset] != "\\":
            self.offset += 1
            return self.text[self.offset - 1]
        escape = _ESCAPE.match(self.text, self.offset)
        if not escape:
            self._raise_error(
                "unknown escape; use \\n, \\r, \\t, \\xHH, \\uHHHH, \\UHHHHHHHH or \\ before punctuation"
            )
        escaped = escape[1]  # None in a hexadecimal escape
        code_point = ord(_CONTROL_ESCAPES.get(escaped, escaped)) if escaped else int(escape[0][2:], 16)
        if code_point > LAST_CODE_POINT:
            self._raise_error(f"{escape[0]} exceeds the maximum code point, \\U0010FFFF")
        self.offset = escape.end()
        return chr(code_point)

    def _parse_quantifier(self) -> tuple[int, int | None] | None:
        """Return `(min_count, max_count)`, or None if no quantifier follows."""
        character = self._peek_character()
        if character in _QUANTIFIER_BOUNDS:
            self.offset += 1
            return _QUANTIFIER_BOUNDS[character]
        if character != "{":
            return None
        quantifier = _COUNTED_QUANTIFIER.match(self.text, self.offset)
        min_digits, comma, max_digits = quantifier.groups() if quantifier else ("", "", "")
        if not quantifier or not (min_digits or max_digits) or (max_digits and not comma):
            self._raise_error("expected {n}, {n,}, {,m} or {n,m}")
        min_count = int(min_digits or 0)
        max_count: int | None = min_count
        if comma:
            max_count = int(max_digits) if max_digits else None
        if max_count is not None and max_count < min_count:
            self._raise_error(f"the minimum count {min_count} exceeds the maximum {max_count}; swap them")
        if max(min_count, max_count or 0) > MAX_REPETITION_COUNT:
            self._raise_error(f"the repetition count exceeds {MAX_REPETITION_COUNT:,}; use * or +")
        self.offset = quantifier.end()
        return min_count, max_count

    def _peek_character(self) -> str:
        """Skip whitespace and comments, and return the next character, or "" at the end of the text."""
        if skipped := _WHITESPACE_AND_COMMENTS.match(self.text, self.offset):
            self.offset = skipped.end()
        return self.text[self.offset : self.offset + 1]

    def _validate_depth(self, depth: int) -> None:
        if depth > MAX_NESTING_DEPTH:
            self._raise_error(
                f"the nesting depth exceeds {MAX_NESTING_DEPTH}; move a subexpression into its own rule"
            )

    def _raise_error(self, reason: str, offset: int | None = None) -> NoReturn:
        location = format_location(self.text, self.offset if offset is None else offset)
        raise SametokError(f"{location}: {reason}")
