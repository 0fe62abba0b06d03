"""A grammar compiled for one vocabulary, with the mask caches that its matchers share."""

from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
from llguidance import LLMatcher

from sametok.grammar.matcher.language import LARK_HEADER, Language
from sametok.grammar.matcher.lazy_dfa import DfaPosition
from sametok.grammar.matcher.masks import Mask
from sametok.grammar.matcher.parser import compile_parser, raise_on_error
from sametok.grammar.matcher.terminals import TokenTerminals
from sametok.grammar.matcher.token_table import TokenTable

# A mask holds several arrays as wide as the logits, and one more on each device.
MAX_CACHED_MASK_COUNT = 64


class CompiledGrammar:
    """The state that all matchers of one grammar and one vocabulary share. It is thread-safe.

    Attributes:
        initial_parser: The parser before any token. Matchers advance copies of it.
        stop_bitmask: The bitmask that allows only the end of the text.
        terminals: None if the grammar treats all tokens as text.
    """

    def __init__(
        self, language: Language, token_table: TokenTable, terminals: TokenTerminals | None = None
    ) -> None:
        self.token_table = token_table
        self.terminals = terminals
        self.strips_prefix_space = (
            token_table.prefix_space_count > 0 and not language.options.keeps_prefix_space
        )
        self.initial_parser = compile_parser(LARK_HEADER + (terminals or language).lark, token_table)
        self.stop_bitmask = (1 << token_table.end_id).to_bytes(token_table.end_id // 8 + 1, "little")
        self.dfa = language.dfa
        self._cached_masks: tuple[Mask, ...] = ()  # the most recently used first
        self._masks_by_position: WeakValueDictionary[DfaPosition, Mask] = WeakValueDictionary()

    def get_parser_mask(
        self, parser: LLMatcher, position: DfaPosition, stop_ids: tuple[int, ...], width: int
    ) -> Mask:
        """Return the next mask of `parser`. llguidance is not called if `position` has a cached mask."""
        cached = position and self._masks_by_position.get(position)
        mask = self.get_mask(cached.key[0] if cached else self._compute_bitmask(parser), stop_ids, width)
        if position and not cached:
            self._masks_by_position[position] = mask
        return mask

    def get_union_mask(self, parsers: list[LLMatcher], stop_ids: tuple[int, ...], width: int) -> Mask:
        """Return the mask of the ids that at least one of `parsers` allows next."""
        bitmasks = [np.frombuffer(self._compute_bitmask(parser), np.uint32) for parser in parsers]
        return self.get_mask(np.bitwise_or.reduce(bitmasks).tobytes(), stop_ids, width)

    def get_mask(self, bitmask: bytes, stop_ids: tuple[int, ...], width: int) -> Mask:
        """Return the mask for `bitmask` from an LRU cache."""
        # A comparison stops at the first different byte, so a linear search is faster than one hash.
        key, masks = (bitmask, stop_ids, width), self._cached_masks
        for index, mask in enumerate(masks):
            if mask.key == key:
                if index:
                    self._cached_masks = (mask, *masks[:index], *masks[index + 1 :])
                return mask
        mask = Mask(bitmask, self.token_table, self.terminals, stop_ids, width)
        self._cached_masks = (mask, *masks[: MAX_CACHED_MASK_COUNT - 1])
        return mask

    @cached_property
    def first_token_bitmask(self) -> bytes:
        """The bitmask of the first token, given that decoding removes its prefix space."""
        parser, table = self.initial_parser.deep_copy(), self.token_table
        is_allowed = np.unpackbits(np.frombuffer(self._compute_bitmask(parser), np.uint8), bitorder="little")
        for first_byte, token_ids in table.space_prefixed_ids.items():
            if first_byte and not is_allowed[table.size + first_byte[0]]:
                is_allowed[token_ids] = False
            else:
                encodings = (table.encode_bytes(table.strip_prefix_space(token_id)) for token_id in token_ids)
                is_allowed[token_ids] = [
                    parser.validate_tokens(byte_ids) == len(byte_ids) for byte_ids in encodings
                ]
        return np.packbits(is_allowed, bitorder="little").tobytes()

    def _compute_bitmask(self, parser: LLMatcher) -> bytes:
        """Return the same as `compute_bitmask(parser)`, in a third of the time for a large vocabulary."""
        buffer = np.empty(self.token_table.end_id // 32 + 1, np.uint32)
        parser.unsafe_compute_mask_ptr(buffer.ctypes.data, buffer.nbytes)
        raise_on_error(parser)
        return buffer.tobytes()
