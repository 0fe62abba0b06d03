"""The compiled form of a `ResponseFormat`."""

import re

import regex

from sametok.chat.parsing.calls import CallReader, build_recipient_pattern
from sametok.chat.parsing.format import Delimiters, ResponseFormat, Slot
from sametok.chat.parsing.lexemes import (
    build_delimiter_regex,
    build_whitespace_regex,
    get_leading_whitespace,
)
from sametok.chat.parsing.marked_text import MARKER_PATTERN, MARKER_RANGE, SLOT_MARKERS, MarkedTextCodec

_NO_MATCH = "(?!)"


class Scanner:
    """A regex that can also find a match that is still incomplete."""

    def __init__(self, *alternatives: str) -> None:
        source = "|".join(filter(None, alternatives)) or _NO_MATCH
        self.pattern = re.compile(source)
        # No text contains a slot marker, so this pattern has only partial matches.
        self._partial_pattern = regex.compile(f"(?:{source}){SLOT_MARKERS[Slot.VALUE]}")

    def is_undecided(self, text: str) -> bool:
        """Return whether more text can change the result of a match at the start of `text`."""
        return not text or self._partial_pattern.match(text, partial=True) is not None

    def find_undecided_offset(self, text: str) -> int:
        """Return the first offset at which more text can change the result of a match."""
        match = self._partial_pattern.search(text, partial=True)
        return match.start() if match else len(text)


class ResponseSyntax:
    """The regexes and the delimiters in marked text that `FormatParser` needs.

    Attributes:
        end: Finds the end of the reply.
        reasoning_start: Matches the start of the reasoning, or in group "empty" an end without a start.
        reasoning_end: Finds the end of the reasoning.
        content_start: Matches the start of the content, or in group "calls" that of unmarked calls.
        content_end: Finds the end of the content, or in group "calls" the start of the calls.
        structural_pattern: Finds the control tokens of the format, which are misplaced in a text.
        prompt_suffix: Finds the delimiters at the end of a generation prompt.
        header_end: If the reasoning, the content and the calls all have a header that ends in the same
            control token, that token. Otherwise "".
        recipient: Finds the function name in such a header.
    """

    def __init__(self, response_format: ResponseFormat, codec: MarkedTextCodec) -> None:
        self.format, self.codec = response_format, codec
        join, call_format = codec.join_parts, response_format.tool_calls
        reasoning, content = response_format.reasoning or Delimiters(), response_format.content
        call_content = (call_format and call_format.content) or Delimiters()
        self.reasoning_header, self.content_header = join(reasoning.start), join(content.start)
        reasoning_end, content_end = join(reasoning.end), join(content.end)
        self.calls = CallReader(call_format, codec, content_end) if call_format else None
        call = join(call_format.section_start + call_format.call) if call_format else ""

        ends = {join(response_format.end), join(call_format.end if call_format else ())}
        ends.update(codec.markers[token_id] for token_id in response_format.end_ids)
        self.end = Scanner(*map(re.escape, sorted(ends)))
        self.has_text_end = any(len(end) > 1 for end in ends)

        self.reasoning_whitespace = get_leading_whitespace(reasoning_end)
        self.content_whitespace = get_leading_whitespace(content_end)
        self.call_whitespace = get_leading_whitespace(join(call_content.end) + call)
        start_regex, end_regex = (
            _build_opening_regex(self.reasoning_header),
            _build_opening_regex(reasoning_end),
        )
        self.reasoning_start = Scanner(
            start_regex and rf"\s*+{start_regex}", end_regex and rf"\s*+(?P<empty>{end_regex})"
        )
        self.reasoning_end = Scanner(end_regex)
        self._compile_content(content_end, call_content)

        header = call.partition(SLOT_MARKERS[Slot.ARGUMENTS])[0]
        last_characters = {
            text.rstrip()[-1:] for text in (self.reasoning_header, self.content_header, header)
        }
        self.recipient = build_recipient_pattern(header)
        has_headers = self.recipient and len(last_characters) == 1 and MARKER_PATTERN.match(header[-1:])
        self.header_end = header[-1] if has_headers else ""
        if self.header_end:  # any part of the reply can be followed by another header
            self.content_end = self.reasoning_end

        delimiters = self.reasoning_header + reasoning_end + self.content_header + content_end + call
        delimiters += join(call_format.section_end) if call_format else ""
        self.structural_pattern = re.compile("|".join(set(MARKER_PATTERN.findall(delimiters))) or _NO_MATCH)
        suffixes = map(build_delimiter_regex, (self.reasoning_header, reasoning_end, self.content_header))
        self.prompt_suffix = re.compile(rf"(?:(?:{'|'.join(filter(None, suffixes)) or _NO_MATCH})\s*+)+\Z")

    def _compile_content(self, content_end: str, call_content: Delimiters) -> None:
        join, calls, call_format = self.codec.join_parts, self.calls, self.format.tool_calls
        call_separator = join(call_content.end)
        ends = [_build_opening_regex(content_end)]
        unmarked_start = ""
        if calls and call_format:
            if MARKER_PATTERN.search(call_separator):
                ends.append(_build_opening_regex(call_separator))
            separator_regex = build_delimiter_regex(call_separator)
            opening = f"(?P<calls>{calls.opening_regex})"
            if calls.is_unmarked:
                # Models announce such calls with a control token that the template does not render.
                unmarked_start = rf"\s*+(?:[{MARKER_RANGE}]\s*+)?{opening}"
                if call_format.content:
                    ends.insert(0, rf"{separator_regex}\s*+{opening}" if separator_regex else opening)
            else:
                ends.insert(0, rf"(?:{separator_regex}\s*+)?{opening}" if separator_regex else opening)
        self.content_end = Scanner(*ends)
        starts = sorted({self.content_header, join(call_content.start)}, key=len, reverse=True)
        self.content_start = Scanner(
            unmarked_start,
            *(rf"\s*+{_build_opening_regex(start)}" for start in starts if start.strip()),
            build_whitespace_regex(self.content_header),
        )


def _build_opening_regex(delimiter: str) -> str:
    """Return a regex for `delimiter` and the whitespace that it ends with, or "" if it is only whitespace."""
    return build_delimiter_regex(delimiter) + build_whitespace_regex(delimiter) if delimiter.strip() else ""
