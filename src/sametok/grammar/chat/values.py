"""Grammars for the values of a simplified schema, in JSON, Python or delimited notation.

llguidance's `%json` is used only for scalars, because it fixes the order of keys and allows infinite numbers.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from sametok.chat.parsing.format import Delimiter, JsonType, Notation
from sametok.chat.parsing.schemas import get_json_type
from sametok.grammar.chat.lark import (
    EMPTY_EXPRESSION,
    LarkBuilder,
    Regular,
    Symbols,
    build_free_text,
    format_regex,
    get_marker_text,
)
from sametok.grammar.chat.strings import (
    build_quoted_text,
    build_raw_string,
    format_search_pattern,
    require_raw_string,
)
from sametok.grammar.compiler.lowering import quote_literal
from sametok.grammar.schema import DEFAULT_WHITESPACE_PATTERN, format_json_directive
from sametok.grammar.schema.document import Schema

_ANY_STRING = {"type": "string", "minLength": 0}
_ANY_VALUE_CASES: tuple[Schema, ...] = (
    {"enum": [None]},
    {"enum": [True, False]},
    {"type": "number"},
    _ANY_STRING,
    {"type": "array", "prefixItems": [], "items": True, "minItems": 0},
    {
        "type": "object",
        "properties": {},
        "required": [],
        "patternProperties": {},
        "additionalProperties": True,
        "minProperties": 0,
    },
)
_ESCAPED_CHARACTERS = ("'", "\\", *map(chr, range(0x20)))
_FINITE_NUMBER = r"/-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE](-[0-9]{1,3}|\+?[0-9]{1,2}))?/"
# The keys of undeclared properties. They have no escapes, which could spell the name of a declared one.
_KEYS_BY_NOTATION = {
    Notation.JSON: r'/[^"\\\x00-\x1f]*/',
    Notation.PYTHON: r"""/[^'"\\\x00-\x1f]*/""",
    Notation.DELIMITED: r"/[\p{L}\p{N}_$@.-]([\p{L}\p{N}_$@. -]*[\p{L}\p{N}_$@.-])?/",
}


