"""A nondeterministic finite automaton that is built from expressions by Thompson's construction."""

from collections.abc import Callable, Iterable

from sametok.grammar.compiler.expressions import Alternation, Concatenation, Node, Repetition


class Nfa:
    """An automaton with integer states. Counted repetitions become loops, so it accepts a superset.

    Attributes:
        epsilon_transitions: For each state, the states that it reaches without reading input.
        transitions: For each state that reads input, the leaf node that it reads and the next state.
    """

    def __init__(
        self, expand_node: Callable[[Node, int], int | None], count_steps: Callable[[int], None]
    ) -> None:
        """Create an empty automaton.

        Args:
            expand_node: Overrides `add_node` for some nodes, and returns None for the others.
            count_steps: Receives the cost of each operation, and may raise to abort it.
        """
        self.epsilon_transitions: list[list[int]] = []
        self.transitions: dict[int, tuple[Node, int]] = {}
        self._expand_node = expand_node
        self._count_steps = count_steps

    def add_state(self, *epsilon_targets: int) -> int:
        self._count_steps(1)
        self.epsilon_transitions.append(list(epsilon_targets))
        return len(self.epsilon_transitions) - 1

    def add_leaf(self, node: Node, target: int) -> int:
        """Return a new state that reads `node` as a single symbol and moves to `target`."""
        start = self.add_state()
        self.transitions[start] = (node, target)
        return start

    def add_node(self, node: Node, target: int) -> int:
        """Return a state from which a match of `node` leads to `target`."""
        if (start := self._expand_node(node, target)) is not None:
            return start
        match node:
            case Concatenation(items):
                for item in reversed(items):
                    target = self.add_node(item, target)
                return target
            case Alternation(items):
                return self.add_state(*[self.add_node(item, target) for item in items])
            case Repetition(item, min_count, max_count):
                end = self.add_state(target)
                start = self.add_node(item, end)
                if max_count != 1:
                    self.epsilon_transitions[end].append(start)
                return start if min_count else self.add_state(start, target)
        return self.add_leaf(node, target)

    def find_reachable_states(
        self, states: Iterable[int], get_successors: Callable[[int], Iterable[int]]
    ) -> set[int]:
        """Return the closure of `states` under `get_successors`."""
        visited = set(states)
        pending = list(visited)
        while pending:
            for state in get_successors(pending.pop()):
                if state not in visited:
                    visited.add(state)
                    pending.append(state)
        self._count_steps(len(visited))
        return visited
