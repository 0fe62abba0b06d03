"""Rewrites that make a grammar cheaper to run without changing its language."""

from collections import defaultdict

from sametok.core.errors import SametokError
from sametok.grammar.compiler.expressions import (
    EMPTY_SET,
    EMPTY_STRING,
    Alternation,
    CharacterClass,
    Concatenation,
    Node,
    Repetition,
    RuleReference,
    Rules,
    build_alternation,
    build_concatenation,
    build_repetition,
    get_operands,
)
from sametok.grammar.compiler.graph import ExpressionGraph

# Left-factoring pays off only for long lists of alternatives, and only for their first few items.
_MIN_FACTORED_ALTERNATIVE_COUNT = 100
_MAX_FACTORING_DEPTH = 8

# The search for an inner loop runs for every outer loop, so its depth and breadth are bounded.
_MAX_INLINED_REFERENCE_DEPTH = 2
_MAX_SEARCHED_ALTERNATIVE_COUNT = 10

# Slice steps that put the recursive end of a concatenation last.
_RIGHT_RECURSION, _LEFT_RECURSION = 1, -1


def simplify_rules(rules: Rules, start: str) -> ExpressionGraph:
    """Return the graph of the rule `start`, with loops simplified and unproductive branches removed."""
    root = RuleReference(start)
    rules = {name: _convert_recursion_to_loop(name, body) for name, body in rules.items()}
    rules = {name: _flatten_nested_loops(body, rules) for name, body in rules.items()}
    graph = ExpressionGraph(root, rules)
    productive = graph.find_productive_nodes()
    if root not in productive:
        raise SametokError(
            f"the grammar matches nothing: the start rule {start!r} derives no finite text; "
            "add an alternative that terminates"
        )
    if len(productive) == len(graph.children):
        return graph
    rules = {name: _prune_unproductive(body, productive) for name, body in rules.items()}
    return ExpressionGraph(root, rules)


def factor_alternatives(alternatives: list[Node], max_depth: int = _MAX_FACTORING_DEPTH) -> list[Node]:
    """Left-factor a long list of `alternatives`: `"ab" | "ac"` becomes `"a" ("b" | "c")`."""
    if len(alternatives) < _MIN_FACTORED_ALTERNATIVE_COUNT or not max_depth:
        return alternatives
    tails_by_head: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in alternatives:
        head, *tail = node.items if isinstance(node, Concatenation) and node.items else (node,)
        tails_by_head[head].append(build_concatenation(tail))
    return [
        build_concatenation([head, build_alternation(factor_alternatives(tails, max_depth - 1))])
        for head, tails in tails_by_head.items()
    ]


def _prune_unproductive(node: Node, productive: set[Node]) -> Node:
    """Return `node` without the branches that match no text. Generation could not finish in one."""
    if node not in productive:
        return EMPTY_SET
    match node:
        case Concatenation(items):
            return build_concatenation([_prune_unproductive(item, productive) for item in items])
        case Alternation(items):
            return build_alternation([_prune_unproductive(item, productive) for item in items])
        case Repetition(item, min_count, max_count):
            return build_repetition(_prune_unproductive(item, productive), min_count, max_count)
    return node


def _flatten_nested_loops(node: Node, rules: Rules) -> Node:
    """Remove loops directly inside a loop: `("a"+ | "b")*` becomes the unambiguous `("a" | "b")*`."""
    match node:
        case Concatenation(items) if items:
            flattened = tuple(
                item if isinstance(item, CharacterClass) else _flatten_nested_loops(item, rules)
                for item in items
            )
            return node if flattened == items else build_concatenation(flattened)
        case Alternation(items) if items:
            flattened = tuple(_flatten_nested_loops(item, rules) for item in items)
            return node if flattened == items else build_alternation(flattened)
        case Repetition(item, min_count, max_count):
            body = _flatten_nested_loops(item, rules)
            if min_count <= 1 and max_count is None:
                body = _remove_inner_loops(body, rules, _MAX_INLINED_REFERENCE_DEPTH)
            return node if body is item else build_repetition(body, min_count, max_count)
    return node


def _remove_inner_loops(node: Node, rules: Rules, max_reference_depth: int) -> Node:
    """Return the loop body `node` with each alternative that is itself a loop cut to one iteration."""
    match node:
        case RuleReference(name) if max_reference_depth:
            body = _remove_inner_loops(rules[name], rules, max_reference_depth - 1)
            return node if body is rules[name] else body
        case Alternation(items) if 0 < len(items) <= _MAX_SEARCHED_ALTERNATIVE_COUNT:
            rewritten = tuple(_remove_inner_loops(item, rules, max_reference_depth) for item in items)
            return node if rewritten == items else build_alternation(rewritten)
        case Repetition(item, 0 | 1 as min_count, None):
            return build_repetition(item, min_count, 1)
    return node


def _convert_recursion_to_loop(rule_name: str, body: Node) -> Node:
    """Rewrite pure left or right recursion as a loop: `a ::= "x" a | "y"` becomes `"x"* "y"`."""
    if _has_reference(body, rule_name):
        for direction in (_RIGHT_RECURSION, _LEFT_RECURSION):
            step, base_case = _split_recursion(body, rule_name, direction)
            loop = build_concatenation([build_repetition(step, 0, None), base_case][::direction])
            if not _has_reference(loop, rule_name):
                return loop
    return body


def _split_recursion(node: Node, rule_name: str, direction: int) -> tuple[Node, Node]:
    """Return `(step, base_case)` such that `node`, read in `direction`, is `step rule_name | base_case`."""
    match node:
        case RuleReference(name) if name == rule_name:
            return EMPTY_STRING, EMPTY_SET
        case Alternation(items) if items:
            splits = [_split_recursion(item, rule_name, direction) for item in items]
            steps, base_cases = zip(*splits, strict=True)
            return build_alternation(steps), build_alternation(base_cases)
        case Concatenation(items) if items:
            *leading_items, last_item = items[::direction]
            step, base_case = _split_recursion(last_item, rule_name, direction)
            return (
                build_concatenation([*leading_items, step][::direction]),
                build_concatenation([*leading_items, base_case][::direction]),
            )
        case Repetition(item, 0, 1):
            step, base_case = _split_recursion(item, rule_name, direction)
            return step, build_repetition(base_case, 0, 1)
    return EMPTY_SET, node


def _has_reference(node: Node, rule_name: str) -> bool:
    if isinstance(node, RuleReference):
        return node.name == rule_name
    return any(
        _has_reference(operand, rule_name)
        for operand in get_operands(node)
        if not isinstance(operand, CharacterClass)
    )
