"""The grammar of the arguments of one tool."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sametok.chat.parsing.format import ArgumentFormat, Delimiter, JsonType, KeyValueArguments, Notation, Slot
from sametok.core.errors import SametokError
from sametok.grammar.chat.lark import (
    EMPTY_EXPRESSION,
    LarkBuilder,
    Regular,
    Symbols,
    format_regex,
    get_marker_text,
)
from sametok.grammar.chat.strings import require_raw_string
from sametok.grammar.chat.values import ValueWriter, get_case_type, iterate_cases
from sametok.grammar.schema import load_schema, simplify_schema
from sametok.grammar.schema.document import Schema

_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?"
# The raw strings that a parser would read as a value of another type, if the schema allows that type.
_LITERAL_PATTERNS: dict[JsonType, str] = {
    "integer": _NUMBER,
    "number": _NUMBER,
    "boolean": "[Tt]rue|[Ff]alse",
    "null": "null|None",
    "array": r"\[(?s:.*)",
    "object": r"\{(?s:.*)",
}


def write_arguments(
    builder: LarkBuilder,
    parameters: Any,
    argument_format: Notation | KeyValueArguments,
    footer: Delimiter,
    end_markers: list[str],
) -> str:
    """Return the name of a rule for the arguments that fit the schema `parameters`.

    `footer` follows the arguments, and `end_markers` are the texts that end a reply wherever they occur.
    """
    schema = load_schema({"parameters": parameters})
    simplified = simplify_schema(schema)
    definitions = simplified["$defs"]
    cases = [
        case for case in iterate_cases(simplified["allOf"][0], definitions) if get_case_type(case) == "object"
    ]
    if not cases:
        raise SametokError('its schema allows no object; declare the parameters with "type": "object"')
    if "additionalProperties" not in schema:
        # The function behind a tool takes only the parameters that it declares.
        cases = [
            case | {"additionalProperties": False}
            if (case["properties"] or "properties" in schema) and not case["minProperties"]
            else case
            for case in cases
        ]
    if isinstance(argument_format, Notation):
        return ValueWriter(builder, definitions, argument_format, end_markers).write_value({"anyOf": cases})
    writer = _KeyValueWriter(builder, definitions, argument_format, footer, end_markers)
    return builder.add_rule(*map(writer.write_arguments, cases))


class _KeyValueWriter:
    def __init__(
        self,
        builder: LarkBuilder,
        definitions: Schema,
        arguments: KeyValueArguments,
        footer: Delimiter,
        end_markers: list[str],
    ) -> None:
        self._builder = builder
        self._definitions = definitions
        self._arguments = arguments
        self._footer = footer
        self._end_markers = end_markers

    def write_arguments(self, case: Schema) -> str:
        """Return an expression for the declared properties of the object `case`."""
        members = {
            name: self._builder.add_rule(*alternatives)
            for name, schema in case["properties"].items()
            if (alternatives := list(self._write_argument(name, schema)))
        }
        if missing_names := [name for name in case["required"] if name not in members]:
            raise SametokError(
                f"the chat template cannot write the type of the argument {missing_names[0]!r}; change it"
            )
        if case["minProperties"] > len(case["required"]):
            raise SametokError("`minProperties` requires an undeclared argument; declare it in `properties`")
        required = [members.pop(name) for name in case["required"]]
        separator = self._builder.add_rule(self._builder.join_parts(self._arguments.separator))
        return self._builder.add_members(required, list(members.values()), separator, (EMPTY_EXPRESSION,) * 2)

    def _write_argument(self, name: str, schema: Any) -> Iterator[str]:
        cases_by_format: defaultdict[ArgumentFormat, list[Schema]] = defaultdict(list)
        for case in iterate_cases(schema, self._definitions):
            if argument_format := self._arguments.formats.get(get_case_type(case)):
                cases_by_format[argument_format].append(case)
        for argument_format, cases in cases_by_format.items():
            pattern = argument_format.pattern
            index = pattern.index(Slot.VALUE)
            head, tail = (
                tuple(name if isinstance(part, Slot) else part for part in parts)
                for parts in (pattern[:index], pattern[index + 1 :])
            )
            opening = Symbols(self._builder.join_parts(head))
            if argument_format.notation is Notation.RAW:
                other_types = [
                    get_case_type(case)
                    for other_format, other_cases in cases_by_format.items()
                    if other_format.pattern == pattern and other_format != argument_format
                    for case in other_cases
                ]
                yield self._builder.join_parts(
                    [opening, self._build_raw_value(cases, tail, other_types), *tail]
                )
            else:
                writer = self._create_value_writer(argument_format, tail)
                value = writer.write_value({"anyOf": cases})
                yield self._builder.join_parts([opening, Symbols(value), *tail])

    def _create_value_writer(self, argument_format: ArgumentFormat, tail: Delimiter) -> ValueWriter:
        markers = self._end_markers
        if self._arguments.formats.get("string") == ArgumentFormat(argument_format.pattern, Notation.RAW):
            markers = [*markers, get_marker_text(tail)]  # a parser finds the tail before it knows the type
        delimiter = self._arguments.string_delimiter
        return ValueWriter(self._builder, self._definitions, argument_format.notation, markers, delimiter)

    def _build_raw_value(self, cases: list[Schema], tail: Delimiter, other_types: list[JsonType]) -> Regular:
        """Return the strings of `cases` that neither end before `tail` nor spell one of `other_types`."""
        followers = [tail] if tail else [self._arguments.separator, self._footer]
        next_characters = [parts[0][:1] for parts in followers if parts and isinstance(parts[0], str)]
        markers = [get_marker_text(tail)] if tail else next_characters
        strings = [require_raw_string(case, markers + self._end_markers) for case in cases]
        expression = f"({' | '.join(string.expression for string in strings)})"
        if not other_types:
            return Regular(expression, strings[0].simple_subset)
        # The string must also end where such a literal does, or its lexeme would hide the literal.
        literals = "|".join(dict.fromkeys(_LITERAL_PATTERNS[json_type] for json_type in other_types))
        endings = "|".join([r"\s*", *(f"{re.escape(character)}(?s:.*)" for character in next_characters)])
        return Regular(f"({expression} & ~{format_regex(rf'\s*({literals})({endings})')})")
