"""Selection of the subexpressions that llguidance's lexer may match as one lexeme.

Long lexemes make masks fast. But the lexer uses maximal munch and never backtracks: it ends a lexeme only
when no lexeme that started at the same offset can take the next byte. So `"a" "bc" | "abd"` would reject
`abc`. Selection starts from the largest regular subexpressions, explores every state that the lexer can
reach, and leaves to the parser each lexeme that could continue past the end of another. A single character
never has such a conflict, so the iteration terminates.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from sametok.grammar.compiler.expressions import (
    CharacterClass,
    CodePointRange,
    Concatenation,
    Node,
    RuleReference,
    Rules,
)
from sametok.grammar.compiler.graph import ExpressionGraph
from sametok.grammar.compiler.nfa import Nfa

# Beyond these limits the parser does more of the work. The language is the same, but masks are slower.
_MAX_LEXEME_SIZE_RATIO = 20  # of a lexeme with its rules inlined, to the whole grammar
_MIN_GRAMMAR_SIZE = 1000  # a smaller grammar counts as this size in that ratio
_MAX_LEXEME_DEPTH = 100
_MAX_STEP_COUNT = 1_500_000

# The analysis treats every token terminal as one character outside Unicode, which no lexeme can read.
_TOKEN_RANGES = ((-1, -1),)

type _ByteSet = int  # bit n is set if the set contains the byte n
type _StateSet = frozenset[int]
type _Transition = tuple[tuple[CodePointRange, ...], int]  # the characters read, and the next state
# An offset at which a lexeme can end: the lexemes that end there, and those that can continue, each with
# the bytes that it accepts next.
type _Boundary = tuple[frozenset[str], frozenset[tuple[str, _ByteSet]]]
type _LexerState = tuple[_Boundary | None, set[_StateSet]]  # with its successors


def select_lexemes(graph: ExpressionGraph, get_lexeme_name: Callable[[Node], str]) -> set[Node]:
    """Return the nodes of `graph` that are safe to lex as a whole, wherever the parser expects them.

    `get_lexeme_name` must return the same name for equal lexemes.
    """
    nullable = graph.find_nullable_nodes()
    lexemes = set(_iterate_candidates(graph, nullable))
    if graph.root in lexemes:
        return lexemes
    finder = _LexemeConflictFinder(graph.rules, nullable, get_lexeme_name)
    try:
        while conflicts := finder.find_conflicts(graph.root, lexemes):
            lexemes -= conflicts
    except _StepLimitError:
        return {node for node in lexemes if isinstance(node, CharacterClass)}
    return lexemes


def _iterate_candidates(graph: ExpressionGraph, nullable: set[Node]) -> Iterator[Node]:
    """Yield the regular nodes that are within the size and depth limits of a lexeme."""
    max_size = _MAX_LEXEME_SIZE_RATIO * max(_MIN_GRAMMAR_SIZE, sum(map(len, graph.children.values())))
    sizes: dict[Node, int] = {}
    depths: dict[Node, int] = {}
    for node in graph.iterate_regular_nodes():
        children = graph.children[node]
        # The lexer's cost is quadratic in the number of nullable items of a concatenation.
        nullable_count = sum(map(nullable.__contains__, children)) if isinstance(node, Concatenation) else 0
        sizes[node] = min(sum(map(sizes.__getitem__, children)) + nullable_count**2, max_size) + 1
        depths[node] = max(map(depths.__getitem__, children), default=0) + 1
        if sizes[node] <= max_size and depths[node] <= _MAX_LEXEME_DEPTH:
            yield node


class _StepLimitError(Exception):
    """The analysis exceeded `_MAX_STEP_COUNT`. It never leaves this module."""


class _ParserApproximation:
    """Compute the sets of lexemes that the parser can expect at one offset.

    The automaton reads whole lexemes. It has no stack, so a rule may return to any of its callers.
    """

    def __init__(
        self, rules: Rules, lexemes: set[Node], nullable: set[Node], count_steps: Callable[[int], None]
    ) -> None:
        self.nfa = Nfa(self._expand_node, count_steps)
        self._rules, self._lexemes, self._nullable = rules, lexemes, nullable
        self._rule_states: dict[str, tuple[int, int]] = {}  # the entry and exit state of each rule
        self._return_transitions: defaultdict[int, list[int]] = defaultdict(list)
        self._call_transitions: defaultdict[int, list[int]] = defaultdict(list)
        self._pending_rules: list[str] = []

    def build_automaton(self, root: Node) -> _StateSet:
        """Add `root` and the rules that it reaches, and return the states that read the first lexeme."""
        start = self.nfa.add_node(root, self.nfa.add_state())
        while self._pending_rules:
            name = self._pending_rules.pop()
            entry_state, exit_state = self._rule_states[name]
            self.nfa.epsilon_transitions[entry_state].append(self.nfa.add_node(self._rules[name], exit_state))
        return self.find_expecting_states([start])

    def find_expecting_states(self, states: Iterable[int]) -> _StateSet:
        """Return the states that read a lexeme and follow `states` by any returns and then any calls."""
        epsilon = self.nfa.epsilon_transitions
        after_returns = self.nfa.find_reachable_states(
            states, lambda state: epsilon[state] + self._return_transitions.get(state, [])
        )
        after_calls = self.nfa.find_reachable_states(
            after_returns, lambda state: epsilon[state] + self._call_transitions.get(state, [])
        )
        return frozenset(after_calls & self.nfa.transitions.keys())

    def _expand_node(self, node: Node, target: int) -> int | None:
        if node in self._lexemes:
            start = self.nfa.add_leaf(node, target)
        elif isinstance(node, RuleReference):
            start = self.nfa.add_state()
            if node.name not in self._rule_states:
                self._rule_states[node.name] = (self.nfa.add_state(), self.nfa.add_state())
                self._pending_rules.append(node.name)
            entry_state, exit_state = self._rule_states[node.name]
            self._call_transitions[start].append(entry_state)
            self._return_transitions[exit_state].append(target)
        else:
            return None
        if node in self._nullable:
            self.nfa.epsilon_transitions[start].append(target)
        return start


class _LexemeConflictFinder:
    """Find maximal-munch conflicts by simulating the lexer. Its automaton reads characters."""

    def __init__(self, rules: Rules, nullable: set[Node], get_lexeme_name: Callable[[Node], str]) -> None:
        self._rules, self._nullable, self._get_lexeme_name = rules, nullable, get_lexeme_name
        self._step_count = 0
        self._nfa = Nfa(self._inline_reference, self._count_steps)
        self._start_states: dict[str, int] = {}
        self._first_bytes: dict[str, _ByteSet] = {}
        self._lexeme_by_state: list[str] = []
        self._final_states: set[int] = set()
        self._boundaries: dict[frozenset[str], set[_Boundary]] = {}
        self._lexer_states: dict[_StateSet, _LexerState] = {}

    def find_conflicts(self, root: Node, lexemes: set[Node]) -> set[Node]:
        """Return the `lexemes` that could consume the first byte of what follows a finished lexeme."""
        parser = _ParserApproximation(self._rules, lexemes, self._nullable, self._count_steps)
        pending = [parser.build_automaton(root)]
        transitions = parser.nfa.transitions
        names = {state: self._add_lexeme(node) for state, (node, _) in transitions.items()}
        visited = set(pending)
        follow_bytes: dict[_StateSet, _ByteSet] = {}
        conflicts: set[Node] = set()
        while pending:
            states_by_name = defaultdict(list)
            for state in pending.pop():
                states_by_name[names[state]].append(state)
            for finished, continuing in self._find_boundaries(frozenset(states_by_name)):
                targets = frozenset(
                    transitions[state][1] for name in finished for state in states_by_name[name]
                )
                self._count_steps(len(targets) + len(continuing))
                if targets not in follow_bytes:
                    expecting = parser.find_expecting_states(targets)
                    follow_bytes[targets] = _merge_byte_sets(
                        self._first_bytes[names[state]] for state in expecting
                    )
                    if expecting not in visited:
                        visited.add(expecting)
                        pending.append(expecting)
                for name, accepted_bytes in continuing:
                    if accepted_bytes & follow_bytes[targets]:
                        conflicts.update(transitions[state][0] for state in states_by_name[name])
        return conflicts

    def _add_lexeme(self, node: Node) -> str:
        """Add `node` to the automaton unless an equal lexeme is in it, and return its name."""
        name = self._get_lexeme_name(node)
        if name not in self._start_states:
            final_state = self._nfa.add_state()
            self._final_states.add(final_state)
            start = self._start_states[name] = self._nfa.add_node(node, final_state)
            self._lexeme_by_state += [name] * (len(self._nfa.epsilon_transitions) - final_state)
            transitions = self._get_transitions(self._compute_closure([start]))
            self._first_bytes[name] = _merge_byte_sets(_get_lead_bytes(ranges) for ranges, _ in transitions)
        return name

    def _find_boundaries(self, names: frozenset[str]) -> set[_Boundary]:
        """Return every boundary that the lexemes `names` reach when they run in parallel on any text."""
        if names not in self._boundaries:
            boundaries: set[_Boundary] = set()
            _, successors = self._get_lexer_state(frozenset(self._start_states[name] for name in names))
            pending, visited = set(successors), set(successors)
            while pending:
                boundary, successors = self._get_lexer_state(pending.pop())
                self._count_steps(len(successors))
                if boundary:
                    boundaries.add(boundary)
                unvisited = successors - visited
                visited |= unvisited
                pending |= unvisited
            self._boundaries[names] = boundaries
        return self._boundaries[names]

    def _get_lexer_state(self, states: _StateSet) -> _LexerState:
        if states not in self._lexer_states:
            closure = self._compute_closure(states)
            transitions = self._get_transitions(closure)
            finished = frozenset(self._lexeme_by_state[state] for state in closure & self._final_states)
            continuing = (
                (self._lexeme_by_state[target], _get_lead_bytes(ranges)) for ranges, target in transitions
            )
            boundary = (finished, frozenset(continuing)) if finished else None
            self._lexer_states[states] = (boundary, _compute_successors(transitions))
        return self._lexer_states[states]

    def _compute_closure(self, states: Iterable[int]) -> set[int]:
        return self._nfa.find_reachable_states(states, self._nfa.epsilon_transitions.__getitem__)

    def _get_transitions(self, states: set[int]) -> list[_Transition]:
        transitions = (self._nfa.transitions[state] for state in states & self._nfa.transitions.keys())
        return [
            (node.ranges if isinstance(node, CharacterClass) else _TOKEN_RANGES, target)
            for node, target in transitions
        ]

    def _inline_reference(self, node: Node, target: int) -> int | None:
        return self._nfa.add_node(self._rules[node.name], target) if isinstance(node, RuleReference) else None

    def _count_steps(self, step_count: int) -> None:
        self._step_count += step_count
        if self._step_count > _MAX_STEP_COUNT:
            raise _StepLimitError


def _compute_successors(transitions: list[_Transition]) -> set[_StateSet]:
    """Return, for each character that `transitions` can read, the set of states that it leads to."""
    if len(transitions) < 2:
        return {frozenset([target]) for _, target in transitions}
    targets_by_range = defaultdict(list)
    for ranges, target in transitions:
        for code_point_range in ranges:
            targets_by_range[code_point_range].append(target)
    edges = sorted({edge for low, high in targets_by_range for edge in (low, high + 1)})
    targets_by_interval: list[list[int]] = [[] for _ in edges]
    for (low, high), targets in targets_by_range.items():
        for interval_targets in targets_by_interval[bisect_left(edges, low) : bisect_left(edges, high + 1)]:
            interval_targets += targets
    return {frozenset(targets) for targets in targets_by_interval if targets}


@lru_cache(maxsize=4096)
def _get_lead_bytes(ranges: tuple[CodePointRange, ...]) -> _ByteSet:
    """Return the first UTF-8 bytes of `ranges`. The lexer reads bytes, so é and è have a common prefix."""
    if ranges == _TOKEN_RANGES:
        return 0
    byte_set = 0
    for code_point_range in ranges:
        low, high = (chr(code_point).encode()[0] for code_point in code_point_range)
        byte_set |= (2 << high) - (1 << low)
    return byte_set


def _merge_byte_sets(byte_sets: Iterable[_ByteSet]) -> _ByteSet:
    union = 0
    for byte_set in byte_sets:
        union |= byte_set
    return union
