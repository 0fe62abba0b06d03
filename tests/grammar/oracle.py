"""A slow GBNF recognizer that shares no code with sametok, and a generator of random grammars.

An expression is ("set", negated, ranges), ("seq", items), ("alt", items),
("rep", item, min_count, max_count) or ("rule", name).
"""

import ast
import re

_TOKEN = re.compile(r'#.*|"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|\{[\d,]*\}|[\w-]+\s*::=|[\w-]+|\S')
_CHARACTER = r"\\x..|\\u....|\\U.{8}|\\.|[^\\]"
_BOUNDS_BY_OPERATOR = {"*": "0,", "+": "1,", "?": "0,1"}


def _parse_gbnf(text):
    token_stack = [token for token in _TOKEN.findall(text) if token[0] != "#"][::-1]
    rules = {}
    while token_stack:
        name = token_stack.pop().removesuffix("::=").strip()
        rules[name] = _parse_alternation(token_stack)
    return rules


def _parse_alternation(token_stack):
    alternatives = [[]]
    while token_stack and token_stack[-1] != ")" and not token_stack[-1].endswith("::="):
        token, items = token_stack.pop(), alternatives[-1]
        if token == "|":
            alternatives.append([])
        elif token == "(":
            items.append(_parse_alternation(token_stack))
            token_stack.pop()
        elif token[0] in "*+?{":
            items.append(("rep", items.pop(), *_parse_quantifier(token)))
        else:
            items.append(_parse_atom(token))
    return ("alt", [("seq", items) for items in alternatives])


def _parse_quantifier(token):
    min_digits, comma, max_digits = _BOUNDS_BY_OPERATOR.get(token, token[1:-1]).partition(",")
    if not comma:
        return int(min_digits), int(min_digits)
    return int(min_digits or 0), int(max_digits) if max_digits else None


def _parse_atom(token):
    if token[0] == '"':
        characters = map(_unescape_character, re.findall(_CHARACTER, token[1:-1]))
        return ("seq", [("set", False, [(character, character)]) for character in characters])
    if token[0] == "[":
        pairs = re.findall(f"({_CHARACTER})(?:-({_CHARACTER}))?", token[1:-1].removeprefix("^"))
        ranges = [(_unescape_character(low), _unescape_character(high or low)) for low, high in pairs]
        return ("set", token[1] == "^", ranges)
    return ("set", True, []) if token == "." else ("rule", token)


def _unescape_character(text):
    return ast.literal_eval(f'"{text}"') if text[1:2] in tuple("xuUnrt") else text[-1]


class EarleyRecognizer:
    """The textbook algorithm over characters.

    An item is (name, body, dot, origin). A chart is a tuple of item sets, or None after an invalid prefix.
    A terminal symbol is a tuple (negated, ranges).
    """

    def __init__(self, gbnf):
        self.productions = {}
        for name, body in _parse_gbnf(gbnf).items():
            self.productions[name] = [(self._define_symbol(body),)]
        self.productions[""] = [("root",)]
        productive = set()
        while (
            added := {name for name in self.productions if self._filter_bodies(name, productive)} - productive
        ):
            productive |= added
        self.productions = {name: self._filter_bodies(name, productive) for name in self.productions}
        self.initial_chart = self._extend_chart((), {("", body, 0, 0) for body in self.productions[""]})

    def _filter_bodies(self, name, productive):
        """Return the bodies of `name` that contain only terminals and `productive` symbols."""
        return [
            body
            for body in self.productions[name]
            if all(isinstance(symbol, tuple) or symbol in productive for symbol in body)
        ]

    def _define_symbol(self, node):
        if node[0] == "set":
            return (node[1], tuple(node[2]))
        if node[0] == "rule":
            return node[1]
        name = len(self.productions)
        bodies = self.productions[name] = []
        if node[0] == "seq":
            bodies.append(tuple(map(self._define_symbol, node[1])))
        elif node[0] == "alt":
            bodies += [(self._define_symbol(item),) for item in node[1]]
        else:
            symbol, min_count, max_count = self._define_symbol(node[1]), node[2], node[3]
            bodies += [(symbol,) * count for count in range(min_count, (max_count or min_count) + 1)]
            if max_count is None:
                bodies.append((name, symbol))
        return name

    def _extend_chart(self, chart, items):
        """Close `items` under prediction and completion, and append them to `chart`."""
        offset, pending, nullable = len(chart), list(items), set()
        while pending:
            name, body, dot, origin = pending.pop()
            if dot == len(body):
                if origin == offset:
                    nullable.add(name)
                derived = _advance_items(items if origin == offset else chart[origin], {name})
            else:
                derived = {
                    (body[dot], predicted, 0, offset) for predicted in self.productions.get(body[dot], ())
                }
                if body[dot] in nullable:
                    derived.add((name, body, dot + 1, origin))
            pending += derived - items
            items |= derived
        return (*chart, items) if items else None

    def get_expected_terminals(self, chart):
        return {
            body[dot] for _, body, dot, _ in chart[-1] if dot < len(body) and isinstance(body[dot], tuple)
        }

    def scan_text(self, chart, text):
        """Return the chart after `text`, or None if no text of the grammar has that prefix."""
        for character in text:
            if chart is None:
                return None
            matching = {
                (negated, ranges)
                for negated, ranges in self.get_expected_terminals(chart)
                if any(low <= character <= high for low, high in ranges) != negated
            }
            chart = self._extend_chart(chart, _advance_items(chart[-1], matching))
        return chart

    def is_accepting(self, chart):
        return chart is not None and ("", ("root",), 1, 0) in chart[-1]


def _advance_items(items, symbols):
    return {
        (name, body, dot + 1, origin)
        for name, body, dot, origin in items
        if dot < len(body) and body[dot] in symbols
    }


def generate_random_gbnf(rng, alphabet):
    """Return a small grammar with common prefixes, empty matches and recursion, which break greedy lexers."""
    names = ["root", "x", "y"][: rng.randint(1, 3)]

    def generate_atom(depth):
        sample = rng.random()
        if sample < 0.38:
            return '"' + "".join(rng.choices(alphabet, k=rng.choice([0, 1, 1, 2, 2, 3]))) + '"'
        if sample < 0.55:
            return rng.choice(["[", "[", "[^"]) + "".join(rng.sample(alphabet, rng.randint(1, 2))) + "]"
        if sample < 0.58:
            return "."
        return rng.choice(names) if sample < 0.8 or depth > 1 else f"({generate_alternation(depth + 1)})"

    def generate_concatenation(depth):
        quantifiers = ["", "", "", "", "", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "{,2}"]
        item_count = rng.choice([0, 1, 1, 2, 2, 2, 3, 3])
        return " ".join(generate_atom(depth) + rng.choice(quantifiers) for _ in range(item_count))

    def generate_alternation(depth):
        return " | ".join(generate_concatenation(depth) for _ in range(rng.randint(1, 3)))

    return "".join(f"{name} ::= {generate_alternation(0)}\n" for name in names)
