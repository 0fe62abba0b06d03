"""Reading of arguments that are spelled one by one, as in XML or in a Python call."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sametok.chat.parsing.format import JsonType, KeyValueArguments, Notation, Slot
from sametok.chat.parsing.lexemes import (
    build_delimiter_regex,
    build_whitespace_regex,
    get_leading_whitespace,
    remove_trailing_whitespace,
)
from sametok.chat.parsing.marked_text import SLOT_MARKERS, MarkedTextCodec
from sametok.chat.parsing.patterns import build_pattern_regex, require_match
from sametok.chat.parsing.schemas import ToolSchemas, get_json_type
from sametok.chat.parsing.values import LiteralReader, skip_whitespace


@dataclass(frozen=True)
class _CompiledArgument:
    """One pattern, which the types in `notations` share."""

    notations: dict[JsonType, Notation]
    head: re.Pattern[str]  # up to the value
    tail: re.Pattern[str]  # after the value; matches only before another argument or the end of the call
    tail_whitespace: str


class KeyValueReader:
    """Reads `KeyValueArguments`.

    Args:
        arguments: The format.
        codec: The codec of the marked text.
        footer_regex: Matches what follows the last argument.
        structural_pattern: Matches the control tokens that a raw value cannot contain.
    """

    def __init__(
        self,
        arguments: KeyValueArguments,
        codec: MarkedTextCodec,
        footer_regex: str,
        structural_pattern: re.Pattern[str],
    ) -> None:
        self._codec = codec
        self._structural_pattern = structural_pattern
        self._values = LiteralReader(codec.unmark_text, codec.join_parts(arguments.string_delimiter))
        separator_regex = rf"\s*+{build_delimiter_regex(codec.join_parts(arguments.separator))}\s*+"
        self._separator = re.compile(separator_regex)
        self._footer = re.compile(rf"\s*+{footer_regex}")
        notations: dict[tuple[str, str], dict[JsonType, Notation]] = {}
        formats = list(arguments.formats.items())
        if arguments.plain_string:
            formats.append(("string", arguments.plain_string))
        for json_type, argument in formats:
            head, _, tail = codec.join_parts(argument.pattern).partition(SLOT_MARKERS[Slot.VALUE])
            notations.setdefault((head, tail), {})[json_type] = argument.notation
        any_head = "|".join(build_pattern_regex(head, has_groups=False) for head, _ in notations)
        lookahead = rf"(?={separator_regex}(?:{any_head})|\s*+{footer_regex})"
        self._arguments = [
            _CompiledArgument(
                notations[head, tail],
                re.compile(rf"\s*+{build_pattern_regex(head)}{build_whitespace_regex(head)}"),
                re.compile(build_pattern_regex(tail) + lookahead),
                get_leading_whitespace(tail),
            )
            # `key="` must be tried before `key=`.
            for head, tail in sorted(notations, key=lambda parts: -len(parts[0]))
        ]

    def read_arguments(
        self, text: str, position: int, name: str, tools: ToolSchemas
    ) -> tuple[dict[str, Any], int]:
        """Return the arguments of tool `name` at `position`, and their end offset, or raise ValueError."""
        arguments: dict[str, Any] = {}
        while not self._footer.match(text, position):
            if arguments:
                position = require_match(self._separator, text, position).end()
            key, value, position = self._read_argument(text, position, name, tools)
            if key in arguments:
                raise ValueError(f"the argument {key!r} is repeated")
            arguments[key] = value
        return arguments, position

    def _read_argument(self, text: str, position: int, name: str, tools: ToolSchemas) -> tuple[str, Any, int]:
        for argument in self._arguments:
            if head := argument.head.match(text, position):
                key = head["KEY"]
                with suppress(ValueError):
                    if argument.notations.get("string") is not Notation.RAW:
                        value, end = self._values.read_literal(text, head.end())
                        end = skip_whitespace(text, end)
                        return key, value, require_match(argument.tail, text, end).end()
                    raw_value, end = self._read_raw_value(text, head.end(), argument, key)
                    types = tools.get_argument_types(name, key) if len(argument.notations) > 1 else {"string"}
                    return key, self._convert_raw_value(raw_value, types, argument), end
        raise ValueError(f"expected an argument at offset {position}")

    def _read_raw_value(
        self, text: str, start: int, argument: _CompiledArgument, key: str
    ) -> tuple[str, int]:
        tails = argument.tail.finditer(text, start)
        tail = next((match for match in tails if match.groupdict().get("KEY", key) == key), None)
        if tail is None or self._structural_pattern.search(text, start, tail.start()):
            raise ValueError(f"the value at offset {start} is not closed")
        return remove_trailing_whitespace(text[start : tail.start()], argument.tail_whitespace), tail.end()

    def _convert_raw_value(self, text: str, types: set[str], argument: _CompiledArgument) -> Any:
        """Return the value that `text` spells if it has one of `types`, and otherwise the text."""
        if types != {"string"}:
            with suppress(ValueError):
                value = self._values.parse_typed_value(text, types)
                if (types and "string" not in types) or _is_canonical(value, text, argument):
                    return value
        return self._codec.unmark_text(text)


def _is_canonical(value: object, text: str, argument: _CompiledArgument) -> bool:
    """Return whether the template could have spelled `value` as `text`, which may also be a string."""
    notation = argument.notations.get(get_json_type(value))
    if value is None or isinstance(value, bool):
        return notation is not None and (notation is not Notation.JSON or text.islower())
    return notation is not None
