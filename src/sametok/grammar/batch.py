"""The matchers of a batch, kept in step with the ids that a generation loop passes on each call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sametok.core.errors import SametokError
from sametok.grammar.callers import CallerContext
from sametok.grammar.matcher import Matcher
from sametok.grammar.matcher.compiled import CompiledGrammar
from sametok.grammar.matcher.masks import Mask, apply_masks

type IdArray = NDArray[np.int64]

_BYTES_PER_ID = 8


@dataclass(frozen=True)
class BatchOptions:
    """The arguments that a logits processor was created with."""

    grammars: Sequence[CompiledGrammar]  # one for each prompt, or one for all
    stop_ids: tuple[int, ...]
    allow_prefix_space: bool


@dataclass
class _RowCursor:
    """A matcher that can move to any row: beam search reorders rows, and draft tokens are discarded."""

    matcher: Matcher
    accepted: bytes = b""  # the matcher's ids; long rows compare quickly as bytes

    def seek_to_row(self, token_ids: IdArray) -> bool:
        """Move the matcher to `token_ids`, and return whether the grammar allows them.

        The ids after a stop id are padding, and are ignored.
        """
        row, count = token_ids.tobytes(), len(self.accepted) // _BYTES_PER_ID
        if not row.startswith(self.accepted):
            overlap = min(count, len(token_ids))
            mismatches = np.flatnonzero(
                token_ids[:overlap] != np.frombuffer(self.accepted, np.int64, overlap)
            )
            common_length = int(mismatches[0]) if len(mismatches) else overlap
            self.matcher.rollback(count - common_length)
            count, self.accepted = common_length, self.accepted[: common_length * _BYTES_PER_ID]
        for token_id in token_ids[count:].tolist():
            if self.matcher.is_stopped or not self.matcher.try_advance(token_id):
                break
            count += 1
        self.accepted = row[: count * _BYTES_PER_ID]
        return count == len(token_ids) or self.matcher.is_stopped


class BatchState:
    """One cursor for each row of a generation. Consecutive generations reuse it."""

    def __init__(self, options: BatchOptions) -> None:
        self._options = options
        self._caller = CallerContext()
        self._loop_stop_ids: tuple[int, ...] = ()
        self._cursors: list[_RowCursor] = []
        self._prompt_length = 0
        self._latest_ids = np.empty((0, 0), np.int64)
        # In an unknown loop, which may reuse its array, a copy of the previous call's ids.
        self._previous_ids: IdArray | None = None

    def mask_scores(self, caller: CallerContext, input_ids: IdArray, scores: Any) -> Any:
        """Return a copy of `scores` in which each row allows only what its grammar allows next."""
        self._latest_ids = input_ids
        if caller != self._caller or len(input_ids) != len(self._cursors):
            self._start_generation(caller, len(input_ids))
        try:
            if caller.prompt_length is None:
                return apply_masks(scores, self._compute_masks_in_unknown_loop(input_ids, scores.shape[-1]))
            self._prompt_length = caller.prompt_length
            if input_ids.shape[1] < self._prompt_length:
                return scores
            return apply_masks(scores, self._compute_masks(input_ids, scores.shape[-1])[0])
        except SametokError:
            self._cursors = []  # a parser never recovers from an error
            raise

    def forget_previous_call(self) -> None:
        """Make an unknown loop's next call start a new generation."""
        self._previous_ids = None

    def could_have_generated(self, sequences: IdArray) -> bool:
        """Return whether the length and first prompt of `sequences` fit the last generation."""
        prompts = {row.tobytes() for row in self._latest_ids[:, : self._prompt_length]}
        has_valid_length = sequences.shape[1] <= self._latest_ids.shape[1] + 1
        return has_valid_length and sequences[0, : self._prompt_length].tobytes() in prompts

    def is_complete(self, sequences: IdArray) -> list[bool]:
        """Return whether the text after the prompt matches the grammar, for each row of `sequences`."""
        if not self._cursors:
            raise SametokError("the processor has not been used yet; pass it to `generate` first")
        pairs = zip(self._create_cursors(len(sequences)), sequences[:, self._prompt_length :], strict=True)
        return [cursor.seek_to_row(row) and cursor.matcher.is_complete for cursor, row in pairs]

    def _start_generation(self, caller: CallerContext, row_count: int) -> None:
        can_reuse_cursors = (
            row_count == len(self._cursors)
            and caller.stop_ids == self._caller.stop_ids
            and caller.keeps_prefix_space == self._caller.keeps_prefix_space
        )
        self._caller, self._previous_ids = caller, None
        if not can_reuse_cursors:
            self._loop_stop_ids = tuple(filter(self._can_end_text, caller.stop_ids))
            self._cursors = self._create_cursors(row_count)

    def _can_end_text(self, loop_stop_id: int) -> bool:
        """Return whether `loop_stop_id` is a stop id already, or a non-text token that can become one."""
        token_table = self._options.grammars[0].token_table
        return loop_stop_id in self._options.stop_ids or not token_table.is_text(loop_stop_id)

    def _create_cursors(self, row_count: int) -> list[_RowCursor]:
        grammars = self._options.grammars
        rows_per_grammar, remainder = divmod(row_count, len(grammars))
        if remainder:
            raise SametokError(
                f"got {len(grammars)} grammars for a batch of {row_count} rows; pass one for each prompt"
            )
        stop_ids = tuple(dict.fromkeys(self._options.stop_ids + self._loop_stop_ids))
        allow_prefix_space = self._options.allow_prefix_space and not self._caller.keeps_prefix_space
        return [
            _RowCursor(Matcher(grammar, stop_ids, allow_prefix_space))
            for grammar in grammars
            for _ in range(rows_per_grammar)
        ]

    def _compute_masks(self, input_ids: IdArray, width: int) -> tuple[list[Mask], bool]:
        """Return a mask for each row, and whether the grammar allows at least one of the rows.

        An invalid row is not an error: it can be a beam with a score of -inf, or a draft that will be
        rejected. It may only stop.
        """
        masks, has_valid_row = [], False
        for index, cursor in enumerate(self._cursors):
            matcher = cursor.matcher
            is_valid = cursor.seek_to_row(input_ids[index, self._prompt_length :])
            has_valid_row |= is_valid
            if is_valid and not matcher.is_stopped:
                masks.append(matcher.get_mask(width))
            else:
                masks.append(matcher.get_stop_mask(self._loop_stop_ids or matcher.stop_ids, width))
        return masks, has_valid_row

    def _compute_masks_in_unknown_loop(self, input_ids: IdArray, width: int) -> list[Mask]:
        """Treat `input_ids` as a new prompt, unless they validly continue the previous call."""
        previous_ids, self._previous_ids = self._previous_ids, input_ids.copy()
        if (
            previous_ids is not None
            and input_ids.shape[1] >= self._prompt_length
            and _is_continuation(input_ids, previous_ids, self._prompt_length)
        ):
            masks, has_valid_row = self._compute_masks(input_ids, width)
            if has_valid_row:
                return masks
        self._prompt_length = input_ids.shape[1]
        return self._compute_masks(input_ids, width)[0]


def _is_continuation(input_ids: IdArray, previous_ids: IdArray, prompt_length: int) -> bool:
    """Return whether each row of `input_ids` adds at most one id to a prefix of a row of `previous_ids`."""
    prefix_length = max(input_ids.shape[1] - 1, prompt_length)
    prefixes, previous_prefixes = input_ids[:, :prefix_length], previous_ids[:, :prefix_length]
    if prefixes.tobytes() == previous_prefixes.tobytes():
        return True
    return {row.tobytes() for row in prefixes} <= {row.tobytes() for row in previous_prefixes}
