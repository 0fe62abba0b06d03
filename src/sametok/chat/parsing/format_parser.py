"""An incremental parser of marked text in a `ResponseFormat`."""

import re

from sametok.chat.parsing.format import Phase
from sametok.chat.parsing.lexemes import remove_trailing_whitespace
from sametok.chat.parsing.patterns import require_match
from sametok.chat.parsing.response import ResponseBuilder, TextField, build_tool_call
from sametok.chat.parsing.schemas import ToolSchemas
from sametok.chat.parsing.syntax import ResponseSyntax, Scanner


class FormatParser:
    """A state machine whose result does not depend on how its input is split.

    Each `_read_*` method consumes text in one phase, and returns False if it needs more text.

    Attributes:
        builder: The output.
        phase: The phase at the start of the text that is not yet consumed.
    """

    def __init__(self, syntax: ResponseSyntax, tools: ToolSchemas) -> None:
        self.builder = ResponseBuilder()
        self.phase = Phase.START
        self._syntax = syntax
        self._tools = tools
        self._text = ""  # not yet consumed
        self._possible_end = ""  # follows `_text`, and may be the start of an end delimiter
        self._is_final = False
        self._has_content = False
        self._call_count = 0  # in the current section
        self._section_offset = (
            0  # of the section in `_text`; the text before it is content if no call is valid
        )
        self._opening_end = 0

    def feed_text(self, text: str, is_final: bool = False) -> None:
        """Parse `text`. Text after the end of the reply is ignored."""
        if self._is_final:
            return
        syntax, text = self._syntax, self._possible_end + text
        if end := syntax.end.pattern.search(text):
            text, is_final, self.builder.is_ended = text[: end.start()], True, True
        elif syntax.has_text_end and not is_final:
            offset = syntax.end.find_undecided_offset(text)
            text, self._possible_end = text[:offset], text[offset:]
        self._text += text
        self._is_final = is_final
        if self.phase is Phase.TOOL_CALLS and not is_final:
            closing_marker = syntax.calls and syntax.calls.closing_marker
            if not closing_marker or closing_marker not in text:
                return
        while _READERS[self.phase](self):
            pass

    def find_phase(self, prefix: str) -> Phase:
        """Return the phase at the end of `prefix`, which is the start of a reply."""
        if not prefix.strip():
            return Phase.START
        self.feed_text(prefix)
        # A delimiter at the end of the text is not yet consumed, because whitespace may follow it.
        syntax, text = self._syntax, self._text
        if self.phase is Phase.START and (match := syntax.reasoning_start.pattern.match(text)):
            return Phase.AFTER_REASONING if match["empty"] else Phase.REASONING
        if self.phase is Phase.REASONING and syntax.reasoning_end.pattern.search(text):
            return Phase.AFTER_REASONING
        if self.phase in (Phase.START, Phase.AFTER_REASONING) and text.strip():
            return Phase.CONTENT
        return self.phase

    def _read_start(self) -> bool:
        scanner = self._syntax.reasoning_start
        if not self._is_final and scanner.is_undecided(self._text):
            return False
        self.phase = Phase.AFTER_REASONING
        if match := scanner.pattern.match(self._text):
            self._text = self._text[match.end() :]
            if not match["empty"]:
                self.phase = Phase.REASONING
        return True

    def _read_reasoning(self) -> bool:
        syntax = self._syntax
        match = self._find_delimiter(syntax.reasoning_end, "reasoning_content")
        if match is None and not self._is_final:
            return False
        text = self._text[: match.start()] if match else self._text
        self._add_text("reasoning_content", remove_trailing_whitespace(text, syntax.reasoning_whitespace))
        if match is None:
            self.builder.is_malformed = True
            return False
        self._text, self.phase = self._text[match.end() :], Phase.AFTER_REASONING
        return True

    def _read_content_start(self) -> bool:
        if self._syntax.header_end:
            return self._read_header()
        scanner = self._syntax.content_start
        if not self._is_final and scanner.is_undecided(self._text):
            return False
        self.phase = Phase.CONTENT
        if match := scanner.pattern.match(self._text):
            if match.lastgroup != "calls":
                self._text = self._text[match.end() :]
            elif self._is_call_opening(match):
                self._start_calls(0, match)
        return True

    def _read_header(self) -> bool:
        """Read a header whose fields the model may order differently from the template."""
        syntax = self._syntax
        header, header_end, body = self._text.partition(syntax.header_end)
        if not header_end and not self._is_final:
            return False
        self.phase = Phase.CONTENT
        if not header_end:
            return True
        if syntax.calls and syntax.recipient and (recipient := syntax.recipient.search(header)):
            if not self._is_final:
                self.phase = Phase.AFTER_REASONING
                return False
            try:
                arguments, end = syntax.calls.read_object(body, 0)
            except ValueError:
                return True
            self.builder.add_tool_call(build_tool_call(recipient[1], arguments))
            self._text, self._call_count = body[end:], 1
        elif header.strip() == syntax.reasoning_header.partition(header_end)[0].strip():
            self._text, self.phase = body, Phase.REASONING
        elif header.startswith(syntax.content_header.partition(header_end)[0]) or len(header.split()) == 1:
            self._text = body
        return True

    def _read_content(self) -> bool:
        syntax = self._syntax
        match = self._find_delimiter(syntax.content_end, "content")
        if match is None:
            if self._is_final:
                self._add_last_content(self._text, syntax.content_whitespace, self._call_count > 0)
            return False
        text = self._text[: match.start()]
        if match.lastgroup != "calls":
            self._add_last_content(text, syntax.content_whitespace, self._call_count > 0)
            self._text, self.phase = self._text[match.end() :], Phase.AFTER_REASONING
        elif self._is_call_opening(match):
            self._add_text("content", text := text.rstrip())
            self._start_calls(len(text), match)
        else:
            self._consume_text("content", match.end())
        return True

    def _is_call_opening(self, match: re.Match[str]) -> bool:
        calls = self._syntax.calls
        return not (calls and calls.requires_known_name) or match["NAME"] in self._tools.parameters

    def _start_calls(self, offset: int, opening: re.Match[str]) -> None:
        self._text, self.phase, self._call_count = self._text[offset:], Phase.TOOL_CALLS, 0
        self._section_offset, self._opening_end = opening.start("calls") - offset, opening.end() - offset

    def _read_call(self) -> bool:
        calls, text = self._syntax.calls, self._text
        if calls is None or not (self._is_final or calls.closing_marker):
            return False
        try:
            if self._call_count:
                separator = calls.separator.match(text)
                position = separator.end() if separator else 0
            else:
                position = require_match(calls.section_start, text, self._section_offset).end()
            call, end = calls.read_call(text, position, self._tools)
        except ValueError:
            if self._is_final:
                self._end_calls(calls.section_end, calls.separator)
            return self._is_final
        if not self._call_count:
            gap = text[: self._section_offset]
            self._add_last_content(gap[: len(gap) - len(gap.lstrip())], self._syntax.call_whitespace, True)
        self.builder.add_tool_call(call)
        self._text = text[end:]
        self._call_count += 1
        return bool(self._text)

    def _end_calls(self, section_end: re.Pattern[str], separator: re.Pattern[str]) -> None:
        """Continue with content, because no valid call follows."""
        self.phase = Phase.CONTENT
        if not self._call_count:
            self.builder.is_malformed = True
            self._consume_text("content", self._opening_end)
        elif not self._text.strip():
            self._text = ""
        elif (match := section_end.match(self._text)) and match[0].strip():
            self._text, self.phase = self._text[match.end() :], Phase.AFTER_REASONING
        elif match is None or ((match := separator.match(self._text)) and match[0].strip()):
            self.builder.is_malformed = True

    def _find_delimiter(self, scanner: Scanner, field: TextField) -> re.Match[str] | None:
        """Return the next delimiter, or emit the text that cannot be a part of one and return None."""
        match = scanner.pattern.search(self._text)
        if self._is_final:
            return match
        offset = scanner.find_undecided_offset(self._text)
        if match and match.start() < offset:
            return match
        self._consume_text(field, len(self._text[:offset].rstrip()))
        return None

    def _consume_text(self, field: TextField, length: int) -> None:
        self._add_text(field, self._text[:length])
        self._text = self._text[length:]

    def _add_last_content(self, text: str, whitespace: str, is_next_to_call: bool) -> None:
        """Add `text`, without the `whitespace` that the template renders after content."""
        is_padding = is_next_to_call and not text.strip() and (self._call_count or not self._has_content)
        if not is_padding:
            self._add_text("content", remove_trailing_whitespace(text, whitespace))

    def _add_text(self, field: TextField, text: str) -> None:
        if not text:
            return
        if field == "content":
            self._has_content = True
            if not text.isascii() and self._syntax.structural_pattern.search(text):
                self.builder.is_malformed = True
        self.builder.add_text(field, self._syntax.codec.unmark_text(text))


_READERS = {
    Phase.START: FormatParser._read_start,
    Phase.REASONING: FormatParser._read_reasoning,
    Phase.AFTER_REASONING: FormatParser._read_content_start,
    Phase.CONTENT: FormatParser._read_content,
    Phase.TOOL_CALLS: FormatParser._read_call,
}