def iterate_cases(schema: Any, definitions: Schema) -> Iterator[Schema]:
    """Yield the alternatives of the simplified `schema`. Each has values of only one type."""
    if isinstance(schema, bool):
        yield from _ANY_VALUE_CASES if schema else ()
    elif "$ref" in schema:
        yield from iterate_cases(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    else:
        yield from schema.get("anyOf", [schema])


def get_case_type(case: Schema) -> JsonType:
    """Return the type of the values of a result of `iterate_cases`."""
    json_type: JsonType = case.get("type") or get_json_type(
        case["enum"][0] if "enum" in case else case["const"]
    )
    return json_type


class ValueWriter:
    """Writes the values of the subschemas of one schema, whose `$defs` are `definitions`.

    `markers` are the texts that would end the value early, even inside quotes.
    """

    def __init__(
        self,
        builder: LarkBuilder,
        definitions: Schema,
        notation: Notation,
        markers: Sequence[str],
        string_delimiter: Delimiter = (),
    ) -> None:
        self._markers = list(filter(None, markers))
        self._builder = builder
        self._definitions = definitions
        self._notation = notation
        self._string_delimiter = string_delimiter
        self._rules_by_schema: dict[str, str] = {}
        self._space = builder.add_rule(f"{builder.add_terminal(format_regex(DEFAULT_WHITESPACE_PATTERN))}?")
        self._comma = builder.add_rule(f"{builder.join_parts(',')} {self._space}")

    def write_value(self, schema: Any) -> str:
        """Return the name of a rule for the values of `schema`, which has some."""
        key = json.dumps(schema)
        if key not in self._rules_by_schema:
            name = self._rules_by_schema[key] = self._builder.reserve_name()  # first, for recursive schemas
            cases = iterate_cases(schema, self._definitions)
            self._builder.define_rule(name, [option for case in cases for option in self._write_case(case)])
        return self._rules_by_schema[key]

    def _write_json_scalar(self, case: Schema) -> str:
        return self._builder.add_rule(format_json_directive(case, ""))

    def _write_case(self, case: Schema) -> list[str]:
        if "const" in case:  # an array of scalars
            items = [{"enum": [item]} for item in case["const"]]
            return [self._write_array({"prefixItems": items, "items": False, "minItems": len(items)})]
        match get_case_type(case):
            case "string":
                return self._write_string(case)
            case "array":
                return [self._write_array(case)]
            case "object":
                return [self._write_object(case)]
            case "number" if case == {"type": "number"}:
                return [self._builder.add_terminal(_FINITE_NUMBER)]
            case "boolean" | "null" if self._notation is not Notation.JSON:
                return [
                    self._write_json_scalar(case),
                    *(quote_literal(repr(value)) for value in case["enum"]),
                ]
        return [self._write_json_scalar(case)]

    def _write_string(self, case: Schema) -> list[str]:
        delimiter = self._string_delimiter
        if self._notation is Notation.DELIMITED:
            string = require_raw_string(case, [get_marker_text(delimiter), *self._markers])
            return [self._builder.join_parts([*delimiter, string, *delimiter])]
        if case == _ANY_STRING:
            quotes = '"' if self._notation is Notation.JSON else "\"'"
            return [
                self._builder.join_parts([quote, build_quoted_text(quote, self._markers), quote])
                for quote in quotes
            ]
        if self._notation is Notation.JSON:
            return [self._write_json_scalar(case)]
        unescaped = build_raw_string(case, [*_ESCAPED_CHARACTERS, *self._markers])
        return [
            self._write_json_scalar(case),
            *([self._builder.join_parts(["'", unescaped, "'"])] if unescaped else []),
        ]

    def _write_array(self, case: Schema) -> str:
        prefix_items, min_count = case["prefixItems"], case["minItems"]
        if False in prefix_items:
            prefix_items, items = prefix_items[: prefix_items.index(False)], False
        else:
            items = case["items"]
        item = self.write_value(items) if items else None
        prefix_count = len(prefix_items)
        endings = self._write_repetition(item, min_count - prefix_count, case.get("maxItems"), prefix_count)
        expression = endings[bool(prefix_items)]
        for index in reversed(range(prefix_count)):
            expression = (
                f"{self._comma if index else ''} {self.write_value(prefix_items[index])} {expression}"
            )
            expression = self._builder.add_rule(expression) + ("?" if index >= min_count else "")
        return self._enclose_items("[", expression, "]")

    def _enclose_items(self, opening: str, items: str, closing: str) -> str:
        return self._builder.join_parts([opening, Symbols(f"{self._space} {items} {self._space}"), closing])

    def _write_repetition(
        self, item: str | None, min_count: int, max_total: int | None, previous_count: int
    ) -> tuple[str, str]:
        """Return the repeated `item` as the first in its brackets, and after other items.

        `max_total` includes the `previous_count` items that precede it.
        """
        min_count, max_count = max(min_count, 0), None if max_total is None else max_total - previous_count
        if item is None or max_count == 0:
            return EMPTY_EXPRESSION, EMPTY_EXPRESSION

        def repeat_item(skipped_count: int) -> str:
            if max_count == skipped_count:
                return EMPTY_EXPRESSION
            upper_bound = "" if max_count is None else max_count - skipped_count
            return f"({self._comma} {item}){{{max(min_count - skipped_count, 0)},{upper_bound}}}"

        return f"({item} {repeat_item(1)}){'' if min_count else '?'}", repeat_item(0)

    def _write_object(self, case: Schema) -> str:
        members = {
            name: self._write_member(quote_literal(name), schema, name)
            for name, schema in case["properties"].items()
            if schema
        }
        required = [members.pop(name) for name in case["required"]]
        patterns = {
            format_search_pattern(pattern): schema for pattern, schema in case["patternProperties"].items()
        }
        declared_names = list(map(quote_literal, case["properties"]))
        any_key = [_KEYS_BY_NOTATION[self._notation]]
        any_key += [build_free_text(self._markers).expression] if self._markers else []
        undeclared = [
            self._write_member(
                " & ".join([*any_key, *allowed, *(f"~{key}" for key in excluded)]),
                schema,
            )
            for allowed, excluded, schema in [
                *(([pattern], declared_names, schema) for pattern, schema in patterns.items()),
                ([], [*declared_names, *patterns], case["additionalProperties"]),
            ]
            if schema
        ]
        endings = self._write_repetition(
            self._builder.add_rule(*undeclared) if undeclared else None,
            case["minProperties"] - len(required),
            case.get("maxProperties"),
            len(required),
        )
        expression = self._builder.add_members(required, list(members.values()), self._comma, endings)
        return self._enclose_items("{", expression, "}")

    def _write_member(self, key: str, schema: Any, name: str | None = None) -> str:
        """Return a rule for a member whose key matches `key`. A declared member also has a `name`."""
        if self._notation is Notation.DELIMITED:
            spellings = [f"({key})"]
        elif name is None:
            spellings = [f'"\\"" ({key}) "\\""', f'"\'" ({key}) "\'"']
        else:
            spellings = [quote_literal(quote_literal(name)), quote_literal(repr(name))]
        if self._notation is Notation.JSON:
            del spellings[1:]
        head = self._builder.join_parts([Regular(f"({' | '.join(dict.fromkeys(spellings))})"), ":"])
        return self._builder.add_rule(f"{head} {self._space} {self.write_value(schema)}")
