"""Logits processors for transformers and llama-cpp-python."""

import threading
from typing import Any, Self, override
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from sametok.core.errors import SametokError
from sametok.grammar.batch import BatchOptions, BatchState, IdArray
from sametok.grammar.callers import read_caller_context, read_verified_length
from sametok.grammar.matcher.masks import Logits


class LogitsProcessor:
    """Constrain each row of a batch to its grammar. `Grammar.logits_processor` creates one.

    It can be used for any number of generations, one at a time in each thread.

    Attributes:
        text_start: The index in each row at which the constrained text starts, if that is inside the
            prompt. With None, it starts after the prompt.
        decodes_with_prompt: Whether a prefix space counts as text in `generate` of a decoder-only model.
    """

    def __init__(self, options: BatchOptions) -> None:
        self.text_start: int | None = None
        self.decodes_with_prompt = False
        self._options = options
        self._states_by_thread: WeakKeyDictionary[threading.Thread, BatchState] = WeakKeyDictionary()
        # An unknown loop may run each step in a different thread, so its state is not per thread.
        self._unknown_loop_state = self._latest_state = BatchState(options)

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """Mask the logits of one decoding step.

        Args:
            input_ids: The prompt and the generated ids, of shape (rows, length).
            scores: A torch tensor or NumPy array of shape (rows, width). It is not modified.

        Returns:
            A copy of `scores` with -inf for every id that is not allowed.

        Raises:
            SametokError: No id can come next, or the rows cannot be divided among the grammars.
        """
        caller = read_caller_context(self.decodes_with_prompt)
        if self.text_start is not None:
            caller = caller._replace(prompt_length=self.text_start)
        state: BatchState | None = self._unknown_loop_state
        if caller.prompt_length is not None:
            state = self._states_by_thread.get(threading.current_thread())
        if state is None:
            state = self._states_by_thread[threading.current_thread()] = BatchState(self._options)
        self._latest_state = state
        return state.mask_scores(caller, _to_id_array(input_ids), scores)

    def is_complete(self, sequences: Any) -> list[bool]:
        """Return whether each generated text matches its grammar.

        Args:
            sequences: The result of the last `generate` call.

        Returns:
            One value for each row. It is False if the token limit truncated the text.

        Raises:
            SametokError: The processor has not been used yet.
        """
        rows = np.atleast_2d(_to_id_array(getattr(sequences, "sequences", sequences)))
        state = self._states_by_thread.get(threading.current_thread())
        if state is None or not state.could_have_generated(rows):
            state = self._latest_state  # a streaming generation runs in another thread
        return state.is_complete(rows)

    def reset(self) -> None:
        """Treat the ids of the next call as a new prompt. Only a custom generation loop needs this."""
        self._unknown_loop_state.forget_previous_call()

    def __deepcopy__(self, memo: Any) -> Self:
        clone = type(self)(self._options)
        clone.text_start = self.text_start
        clone.decodes_with_prompt = self.decodes_with_prompt
        return clone


class LlamaCppProcessor(LogitsProcessor):
    """A processor for llama-cpp-python, which passes a single row as one-dimensional arrays."""

    @override
    def __call__(self, input_ids: NDArray[np.intc], scores: Logits) -> Any:
        try:
            return super().__call__(input_ids[None, : read_verified_length()], scores[None])[0]
        except SametokError:
            # The C callback only prints an exception and continues to sample, so force a stop id.
            scores[:] = -np.inf
            scores[[stop_id for stop_id in self._options.stop_ids if stop_id < len(scores)]] = 0
            raise


def _to_id_array(token_ids: Any) -> IdArray:
    if hasattr(token_ids, "is_cpu"):  # a torch tensor
        token_ids = (token_ids if token_ids.is_cpu else token_ids.cpu()).numpy()
    return np.asarray(token_ids, np.int64)
