"""Linear-time analyses of the expressions that a start rule reaches."""

from collections import defaultdict
from collections.abc import Iterator

from sametok.grammar.compiler.expressions import (
    Alternation,
    CharacterClass,
    Node,
    Repetition,
    Rules,
    TokenTerminal,
    get_children,
)


class ExpressionGraph:
    """The nodes that are reachable from `root`. Each analysis propagates from the leaves to the root.

    Attributes:
        children: The result of `get_children` for every reachable node.
    """

    def __init__(self, root: Node, rules: Rules) -> None:
        self.root = root
        self.rules = rules
        self.children = {root: get_children(root, rules)}
        self._parents: defaultdict[Node, list[Node]] = defaultdict(list)
        pending = [root]
        while pending:
            node = pending.pop()
            for child in self.children[node]:
                self._parents[child].append(node)
                if child not in self.children:
                    self.children[child] = get_children(child, rules)
                    pending.append(child)

    def find_productive_nodes(self) -> set[Node]:
        """Return the nodes that match at least one text."""
        return set(self._propagate_up({node: self._count_required_children(node) for node in self.children}))

    def find_nullable_nodes(self) -> set[Node]:
        """Return the nodes that match the empty string."""
        # A terminal has no children, so requiring one excludes it.
        required_counts = {
            node: 1
            if isinstance(node, CharacterClass | TokenTerminal)
            else self._count_required_children(node)
            for node in self.children
        }
        return set(self._propagate_up(required_counts))

    def iterate_regular_nodes(self) -> Iterator[Node]:
        """Yield the nodes that reach no recursive rule and no token terminal, each after its children."""
        required_counts = {
            node: 1 if isinstance(node, TokenTerminal) else len(children)
            for node, children in self.children.items()
        }
        return self._propagate_up(required_counts)

    def _count_required_children(self, node: Node) -> int:
        """Return how many children of `node` must match for `node` to match."""
        if isinstance(node, Repetition):
            return min(node.min_count, 1)
        return 1 if isinstance(node, Alternation) else len(self.children[node])

    def _propagate_up(self, required_counts: dict[Node, int]) -> Iterator[Node]:
        """Yield each node once `required_counts[node]` of its children have been yielded."""
        ready = [node for node, count in required_counts.items() if not count]
        while ready:
            node = ready.pop()
            yield node
            for parent in self._parents.get(node, ()):
                required_counts[parent] -= 1
                if not required_counts[parent]:
                    ready.append(parent)
