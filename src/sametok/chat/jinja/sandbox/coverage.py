"""Branch coverage of a render, which guides the search for conversations."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

# The template's id, the index of a condition or loop body in it, and the outcome.
type Branch = tuple[int, int, bool]

# How often each branch was taken. While this is set, templates render in their instrumented form.
BRANCH_COUNTS: ContextVar[Counter[Branch] | None] = ContextVar("branch_counts", default=None)


@contextmanager
def record_branches() -> Iterator[Counter[Branch]]:
    """Count the branches that the templates rendered in this block take."""
    counts: Counter[Branch] = Counter()
    context_token = BRANCH_COUNTS.set(counts)
    try:
        yield counts
    finally:
        BRANCH_COUNTS.reset(context_token)


def _record_branch(value: Any, template_id: int, index: int) -> Any:
    counts = BRANCH_COUNTS.get()
    assert counts is not None
    counts[template_id, index, bool(value)] += 1
    return value


_FILTER_NAME = secrets.token_hex(8)  # random, so that a template cannot call it
COVERAGE_FILTERS = {_FILTER_NAME: _record_branch}


class BranchInstrumenter(NodeTransformer):
    """Makes each loop body, and each operand of a condition, record its outcome."""

    def __init__(self, template_id: int) -> None:
        self._template_id = template_id
        self._branch_count = 0

    def _instrument_condition(self, node: Any) -> Any:
        if isinstance(node, nodes.And | nodes.Or):
            return node  # `_visit_operands` has instrumented it
        self._branch_count += 1
        arguments = [nodes.Const(self._template_id), nodes.Const(self._branch_count)]
        return nodes.Filter(node, _FILTER_NAME, arguments, [], None, None, lineno=node.lineno)

    def _visit_operands(self, node: nodes.And | nodes.Or) -> nodes.Node:
        self.generic_visit(node)
        node.left, node.right = map(self._instrument_condition, (node.left, node.right))
        return node

    visit_And = visit_Or = _visit_operands

    def _visit_test(self, node: nodes.If | nodes.CondExpr | nodes.For) -> nodes.Node:
        self.generic_visit(node)
        if node.test is not None:
            node.test = self._instrument_condition(node.test)
        return node

    visit_If = visit_CondExpr = _visit_test

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self._visit_test(node)
        marker = self._instrument_condition(nodes.Const(True, lineno=node.lineno))
        node.body.insert(0, nodes.ExprStmt(marker, lineno=node.lineno))
        return node
