"""Instrumentation of a template's syntax tree, so that literals, operators and loops call sandbox hooks.

Hooks are registered as filters, because Jinja calls those directly. Their names are random, so that a
template cannot call them itself.
"""

import secrets
from collections.abc import Callable
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from sametok.chat.jinja.sandbox import operations
from sametok.chat.jinja.sandbox.containers import track_container
from sametok.chat.jinja.sandbox.taint import RENDER_STATE, LoopIteration, TextOrigin, tag_text

# Comparisons are frequent and usually cheap, so only every nth one in the source checks the deadline.
_COMPARISONS_PER_DEADLINE_CHECK = 16
_SEARCH_METHODS = ("startswith", "endswith", "find", "rfind", "count")


def _check_deadline(value: Any) -> Any:
    RENDER_STATE.get().budget.check_deadline()
    return value


def _enter_loop(_: None) -> None:
    state = RENDER_STATE.get()
    state.enclosing_iterations.append(state.iteration)


def _start_iteration(item: Any, loop_id: int) -> None:
    state = RENDER_STATE.get()
    state.budget.check_deadline()
    state.iteration = LoopIteration(state.enclosing_iterations[-1], loop_id, item)


def _exit_loop(_: None) -> None:
    state = RENDER_STATE.get()
    state.iteration = state.enclosing_iterations.pop()


_OPERATOR_HOOKS = {
    nodes.Mul: operations.multiply_values,
    nodes.Pow: operations.compute_power,
    nodes.Mod: operations.compute_modulo,
}
_HOOKS: list[Any] = [
    _check_deadline,
    _enter_loop,
    _start_iteration,
    _exit_loop,
    *_OPERATOR_HOOKS.values(),
    operations.add_values,
    operations.concatenate_values,
    track_container,
]
_FILTER_NAMES = {hook: secrets.token_hex(8) for hook in _HOOKS}
HOOK_FILTERS = {name: hook for hook, name in _FILTER_NAMES.items()}


def _build_hook_call(hook: Callable[..., Any], operand: nodes.Expr, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(operand, _FILTER_NAMES[hook], list(arguments), [], None, None, lineno=operand.lineno)


def _build_hook_statement(hook: Callable[..., Any], line: int, *arguments: nodes.Expr) -> nodes.ExprStmt:
    operands = arguments or [nodes.Const(None, lineno=line)]  # a filter needs at least one operand
    return nodes.ExprStmt(_build_hook_call(hook, *operands), lineno=line)


def _is_number_literal(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, int | float)


class TemplateRewriter(NodeTransformer):
    """Inserts the hook calls, and collects the strings of the template.

    Attributes:
        literal_attributes: For each string literal, the environment attribute that holds its tainted copy.
        searched_literals: The literals that the template searches for in other text, such as "/no_think".
    """

    def __init__(self, environment: jinja2.Environment) -> None:
        self.literal_attributes: dict[str, str] = {}
        self.searched_literals: set[str] = set()
        self._environment = environment
        self._loop_count = 0
        self._comparison_count = 0

    def _build_tainted_literal(self, text: str, line: int) -> nodes.Expr:
        attribute = self.literal_attributes.setdefault(text, f"literal_{len(self.literal_attributes)}")
        setattr(self._environment, attribute, tag_text(text, TextOrigin.TEMPLATE))
        return nodes.EnvironmentAttribute(attribute, lineno=line)

    def visit_Const(self, node: nodes.Const) -> nodes.Expr:
        return self._build_tainted_literal(node.value, node.lineno) if isinstance(node.value, str) else node

    def visit_TemplateData(self, node: nodes.TemplateData) -> nodes.Expr:
        return self._build_tainted_literal(node.data, node.lineno)

    def visit_Output(self, node: nodes.Output) -> nodes.Output:
        values = [self.visit(child) for child in node.nodes]
        node.nodes = [_build_hook_call(operations.concatenate_values, *values)] if values else []
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Expr:
        return _build_hook_call(operations.concatenate_values, *map(self.visit, node.nodes))

    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        if _is_number_literal(node.right):
            return self.generic_visit(node)
        # Flatten `a + b + c` into one call, which builds no intermediate strings.
        right_operands: list[nodes.Expr] = []
        left: nodes.Expr = node
        while isinstance(left, nodes.Add):
            right_operands.append(left.right)
            left = left.left
        return _build_hook_call(operations.add_values, *map(self.visit, [left, *reversed(right_operands)]))

    def _visit_operator(self, node: nodes.Mul | nodes.Pow | nodes.Mod) -> nodes.Expr:
        return _build_hook_call(_OPERATOR_HOOKS[type(node)], self.visit(node.left), self.visit(node.right))

    visit_Mul = visit_Pow = visit_Mod = _visit_operator

    def _visit_container(self, node: nodes.List | nodes.Tuple | nodes.Dict) -> nodes.Expr:
        is_constant = all(isinstance(child, nodes.Const) for child in node.iter_child_nodes())
        self.generic_visit(node)
        is_assignment_target = isinstance(node, nodes.Tuple) and node.ctx != "load"
        return node if is_constant or is_assignment_target else _build_hook_call(track_container, node)

    visit_List = visit_Tuple = visit_Dict = _visit_container

    def _record_searched_literal(self, node: nodes.Expr) -> None:
        # Identifiers are usually dict keys, and single characters are punctuation, so both are skipped.
        text = node.value if isinstance(node, nodes.Const) else None
        if isinstance(text, str) and len(text.strip()) > 1 and not text.isidentifier():
            self.searched_literals.add(text)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        if isinstance(node.node, nodes.Getattr) and node.node.attr in _SEARCH_METHODS and node.args:
            self._record_searched_literal(node.args[0])
        return self.generic_visit(node)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Expr:
        if node.ops[0].op in ("in", "notin"):
            self._record_searched_literal(node.expr)
        self.generic_visit(node)
        self._comparison_count += 1
        if self._comparison_count % _COMPARISONS_PER_DEADLINE_CHECK == 0:
            return _build_hook_call(_check_deadline, node)
        return node

    def visit_For(self, node: nodes.For) -> list[nodes.Node]:
        self.generic_visit(node)
        self._loop_count += 1
        line = node.lineno
        item: nodes.Expr = nodes.Const(None, lineno=line)
        if isinstance(node.target, nodes.Name):
            item = nodes.Name(node.target.name, "load", lineno=line)
        node.body.insert(
            0, _build_hook_statement(_start_iteration, line, item, nodes.Const(self._loop_count))
        )
        if node.test is not None:
            node.test = _build_hook_call(_check_deadline, node.test)  # type: ignore[arg-type]
        return [_build_hook_statement(_enter_loop, line), node, _build_hook_statement(_exit_loop, line)]
