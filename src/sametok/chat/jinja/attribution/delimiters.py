"""Inference of how a template delimits turns, by rendering probe conversations with it.

A *tag* is a control token or text that looks like one. A *header* is the template text that starts a turn,
and a *terminator* is the tag that ends one.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from sametok.chat.jinja.attribution.segments import Segment, split_segments
from sametok.chat.jinja.control_tokens import find_control_tokens
from sametok.chat.jinja.probes import (
    PROBE_TOOLS,
    USER_CONTENT,
    ProbeStyle,
    build_tool_call,
    find_probe_style,
    try_render_probe,
)
from sametok.chat.jinja.render import RenderRequest, RenderResult
from sametok.chat.token_pattern import compile_token_pattern
from sametok.core.errors import SametokError, TokenizerFileError
from sametok.core.spec import Spec

# Text that looks like a control token, so that the inferred turns do not depend on the tokenizer's tokens.
_TAG_REGEX = r"<[^<>\s]{1,40}>|\[[^\[\]\s]{1,40}\]"
_REASONING_OR_TOOL_CALL_PATTERN = re.compile(r"think|thought|reason|tool.?(call|sep)|python", re.IGNORECASE)


@dataclass(frozen=True)
class _TurnText:
    """The template text around the content of one message."""

    prefix: str  # from the start of the message's segment to the content
    suffix: str  # from the content to the end of that segment
    following: str  # from the end of that segment to the content of the next message


class TurnDelimiters:
    """The delimiters of one template with one set of variables. Each property is inferred on first use.

    Attributes:
        lexeme_pattern: Matches one tag, one word or any other single character.
    """

    def __init__(self, request: RenderRequest) -> None:
        self._request = request.replace_generation_prompt(False)
        self._spec = spec = request.spec
        self._stop_tokens = {token.content for token in spec.added_tokens if token.id in spec.stop_ids}
        if eos_token := spec.special_tokens.get("eos_token"):
            self._stop_tokens.add(eos_token)
        token_pattern = request.control_token_pattern
        tag_regex = f"{token_pattern.pattern}|{_TAG_REGEX}" if token_pattern else _TAG_REGEX
        self._tag_pattern = re.compile(tag_regex)
        self.lexeme_pattern = re.compile(rf"{tag_regex}|\w+|.", re.DOTALL)

    @cached_property
    def _probe_style(self) -> ProbeStyle:
        return find_probe_style(self._request)

    def render_probe(self, *roles: str, add_generation_prompt: bool = False) -> RenderResult:
        """Render a probe conversation that ends with messages of `roles`."""
        style = self._probe_style
        request = replace(self._request, tools=style.tools, add_generation_prompt=add_generation_prompt)
        return request.render_messages(style.build_messages(*roles))

    @cached_property
    def _turns(self) -> list[_TurnText]:
        """The turns of a probe: user, assistant, user, assistant."""
        return _extract_last_turns(self.render_probe("user", "assistant", "user", "assistant"), 4)

    @cached_property
    def _tool_call_text(self) -> str:
        """The text of an assistant turn with reasoning and a tool call; empty if the template rejects it."""
        style = self._probe_style
        user_messages = style.build_messages("user")
        for tools, content, arguments in product((style.tools, PROBE_TOOLS), ("", None), ({"x": "x"}, "{}")):
            message = {
                "role": "assistant",
                "content": content,
                "reasoning_content": "x",
                "tool_calls": [build_tool_call(arguments)],
            }
            text = try_render_probe(self._request, [*user_messages, message], tools)
            if isinstance(text, str):
                return text.rpartition(USER_CONTENT)[2].removesuffix(self.unconditional_generation_prompt)
        return ""

    @cached_property
    def _header_tags(self) -> list[str]:
        """The tags in the headers of an assistant turn and of a later user turn."""
        return self._tag_pattern.findall(self._turns[1].prefix + self._turns[2].prefix)

    @cached_property
    def bos_token(self) -> str:
        """The BOS token, which belongs to no message. Empty if headers contain it too."""
        token = self._spec.special_tokens.get("bos_token", "")
        return "" if token in self._header_tags else token

    @cached_property
    def is_whitespace_terminated(self) -> bool:
        """Whether only whitespace ends an assistant turn, so that the model has to generate it."""
        return not self.assistant_terminators and not self._turns[1].suffix.strip()

    @cached_property
    def _turn_start_tags(self) -> list[str]:
        """The tags that start a user or assistant turn. A template may emit them with the previous turn."""
        prompted_text = self.render_probe("user", add_generation_prompt=True).text
        unprompted_text = self.render_probe("user").text
        generation_prompt = ""
        if prompted_text.startswith(unprompted_text):
            generation_prompt = prompted_text.removeprefix(unprompted_text)
        user_tags = self._tag_pattern.findall(unprompted_text.partition(USER_CONTENT)[0])[-1:]
        assistant_tags = self._tag_pattern.findall(generation_prompt)[:1]
        return [tag for tag in user_tags + assistant_tags if tag not in self._stop_tokens]

    def _find_terminator(self, suffix: str) -> str | None:
        """Return the last stop token in a turn's `suffix`, or else its last tag that starts no turn."""
        tags = self._tag_pattern.findall(suffix)
        start_tags = [
            self.bos_token,
            *self._header_tags,
            *self._tag_pattern.findall(self._turns[0].prefix)[:1],
        ]
        candidates = [tag for tag in tags if tag in self._stop_tokens]
        if not candidates:
            candidates = [tag for tag in tags if tag not in start_tags]
        while len(candidates) > 1 and candidates[-1] in self._turn_start_tags:
            candidates.pop()
        return candidates[-1] if candidates else None

    def _find_deferred_terminator(self, turn: _TurnText) -> str | None:
        """Return a terminator of `turn` that is emitted only with the next message or after the last one."""
        first_header_tags = self._tag_pattern.findall(self._turns[0].prefix)
        match = self._tag_pattern.match(turn.following.lstrip())
        if not match or match[0] in self.unconditional_generation_prompt:
            return None
        tag = match[0]
        if turn is self._turns[-1]:
            return tag if tag in self._stop_tokens else None
        if tag in self._stop_tokens and len(self._tag_pattern.findall(turn.following)) > 1:
            return tag
        return tag if tag not in first_header_tags else None

    @cached_property
    def assistant_terminators(self) -> tuple[str, ...]:
        """The distinct terminators of an earlier assistant turn and of the final one, if they have any."""
        terminators = (
            self._find_terminator(turn.suffix) or self._find_deferred_terminator(turn)
            for turn in self._turns[1::2]
        )
        return tuple(dict.fromkeys(filter(None, terminators)))

    @cached_property
    def terminator_pattern(self) -> re.Pattern[str]:
        """Matches the terminator of an assistant, user or system turn."""
        terminators = [*self.assistant_terminators, self._find_terminator(self._turns[2].suffix)]
        pattern = compile_token_pattern(filter(None, terminators))
        try:
            system_suffix = _extract_last_turns(self.render_probe("system", "user"), 2)[0].suffix.lstrip()
        except SametokError:  # the template accepts no system message
            return pattern
        first_tag = self._tag_pattern.match(system_suffix)
        if not first_tag or pattern.match(system_suffix, first_tag.end()):
            return pattern
        return compile_token_pattern(filter(None, [*terminators, self._find_terminator(first_tag[0])]))

    @cached_property
    def unconditional_generation_prompt(self) -> str:
        """The generation prompt if the template emits it regardless of `add_generation_prompt`, else ""."""
        prompted = self.render_probe("user", add_generation_prompt=True)
        unprompted = self.render_probe("user")
        return _extract_last_turns(unprompted, 1)[0].following if prompted.text == unprompted.text else ""

    @cached_property
    def turn_end_tags(self) -> list[str]:
        """The tags, in order, with which a model ends an assistant turn that has no tool call."""
        suffix = self._turns[-1].suffix
        tags = self._tag_pattern.findall(suffix)
        terminator = self._find_terminator(suffix)
        return tags[: tags.index(terminator) + 1] if terminator else list(self.assistant_terminators[-1:])

    @cached_property
    def assistant_content_tokens(self) -> frozenset[str]:
        """The control tokens that assistant content may contain.

        These are the delimiters of reasoning and of tool calls, except any that ends a turn.
        """
        named_tokens = {
            token.content
            for token in self._spec.added_tokens
            if _REASONING_OR_TOOL_CALL_PATTERN.search(token.content)
        }
        try:
            plain_text = self.render_probe("user", "assistant", "user").text.partition(USER_CONTENT)[2]
            tool_call_tags = self._tag_pattern.findall(self._tool_call_text)
            terminators = set(self.assistant_terminators)
        except SametokError:  # the template cannot be probed, so only the token names are evidence
            return frozenset(named_tokens - self._stop_tokens)
        if terminators:  # the last tag after a tool call ends that turn, unless it has a tool call's name
            terminators |= set(tool_call_tags[-1:]) - named_tokens
        inferred_tokens = set(tool_call_tags).difference(self._tag_pattern.findall(plain_text))
        return frozenset((named_tokens | inferred_tokens) - terminators - self._stop_tokens)


