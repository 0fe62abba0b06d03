"""Rendering of a *bridge*: the text between a sampled reply and the next one.

The reply is replaced by a placeholder that ends with a marker, so the bridge does not depend on how the model
spelled its turn. Only an excerpt of the history is rendered, if probes show that this gives the same result.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import zip_longest
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary

from sametok.chat.formats.jinja import JinjaChatFormat
from sametok.chat.jinja.inputs import TOOL_ROLES, Message, is_assistant_message
from sametok.chat.jinja.probes import USER_CONTENT, build_tool_call
from sametok.chat.messages import (
    MARKER,
    TAG_PATTERN,
    MarkedMessages,
    get_reasoning,
    get_text,
    get_tool_calls,
    replace_call_ids,
    replace_function,
)
from sametok.chat.protocol import ChatFormat, FormattedChat, MessageField
from sametok.chat.rollout import Messages, Rollout, find_directives
from sametok.chat.skeleton import InterpolatedChat, SkeletonCache
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError
from sametok.core.sequences import get_common_prefix_length

_MAX_PLAN_COUNT = 512
_PROBE_TURN_COUNT = 24  # the length of the history that shows whether a format counts or limits the turns
_USER_MESSAGE = {"role": "user", "content": USER_CONTENT}
_REPLY_MARKER = MARKER[::-1]
_MAX_DESCRIBED_PART_COUNT = 7


class _Scope(Enum):
    """How much of the history a bridge depends on."""

    NOTHING = auto()
    HEAD = auto()  # the tools, and the messages before the first reply
    EVERYTHING = auto()


@dataclass
class _Plan:
    """What the probes showed for turns of one shape.

    Attributes:
        scope: The history to render.
        omits_content: Whether the format omits earlier content after such a turn. With
            `_Scope.EVERYTHING`, only the actual history can tell.
        closing: The latest text between the marker and the end of the reply.
        skeletons: Replace the render, if the format is a plain Jinja template and the scope is empty.
    """

    scope: _Scope
    omits_content: bool = False
    closing: str | None = None
    skeletons: SkeletonCache | None = None


@dataclass(frozen=True)
class Bridge:
    """A formatted conversation that ends with a placeholder reply and the new messages.

    Attributes:
        formatted: The conversation.
        reply_index: The index of the placeholder in it.
        marker_end: The offset at which the content, or the last argument, of the placeholder ends.
        has_tool_call: Whether the placeholder is a tool call.
    """

    formatted: FormattedChat
    reply_index: int
    marker_end: int
    has_tool_call: bool

    @property
    def tail(self) -> str:
        """The text after the marker."""
        return self.formatted.text[self.marker_end :]


_plan_cache: WeakKeyDictionary[ChatFormat, dict[object, _Plan]] = WeakKeyDictionary()


class Turn:
    """A sampled `reply`, and the `messages` that answer it, after the `history` of `rollout`.

    `options` has the tools, the variables and `add_generation_prompt` for the next prompt.
    """

    def __init__(
        self,
        chat_format: ChatFormat,
        rollout: Rollout,
        history: Messages,
        reply: Mapping[str, Any],
        messages: Messages,
        options: Conversation,
    ) -> None:
        self._format = chat_format
        self._history = history
        self._reply = reply
        self._messages = messages
        self._options = options
        self._head = history[: rollout.head_length]
        self._recent_turn = history[rollout.recent_turn.start : rollout.recent_turn.stop]
        self.has_directives = bool(find_directives(messages, chat_format))
        self._plan = self._get_plan() if self._head and not self.has_directives else _Plan(_Scope.EVERYTHING)

    def render_bridge(self, allowed_tokens: frozenset[str]) -> tuple[Bridge, int]:
        """Return the bridge, and the offset in its text at which the reply ends, including its terminator."""
        plan = self._plan
        bridge = self._interpolate_bridge(plan.skeletons, allowed_tokens) if plan.skeletons else None
        bridge = bridge or self._render_in_scope(plan.scope, allowed_tokens)
        if plan.scope is not _Scope.EVERYTHING:
            self._history = ()  # a rollout keeps each turn, so its memory would grow quadratically
        closing = plan.closing
        if closing is None or not bridge.formatted.text.startswith(closing, bridge.marker_end):
            closing = plan.closing = self._find_closing(bridge)
        return bridge, bridge.marker_end + len(closing)

    def find_omitted_field(self) -> MessageField | None:
        """Return a value that the model saw and the format now omits. Call this before `render_bridge`."""
        plan = self._plan
        if plan.scope is _Scope.EVERYTHING or plan.omits_content:
            return self._find_omission(self._history)
        return None

    def _get_plan(self) -> _Plan:
        options = self._options
        key = (
            repr(options.variables) if options.variables else None,
            options.add_generation_prompt,
            not options.tools,
            *find_directives(self._head, self._format),
            *(
                tuple(map(_describe_message, messages))
                for messages in (self._head, self._recent_turn, [self._reply], self._messages)
            ),
        )
        plans = _plan_cache.setdefault(self._format, {})
        if (plan := plans.get(key)) is None:
            if len(plans) >= _MAX_PLAN_COUNT:
                plans.clear()
            plan = plans[key] = self._create_plan()
        return plan

    def _create_plan(self) -> _Plan:
        omits_content = self._find_omission([*self._head, *self._recent_turn]) is not None
        long_history = [*self._head, *self._repeat_turn()]
        try:
            tail = self._render_in_scope(_Scope.HEAD).tail
            if self._render_after(long_history, self._options).tail != tail or self._limits_turns(
                long_history
            ):
                return _Plan(_Scope.EVERYTHING)
        except SametokError:
            return _Plan(_Scope.EVERYTHING)
        with suppress(SametokError):
            if self._render_in_scope(_Scope.NOTHING).tail == tail:
                skeletons = SkeletonCache(self._format) if self._supports_skeletons(self._format) else None
                return _Plan(_Scope.NOTHING, omits_content, skeletons=skeletons)
        return _Plan(_Scope.HEAD, omits_content)

    def _supports_skeletons(self, chat_format: ChatFormat) -> TypeGuard[JinjaChatFormat]:
        """Return whether the template gets the messages unmodified, and no variable has a control token."""
        if type(chat_format) is not JinjaChatFormat:
            return False
        values = [value for name, value in self._options.variables.items() if not name.endswith("_token")]
        return not chat_format.encoder.pattern.search(repr(values))

    def _limits_turns(self, long_history: Messages) -> bool:
        """Return whether the format omits an old message that is not the assistant's."""
        marked = MarkedMessages(long_history)
        text = self._render_after(marked.messages, self._options).formatted.text
        rendered_fields = set(marked.find_fields(text).values())
        return any(
            field not in rendered_fields and long_history[field.message_index].get("role") != "assistant"
            for field in marked.fields.values()
        )

    def _repeat_turn(self) -> Iterator[Mapping[str, Any]]:
        """Yield copies of this turn, each with tool call ids of its own."""
        reply: Message = {"role": "assistant", "content": USER_CONTENT}
        if self._messages and (calls := get_tool_calls(self._reply)):
            reply |= {"content": "", "tool_calls": calls}
        for turn_number in range(_PROBE_TURN_COUNT):
            yield from replace_call_ids(reply, self._messages or [_USER_MESSAGE], turn_number)

    def _interpolate_bridge(self, skeletons: SkeletonCache, allowed_tokens: frozenset[str]) -> Bridge | None:
        def render_tail(reply: Mapping[str, Any], messages: Messages) -> str:
            turn = copy(self)
            turn._reply, turn._messages = reply, messages
            bridge = turn._render_in_scope(_Scope.NOTHING)
            if bridge.has_tool_call != has_tool_call:
                raise SametokError("the format does not accept the reply")
            return bridge.tail

        has_tool_call = bool(self._reply.get("tool_calls"))
        tail = skeletons.build_tail(self._reply, self._messages, render_tail)
        if tail is None or not isinstance(self._format, JinjaChatFormat):
            return None
        formatted = InterpolatedChat(
            self._format, tail, lambda: self._render_in_scope(_Scope.NOTHING, allowed_tokens).formatted
        )
        return Bridge(formatted, 1, 0, has_tool_call)

    def _render_in_scope(self, scope: _Scope, allowed_tokens: frozenset[str] = frozenset()) -> Bridge:
        options = self._options
        if scope is _Scope.NOTHING:
            options = Conversation((), None, options.add_generation_prompt, options.variables)
            return self._render_after([_USER_MESSAGE], options, allowed_tokens)
        return self._render_after(
            self._head if scope is _Scope.HEAD else self._history, options, allowed_tokens
        )

    def _render_after(
        self, history: Messages, options: Conversation, allowed_tokens: frozenset[str] = frozenset()
    ) -> Bridge:
        """Return the bridge after `history`, which is repaired if the format rejects it."""
        try:
            return self._render_placeholder(history, options, allowed_tokens)
        except SametokError:
            if (repaired_history := _repair_replies(history)) == list(history):
                raise
        return self._render_placeholder(repaired_history, options, allowed_tokens)

    def _render_placeholder(
        self, history: Messages, options: Conversation, allowed_tokens: frozenset[str]
    ) -> Bridge:
        """Return the bridge for the first placeholder that the format renders after `history`."""
        first_error = None
        for placeholder in self._generate_placeholders():
            conversation = Conversation(
                [*history, placeholder, *self._messages],
                options.tools,
                options.add_generation_prompt,
                options.variables,
            )
            try:
                formatted = self._format.format_conversation(conversation, allowed_tokens)
            except SametokError as error:
                first_error = first_error or error
                continue
            if (offset := formatted.text.rfind(_REPLY_MARKER)) >= 0:
                return Bridge(
                    formatted, len(history), offset + len(_REPLY_MARKER), "tool_calls" in placeholder
                )
        raise first_error or SametokError(
            "the chat template does not render the assistant's reply, so no turn can follow it; "
            "encode the whole conversation again with encode_chat"
        )

    def _generate_placeholders(self) -> Iterator[Message]:
        """Yield replies in order of similarity to the sampled one, which the format may not accept."""
        role = self._reply.get("role")
        if calls := [replace_function(call, arguments={}) for call in get_tool_calls(self._reply)]:
            calls[-1] = replace_function(calls[-1], arguments={"x": _REPLY_MARKER})
            yield {"role": role, "content": "", "tool_calls": calls}
            yield {"role": role, "content": "", "tool_calls": calls, "reasoning_content": USER_CONTENT}
            if len(calls) > 1:
                yield {"role": role, "content": "", "tool_calls": calls[-1:]}
        yield {"role": role, "content": _REPLY_MARKER}
        yield {"role": role, "content": _REPLY_MARKER, "reasoning_content": USER_CONTENT}
        if self._messages and (result := self._messages[0]).get("role") in TOOL_ROLES:
            # The reply was not recognized as a tool call, and the format requires one before a result.
            yield {"role": role, "content": "", "tool_calls": [_build_call_for_result(result, _REPLY_MARKER)]}

    def _find_closing(self, bridge: Bridge) -> str:
        formatted = bridge.formatted
        with suppress(SametokError):
            span = formatted.find_reply_span(bridge.reply_index)
            if span and span[1] >= bridge.marker_end:
                return formatted.text[bridge.marker_end : span[1]]
        # Without attribution, the reply ends where the text starts to depend on the messages after it.
        conversation = formatted.conversation
        messages = conversation.messages[: bridge.reply_index + 1]
        text = self._format.format_conversation(
            replace(conversation, messages=messages, add_generation_prompt=False)
        ).text
        final_tail, tail = text.rpartition(_REPLY_MARKER)[2], bridge.tail
        length = get_common_prefix_length(final_tail, tail)
        tag_ends = [match.end() for match in TAG_PATTERN.finditer(tail, 0, length)]
        return tail[: tag_ends[-1] if tag_ends else 0]

    def _find_omission(self, history: Messages) -> MessageField | None:
        messages = [*history, self._reply, *self._messages]
        for candidate in (messages, _repair_replies(messages)):
            with suppress(SametokError):
                return self._compare_renders(candidate, len(history))
        return None  # the format cannot express what the model sampled, so it cannot rewrite it

    def _compare_renders(self, messages: Messages, reply_index: int) -> MessageField | None:
        marked = MarkedMessages(messages)
        previous = replace(self._options, messages=marked.messages[:reply_index], add_generation_prompt=True)
        seen_fields = (
            marked.find_fields(self._format.format_conversation(previous).text) if reply_index else {}
        )
        text = self._format.format_conversation(replace(self._options, messages=marked.messages)).text
        rendered_fields = marked.find_fields(text)
        for marker, field in marked.fields.items():
            if marker not in rendered_fields and (
                marker in seen_fields or field.message_index == reply_index
            ):
                return field
        return None


