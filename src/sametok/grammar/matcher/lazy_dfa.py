"""A lazily built DFA whose states are cache keys for masks. It affects only speed, and only for GBNF.

llguidance does not expose its parser state, and walks the whole vocabulary again at each new word or line.
Here a state is the set of continuations of the text, so equal states have equal masks. Where the number of
continuations grows without bound, as under left recursion, the state is None, and llguidance computes the
mask at every step.
"""

from __future__ import annotations

import codecs
from bisect import bisect
from dataclasses import dataclass, field

from sametok.grammar.compiler.expressions import (
    Alternation,
    CharacterClass,
    Concatenation,
    Node,
    Repetition,
    RuleReference,
)
from sametok.grammar.compiler.graph import ExpressionGraph

# Bounds the time to build one state.
_MAX_CONTINUATIONS_PER_STATE = 400
# Bounds memory: the total number of continuations and transitions. A full DFA adds no more.
_MAX_ENTRY_COUNT = 200_000


@dataclass(eq=False, slots=True)
class _Continuation:
    """The unmatched remainder of `node`, followed by `parent`. A parent of None is the end of the text."""

    node: Node
    matched_count: int  # the items or iterations of `node` that have been matched
    parent: _Continuation | None


@dataclass(eq=False, slots=True)
class _DfaState:
    continuations: frozenset[_Continuation | None]  # each starts with a character class, or is the end
    transitions: dict[int, _DfaState | None] = field(default_factory=dict)  # by character interval


# A state and the bytes of an incomplete UTF-8 character after it, or None if the state is unknown.
type DfaPosition = tuple[_DfaState, bytes] | None


class LazyDfa:
    """The states of `graph` that generation has visited so far."""

    def __init__(self, graph: ExpressionGraph) -> None:
        self._rules = graph.rules
        ranges = (span for node in graph.children if isinstance(node, CharacterClass) for span in node.ranges)
        # The grammar cannot distinguish two code points that lie between the same two edges.
        self._interval_edges = sorted({edge for low, high in ranges for edge in (low, high + 1)})
        self._continuations: dict[tuple[Node, int, _Continuation | None], _Continuation] = {}
        self._states: dict[frozenset[_Continuation | None], _DfaState] = {}
        self._entry_count = 0
        start_state = self._build_state([self._intern_continuation(graph.root, 0, None)])
        self.start_position: DfaPosition = (start_state, b"") if start_state else None

    def consume_bytes(self, position: DfaPosition, data: bytes) -> DfaPosition:
        """Return the position after `data`, which the grammar must allow at `position`."""
        if position is None:
            return None
        state, data = position[0], position[1] + data
        text, decoded_byte_count = codecs.utf_8_decode(data, "strict", False)
        for code_point in map(ord, text):
            interval = bisect(self._interval_edges, code_point)
            next_state = state.transitions.get(interval) or self._add_transition(state, interval, code_point)
            if next_state is None:
                return None
            state = next_state
        return state, data[decoded_byte_count:]

    def _add_transition(self, state: _DfaState, interval: int, code_point: int) -> _DfaState | None:
        if interval not in state.transitions and self._entry_count < _MAX_ENTRY_COUNT:
            remainders = [
                continuation.parent
                for continuation in state.continuations
                if continuation and _matches_code_point(continuation.node, code_point)
            ]
            state.transitions[interval] = self._build_state(remainders)
        return state.transitions.get(interval)

    def _build_state(self, pending: list[_Continuation | None]) -> _DfaState | None:
        """Return the state for the closure of `pending`, or None if that is too large."""
        visited: set[_Continuation | None] = set()
        while pending and len(visited) + len(pending) <= _MAX_CONTINUATIONS_PER_STATE:
            continuation = pending.pop()
            if continuation not in visited:
                visited.add(continuation)
                if continuation:
                    pending += self._expand_continuation(continuation)
        self._entry_count += 1 + len(visited)
        if pending:
            return None
        leaves = frozenset(item for item in visited if item is None or isinstance(item.node, CharacterClass))
        return self._states.setdefault(leaves, _DfaState(leaves))

    def _expand_continuation(self, continuation: _Continuation) -> list[_Continuation | None]:
        """Return the continuations that follow `continuation` without reading a character."""
        node, matched_count, parent = continuation.node, continuation.matched_count, continuation.parent
        match node:
            case Concatenation(items) if items:
                if matched_count + 1 < len(items):
                    parent = self._intern_continuation(node, matched_count + 1, parent)
                return [self._intern_continuation(items[matched_count], 0, parent)]
            case Alternation(items):
                return [self._intern_continuation(item, 0, parent) for item in items]
            case RuleReference(name):
                return [self._intern_continuation(self._rules[name], 0, parent)]
            case Repetition(item, min_count, max_count) if matched_count != max_count:
                # In an unbounded loop, all counts from `min_count` on are equivalent.
                next_count = matched_count + 1 if max_count else min(matched_count + 1, min_count)
                iteration = self._intern_continuation(
                    item, 0, self._intern_continuation(node, next_count, parent)
                )
                return [iteration, parent] if matched_count >= min_count else [iteration]
        return [] if isinstance(node, CharacterClass) else [parent]

    def _intern_continuation(
        self, node: Node, matched_count: int, parent: _Continuation | None
    ) -> _Continuation:
        key = (node, matched_count, parent)
        return self._continuations.get(key) or self._continuations.setdefault(key, _Continuation(*key))


def _matches_code_point(node: Node, code_point: int) -> bool:
    return isinstance(node, CharacterClass) and any(low <= code_point <= high for low, high in node.ranges)
