"""Reading of one tool call from marked text."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sametok.chat.parsing.arguments import KeyValueReader
from sametok.chat.parsing.format import KeyValueArguments, Notation, Slot, ToolCallFormat
from sametok.chat.parsing.lexemes import TAG_PATTERN, build_delimiter_regex, get_common_prefix
from sametok.chat.parsing.marked_text import MARKER_PATTERN, SLOT_MARKERS, MarkedTextCodec
from sametok.chat.parsing.patterns import SLOT_PATTERN, SLOT_REGEXES, build_pattern_regex, require_match
from sametok.chat.parsing.response import ToolCall, build_tool_call
from sametok.chat.parsing.schemas import ToolSchemas
from sametok.chat.parsing.values import LiteralReader, read_json, read_marked_json, skip_whitespace

_ARGUMENTS = SLOT_MARKERS[Slot.ARGUMENTS]
_JSON_STRING_MEMBERS_REGEX = r'(?:\s*+"\w+"\s*+:\s*+"[^"\n]{0,64}"\s*+,){0,3}?'


@dataclass(frozen=True)
class _JsonEnvelope:
    """A call that is one JSON object between two delimiters. Its members may be in any order."""

    opening: str
    closing: str
    paths: dict[Slot, tuple[str, ...]]


class CallReader:
    """Reads calls in one `ToolCallFormat`.

    Attributes:
        section_start: Matches what precedes the first call.
        separator: Matches what precedes a further call.
        section_end: Matches what follows the last call.
        opening_regex: Matches enough of the start of the calls to tell them from content.
        is_unmarked: Whether the calls start as ordinary text can, such as `{"name"` or `[f(`.
        requires_known_name: Whether only the name of a tool tells such a start from content.
        closing_marker: The control token that each call ends with, or "".
    """

    def __init__(self, call_format: ToolCallFormat, codec: MarkedTextCodec, content_end: str) -> None:
        self._format = call_format
        self._codec = codec
        section_start, call, separator, section_end = map(
            codec.join_parts,
            (
                call_format.section_start,
                call_format.call,
                call_format.separator or (),
                call_format.section_end,
            ),
        )
        header, _, footer = call.partition(_ARGUMENTS)
        self.section_start, self.separator, self.section_end, self._header, self._footer = (
            re.compile(rf"\s*+{build_pattern_regex(part)}")
            for part in (section_start, separator, section_end, header, footer)
        )
        self._envelope = _find_json_envelope(call) if call_format.arguments is Notation.JSON else None
        if self._envelope:
            self._envelope_opening = re.compile(rf"\s*+{build_pattern_regex(self._envelope.opening)}\s*+")
            self._envelope_closing = re.compile(rf"\s*+{build_pattern_regex(self._envelope.closing)}")
        self.opening_regex, self.is_unmarked = self._build_opening_regex(section_start, header, content_end)
        self.requires_known_name = self.is_unmarked and not MARKER_PATTERN.search(
            SLOT_PATTERN.sub("", header)
        )
        last_character = footer.rstrip()[-1:]
        is_marker = MARKER_PATTERN.match(last_character) and not SLOT_PATTERN.match(last_character)
        self.closing_marker = last_character if is_marker else ""
        if isinstance(call_format.arguments, KeyValueArguments):
            footer_regex = build_pattern_regex(footer, has_groups=False)
            if not TAG_PATTERN.search(footer):  # a raw value may contain `")`, so require what follows too
                next_call_regex = build_pattern_regex(separator + header, has_groups=False)
                end_regex = build_delimiter_regex(section_end) or r"\Z"
                footer_regex += rf"(?=\s*+(?:{next_call_regex}|{end_regex}|\Z))"
            markers = "".join(MARKER_PATTERN.findall(SLOT_PATTERN.sub("", call)))
            structural_pattern = re.compile(f"[{markers}]" if markers else "(?!)")
            self._key_values = KeyValueReader(call_format.arguments, codec, footer_regex, structural_pattern)

    def _build_opening_regex(self, section_start: str, header: str, content_end: str) -> tuple[str, bool]:
        envelope = self._envelope
        opening = SLOT_PATTERN.split(section_start + (envelope.opening if envelope else header))[0]
        # The calls and the end of the content may start with the same tokens.
        if marker := MARKER_PATTERN.search(opening, len(get_common_prefix(opening, content_end))):
            return build_delimiter_regex(opening[: marker.end()]), False
        if any(map(str.isalpha, opening.partition('"')[0])):  # a word outside of JSON
            return build_delimiter_regex(opening + "{" * bool(envelope)), False
        if envelope and len(envelope.paths[Slot.NAME]) == 1 and not SLOT_PATTERN.search(envelope.opening):
            name_member = f'"{envelope.paths[Slot.NAME][0]}":"{SLOT_MARKERS[Slot.NAME]}"'
            regexes = (build_delimiter_regex(opening + "{"), _JSON_STRING_MEMBERS_REGEX)
            return rf"{''.join(regexes)}\s*+{build_pattern_regex(name_member)}", True
        is_object = not isinstance(self._format.arguments, KeyValueArguments)
        return build_pattern_regex(section_start + header + "{" * is_object), True

    def read_call(self, text: str, position: int, tools: ToolSchemas) -> tuple[ToolCall, int]:
        """Return the call at `position` and its end offset, or raise ValueError."""
        if self._envelope:
            return self._read_envelope(text, position, self._envelope)
        header = require_match(self._header, text, position)
        slots = header.groupdict()
        if isinstance(self._format.arguments, KeyValueArguments):
            arguments, end = self._key_values.read_arguments(text, header.end(), slots.get("NAME", ""), tools)
        else:
            arguments, end = self.read_object(text, header.end())
        footer = require_match(self._footer, text, end)
        for slot_name, value in footer.groupdict().items():
            if slots.setdefault(slot_name, value) != value:
                raise ValueError(f"the call at offset {position} has two values for {slot_name}")
        call_id = slots.get("ID")
        if self._format.id_template:
            call_id = self._format.id_template.format(name=slots["NAME"], index=slots.get("INDEX"))
        return build_tool_call(slots["NAME"], arguments, call_id), footer.end()

    def read_object(self, text: str, position: int) -> tuple[dict[str, Any], int]:
        """Return the arguments object at `position` and its end offset, or raise ValueError."""
        if self._format.arguments is Notation.JSON:
            arguments, end = read_marked_json(text, skip_whitespace(text, position), self._codec)
        else:
            arguments, end = LiteralReader(self._codec.unmark_text).read_literal(text, position)
        return _require_object(arguments), end

    def _read_envelope(self, text: str, position: int, envelope: _JsonEnvelope) -> tuple[ToolCall, int]:
        start = require_match(self._envelope_opening, text, position).end()
        value, end = read_marked_json(text, start, self._codec)
        paths = envelope.paths
        name, arguments = _get_member(value, paths[Slot.NAME]), _get_member(value, paths[Slot.ARGUMENTS])
        if arguments is None:  # models confuse the two usual keys, or omit the member if it is empty
            members = _require_object(_get_member(value, paths[Slot.ARGUMENTS][:-1]))
            other_keys = members.keys() - {"type", "id", *(path[-1] for path in paths.values())}
            if len(other_keys) > 1 or other_keys - {"arguments", "parameters"}:
                raise ValueError(f"the call at offset {position} has unknown members")
            arguments = members[other_keys.pop()] if other_keys else {}
        if not name or not isinstance(name, str):
            raise ValueError(f"the call at offset {position} has no name")
        call_id = _get_member(value, paths[Slot.ID]) if Slot.ID in paths else None
        call = build_tool_call(
            name, _require_object(arguments), call_id if isinstance(call_id, str) else None
        )
        return call, require_match(self._envelope_closing, text, end).end()


def build_recipient_pattern(header: str) -> re.Pattern[str] | None:
    """Return a pattern for the name in `header` with the text before it, as in `to=functions.NAME`."""
    prefix = MARKER_PATTERN.split(header.partition(SLOT_MARKERS[Slot.NAME])[0])[-1].strip()
    return re.compile(f"{re.escape(prefix)}({SLOT_REGEXES[Slot.NAME]})") if prefix else None


def _require_object(value: Any) -> dict[str, Any]:
    """Return `value` if it is an object, or the object that it spells if it is a JSON string."""
    if isinstance(value, str):
        source = value.strip()
        value, end = read_json(source, 0)
        value = value if end == len(source) else None
    if not isinstance(value, dict):
        raise ValueError("expected an object")
    return value


def _get_member(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _find_json_envelope(call: str) -> _JsonEnvelope | None:
    """Return the JSON object in the pattern `call` that has the name and the arguments as members."""
    source = call.replace(_ARGUMENTS, f'"{_ARGUMENTS}"')
    start = source.find("{")
    with suppress(ValueError):
        value, end = read_json(source, max(start, 0))
        paths = _find_slot_paths(value, ())
        if Slot.NAME in paths and Slot.ARGUMENTS in paths:
            return _JsonEnvelope(source[:start], source[end:], paths)
    return None


def _find_slot_paths(value: object, path: tuple[str, ...]) -> dict[Slot, tuple[str, ...]]:
    if not isinstance(value, dict):
        return {slot: path for slot, marker in SLOT_MARKERS.items() if value == marker}
    paths: dict[Slot, tuple[str, ...]] = {}
    for key, member in value.items():
        paths |= _find_slot_paths(member, (*path, key))
    return paths
