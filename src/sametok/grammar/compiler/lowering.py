"""Lowering of expressions to a Lark grammar for llguidance that has exactly the same language."""

import json
from collections.abc import Callable, Iterator
from itertools import groupby

from sametok.core.errors import SametokError
from sametok.grammar.compiler.expressions import (
    EMPTY_STRING,
    Alternation,
    CharacterClass,
    Concatenation,
    Node,
    Repetition,
    RuleReference,
    Rules,
    TokenTerminal,
    get_children,
)
from sametok.grammar.compiler.graph import ExpressionGraph
from sametok.grammar.compiler.lexemes import select_lexemes

# llguidance follows rule references recursively, so their depth is bounded by its stack.
MAX_RULE_DEPTH = 20_000

# llguidance parses these operators up to four times as fast as the equivalent counts.
_OPERATORS_BY_QUANTIFIER = {"{0,}": "*", "{1,}": "+", "{0,1}": "?"}


def generate_lark_variants(graph: ExpressionGraph) -> Iterator[str]:
    """Yield two equivalent Lark grammars for `graph`: the plain one, and a fallback.

    llguidance's lexer panics on two alternatives that are written differently and match the same text.
    The fallback avoids that by making every alternative distinct. It is built only if it is requested.
    """
    writer = _LarkWriter(graph.rules, tag_alternatives=False)
    lexemes = select_lexemes(graph, writer.define_terminal)
    yield writer.write_grammar(graph.root, lexemes)
    yield _LarkWriter(graph.rules, tag_alternatives=True).write_grammar(graph.root, lexemes)


def quote_literal(text: str) -> str:
    """Return `text` as a Lark string literal."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


class _LarkWriter:
    """Write each group as a separate definition, because llguidance limits nesting within one."""

    def __init__(self, rules: Rules, tag_alternatives: bool) -> None:
        self._rules = rules
        self._tag_alternatives = tag_alternatives
        self._terminals_by_node: dict[Node, str] = {}
        self._terminals_by_definition: dict[str, str] = {}  # so that equal terminals share a name

    def write_grammar(self, root: Node, lexemes: set[Node]) -> str:
        """Return the Lark grammar of `root`, in which the nodes in `lexemes` are terminals."""
        # A lexeme gets a rule too. Otherwise each use would take one of llguidance's 65,000 symbols.
        rule_names: dict[Node | str, str] = {}
        pending: list[tuple[Node, int]] = [(root, 0)]
        written_names: set[str] = set()

        def get_rule_name(node: Node) -> str:
            key = self.define_terminal(node) if node in lexemes else node
            return rule_names.setdefault(key, f"r{len(rule_names)}")

        lines = [f"start: {get_rule_name(root)}"]
        while pending:  # depth first, in the order in which llguidance recurses
            node, depth = pending.pop()
            name = get_rule_name(node)
            if name in written_names:
                continue
            written_names.add(name)
            if depth > MAX_RULE_DEPTH:
                raise SametokError(
                    f"the grammar's rule references are over {MAX_RULE_DEPTH:,} levels deep; flatten them"
                )
            if node in lexemes:
                lines.append(f"{name}: {self.define_terminal(node)}")
            else:
                lines.append(f"{name}: {self._format_definition(node, get_rule_name)}")
                pending += ((child, depth + 1) for child in reversed(get_children(node, self._rules)))
        lines += (f"{name}: {definition}" for definition, name in self._terminals_by_definition.items())
        return "\n".join(lines)

    def define_terminal(self, node: Node) -> str:
        """Return the literal or terminal name for the regular `node`, and define the terminal if needed."""
        if node not in self._terminals_by_node:
            self._terminals_by_node[node] = self._build_terminal(node)
        return self._terminals_by_node[node]

    def _build_terminal(self, node: Node) -> str:
        if isinstance(node, RuleReference):
            return self.define_terminal(self._rules[node.name])
        if isinstance(node, TokenTerminal):
            return node.notation
        if character := _get_single_character(node):
            return quote_literal(character)
        if isinstance(node, Concatenation):
            terminals: list[str] = []
            for is_literal, items in groupby(node.items, lambda item: bool(_get_single_character(item))):
                if is_literal:
                    terminals.append(quote_literal("".join(map(_get_single_character, items))))
                else:
                    terminals += map(self.define_terminal, items)
            if len(terminals) == 1:
                return terminals[0]
            definition = " ".join(terminals) or '""'
        elif isinstance(node, Alternation) and self._tag_alternatives:
            # The tag is an optional, empty intersection: it is unique, and does not change the language.
            definition = " | ".join(
                f'{self.define_terminal(item)} ("{index}" & "x")?' for index, item in enumerate(node.items)
            )
        else:
            definition = self._format_definition(node, self.define_terminal)
        return self._terminals_by_definition.setdefault(definition, f"T{len(self._terminals_by_definition)}")

    def _format_definition(self, node: Node, get_symbol: Callable[[Node], str]) -> str:
        """Return the right-hand side for `node`, with each child replaced by `get_symbol(child)`."""
        match node:
            case CharacterClass(ranges):
                return "/[" + "".join(f"\\x{{{low:x}}}-\\x{{{high:x}}}" for low, high in ranges) + "]/"
            case Concatenation(items):
                return '""' if node is EMPTY_STRING else " ".join(map(get_symbol, items))
            case Alternation(items):
                return " | ".join(map(get_symbol, items))
            case Repetition(item, min_count, max_count):
                quantifier = f"{{{min_count},{'' if max_count is None else max_count}}}"
                return get_symbol(item) + _OPERATORS_BY_QUANTIFIER.get(quantifier, quantifier)
            case RuleReference(name):
                return get_symbol(self._rules[name])
            case TokenTerminal(notation):
                return notation


def _get_single_character(node: Node) -> str:
    """Return the only character that `node` matches, or "" if `node` is anything else."""
    if isinstance(node, CharacterClass) and node.ranges[0][0] == node.ranges[-1][1]:
        return chr(node.ranges[0][0])
    return ""
