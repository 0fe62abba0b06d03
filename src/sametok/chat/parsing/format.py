"""The declarative description of how a model spells its reply.

In EBNF, where each name is a field of `ResponseFormat` (`calls` is short for `tool_calls`):

    reply      = [reasoning.start TEXT reasoning.end] (text_reply | call_reply)
    text_reply = content.start TEXT content.end end
    call_reply = [calls.content.start TEXT calls.content.end]
                 calls.section_start calls.call {calls.separator calls.call} calls.section_end calls.end

The delimiters are the template's exact spelling. The parser also accepts other whitespace in them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

type JsonType = Literal["string", "integer", "number", "boolean", "null", "array", "object"]


class Slot(Enum):
    """A variable part of a `Pattern`. A slot that occurs twice in a pattern has the same text both times."""

    NAME = auto()  # the function name, without quotes
    ARGUMENTS = auto()  # all arguments, as `ToolCallFormat.arguments` describes
    ID = auto()  # the call id; nine letters or digits are valid for every template
    INDEX = auto()  # a decimal counter of calls
    KEY = auto()  # the name of one argument, without quotes
    VALUE = auto()  # the value of one argument, in the `Notation` of its `ArgumentFormat`


type Delimiter = tuple[str | int, ...]  # text, and the ids of control tokens
type Pattern = tuple[str | int | Slot, ...]


class Notation(Enum):
    """How a value is spelled."""

    RAW = auto()  # a string without quotes or escapes, which ends where the rest of its pattern starts
    JSON = auto()
    PYTHON = auto()  # as `repr` spells it; the parser also accepts JSON
    DELIMITED = auto()  # as JSON, but keys have no quotes, and strings are raw between `string_delimiter`s


class Phase(Enum):
    """A position in a reply."""

    START = auto()  # reasoning may still start
    REASONING = auto()  # after `reasoning.start`
    AFTER_REASONING = auto()  # after `reasoning.end`
    CONTENT = auto()  # after `content.start`
    TOOL_CALLS = auto()  # at or after `tool_calls.section_start`


@dataclass(frozen=True)
class Delimiters:
    """The delimiters around a text. Either may be empty."""

    start: Delimiter = ()
    end: Delimiter = ()


@dataclass(frozen=True)
class ArgumentFormat:
    """The spelling of one argument. `pattern` has the slots KEY and VALUE."""

    pattern: Pattern
    notation: Notation


@dataclass(frozen=True)
class KeyValueArguments:
    """Arguments that are spelled one by one, as in XML or in a Python call.

    Attributes:
        formats: The format for each type of value. A type that the template cannot render is absent.
        separator: What separates two arguments.
        string_delimiter: What encloses a string in `Notation.DELIMITED`.
        plain_string: The format of a string without special characters, if the template has a shorter one.
    """

    formats: Mapping[JsonType, ArgumentFormat]
    separator: Delimiter = ()
    string_delimiter: Delimiter = ()
    plain_string: ArgumentFormat | None = None


@dataclass(frozen=True)
class ToolCallFormat:
    """The spelling of tool calls.

    Attributes:
        section_start: What precedes the first call.
        call: One call, with the slots NAME and ARGUMENTS, and possibly ID and INDEX.
        arguments: `Notation.JSON` or `Notation.PYTHON` if the arguments are one object, with its braces.
        separator: What separates two calls, or None if the template renders only one call.
        section_end: What follows the last call.
        end: What ends a reply with calls. It is empty if the template has no such token.
        content: The delimiters of text before the calls, or None if the template renders no text there.
        id_template: For a template that renders the name only as a part of the call id, the `str.format`
            template of that id, with the fields `name` and `index`.
    """

    section_start: Delimiter
    call: Pattern
    arguments: Notation | KeyValueArguments
    separator: Delimiter | None
    section_end: Delimiter
    end: Delimiter
    content: Delimiters | None = None
    id_template: str | None = None


@dataclass(frozen=True)
class ResponseFormat:
    """The spelling of a reply.

    Attributes:
        reasoning: The delimiters of the reasoning, or None if the template has none.
        content: The delimiters of the text of a reply without calls.
        end: What ends a reply without calls. It is empty if the template has no such token.
        end_ids: All ids that end a reply: the model's stop ids, and those in `end` and `tool_calls.end`.
        tool_calls: The format of calls, or None if the template renders none, or none that can be parsed.
    """

    reasoning: Delimiters | None
    content: Delimiters
    end: Delimiter
    end_ids: frozenset[int]
    tool_calls: ToolCallFormat | None = None
