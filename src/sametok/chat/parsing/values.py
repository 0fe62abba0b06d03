"""Reading of argument values from marked text. Each function raises ValueError for invalid text."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from sametok.chat.parsing.marked_text import MARKER_PATTERN, MarkedTextCodec
from sametok.chat.parsing.schemas import is_value_of_types

_WHITESPACE_PATTERN = re.compile(r"\s*")
_STRING_PATTERN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_ESCAPE_PATTERN = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", **{key: key for key in "\\/'\""}}
_CONSTANTS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_CONSTANT_PATTERN = re.compile(rf"(?:{'|'.join(_CONSTANTS)})\b")
_NAME_PATTERN = re.compile(r"\w[\w.-]*")
_BARE_KEY_PATTERN = re.compile(r"[^:,{}\[\]]+")


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


_JSON_DECODER = json.JSONDecoder(
    strict=False, parse_float=_parse_finite_float, parse_constant=_parse_finite_float
)


def skip_whitespace(text: str, position: int) -> int:
    """Return the offset of the first character from `position` on that is not whitespace."""
    match = _WHITESPACE_PATTERN.match(text, position)
    return match.end() if match else position


def read_json(text: str, position: int) -> tuple[Any, int]:
    """Return the JSON value at `position` of plain `text`, and its end offset."""
    try:
        return _JSON_DECODER.raw_decode(text, position)
    except RecursionError:
        raise ValueError("the value nests too deeply") from None


def read_marked_json(text: str, position: int, codec: MarkedTextCodec) -> tuple[Any, int]:
    """Return the JSON value at `position` of marked text, and its end offset."""
    value, end = read_json(text, position)
    source = text[position:end]
    if not source.isascii() and MARKER_PATTERN.search(source):  # a control token in a string is its text
        value, _ = read_json(
            MARKER_PATTERN.sub(lambda match: json.dumps(codec.contents[match[0]])[1:-1], source), 0
        )
    return value, end


class LiteralReader:
    """Reads values in JSON, Python or delimited notation.

    Args:
        unmark_text: Converts the text of a string to plain text.
        string_delimiter: The text that encloses a raw string, if the notation has one.
    """

    def __init__(self, unmark_text: Callable[[str], str] = str, string_delimiter: str = "") -> None:
        self._unmark_text = unmark_text
        self._string_delimiter = string_delimiter

    def parse_typed_value(self, text: str, types: set[str]) -> Any:
        """Return the value other than a string that `text` spells, unless `types` calls for the string."""
        value, end = self.read_literal(text, 0)
        is_string_expected = "string" in types and not is_value_of_types(value, types)
        if isinstance(value, str) or text[end:].strip() or is_string_expected:
            raise ValueError("the text is a string")
        return value

    def read_call_list(self, text: str, position: int) -> tuple[list[dict[str, Any]], int]:
        """Return the names and arguments of calls such as `[f(a=1)]`, and their end offset."""
        return self._read_items(text, _skip_punctuation(text, position, "["), "]", self._read_call)

    def _read_call(self, text: str, position: int) -> tuple[dict[str, Any], int]:
        name, position = _read_name(text, position, "(")
        arguments, end = self._read_items(text, position, ")", self._read_keyword_argument)
        return {"name": name, "arguments": dict(arguments)}, end

    def _read_keyword_argument(self, text: str, position: int) -> tuple[tuple[str, Any], int]:
        key, position = _read_name(text, position, "=")
        value, end = self.read_literal(text, position)
        return (key, value), end

    def read_literal(self, text: str, position: int) -> tuple[Any, int]:
        """Return the value at `position`, and its end offset."""
        try:
            return self._read_value(text, position)
        except RecursionError:
            raise ValueError("the value nests too deeply") from None

    def _read_value(self, text: str, position: int) -> tuple[Any, int]:
        position = skip_whitespace(text, position)
        if string := self._read_string(text, position):
            return string
        if text.startswith("[", position):
            return self._read_items(text, position + 1, "]", self._read_value)
        if text.startswith("{", position):
            members, end = self._read_items(text, position + 1, "}", self._read_member)
            return dict(members), end
        if match := _CONSTANT_PATTERN.match(text, position):
            return _CONSTANTS[match[0]], match.end()
        return read_json(text, position)

    def _read_string(self, text: str, position: int) -> tuple[str, int] | None:
        delimiter = self._string_delimiter
        if delimiter and text.startswith(delimiter, position):
            end = text.index(delimiter, position + len(delimiter))
            return self._unmark_text(text[position + len(delimiter) : end]), end + len(delimiter)
        if match := _STRING_PATTERN.match(text, position):
            string = _ESCAPE_PATTERN.sub(_resolve_escape, self._unmark_text(match[0][1:-1]))
            # JSON spells a character outside the BMP as two escapes.
            return string.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass"), match.end()
        return None

    def _read_member(self, text: str, position: int) -> tuple[tuple[str, Any], int]:
        if string := self._read_string(text, position):
            key, position = string
        elif self._string_delimiter and (match := _BARE_KEY_PATTERN.match(text, position)):
            key, position = self._unmark_text(match[0].rstrip()), match.end()
        else:
            raise ValueError(f"expected a key at offset {position}")
        value, end = self._read_value(text, _skip_punctuation(text, position, ":"))
        return (key, value), end

    def _read_items(
        self, text: str, position: int, closing: str, read_item: Callable[[str, int], tuple[Any, int]]
    ) -> tuple[list[Any], int]:
        items: list[Any] = []
        while not text.startswith(closing, position := skip_whitespace(text, position)):
            if items:
                position = skip_whitespace(text, _skip_punctuation(text, position, ","))
            item, position = read_item(text, position)
            items.append(item)
        return items, position + 1


def _skip_punctuation(text: str, position: int, punctuation: str) -> int:
    position = skip_whitespace(text, position)
    if not text.startswith(punctuation, position):
        raise ValueError(f"expected {punctuation!r} at offset {position}")
    return position + 1


def _read_name(text: str, position: int, punctuation: str) -> tuple[str, int]:
    """Return the identifier at `position`, and the end offset of the `punctuation` after it."""
    if not (match := _NAME_PATTERN.match(text, position)):
        raise ValueError(f"expected a name at offset {position}")
    return match[0], _skip_punctuation(text, match.end(), punctuation)


def _resolve_escape(match: re.Match[str]) -> str:
    escape = match[1]
    return chr(int(escape[1:], 16)) if len(escape) > 1 else _ESCAPES.get(escape, match[0])
