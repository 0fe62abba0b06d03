"""Taint tracking: strings that record the origin of each character.

A template cannot distinguish a tainted string from the equal plain string. The taint is a tree. A leaf is
an `OriginRun`. An inner node is a list of the loop iteration that joined some strings, followed by the
taints of those strings. Joining therefore copies no runs.
"""

from __future__ import annotations

import re
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate
from typing import Any, SupportsIndex, override

from markupsafe import Markup

from sametok.chat.jinja.sandbox.budget import RenderBudget


class TextOrigin(Enum):
    """Where a character of the rendered text comes from."""

    TEMPLATE = auto()
    INPUT = auto()  # messages, tools, documents and variables
    ASSISTANT = auto()  # the content of an assistant message
    UNKNOWN = auto()  # the result of an operation that taint tracking cannot follow


@dataclass(slots=True, eq=False)
class LoopIteration:
    """One execution of the body of a `for` loop. `loop_id` identifies the loop within its template."""

    parent: LoopIteration | None
    loop_id: int
    item: object


# Consecutive characters with one origin: (length, origin, index of the source message or NO_MESSAGE,
# iteration that emitted them). A plain tuple, because a render creates one for nearly every string.
type OriginRun = tuple[int, TextOrigin, int, LoopIteration | None]
type Taint = OriginRun | list[Any]

NO_MESSAGE = -1
_EMPTY_RUN: OriginRun = (0, TextOrigin.TEMPLATE, NO_MESSAGE, None)
_RUN_SIZE = 64  # the memory of one run, as charged to the budget
# A string of at least this length returns its memory to the budget when it is garbage collected.
# For a shorter one, the finalizer would cost more than it saves.
_MIN_RELEASED_LENGTH = 16_384


class RenderState:
    """The mutable state of one render."""

    def __init__(self, budget: RenderBudget, control_token_pattern: re.Pattern[str] | None) -> None:
        self.budget = budget
        self.control_token_pattern = control_token_pattern
        self.iteration: LoopIteration | None = None
        # For each active loop, the iteration in which that loop started.
        self.enclosing_iterations: list[LoopIteration | None] = []


RENDER_STATE: ContextVar[RenderState] = ContextVar("render_state")


class TaintedText(str):
    """A string that keeps its taint through indexing, slicing and iteration."""

    _taint: Taint | None = None  # the underscore hides the attribute from templates

    @override
    def __str__(self) -> str:
        return self

    @override
    def __iter__(self) -> Iterator[str]:
        return slice_text(self, ((index, index + 1) for index in range(len(self))))

    @override
    def __getitem__(self, key: SupportsIndex | slice) -> str:
        indices = range(len(self))[key]
        if isinstance(indices, int):
            indices = range(indices, indices + 1)
        if indices.step != 1:
            return join_texts(list(slice_text(self, ((index, index + 1) for index in indices))))
        return next(slice_text(self, iter([(indices.start, max(indices.start, indices.stop))])))


class TaintedMarkup(Markup):
    """The result of the `safe` filter: a string that escapes whatever is concatenated with it."""

    _taint: Taint | None = None


def tag_text(text: str, origin: TextOrigin, message_index: int = NO_MESSAGE) -> TaintedText:
    """Return `text` tainted as one run. It needs no active render and is not charged to a budget."""
    result = TaintedText(text)
    result._taint = (len(text), origin, message_index, None)
    return result


def get_taint(text: str) -> Taint:
    """Return the taint of `text`. A plain string has the origin UNKNOWN."""
    return getattr(text, "_taint", None) or (len(text), TextOrigin.UNKNOWN, NO_MESSAGE, None)


def get_message_index(value: object) -> int:
    """Return the index of the message that contains the unmodified input string `value`, or NO_MESSAGE."""
    taint = value._taint if isinstance(value, TaintedText) else None
    return taint[2] if isinstance(taint, tuple) else NO_MESSAGE


def attach_taint(text: str, taint: Taint) -> str:
    """Return a copy of `text` with `taint`, charged to the budget of the active render."""
    result = TaintedMarkup(text) if isinstance(text, Markup) else TaintedText(text)
    result._taint = taint
    budget = RENDER_STATE.get().budget
    budget.allocate_memory(len(text) + _RUN_SIZE)
    if len(text) >= _MIN_RELEASED_LENGTH:
        weakref.finalize(result, budget.release_memory, len(text))
    return result


def join_texts(parts: Sequence[str]) -> str:
    """Return the concatenation of `parts` with their taints and the current loop iteration."""
    state = RENDER_STATE.get()
    length = sum(map(len, parts))
    state.budget.allocate_memory(length + _RUN_SIZE * len(parts))
    result = TaintedText("".join(parts))
    if length >= _MIN_RELEASED_LENGTH:
        weakref.finalize(result, state.budget.release_memory, length)
    if length:
        result._taint = [state.iteration, *map(get_taint, parts)]
    else:  # keep one run of a message, because empty content still marks the position of that message
        runs = (run for run in map(get_taint, parts) if isinstance(run, tuple) and run[2] != NO_MESSAGE)
        result._taint = next(runs, _EMPTY_RUN)
    return result


def list_origin_runs(text: str) -> list[OriginRun]:
    """Return the runs of `text` in order, each with the innermost loop iteration that emitted it."""
    budget = RENDER_STATE.get().budget
    runs: list[OriginRun] = []
    stack: list[tuple[LoopIteration | None, Iterator[Taint]]] = [(None, iter([get_taint(text)]))]
    while stack:
        iteration, taints = stack[-1]
        for taint in taints:
            if isinstance(taint, list):
                budget.allocate_memory(_RUN_SIZE * len(taint))
                children = iter(taint)
                stack.append((next(children) or iteration, children))
                break
            runs.append(taint if taint[3] else (taint[0], taint[1], taint[2], iteration))
        else:
            stack.pop()
    return runs


def slice_text(text: str, spans: Iterator[tuple[int, int]]) -> Iterator[str]:
    """Yield the tainted substring of `text` for each (start, end) of `spans`.

    A message that only touches an end of the span is kept as an empty run, which marks its position.
    """
    runs = list_origin_runs(text)
    run_ends = list(accumulate(run[0] for run in runs))
    for start, end in spans:
        sliced_runs: list[Any] = []
        for index in range(bisect_left(run_ends, start), min(bisect_right(run_ends, end) + 1, len(runs))):
            length, origin, message_index, iteration = runs[index]
            overlap = min(end, run_ends[index]) - max(start, run_ends[index] - length)
            if overlap or message_index != NO_MESSAGE:
                sliced_runs.append((overlap, origin, message_index, iteration))
        if end > start and len(sliced_runs) > 1:
            taint: Taint = [None, *sliced_runs]
        else:
            taint = next(iter(sliced_runs), _EMPTY_RUN)
        yield attach_taint(str.__getitem__(text, slice(start, end)), taint)
