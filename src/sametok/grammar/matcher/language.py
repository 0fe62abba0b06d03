"""A grammar in llguidance's Lark dialect, and matching of text against it without a tokenizer."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, override

from llguidance import LLMatcher

from sametok.core.errors import SametokError
from sametok.grammar.compiler.expressions import CodePointRange, Rules, TokenTerminal, merge_ranges
from sametok.grammar.compiler.lowering import generate_lark_variants
from sametok.grammar.compiler.rewrites import simplify_rules
from sametok.grammar.matcher.lazy_dfa import LazyDfa
from sametok.grammar.matcher.parser import (
    DuplicateAlternativesError,
    compile_parser,
    compute_bitmask,
    roll_back_tokens,
)
from sametok.grammar.matcher.terminals import substitute_classes
from sametok.grammar.matcher.token_table import SPECIAL_TOKEN_MARKER, get_byte_table

# Without this option, llguidance allows only the canonical tokenization of text that the grammar forces.
LARK_HEADER = '%llguidance {"no_forcing": true}\n'

# An ambiguous grammar takes cubic time, so matching has a limit on CPU time that grows with the text.
MATCH_TIMEOUT_SECONDS = 5.0
_EXTRA_TIMEOUT_SECONDS_PER_BYTE = 1e-4
# The timeout is checked, and llguidance's per-step limits are reset, after each chunk.
_CHUNK_BYTES = 16


@dataclass(frozen=True)
class Mismatch:
    """The first point at which a text does not match a grammar.

    Attributes:
        offset: The index of the first rejected character, or the length of a text that is incomplete.
        expected: The inclusive ranges of the code points that the grammar allows at `offset`.
        could_end: Whether the text before `offset` matches the grammar.
    """

    offset: int
    expected: tuple[CodePointRange, ...]
    could_end: bool


@dataclass(frozen=True)
class TokenOptions:
    """How a grammar reads the tokens of a vocabulary.

    Attributes:
        reserved_ids: The tokens that match only token terminals, and never text.
        keeps_prefix_space: Whether the text continues a prompt, so that decoding removes no prefix space.
        has_text_tags: Whether free text can end at a tag that is not a token. It affects only speed.
    """

    reserved_ids: frozenset[int] = frozenset()
    keeps_prefix_space: bool = False
    has_text_tags: bool = False


class Language:
    """The set of texts that a Lark grammar matches.

    Attributes:
        lark: The grammar, without `LARK_HEADER`. `terminals` describes its notation for tokens.
        dfa: Provides cache keys for masks. It is optional, and affects only speed.
        has_token_terminals: Whether the grammar can be matched only with a tokenizer.
    """

    def __init__(self, lark: str, dfa: LazyDfa | None = None, options: TokenOptions | None = None) -> None:
        if re.search("[\ud800-\udfff]", lark):
            raise SametokError("the grammar contains a lone surrogate, which UTF-8 cannot encode; remove it")
        self.lark = lark
        self.dfa = dfa
        self.options = options or TokenOptions()
        unresolved_lark, classes = substitute_classes(lark, str)
        self.has_token_terminals = bool(classes)
        self._initial_parser = compile_parser(LARK_HEADER + unresolved_lark, get_byte_table())
        compute_bitmask(self._initial_parser)  # some errors appear only with the first mask

    @classmethod
    def from_rules(cls, rules: Rules, start: str) -> Self:
        """Return the language of the rule `start`."""
        graph = simplify_rules(rules, start)
        dfa = None if TokenTerminal in map(type, graph.children) else LazyDfa(graph)
        lark_variants = generate_lark_variants(graph)
        try:
            return cls(next(lark_variants), dfa)
        except DuplicateAlternativesError:
            return cls(next(lark_variants), dfa)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the grammar. The parser cannot be pickled, and the DFA is only a cache."""
        return Language, (self.lark, None, self.options)

    def matches_text(self, text: str) -> bool:
        parser, unconsumed_count = self._parse_bytes(_encode_utf8(text))
        return not unconsumed_count and parser.is_accepting()

    def matches_prefix(self, text: str) -> bool:
        _, unconsumed_count = self._parse_bytes(_encode_utf8(text))
        return not unconsumed_count

    def find_mismatch(self, text: str) -> Mismatch | None:
        data = _encode_utf8(text)
        parser, unconsumed_count = self._parse_bytes(data)
        if not unconsumed_count and parser.is_accepting():
            return None
        # The parser may have stopped inside a character, so parse again up to the last complete one.
        valid_prefix = data[: len(data) - unconsumed_count].decode(errors="ignore")
        parser, _ = self._parse_bytes(valid_prefix.encode())
        expected = tuple(merge_ranges(_iterate_allowed_ranges(parser, b"")))
        return Mismatch(len(valid_prefix), expected, parser.is_accepting())

    def _parse_bytes(self, data: bytes) -> tuple[LLMatcher, int]:
        """Return a parser that has consumed the longest valid prefix of `data`, and the bytes left over."""
        if self.has_token_terminals:
            raise SametokError(
                "the grammar has token terminals, so it matches token ids and not text; "
                "pass the ids to `grammar.matcher(tokenizer).advance`"
            )
        parser = self._initial_parser.deep_copy()
        deadline = time.thread_time() + MATCH_TIMEOUT_SECONDS
        for offset in range(0, len(data), _CHUNK_BYTES):
            if time.thread_time() > deadline + offset * _EXTRA_TIMEOUT_SECONDS_PER_BYTE:
                raise SametokError(
                    f"matching timed out after {offset:,} of {len(data):,} bytes: "
                    "the grammar is too ambiguous; simplify it"
                )
            chunk = data[offset : offset + _CHUNK_BYTES]
            consumed_count = parser.try_consume_tokens(list(chunk))
            compute_bitmask(parser)  # resets the per-step limits, and tells an error from a rejection
            if consumed_count < len(chunk):
                return parser, len(data) - offset - consumed_count
        return parser, 0


def _encode_utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise SametokError(f"text must be a str, got {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise SametokError(f"text contains a lone surrogate at offset {error.start}; remove it") from None


def _iterate_allowed_ranges(parser: LLMatcher, pending_bytes: bytes) -> Iterator[CodePointRange]:
    """Yield the characters that `parser` allows next. It has consumed their first `pending_bytes`."""
    for allowed_run in re.finditer(rb"[^\0]+", parser.compute_logit_bias()[:SPECIAL_TOKEN_MARKER]):
        for byte in range(*allowed_run.span()):
            data = pending_bytes + bytes([byte])
            if character := data.decode(errors="ignore"):
                # Consecutive final bytes encode consecutive code points.
                yield ord(character), ord(character) + allowed_run.end() - 1 - byte
                break
            parser.consume_token(byte)
            yield from _iterate_allowed_ranges(parser, data)
            roll_back_tokens(parser, 1)
