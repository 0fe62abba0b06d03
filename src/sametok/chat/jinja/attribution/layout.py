"""The span of each message in rendered text, and the spans that a model would have generated."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from sametok.chat.jinja.attribution.delimiters import TurnDelimiters
from sametok.chat.jinja.attribution.generation_prompt import (
    GenerationPrompt,
    find_default_prompt,
    find_generation_prompt,
    find_messages_end,
    find_tool_results_suffix,
    match_prompt_prefix,
)
from sametok.chat.jinja.attribution.segments import Segment, attribute_segments
from sametok.chat.jinja.inputs import SYSTEM_ROLES, TOOL_ROLES, is_assistant_message
from sametok.chat.jinja.render import RenderResult
from sametok.chat.jinja.sandbox.environment import compile_template
from sametok.chat.jinja.sandbox.taint import NO_MESSAGE, TextOrigin
from sametok.core.errors import SametokError, TemplateRenderError


class MessageSpan(NamedTuple):
    """A span of the rendered text that belongs to one message, or to NO_MESSAGE."""

    start: int
    end: int
    message_index: int


class MessageLayout:
    """The attribution of a rendered conversation. Construction raises `SametokError` if it is ambiguous.

    Attributes:
        message_spans: A sorted partition of the text.
        assistant_spans: The spans that the assistant mask covers.
    """

    def __init__(self, rendered: RenderResult, delimiters: TurnDelimiters) -> None:
        self._rendered = rendered
        self._delimiters = delimiters
        self._default_prompt, self._default_header_length = find_default_prompt(delimiters)
        self._text = rendered.text
        self._prompt_cache: dict[Hashable, GenerationPrompt] = {}
        # The extra last entry is the one that the index NO_MESSAGE (-1) selects.
        self._is_assistant = [*map(is_assistant_message, rendered.messages), False]
        self._segments = attribute_segments(rendered, delimiters.terminator_pattern)
        self._tool_results_suffix_spans: list[MessageSpan] = []
        self._merge_final_turn()
        self._detach_trailing_text()
        segments_by_message: dict[int, list[Segment]] = defaultdict(list)
        for segment in self._segments:
            segments_by_message[segment.message_index].append(segment)
        self._validate_message_order()
        self.assistant_spans = [
            span
            for message_index, segments in segments_by_message.items()
            if self._is_assistant[message_index]
            for span in self._find_assistant_spans(message_index, segments)
        ]
        self._validate_content_spans(segments_by_message)
        self.message_spans = self._build_message_spans(segments_by_message)

    def _merge_final_turn(self) -> None:
        """Give a last assistant message that is emitted after the loop its header and its terminator."""
        segments, message_index = self._segments, len(self._rendered.messages) - 1
        positions = [
            position for position, segment in enumerate(segments) if segment.message_index == message_index
        ]
        if not (
            positions
            and self._is_assistant[message_index]
            and 0 < positions[0] <= positions[-1] < len(segments) - 1
        ):
            return
        first, stop = positions[0] - 1, positions[-1] + 2
        header, *body, terminator = turn = segments[first:stop]
        header_text = self._default_prompt.lstrip()[: self._default_header_length]
        if (
            header.message_index == terminator.message_index == NO_MESSAGE
            and terminator.is_terminated
            and not any(segment.is_terminated for segment in (header, *body))
            and header_text
            and self._text[header.start : header.end].lstrip().startswith(header_text)
        ):
            content_spans = [span for segment in turn for span in segment.content_spans]
            segments[first:stop] = [Segment(header.start, terminator.end, message_index, True, content_spans)]

    def _detach_trailing_text(self) -> None:
        """Attribute everything after the last message, such as the generation prompt, to NO_MESSAGE."""
        rendered, segments = self._rendered, self._segments
        if rendered.request.add_generation_prompt:
            messages_end = find_generation_prompt(rendered, self._delimiters).messages_end
        else:
            suffix = find_tool_results_suffix(rendered, segments, self._delimiters)
            messages_end = find_messages_end(segments) + len(suffix)
        message_segments = [
            segment
            for segment in segments
            if segment.message_index != NO_MESSAGE and segment.start <= messages_end
        ]
        if message_segments:
            last_segment = message_segments[-1]
            del segments[segments.index(last_segment) + 1 :]
            last_segment.end = messages_end
            segments.append(Segment(messages_end, len(self._text), NO_MESSAGE))

    @cached_property
    def _directives(self) -> list[tuple[Hashable, Hashable]]:
        """For each message, the directives in the previous message, and the most recent directives.

        A directive is text such as "/no_think" that the template searches for in the messages. It may
        change the generation prompt.
        """
        literals = compile_template(self._rendered.request.template).searched_literals
        directives: list[tuple[Hashable, Hashable]] = [((), ())]
        for message, is_assistant in zip(self._rendered.messages, self._is_assistant, strict=False):
            content = "" if is_assistant or not literals else str(message.get("content"))
            matches = tuple(literal for literal in literals if literal in content)
            directives.append((matches, matches or directives[-1][1]))
        return directives

    def _find_preceding_prompt(self, message_index: int, header_variant: str = "") -> GenerationPrompt:
        """Return the generation prompt that the model would have seen before this assistant message.

        One render serves all messages with the same preceding role, directives and `header_variant`, so
        the number of renders does not grow with the conversation.
        """
        messages = self._rendered.messages
        previous_role = str(messages[message_index - 1].get("role")) if message_index else None
        key = (previous_role, self._directives[message_index], header_variant)
        if key not in self._prompt_cache:
            self._prompt_cache[key] = GenerationPrompt(0, "", self._default_prompt)
            if message_index:
                with suppress(TemplateRenderError):  # the template may reject a generation prompt here
                    request = self._rendered.request.replace_generation_prompt(True)
                    prompted = request.render_messages(messages[:message_index])
                    self._prompt_cache[key] = find_generation_prompt(prompted, self._delimiters)
        return self._prompt_cache[key]

    def _find_assistant_spans(self, message_index: int, segments: list[Segment]) -> list[MessageSpan]:
        """Return the generated spans among the `segments` of an assistant message.

        Text that belongs to the preceding tool result or to the template is reattributed on the way.
        """
        prompt, first = self._find_preceding_prompt(message_index), segments[0]
        suffix = prompt.tool_results_suffix
        if suffix and self._text.startswith(suffix, first.start, first.end):
            suffix_span = MessageSpan(first.start, first.start + len(suffix), message_index - 1)
            self._tool_results_suffix_spans.append(suffix_span)
            first.start = suffix_span.end

        # The template may insert a turn of its own, such as a default system prompt, before the message.
        # The assistant turn starts with the segment that matches the most of the generation prompt.
        first_content_index = next(
            (index for index, segment in enumerate(segments) if segment.content_spans), len(segments) - 1
        )
        header_lengths = [
            self._find_header_end(prompt, segment) - segment.start
            for segment in segments[: first_content_index + 1]
        ]
        header_length = max(header_lengths)
        header_index = header_lengths.index(header_length)
        for segment in segments[:header_index]:
            segment.message_index = NO_MESSAGE
        turn = segments[header_index:]
        first = turn[0]

        start = first.start + header_length
        if header_length < self._default_header_length and not (
            first.content_spans and first.content_spans[0].start <= start
        ):
            # The header differs from the default one, so this turn may have a generation prompt of its own.
            lexeme = self._delimiters.lexeme_pattern.match(self._text, start)
            variant_prompt = self._find_preceding_prompt(message_index, lexeme[0] if lexeme else "")
            start = self._find_header_end(variant_prompt, first)

        while len(turn) > 1 and self._is_inserted_turn(prompt, turn[-2], turn[-1]):
            turn.pop().message_index = NO_MESSAGE
        spans = [MessageSpan(start, first.end, message_index)]
        spans += [MessageSpan(segment.start, segment.end, message_index) for segment in turn[1:]]
        if not self._delimiters.is_whitespace_terminated:  # exclude the template's trailing whitespace
            last = turn[-1]
            content_end = max(spans[-1].start, last.content_spans[-1].end if last.content_spans else 0)
            end = content_end + len(self._text[content_end : last.end].rstrip())
            spans[-1] = spans[-1]._replace(end=end)
        return [span for span in spans if span.start < span.end]

    def _is_inserted_turn(self, prompt: GenerationPrompt, previous: Segment, segment: Segment) -> bool:
        """Return whether `segment` is a turn of another role that the template adds, such as a reminder."""
        if segment.content_spans or not previous.is_terminated:
            return False
        if self._delimiters.terminator_pattern.fullmatch(self._text[segment.start : segment.end].strip()):
            return False
        return self._find_header_end(prompt, segment) - segment.start < max(self._default_header_length, 1)

    def _find_header_end(self, prompt: GenerationPrompt, segment: Segment) -> int:
        """Return the offset up to which `segment` matches `prompt`, ignoring leading whitespace in both."""
        content_start = segment.content_spans[0].start if segment.content_spans else segment.end
        stripped_start = content_start - len(self._text[segment.start : content_start].lstrip())
        header_end = segment.start
        for prompt_text in {prompt.text, prompt.text.lstrip(), self._default_prompt}:
            for start in {segment.start, stripped_start}:
                match_end = match_prompt_prefix(self._delimiters, prompt_text, self._text, start, segment.end)
                if match_end > start:
                    header_end = max(header_end, match_end)
        return header_end

    def _validate_message_order(self) -> None:
        """Require each assistant message to be in order and contiguous, tool and system messages aside."""
        messages = self._rendered.messages
        message_order = [
            segment.message_index
            for segment in self._segments
            if segment.message_index != NO_MESSAGE
            and messages[segment.message_index].get("role") not in (*TOOL_ROLES, *SYSTEM_ROLES)
        ]
        for previous, current in pairwise(message_order):
            if previous > current and (self._is_assistant[previous] or self._is_assistant[current]):
                raise SametokError(f"the template emits message {current} out of order or more than once")

    def _validate_content_spans(self, segments_by_message: dict[int, list[Segment]]) -> None:
        """Require the assistant spans to contain all assistant content, and no content of other roles."""
        mask_starts = {span.message_index: span.start for span in reversed(self.assistant_spans)}
        located_indices = set(segments_by_message)
        for segment in self._segments:
            turn_index = segment.message_index
            for start, end, origin, source_index in segment.content_spans:
                if self._is_assistant[turn_index]:
                    located_indices.add(source_index)
                    if not self._is_assistant[source_index] and end > max(
                        start, mask_starts.get(turn_index, end)
                    ):
                        raise SametokError(
                            f"the template inserts other input into assistant message {turn_index}"
                        )
                elif end > start and (
                    origin is TextOrigin.ASSISTANT
                    or (self._is_assistant[source_index] and source_index not in segments_by_message)
                ):
                    raise SametokError(
                        f"the template emits message {source_index} in the turn of another role"
                    )
        self._validate_missing_messages(located_indices)

    def _validate_missing_messages(self, located_indices: set[int]) -> None:
        """Require each assistant message that was not located to have no effect on the text."""
        messages = self._rendered.messages
        missing_indices = [
            index
            for index in range(len(messages))
            if self._is_assistant[index] and index not in located_indices
        ]
        if missing_indices:
            remaining = [message for index, message in enumerate(messages) if index not in missing_indices]
            if not remaining or self._rendered.request.render_messages(remaining).text != self._text:
                raise SametokError(f"message {missing_indices[0]} cannot be found in the rendered text")

    def _build_message_spans(self, segments_by_message: dict[int, list[Segment]]) -> list[MessageSpan]:
        spans = list(self._tool_results_suffix_spans)
        for segment in self._segments:
            start = segment.start
            if start == 0:
                bos_token = self._delimiters.bos_token
                content_start = segment.content_spans[0].start if segment.content_spans else segment.end
                start = len(bos_token) if self._text.startswith(bos_token, 0, content_start) else 0
                spans.append(MessageSpan(0, start, NO_MESSAGE))
            # A message without a turn of its own keeps its content inside the turn of another message.
            for content in segment.content_spans:
                if (
                    content.message_index not in segments_by_message
                    and content.message_index != NO_MESSAGE
                    and content.start >= start
                ):
                    spans += (
                        MessageSpan(start, content.start, segment.message_index),
                        MessageSpan(content.start, content.end, content.message_index),
                    )
                    start = content.end
            spans.append(MessageSpan(start, segment.end, segment.message_index))
        return sorted(span for span in spans if span.start < span.end)
