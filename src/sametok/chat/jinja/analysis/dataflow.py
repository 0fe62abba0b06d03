"""Derive `InputUsage` from syntax trees, by following inputs through assignments, loops and macros.

The analysis ignores control flow and scopes: a name stands for everything that is ever assigned to it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import nodes
from jinja2.defaults import DEFAULT_NAMESPACE
from jinja2.visitor import NodeVisitor

from sametok.chat.jinja.analysis.usage import ROOT_SLOT, InputUsage, Slot, Use
from sametok.chat.jinja.errors import translate_template_errors
from sametok.chat.jinja.sandbox.environment import parse_template
from sametok.core.errors import TemplateRenderError

_PASS_COUNT = 3  # a macro's arguments are known only after its callers were visited
_MAX_VALUE_COUNT = 32  # of one name or expression, which bounds the running time
_MAX_ITEM_COUNT = 256  # of the keys, values or markers that are collected
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")

# Names that a caller cannot pass as variables: globals, and the parameters of `apply_chat_template`.
_RESERVED_NAMES = frozenset(
    {*DEFAULT_NAMESPACE, "raise_exception", "strftime_now", "loop", "caller", "varargs", "kwargs", "self"}
    | {"spec", "conversation", "conversations", "chat_template", "continue_final_message", "tokenize"}
    | {"padding", "truncation", "max_length", "return_tensors", "return_dict", "tokenizer_kwargs"}
    | {"return_assistant_tokens_mask", "sanitize_control_tokens", "additional_special_tokens"}
)
_SEARCH_OPERATIONS = frozenset(
    {
        "startswith",
        "endswith",
        "find",
        "rfind",
        "index",
        "count",
        "split",
        "rsplit",
        "partition",
        "rpartition",
    }
    | {"replace", "strip", "lstrip", "rstrip", "trim", "removeprefix", "removesuffix"}
)
_MAPPING_OPERATIONS = frozenset({"items", "dictsort", "keys", "values"})
_VALUES_BY_TEST: dict[str, tuple[object, ...]] = {
    "none": (None,),
    "true": (True, False),
    "false": (True, False),
    "boolean": (True, False),
    "number": (1,),
    "integer": (1,),
    "float": (0.5,),
}
_USES_BY_TEST = {
    "string": Use.STRING_TEST | Use.TEXT,
    "mapping": Use.MAPPING,
    "iterable": Use.LIST,
    "sequence": Use.LIST,
}


class _Constant(NamedTuple):
    value: Any
    value_type: type = str  # distinguishes True from 1


# What an expression may evaluate to. A literal container stands for its items.
type _Values = list[Slot | _Constant]


@lru_cache(maxsize=16)
def try_parse_template(source: str) -> nodes.Template | None:
    """Return the syntax tree of `source`, which must not be modified, or None if `source` is invalid."""
    with suppress(TemplateRenderError), translate_template_errors(""):
        return parse_template(source)
    return None


@lru_cache(maxsize=16)
def analyze_templates(*sources: str) -> InputUsage:
    """Return how the templates in `sources` use their input. Invalid templates are left out."""
    usage = InputUsage()
    for syntax_tree in filter(None, map(try_parse_template, dict.fromkeys(sources))):
        with suppress(RecursionError):  # such a template does not compile either
            _Analyzer(usage, syntax_tree).run_passes()
    return usage


def _extend_unique[Item](items: list[Item], new_items: Iterable[Item]) -> None:
    items.extend(item for item in new_items if len(items) < _MAX_ITEM_COUNT and item not in items)


def _select_slots(values: _Values) -> list[Slot]:
    return [value for value in values if isinstance(value, Slot)]


def _select_constants(values: _Values, value_type: type = object) -> list[Any]:
    return [
        item.value for item in values if isinstance(item, _Constant) and isinstance(item.value, value_type)
    ]


def _iterate_names(node: nodes.Node) -> Iterator[nodes.Name]:
    """Yield the names under `node` in the order of evaluation."""
    if isinstance(node, nodes.Name):
        yield node
    children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Assign):
        children.reverse()
    # A macro runs after the statements that follow its definition.
    for child in sorted(children, key=lambda child: isinstance(child, nodes.Macro)):
        yield from _iterate_names(child)


class _Analyzer(NodeVisitor):
    """Each `visit` method records the uses in its node, and returns the node's possible values."""

    def __init__(self, usage: InputUsage, syntax_tree: nodes.Template) -> None:
        self._usage = usage
        self._syntax_tree = syntax_tree
        self._macros = {macro.name: macro for macro in syntax_tree.find_all(nodes.Macro)}
        self._bindings: defaultdict[str, _Values] = defaultdict(list)

    def run_passes(self) -> None:
        first_contexts: dict[str, str] = {}
        for node in _iterate_names(self._syntax_tree):
            first_contexts.setdefault(node.name, node.ctx)
        for name, context in first_contexts.items():
            is_provided = name in _RESERVED_NAMES or name in self._macros or name.endswith("_token")
            if name in ("messages", "tools") or (context == "load" and not is_provided):
                self._bind_name(name, self._read_key([ROOT_SLOT], name))
        for _ in range(_PASS_COUNT):
            self.visit(self._syntax_tree)

    def _bind_name(self, name: str, values: _Values) -> None:
        _extend_unique(self._bindings[name], values)
        del self._bindings[name][_MAX_VALUE_COUNT:]

    def _record_use(self, values: _Values, use: Use) -> None:
        for slot in _select_slots(values):
            self._usage.slots[slot].uses |= use

    def _record_values(self, values: _Values, constants: Iterable[object]) -> None:
        for slot in _select_slots(values):
            _extend_unique(self._usage.slots[slot].values, constants)

    def _record_limits(self, values: _Values) -> None:
        _extend_unique(self._usage.limits, map(abs, _select_constants(values, int)))

    def _read_key(self, values: _Values, key: str) -> _Values:
        slots = _select_slots(values)
        for slot in slots:
            _extend_unique(self._usage.slots[slot].keys, [key])
        return list(dict.fromkeys(slot.get_child(key) for slot in slots))

    def _read_items(self, values: _Values) -> _Values:
        for slot in _select_slots(values):
            if Use.MAPPING not in self._usage.slots[slot].uses:
                self._record_use([slot], Use.LIST)
        return [value.get_item() if isinstance(value, Slot) else value for value in values]

    def _visit_all(self, children: Iterable[nodes.Node | None]) -> _Values:
        values = (value for child in children if child for value in self.visit(child))
        return list(dict.fromkeys(values))[:_MAX_VALUE_COUNT]

    def _visit_condition(self, node: nodes.Node | None) -> _Values:
        values = self._visit_all([node])
        self._record_use(values, Use.CONDITION)
        return values

    def generic_visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> _Values:
        return self._visit_all(node.iter_child_nodes())

    def visit_Const(self, node: nodes.Const) -> _Values:
        if isinstance(node.value, str) and _SURROGATE_PATTERN.search(node.value):
            return []  # no tokenizer or request accepts such a text
        return [_Constant(node.value, type(node.value))]

    def visit_Neg(self, node: nodes.Neg) -> _Values:
        return [_Constant(-number, int) for number in _select_constants(self.visit(node.node), int)]

    def visit_Name(self, node: nodes.Name) -> _Values:
        return list(self._bindings[node.name])

    def visit_Output(self, node: nodes.Output | nodes.Concat) -> _Values:
        for child in node.nodes:
            self._record_use(self.visit(child), Use.TEXT)
        return []

    visit_Concat = visit_Output

    def visit_Add(self, node: nodes.Add) -> _Values:
        values = self.generic_visit(node)
        if _select_constants(values, str):
            self._record_use(values, Use.TEXT)
        return list(_select_slots(values))

    def visit_Sub(self, node: nodes.Sub) -> _Values:
        self._record_limits(self.generic_visit(node))
        return []

    def visit_Not(self, node: nodes.Not) -> _Values:
        self._visit_condition(node.node)
        return []

    def visit_If(self, node: nodes.If) -> _Values:
        self._visit_condition(node.test)
        return self._visit_all(node.iter_child_nodes(exclude=("test",)))

    def visit_CondExpr(self, node: nodes.CondExpr) -> _Values:
        self._visit_condition(node.test)
        return self._visit_all([node.expr1, node.expr2])

    def visit_Assign(self, node: nodes.Assign) -> _Values:
        self._bind_target(node.target, self.visit(node.node))
        match node:
            case nodes.Assign(target=nodes.Name(name=name), node=nodes.Call(kwargs=keywords)):  # a namespace
                for keyword in keywords:
                    self._bind_name(f"{name}.{keyword.key}", self.visit(keyword.value))
        return []

    def visit_For(self, node: nodes.For) -> _Values:
        items = self._read_items(self.visit(node.iter))
        self._bind_target(node.target, items)
        for name in ("loop.previtem", "loop.nextitem"):
            self._bind_name(name, items)
        self._visit_condition(node.test)
        return self._visit_all([*node.body, *node.else_])

    def _bind_target(self, target: nodes.Node, values: _Values) -> None:
        match target:
            case nodes.Name(name=name):
                self._bind_name(name, values)
            case nodes.NSRef(name=name, attr=attribute):
                self._bind_name(f"{name}.{attribute}", values)
            case nodes.Tuple(items=[*_, last]):  # a key and a value
                self._bind_target(last, values)

    def visit_Getattr(self, node: nodes.Getattr) -> _Values:
        attributes = (
            self._bindings[f"{node.node.name}.{node.attr}"] if isinstance(node.node, nodes.Name) else []
        )
        return [*self._read_key(self.visit(node.node), node.attr), *attributes]

    def visit_Getitem(self, node: nodes.Getitem) -> _Values:
        container, index = self.visit(node.node), self.visit(node.arg)
        if isinstance(node.arg, nodes.Slice):
            self._record_limits(index)
            return list(container)
        if keys := _select_constants(index, str):
            return [child for key in keys for child in self._read_key(container, key)]
        self._record_values(index, _select_constants(container))  # a lookup table
        return self._read_items(container)

    def visit_Compare(self, node: nodes.Compare) -> _Values:
        left = self.visit(node.expr)
        for operand in node.ops:
            right = self.visit(operand.expr)
            self._record_values(left, _select_constants(right))
            if operand.op in ("in", "notin"):
                self._record_membership(_select_constants(left, str), right)
            else:
                self._record_values(right, _select_constants(left))
                self._record_limits([*left, *right])
            left = right
        return []

    def _record_membership(self, texts: list[str], container: _Values) -> None:
        """Record `text in container`, where each of `texts` may be a key, an item or a substring."""
        for slot in _select_slots(container):
            is_text = Use.TEXT in self._usage.slots[slot].uses or slot.name == "content"
            for text in texts:
                if is_text or not text.isidentifier():
                    _extend_unique(self._usage.markers, [text])
                if text.isidentifier():
                    self._read_key([slot], text)
                    self._record_values([slot.get_item()], [text])

    def visit_Test(self, node: nodes.Test) -> _Values:
        operand = self.visit(node.node)
        compared_values = _select_constants(self._visit_all(node.args))
        self._record_values(operand, [*_VALUES_BY_TEST.get(node.name, ()), *compared_values])
        self._record_use(operand, _USES_BY_TEST.get(node.name, Use(0)))
        return []

    def visit_Filter(self, node: nodes.Filter) -> _Values:
        return self._visit_operation(node.name, self._visit_all([node.node]), node)

    def visit_Call(self, node: nodes.Call) -> _Values:
        if isinstance(node.node, nodes.Getattr):
            return self._visit_operation(node.node.attr, self.visit(node.node.node), node)
        if isinstance(node.node, nodes.Name) and (macro := self._macros.get(node.node.name)):
            for parameter, argument in zip(macro.args, node.args, strict=False):
                self._bind_name(parameter.name, self.visit(argument))
            for keyword in node.kwargs:
                self._bind_name(keyword.key, self.visit(keyword.value))
        else:
            self._visit_all([*node.args, *node.kwargs])
        return []

    def _visit_operation(self, name: str, operand: _Values, node: nodes.Filter | nodes.Call) -> _Values:
        """Visit a filter or a method. One that is not listed is assumed to return its `operand`."""
        first, others = self._visit_all(node.args[:1]), self._visit_all([*node.args[1:], *node.kwargs])
        keys = _select_constants(first, str)
        self._record_limits(first)
        if name in _SEARCH_OPERATIONS:
            self._record_use(operand, Use.TEXT)
            _extend_unique(self._usage.markers, filter(None, keys))
        elif name in _MAPPING_OPERATIONS:
            self._record_use(operand, Use.MAPPING)
        elif name in ("get", "attr"):
            self._record_values(first, _select_constants(operand))
            return [*(child for key in keys for child in self._read_key(operand, key)), *others]
        elif name in ("selectattr", "rejectattr", "select", "reject"):
            items = self._read_items(operand)
            tested = self._read_key(items, keys[0]) if keys and name.endswith("attr") else items
            # The arguments start with the attribute, if there is one, and the name of the test.
            self._record_values(tested, _select_constants(others)[name.endswith("attr") :])
        elif name == "map":
            for key in _select_constants(others, str)[:1]:
                self._read_key(self._read_items(operand), key)
        elif name in ("first", "last", "join"):
            return self._read_items(operand)
        elif name in ("default", "d"):
            self._record_values(operand, _select_constants(first))
            return [*operand, *first]
        elif name in ("length", "count", "tojson"):
            return []
        return operand