def _extract_last_turns(rendered: RenderResult, turn_count: int) -> list[_TurnText]:
    """Return the template text around each of the last `turn_count` messages of `rendered`."""
    text, segments = rendered.text, split_segments(rendered)
    contents: list[tuple[Segment, int, int]] = []
    for message_index in range(len(rendered.messages))[-turn_count:]:
        occurrences = [
            (segment, span.start, span.end)
            for segment in segments
            for span in segment.content_spans
            if span.message_index == message_index
        ]
        if not occurrences:
            raise TokenizerFileError(rendered.request.spec.name, "the chat template omits messages")
        contents.append(occurrences[-1])
    next_starts = [start for _, start, _ in contents[1:]] + [len(text)]
    return [
        _TurnText(
            prefix=text[segment.start : start],
            suffix=text[end : min(segment.end, next_start)],
            following=text[segment.end : next_start],
        )
        for (segment, start, end), next_start in zip(contents, next_starts, strict=True)
    ]


def find_turn_end_ids(spec: Spec, template: str, **variables: Any) -> tuple[int, ...]:
    """Return the ids of the control tokens that `template` emits after a final assistant message, in order.

    Generation ends only if one of them is a stop id. The result is empty if assistant turns have no
    terminator.
    """
    token_ids = {token.content: token.id for token in find_control_tokens(spec, template)}
    pattern = compile_token_pattern(token_ids)
    delimiters = TurnDelimiters(
        RenderRequest(spec, template, variables=variables, control_token_pattern=pattern)
    )
    return tuple(token_ids[tag] for tag in delimiters.turn_end_tags if tag in token_ids)
