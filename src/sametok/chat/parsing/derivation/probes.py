"""Rendering of probe replies as marked text."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import product
from typing import Any

from sametok.chat.parsing.lexemes import TAG_PATTERN, find_shared_start, get_common_prefix, get_common_suffix
from sametok.chat.parsing.schemas import get_json_type
from sametok.core.errors import SametokError, TemplateErrorKind, TemplateRenderError

type Message = dict[str, Any]
# Takes messages, tools and `add_generation_prompt`, and returns marked text.
type RenderFunction = Callable[[list[Message], list[Any] | None, bool], str]

# The sentinels are lowercase words that no template contains. Templates may sort keys, so they are in order.
USER_TEXT, CONTENT, REASONING, NEXT_TEXT = "zqusertext", "zqcontent", "zqreasoning", "zqnexttext"
NAMES = ("zqnamea", "zqnameb")
KEYS = ("zqkeya", "zqkeyb")
VALUES = ("zqvaluea", "zqvalueb")
CALL_IDS = ("zqcallida", "zqcallidb")  # some templates require nine characters


class DerivationError(Exception):
    """The output of the template fits no `ResponseFormat`. The message completes "the chat template ..."."""


@dataclass(frozen=True)
class CallStyle:
    """What a template requires of a message with calls."""

    empty_content: str | None = ""
    has_string_arguments: bool = False
    id_template: str | None = None

    def build_message(self, *arguments: dict[str, Any], content: str = "") -> Message:
        """Return a message with one call for each of `arguments`."""
        calls = [
            {
                "id": (self.id_template or CALL_IDS[index]).format(name=NAMES[index], index=index),
                "type": "function",
                "function": {
                    "name": NAMES[index],
                    "arguments": json.dumps(item, ensure_ascii=False) if self.has_string_arguments else item,
                },
            }
            for index, item in enumerate(arguments)
        ]
        return {"content": content or self.empty_content, "tool_calls": calls}


def build_tools(*arguments: dict[str, Any]) -> list[Any]:
    """Return the tools `NAMES`, with parameters that have the types of `arguments`."""
    properties = {key: _build_schema(value) for item in arguments for key, value in item.items()}
    parameters = {"type": "object", "properties": properties, "required": []}
    return [
        {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}
        for name in NAMES
    ]


def _build_schema(value: object) -> dict[str, Any]:
    return {"type": get_json_type(value), "description": ""}


@dataclass(frozen=True)
class _ConversationStyle:
    """What a template requires of a conversation."""

    has_tools: bool
    has_system_message: bool
    has_content_parts: bool

    def render_conversation(
        self, render: RenderFunction, messages: list[Message], add_generation_prompt: bool
    ) -> str:
        """Return the text of a user message and the following `messages`."""
        system_messages = [{"role": "system", "content": "zqsystem"}] * self.has_system_message
        messages = [*system_messages, {"role": "user", "content": USER_TEXT}, *messages]
        if self.has_content_parts:
            messages = [
                message | {"content": [{"type": "text", "text": message["content"]}]}
                if isinstance(message.get("content"), str)
                else message
                for message in messages
            ]
        tools = build_tools(dict.fromkeys(KEYS, "")) if self.has_tools else None
        return render(messages, tools, add_generation_prompt)


def _find_conversation_style(render: RenderFunction) -> tuple[_ConversationStyle, str]:
    """Return a style that the template accepts, and the text after the user message in its prompt."""
    last_error: Exception = DerivationError("omits user messages")
    for flags in product((True, False), (False, True), (False, True)):
        style = _ConversationStyle(*flags)
        try:
            _, user_text, prompt = style.render_conversation(render, [], True).rpartition(USER_TEXT)
        except SametokError as error:
            _raise_if_limit_exceeded(error)
            last_error = error
        else:
            if user_text:
                return style, prompt
    raise last_error


class ProbeRenderer:
    """Renders replies to one user message.

    Attributes:
        prompt: The text after the user message, with the generation prompt.
        generation_prompt: What `add_generation_prompt` adds.

    Raises:
        SametokError: If the template rejects the user message.
        DerivationError: If it omits the user message.
    """

    def __init__(self, render: RenderFunction, stop_markers: Collection[str]) -> None:
        self._render = render
        self._style, self.prompt = _find_conversation_style(render)
        bare_prompt = self._render_tail([], False) or ""
        self._user_suffix = get_common_prefix(self.prompt, bare_prompt)
        self.generation_prompt = self.prompt[len(self._user_suffix) :]
        self._trailer = self._find_trailer(bare_prompt, stop_markers)
        if self.generation_prompt and self._user_suffix == bare_prompt:
            self._user_suffix = bare_prompt.removesuffix(self._trailer)
            self.prompt = self._user_suffix + self.generation_prompt

    def _find_trailer(self, bare_prompt: str, stop_markers: Collection[str]) -> str:
        """Return what the template appends to any conversation, such as instructions."""
        reply = self._render_tail([{"role": "assistant", "content": CONTENT}], False) or ""
        if self.generation_prompt and not bare_prompt[find_shared_start(bare_prompt, reply)[0] :].strip():
            return ""  # all of `bare_prompt` also precedes a reply
        suffix = get_common_suffix(bare_prompt, reply)
        tags = list(TAG_PATTERN.finditer(suffix))
        end_index = next((index for index, tag in enumerate(tags) if tag[0] in stop_markers), 0)
        return suffix[tags[end_index + 1].start() :] if end_index + 1 < len(tags) else ""

    def _render_tail(self, messages: list[Message], add_generation_prompt: bool) -> str | None:
        try:
            text = self._style.render_conversation(self._render, messages, add_generation_prompt)
        except SametokError as error:
            _raise_if_limit_exceeded(error)
            return None
        return text.rpartition(USER_TEXT)[2]

    def render_reply(self, reply: Message, *following: Message) -> str:
        """Return the text after the user message, or "" if the template rejects the conversation."""
        reply = {"role": "assistant", **reply}
        text = self._render_tail([reply, *following], False)
        if text is None:  # some templates require the field
            text = self._render_tail([{"reasoning_content": "", **reply}, *following], False) or ""
        # The whitespace in the header may depend on the message.
        prompt_length, length = find_shared_start(self.prompt, text)
        text = self.prompt[:prompt_length] + text[length:]
        # A template may end a user message differently if it is the last one.
        tag = TAG_PATTERN.search(self.generation_prompt)
        if tag and not text.startswith(self._user_suffix) and tag[0] in text:
            text = self._user_suffix + self.generation_prompt[: tag.start()] + text[text.index(tag[0]) :]
        return text.removesuffix(self._trailer)


def _raise_if_limit_exceeded(error: SametokError) -> None:
    """Raise `error` if every further probe could take as long."""
    if isinstance(error, TemplateRenderError) and error.kind is TemplateErrorKind.LIMIT_EXCEEDED:
        raise error
