"""Splitting of rendered text at turn boundaries into segments, each attributed to one message."""

import re
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

from sametok.chat.jinja.attribution.message_index import attribute_runs
from sametok.chat.jinja.inputs import SYSTEM_ROLES, is_assistant_message
from sametok.chat.jinja.render import RenderResult
from sametok.chat.jinja.sandbox.taint import NO_MESSAGE, TextOrigin


class ContentSpan(NamedTuple):
    """A span whose origin is not the template. `message_index` is the message that the text comes from."""

    start: int
    end: int
    origin: TextOrigin
    message_index: int


@dataclass(slots=True)
class Segment:
    """A span that belongs to one message, or to NO_MESSAGE, and has no terminator before its end."""

    start: int
    end: int
    message_index: int
    is_terminated: bool = False
    content_spans: list[ContentSpan] = field(default_factory=list)
    role_message_index: int = NO_MESSAGE  # the last message whose role the segment contains


def split_segments(
    rendered: RenderResult, terminator_pattern: re.Pattern[str] | None = None
) -> list[Segment]:
    """Split `rendered` where the template moves to another message, and after each terminator it emits."""
    # A stack with the first offset on top. The bottom entry is a sentinel that is never reached.
    terminator_ends = [len(rendered.text) + 1]
    if terminator_pattern:
        terminator_ends += reversed(
            [
                match.end()
                for span in rendered.get_spans(TextOrigin.TEMPLATE)
                for match in terminator_pattern.finditer(rendered.text, *span)
            ]
        )
    segment = Segment(0, 0, NO_MESSAGE)
    segments = [segment]
    runs = zip(rendered.runs, rendered.run_ends, attribute_runs(rendered), strict=True)
    for (length, origin, source_index, _), end, message_index in runs:
        if not length and origin is TextOrigin.TEMPLATE:
            continue
        if message_index != segment.message_index:
            segment = Segment(end - length, end, message_index)
            segments.append(segment)
        if origin is not TextOrigin.TEMPLATE:
            segment.content_spans.append(ContentSpan(end - length, end, origin, source_index))
        elif source_index != NO_MESSAGE:
            segment.role_message_index = source_index
        while terminator_ends[-1] <= end:
            segment.end, segment.is_terminated = terminator_ends.pop(), True
            segment = Segment(segment.end, end, message_index)
            segments.append(segment)
        segment.end = end
    return _attach_trailing_whitespace(rendered.text, segments)


def _attach_trailing_whitespace(text: str, segments: list[Segment]) -> list[Segment]:
    """Move the whitespace after a terminator into the terminated segment, and drop empty segments."""
    result: list[Segment] = []
    for segment in segments:
        if result and result[-1].is_terminated and result[-1].message_index == segment.message_index:
            content_start = segment.content_spans[0].start if segment.content_spans else segment.end
            segment.start = result[-1].end = content_start - len(text[segment.start : content_start].lstrip())
        if segment.start < segment.end or segment.content_spans:
            result.append(segment)
    return result


def attribute_segments(rendered: RenderResult, terminator_pattern: re.Pattern[str]) -> list[Segment]:
    """Return the segments of `rendered`, with each header and terminator attributed to its own message.

    A template may emit either one in the loop iteration of a neighbouring message, or outside the loop.
    """
    segments = split_segments(rendered, terminator_pattern)
    for segment in segments:
        if segment.message_index == NO_MESSAGE:  # such as a system message that is emitted before the loop
            segment.message_index = _find_first_content_message(segment)
    has_own_content = [
        segment.message_index != NO_MESSAGE
        and any(span.message_index == segment.message_index for span in segment.content_spans)
        for segment in segments
    ]
    messages_with_content = {segment.message_index for segment in compress(segments, has_own_content)}
    sentinel = Segment(0, 0, NO_MESSAGE, is_terminated=True)
    padded_segments = [sentinel, *segments, sentinel]
    for index, segment in enumerate(segments):
        if has_own_content[index]:
            continue
        previous, following = padded_segments[index], padded_segments[index + 2]
        if not previous.is_terminated and terminator_pattern.fullmatch(
            rendered.text[segment.start : segment.end].strip()
        ):
            segment.message_index = previous.message_index  # a terminator, emitted with the next message
        elif segment.message_index == NO_MESSAGE:
            segment.message_index = _find_enclosing_message(rendered, previous, segment, following)
        elif not segment.is_terminated:
            if (
                previous.is_terminated
                and previous.message_index == segment.message_index != following.message_index
                and not segment.content_spans
            ):
                segment.message_index = following.message_index  # the next header, emitted in advance
        elif segment.message_index in messages_with_content and _is_separate_turn(
            rendered, previous, segment
        ):
            segment.message_index = _find_first_content_message(segment)  # a given or default system prompt
    return segments


def _find_first_content_message(segment: Segment) -> int:
    return next(
        (span.message_index for span in segment.content_spans if span.message_index != NO_MESSAGE), NO_MESSAGE
    )


def _find_enclosing_message(
    rendered: RenderResult, previous: Segment, segment: Segment, following: Segment
) -> int:
    """Return the message whose turn includes `segment`, which was emitted outside any message's iteration."""
    if not previous.is_terminated and previous.message_index != NO_MESSAGE:
        if previous.message_index == following.message_index or (
            segment.is_terminated and not is_assistant_message(rendered.messages[previous.message_index])
        ):
            return previous.message_index
    elif not segment.is_terminated and following.content_spans and following.message_index != NO_MESSAGE:
        following_header = rendered.text[following.start : following.content_spans[0].start].strip()
        is_system = rendered.messages[following.message_index].get("role") in SYSTEM_ROLES
        if segment.role_message_index == following.message_index or (is_system and not following_header):
            return following.message_index
    return NO_MESSAGE


def _is_separate_turn(rendered: RenderResult, previous: Segment, segment: Segment) -> bool:
    """Return whether the terminated `segment` is a complete turn, outside an assistant message."""
    starts_turn = previous.is_terminated or previous.message_index != segment.message_index
    return starts_turn and not is_assistant_message(rendered.messages[segment.message_index])
