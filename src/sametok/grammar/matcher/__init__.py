"""Token-by-token matching of a grammar, on top of llguidance."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from llguidance import LLMatcher
from numpy.typing import NDArray

from sametok.core.errors import SametokError
from sametok.grammar.matcher.compiled import CompiledGrammar
from sametok.grammar.matcher.masks import Mask, apply_masks
from sametok.grammar.matcher.parser import compute_bitmask, roll_back_tokens

# A token that can match both a token terminal and text forks the parser. Each fork computes its own mask.
MAX_PARSER_COUNT = 16

# How much an error message quotes.
_CONTEXT_TOKEN_COUNT = 12
_EXAMPLE_ID_COUNT = 5


class Matcher:
    """The state of one sequence under a grammar, for any inference loop. `Grammar.matcher` creates one.

    Attributes:
        stop_ids: The ids that end the text. They are allowed when the text is complete, and where a token
            terminal names them.
    """

    def __init__(self, grammar: CompiledGrammar, stop_ids: tuple[int, ...], allow_prefix_space: bool) -> None:
        self.stop_ids = stop_ids
        self._grammar = grammar
        self._token_table = grammar.token_table
        self._strips_prefix_space = allow_prefix_space and grammar.strips_prefix_space
        self._reset_state()

    def _reset_state(self) -> None:
        grammar = self._grammar
        self._parser = grammar.initial_parser.deep_copy()
        self._forks: list[LLMatcher] = []  # the parsers of the other interpretations of the ids
        self._forked_length = 0  # a rollback to fewer ids than this cannot restore the forks
        self._token_ids: list[int] = []
        # At the start and after each id: the number of tokens that the parser has consumed, and the DFA
        # position. The parser consumes nothing for a stop id, and single bytes for a stripped first token.
        self._history = [(0, grammar.dfa.start_position if grammar.dfa else None)]

    @property
    def ids(self) -> list[int]:
        """A copy of the ids that have been accepted so far."""
        return list(self._token_ids)

    @property
    def is_complete(self) -> bool:
        """Whether the text so far matches the grammar."""
        return self._parser.is_accepting() or any(fork.is_accepting() for fork in self._forks)

    @property
    def is_stopped(self) -> bool:
        """Whether a stop id has been accepted. Only stop ids can follow it."""
        return bool(self._token_ids) and self._token_ids[-1] in self.stop_ids

    def allowed_ids(self, width: int | None = None) -> NDArray[np.intp]:
        """Return the ids that may come next.

        Args:
            width: The number of logits. Pass it if the model may have fewer logits than tokens.

        Returns:
            A read-only array in ascending order.

        Raises:
            SametokError: No id can come next. The message gives the reason.
        """
        return self.get_mask(self._get_full_width(self.stop_ids) if width is None else width).allowed_ids

    def apply[Array](self, logits: Array) -> Array:
        """Mask one row of logits.

        Args:
            logits: A NumPy array or a torch tensor. It is not modified.

        Returns:
            A copy of `logits` with -inf for every id that is not allowed.

        Raises:
            SametokError: No id can come next. The message gives the reason.
        """
        row: Any = logits
        result: Array = apply_masks(row.reshape(1, -1), [self.get_mask(row.shape[-1])]).reshape(row.shape)
        return result

    def advance(self, id: int) -> None:
        """Append a token.

        Args:
            id: The token id.

        Raises:
            SametokError: The grammar does not allow `id`. The matcher is unchanged.
        """
        if not self.try_advance(int(id)):
            raise SametokError(f"the grammar does not allow token id {id} {self._format_context()}")

    def try_advance(self, id: int) -> bool:
        """Append a token if the grammar allows it.

        Args:
            id: The token id.

        Returns:
            Whether `id` was allowed. If not, the matcher is unchanged.

        Raises:
            SametokError: The grammar exceeds a limit of the parser.
        """
        data, interpretations = self._interpret_token(id)
        if len(interpretations) == 1 and not self._forks:
            parser_ids = interpretations[0] if _try_consume_ids(self._parser, interpretations[0]) else None
        else:
            parser_ids = self._advance_forks(interpretations)
        if parser_ids is None:
            if id not in self.stop_ids or not (self.is_stopped or self.is_complete):
                compute_bitmask(self._parser)  # raises if this was an error of the parser and not a rejection
                return False
            parser_ids = []
        consumed_count, position = self._history[-1]
        dfa = self._grammar.dfa
        position = dfa.consume_bytes(position, data) if dfa else None
        self._history.append((consumed_count + len(parser_ids), position))
        self._token_ids.append(id)
        return True

    def _interpret_token(self, token_id: int) -> tuple[bytes, list[list[int]]]:
        """Return the text of `token_id`, and the parser's ids for it as a token terminal and as text."""
        table, terminals = self._token_table, self._grammar.terminals
        if self.is_stopped:
            return b"", []
        if token_id in self.stop_ids:
            class_id = terminals.named_ids.get(token_id) if terminals else None
            return b"", [] if class_id is None else [[class_id]]
        class_id = terminals.get_class_id(token_id) if terminals else None
        interpretations = [] if class_id is None else [[class_id]]
        if not table.is_text(token_id) or (terminals and token_id in terminals.reserved_ids):
            return b"", interpretations
        if self._strips_prefix_space and not self._token_ids:
            data = table.strip_prefix_space(token_id)
            return data, [*interpretations, table.encode_bytes(data)]
        return table.token_bytes[token_id], [*interpretations, [token_id]]

    def _advance_forks(self, interpretations: list[list[int]]) -> list[int] | None:
        """Advance each parser by each interpretation that it allows. Return the first, or None."""
        steps = [
            (parser, parser_ids)
            for parser in (self._parser, *self._forks)
            for parser_ids in interpretations
            if parser.validate_tokens(parser_ids) == len(parser_ids)
        ][:MAX_PARSER_COUNT]
        if not steps:
            return None
        if self._forks or len(steps) > 1:
            self._forked_length = len(self._token_ids) + 1
        parsers: list[LLMatcher] = []
        for parser, _ in steps:
            parsers.append(parser.deep_copy() if parser in parsers else parser)
        for parser, (_, parser_ids) in zip(parsers, steps, strict=True):
            parser.consume_tokens(parser_ids)
        self._parser, *self._forks = parsers
        return steps[0][1]

    def rollback(self, count: int = 1) -> None:
        """Remove the last tokens.

        Args:
            count: The number of tokens to remove.

        Raises:
            SametokError: `count` is negative, or more than the number of accepted ids.
        """
        length = len(self._token_ids)
        if not 0 <= count <= length:
            raise SametokError(f"count must be between 0 and the {length} accepted ids, got {count}")
        new_length = length - count
        if new_length < self._forked_length:
            remaining_ids = self._token_ids[:new_length]
            self._reset_state()
            for token_id in remaining_ids:
                self.advance(token_id)
            return
        if parser_token_count := self._history[-1][0] - self._history[new_length][0]:
            roll_back_tokens(self._parser, parser_token_count)
        del self._token_ids[new_length:], self._history[new_length + 1 :]

    def copy(self) -> Self:
        """Return an independent matcher in the same state."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        clone._parser = self._parser.deep_copy()
        clone._forks = [fork.deep_copy() for fork in self._forks]
        clone._token_ids = list(self._token_ids)
        clone._history = list(self._history)
        return clone

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def get_mask(self, width: int) -> Mask:
        """Return the mask of the next token for `width` logits."""
        if self.is_stopped:
            return self.get_stop_mask(self.stop_ids, width)
        grammar = self._grammar
        if self._strips_prefix_space and not self._token_ids:
            mask = grammar.get_mask(grammar.first_token_bitmask, self.stop_ids, width)
        elif self._forks:
            mask = grammar.get_union_mask([self._parser, *self._forks], self.stop_ids, width)
        else:
            mask = grammar.get_parser_mask(self._parser, self._history[-1][1], self.stop_ids, width)
        if not mask.allowed_count:
            raise self._build_empty_mask_error(mask)
        return mask

    def get_stop_mask(self, stop_ids: Iterable[int], width: int) -> Mask:
        """Return the mask that allows only `stop_ids`, for `width` logits."""
        mask = self._grammar.get_mask(self._grammar.stop_bitmask, tuple(stop_ids), width)
        if not mask.allowed_count:
            raise self._build_empty_mask_error(mask)
        return mask

    def _get_full_width(self, stop_ids: tuple[int, ...]) -> int:
        """Return the number of logits that covers every token and every id in `stop_ids`."""
        return max(self._token_table.size, max(stop_ids, default=0) + 1)

    def _build_empty_mask_error(self, mask: Mask) -> SametokError:
        bitmask, stop_ids, width = mask.key
        if self.is_complete and not stop_ids:
            return SametokError("the text is complete, but the tokenizer has no stop id; pass stop_ids")
        full_mask = self._grammar.get_mask(bitmask, stop_ids, self._get_full_width(stop_ids))
        if example_ids := full_mask.allowed_ids[:_EXAMPLE_ID_COUNT].tolist():
            return SametokError(
                f"{self._format_context()}, the grammar allows only token ids that exceed the model's "
                f"{width:,} logits, such as {example_ids}; change the grammar or resize the embeddings"
            )
        return SametokError(
            f"{self._format_context()}, the grammar requires a character that the tokenizer cannot encode; "
            "change the grammar, or use a model whose tokenizer has a token for every byte"
        )

    def _format_context(self) -> str:
        table, last_ids = self._token_table, self._token_ids[-_CONTEXT_TOKEN_COUNT:]
        data = b"".join(table.token_bytes[token_id] for token_id in last_ids if table.is_text(token_id))
        return f"after {data.decode(errors='replace')!r}" if data else "at the start of the text"


def _try_consume_ids(parser: LLMatcher, parser_ids: list[int]) -> bool:
    """Consume all of `parser_ids` and return True, or leave `parser` unchanged."""
    if len(parser_ids) == 1:
        return parser.try_consume_tokens(parser_ids) == 1
    return parser.validate_tokens(parser_ids) == len(parser_ids) and parser.consume_tokens(parser_ids)
