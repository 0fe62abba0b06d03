"""An incremental parser of marked text under a `ResponseTemplate`."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import regex

from sametok.chat.jinja.inputs import REASONING_FIELDS
from sametok.chat.parsing.marked_text import MARKER_PATTERN
from sametok.chat.parsing.response import ResponseBuilder, TextField, ToolCall, build_tool_call
from sametok.chat.parsing.response_template.contents import parse_region
from sametok.chat.parsing.response_template.definition import PATTERN_TIMEOUT_SECONDS, ResponseTemplate
from sametok.chat.parsing.response_template.guarded_text import remove_guards
from sametok.chat.parsing.schemas import ToolSchemas
from sametok.chat.parsing.values import LiteralReader

_TEXT_FIELDS: dict[str, TextField] = {"content": "content"}
_TEXT_FIELDS.update(dict.fromkeys(REASONING_FIELDS, "reasoning_content"))
_MESSAGE_FIELDS = {"role", "tool_calls", *_TEXT_FIELDS}


class RegionParser:
    """Splits a reply into regions, each of which has the value of one field.

    Unlike in transformers, the regions of a text field are concatenated, and a region that cannot be parsed
    becomes content, so that no text is lost.

    Attributes:
        builder: The output.
    """

    def __init__(self, template: ResponseTemplate, tools: ToolSchemas) -> None:
        self.builder = ResponseBuilder()
        self.builder.extra_fields = {
            name: deepcopy(value) for name, value in template.defaults.items() if name not in _MESSAGE_FIELDS
        }
        self._template, self._tools = template, tools
        self._marked_text = ""  # not yet guarded
        self._text = ""  # all guarded text, because a pattern may look behind
        self._position = 0  # of the text that is not yet consumed
        self._field = template.default_field
        self._opening: regex.Match[str] | None = None
        self._region_start = 0
        self._has_region_text = False
        self._seen_names = set(template.defaults)
        self._is_final = False

    def feed_text(self, text: str, is_final: bool = False) -> None:
        """Parse `text`. Text after the end of the reply is ignored."""
        if self._is_final:
            return
        template, text, stop_text = self._template, self._marked_text + text, ""
        markers = MARKER_PATTERN.finditer(text)
        if stop := next((marker for marker in markers if marker[0] in template.stop_markers), None):
            text, stop_text = text[: stop.start()], template.guard.guard_text(stop[0])
            is_final = self.builder.is_ended = True
        offset = len(text) if is_final else template.guard.find_undecided_offset(text)
        self._text += template.guard.guard_text(text[:offset]) + stop_text
        self._marked_text, self._is_final = text[offset:], is_final
        try:
            while self._read_region():
                pass
            if is_final:
                self._finish_reply(len(self._text) - len(stop_text))
        except (TimeoutError, KeyError, TypeError, AttributeError, regex.error) as error:
            problem = f"fails in the field {self._field.name!r} with {type(error).__name__}: {error}"
            raise template.build_error(problem) from None

    def _read_region(self) -> bool:
        """Consume the text up to the next delimiter, and return False if there is none yet."""
        field, is_default = self._field, self._field is self._template.default_field
        anchors = [(other, other.opening) for other in self._template.fields if is_default]
        matches, undecided_offset = [], len(self._text)
        for next_field, anchor in [*anchors, (self._template.default_field, field.closing)]:
            if anchor is None:
                continue
            match = anchor.pattern.search(self._text, self._position, timeout=PATTERN_TIMEOUT_SECONDS)
            # An empty match at the start of an empty region would match again and again.
            if match and match.end() > self._region_start:
                matches.append((match, next_field))
            if not self._is_final and (
                partial_match := anchor.partial_pattern.search(
                    self._text, self._position, partial=True, timeout=PATTERN_TIMEOUT_SECONDS
                )
            ):
                undecided_offset = min(undecided_offset, partial_match.start())
        first = min(matches, key=lambda item: (item[0].start(), -item[0].end()), default=None)
        if first is None or (not self._is_final and first[0].start() >= undecided_offset):
            if not self._is_final:
                self._stream_text(undecided_offset)
            return False
        match, next_field = first
        is_closing = next_field is self._template.default_field
        self._close_region(match.start(), match if is_closing else None)
        self._field, self._opening = next_field, None if is_closing else match
        self._position = self._region_start = match.end()
        return True

    def _finish_reply(self, end: int) -> None:
        field = self._field
        if field.opening and field.closing and self._get_text_field() == "reasoning_content":
            self.builder.is_malformed = True
        self._close_region(max(end, self._position), None)
        if not self._template.required_names <= self._seen_names:
            self.builder.is_malformed = True

    def _get_text_field(self) -> TextField | None:
        """Return the field of the deltas of the current region, or None if it is parsed as a whole."""
        definition = self._field.definition
        is_text = definition.content == "text" and definition.transform is None
        return _TEXT_FIELDS.get(self._field.name) if is_text else None

    def _stream_text(self, end: int) -> None:
        if (text_field := self._get_text_field()) is None:
            return
        field, text = self._field, self._text[self._position : end]
        is_stripped = field.definition.content_args.get("strip", True)
        text = text.rstrip() if is_stripped else text
        self._position += len(text)
        if text and not self._has_region_text:
            separator = field.definition.join if field.name in self._seen_names else None
            text = (separator or "") + (text.lstrip() if is_stripped else text)
            self._has_region_text = True
            self._seen_names.add(field.name)
        self.builder.add_text(text_field, remove_guards(text))

    def _close_region(self, end: int, closing: regex.Match[str] | None) -> None:
        field, text = self._field, self._text[self._position : end]
        if self._get_text_field():
            self._stream_text(end)
        elif field.opening or text.strip():
            delimiters = [match for match in (self._opening, closing) if match]
            captures = {
                name: value
                for match in delimiters
                for name, value in match.groupdict().items()
                if value is not None
            }
            try:
                self._add_value(remove_guards(parse_region(text, field.definition, captures)))
                self._seen_names.add(field.name)
            except (ValueError, RecursionError):
                self.builder.is_malformed = True
                source = (self._opening[0] if self._opening else "") + text + (closing[0] if closing else "")
                self.builder.add_text("content", remove_guards(source))
        self._has_region_text = False

    def _add_value(self, value: Any) -> None:
        name, definition, extra_fields = self._field.name, self._field.definition, self.builder.extra_fields
        if name == "tool_calls":
            for call in [
                self._convert_call(item) for item in (value if isinstance(value, list) else [value])
            ]:
                self.builder.add_tool_call(call)
        elif name in _TEXT_FIELDS and isinstance(value, str):
            self.builder.add_text(_TEXT_FIELDS[name], value)
        elif definition.join is not None:
            extra_fields[name] = (
                extra_fields[name] + definition.join + value if name in extra_fields else value
            )
        elif definition.repeats:
            extra_fields.setdefault(name, []).append(value)
        else:
            extra_fields[name] = value

    def _convert_call(self, call: Any) -> ToolCall:
        """Return `call` with its arguments typed by the tool's schema, or raise ValueError."""
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(name := function.get("name"), str):
            raise ValueError("the call has no name")
        if not isinstance(arguments := function.get("arguments", {}), dict):
            raise ValueError("the arguments are not an object")
        definition = self._field.definition
        if "value_parser_by" not in definition.content_args:  # otherwise the reply declares each type
            is_typed = definition.content in ("json", "python-call-list")
            for key, value in arguments.items():
                types = self._tools.get_argument_types(name, key)
                if isinstance(value, str) and types and not (is_typed and "string" in types):
                    with suppress(ValueError):
                        arguments[key] = LiteralReader().parse_typed_value(value, types)
        return build_tool_call(name, arguments, call.get("id"))