def _build_call_for_result(result: Mapping[str, Any], argument: str) -> dict[str, Any]:
    call = build_tool_call({"x": argument})
    call["id"] = result.get("tool_call_id") or call["id"]
    return replace_function(call, name=result.get("name") or "tool")


def _repair_replies(messages: Messages) -> list[Mapping[str, Any]]:
    """Return `messages` without what a model can sample, but a strict format rejects.

    That is a malformed tool call that has a result, and a call with both reasoning and content.
    """
    repaired_messages = []
    for message, following in zip_longest(messages, messages[1:]):
        if is_assistant_message(message):
            if following and following.get("role") in TOOL_ROLES and not message.get("tool_calls"):
                message = {**message, "content": "", "tool_calls": [_build_call_for_result(following, "x")]}
            elif message.get("tool_calls") and get_reasoning(message):
                message = {**message, "content": ""}
        repaired_messages.append(message)
    return repaired_messages


def _describe_message(message: Mapping[str, Any]) -> tuple[object, ...]:
    """Return the properties of `message` on which formats branch."""
    role, text = str(message.get("role")), get_text(message.get("content"))
    if role != "assistant":
        return role, not text, type(message.get("content")) is list
    parts = TAG_PATTERN.split(text)
    calls = message.get("tool_calls")
    return (
        len(calls) if isinstance(calls, list | tuple) else 0,
        not get_reasoning(message).strip(),
        *(
            part if index % 2 else not part.strip()
            for index, part in enumerate(parts[:_MAX_DESCRIBED_PART_COUNT])
        ),
    )
