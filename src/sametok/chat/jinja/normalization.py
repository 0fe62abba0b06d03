"""Conversion of OpenAI-format messages to the types that one template expects, as inference servers do."""

import json
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from sametok.chat.jinja.inputs import (
    STANDARD_ROLES,
    SYSTEM_ROLES,
    TOOL_ROLES,
    InputCopier,
    Message,
    build_recursion_error,
    is_assistant_message,
)
from sametok.chat.jinja.probes import PROBE_TOOLS, build_tool_call, try_render_probe
from sametok.chat.jinja.render import RenderRequest
from sametok.core.errors import SametokError

_PROBE_TEXT = "710296"
_PROBE_ARGUMENTS = {"x": "710297"}
_USER_MESSAGE = {"role": "user", "content": "0"}
_RESULT_MESSAGE = {"role": "tool", "content": "0", "name": "f", "tool_call_id": build_tool_call({})["id"]}
_TEXT_PART_TYPES = ("text", "input_text", "output_text")
_PART_SEPARATOR = "\n"  # as in vLLM and llama.cpp
_EXCERPT_LENGTH = 60


class _ArgumentSupport(NamedTuple):
    """How a template treats the arguments of a tool call."""

    renders_object: bool
    rejects_object: bool
    renders_string: bool  # unchanged, as opposed to quoted


class _ContentSupport(NamedTuple):
    """The forms of content whose text a template renders for one role."""

    renders_string: bool
    renders_parts: bool


_PARTS_ONLY = _ContentSupport(renders_string=False, renders_parts=True)


class MessageNormalizer:
    """Converts messages for one template, which is probed when a message first needs a conversion."""

    def __init__(self) -> None:
        self._argument_support: _ArgumentSupport | None = None
        self._content_support_by_role: dict[str, _ContentSupport] = {}
        self._requires_content: bool | None = None

    def _get_content_support(self, role: str, request: RenderRequest) -> _ContentSupport:
        role = role if role in STANDARD_ROLES else "user"
        if role not in self._content_support_by_role:
            self._content_support_by_role[role] = _probe_content(request, role)
        return self._content_support_by_role[role]

    def normalize_messages(self, messages: Any, request: RenderRequest) -> Any:
        """Return `messages` with the content and the tool call arguments that the template expects.

        Raises:
            SametokError: If a value cannot be converted.
        """
        if type(messages) is not list or not all(type(message) is dict for message in messages):
            messages = _copy_messages(messages)
        if self._get_content_support("user", request) == _PARTS_ONLY:
            messages = [self._wrap_string_content(message, request) for message in messages]
        return [
            message
            if type(message.get("content")) is str and "tool_calls" not in message
            else self._normalize_message(index, message, request)
            for index, message in enumerate(messages)
        ]

    def _wrap_string_content(self, message: Message, request: RenderRequest) -> Message:
        content, role = message.get("content"), str(message.get("role"))
        if isinstance(content, str) and self._get_content_support(role, request) == _PARTS_ONLY:
            return message | {"content": [{"type": "text", "text": content}]}
        return message

    def _normalize_message(self, index: int, message: Message, request: RenderRequest) -> Message:
        content, calls = message.get("content"), message.get("tool_calls")
        if content is None and is_assistant_message(message):
            if self._requires_content is None:
                self._requires_content = _probe_required_content(request)
            if self._requires_content:
                message = message | {"content": ""}
        elif isinstance(content, list | tuple):
            message = message | {"content": self._normalize_parts(index, message, request)}
        if isinstance(calls, list | tuple):
            if calls:
                calls = [self._normalize_call(index, call, request) for call in calls]
            # Templates test for the key, and would take an empty list for a tool call.
            message = message | {"tool_calls": calls or None}
        return message

    def _normalize_parts(self, index: int, message: Message, request: RenderRequest) -> Any:
        parts, role = list(map(_convert_to_dict, message["content"])), str(message.get("role"))
        other_parts = [part for part in parts if not is_text_part(part)]
        if role in TOOL_ROLES and (other_parts or not parts):  # a tool may return any JSON value
            return message["content"]
        support = self._get_content_support(role, request)
        if support.renders_parts or not support.renders_string:
            return [part | {"type": "text"} if is_text_part(part) else part for part in parts]
        if not other_parts:
            return _PART_SEPARATOR.join(part["text"] for part in parts)
        if not isinstance(other_parts[0], dict) or "type" not in other_parts[0]:
            return message["content"]  # not content parts, but a structure that is specific to the template
        raise SametokError(
            f"message {index} has a content part of type {other_parts[0]['type']!r}, but the chat template "
            "accepts only text; remove the part, or pass another chat_template"
        )

    def _normalize_call(self, index: int, call: Any, request: RenderRequest) -> Any:
        call = _convert_to_dict(call)
        if not isinstance(call, dict):
            return call
        if "function" in call:
            return call | {"function": self._normalize_call(index, call["function"], request)}
        if self._argument_support is None:
            self._argument_support = _probe_arguments(request)
        support, arguments = self._argument_support, call.get("arguments")
        if isinstance(arguments, dict) and support.rejects_object and support.renders_string:
            return call | {"arguments": json.dumps(InputCopier().copy_value(arguments), ensure_ascii=False)}
        if not isinstance(arguments, str) or not support.renders_object:
            return call
        try:
            parsed_arguments = json.loads(arguments.strip() or "{}")
        except (ValueError, RecursionError):
            parsed_arguments = None
        if isinstance(parsed_arguments, dict):
            return call | {"arguments": parsed_arguments}
        if support.renders_string:
            return call
        raise SametokError(
            f'message {index}: the "arguments" of a tool call must be a JSON object, '
            f"got {str.__str__(arguments)[:_EXCERPT_LENGTH]!r}; correct them, or remove the message"
        )


def _copy_messages(messages: Any) -> list[Message]:
    try:
        return InputCopier().copy_messages(messages)
    except RecursionError:
        raise build_recursion_error() from None


def _convert_to_dict(value: Any) -> Any:
    """Return a dataclass instance or a Pydantic model as a dict. A dict is not copied."""
    return value if isinstance(value, dict) else InputCopier().copy_value(value)


def is_text_part(part: Any) -> bool:
    """Return whether `part` is a content part with text, under any of its type names."""
    return (
        isinstance(part, dict) and part.get("type") in _TEXT_PART_TYPES and isinstance(part.get("text"), str)
    )


def _render_probe(request: RenderRequest, messages: list[Message]) -> str | None:
    """Return the text of `messages`, with tools or a system message if the template requires them."""
    request = replace(request.replace_generation_prompt(False), control_token_pattern=None)
    for prefix, tools in product(([], [{"role": "system", "content": "0"}]), (None, PROBE_TOOLS)):
        if isinstance(text := try_render_probe(request, [*prefix, *messages], tools), str):
            return text
    return None


def _build_call_message(arguments: object) -> Message:
    return {"role": "assistant", "content": "", "tool_calls": [build_tool_call(arguments)]}


def _probe_required_content(request: RenderRequest) -> bool:
    """Return whether the template accepts a tool call with empty content where it rejects one with none."""
    # A template may read the content only in the last turn, or only in an earlier one.
    later_messages = [_RESULT_MESSAGE, {"role": "assistant", "content": "0"}, _USER_MESSAGE]
    for arguments, suffix in product((_PROBE_ARGUMENTS, "{}"), ([], [_RESULT_MESSAGE], later_messages)):
        call = _build_call_message(arguments)
        absent_text, empty_text = (
            _render_probe(request, [_USER_MESSAGE, call | {"content": content}, *suffix])
            for content in (None, "")
        )
        if absent_text is None and empty_text is not None:
            return True
    return False


def _probe_arguments(request: RenderRequest) -> _ArgumentSupport:
    string = json.dumps(_PROBE_ARGUMENTS, separators=(" ,", " :"))  # no template formats JSON like this
    object_text, string_text = (
        _render_probe(request, [_USER_MESSAGE, _build_call_message(arguments)])
        for arguments in (_PROBE_ARGUMENTS, string)
    )
    renders_string = string in (string_text or "")
    # A template that prints the arguments without a filter expects a string, and prints a dict's repr.
    prints_repr = renders_string and repr(_PROBE_ARGUMENTS) in (object_text or "")
    renders_object = _PROBE_ARGUMENTS["x"] in (object_text or "") and not prints_repr
    return _ArgumentSupport(renders_object, object_text is None, renders_string)


def _probe_content(request: RenderRequest, role: str) -> _ContentSupport:
    def render_content(content: object) -> str:
        message = {"role": role, "content": content}
        if role in TOOL_ROLES:
            message = _RESULT_MESSAGE | message
            conversations = [
                [_USER_MESSAGE, _build_call_message(value), message] for value in (_PROBE_ARGUMENTS, "{}")
            ]
        elif role in SYSTEM_ROLES:
            conversations = [[message, _USER_MESSAGE]]
        else:
            conversations = [[message] if role == "user" else [_USER_MESSAGE, message]]
        return next(filter(None, (_render_probe(request, messages) for messages in conversations)), "")

    string_text = render_content(_PROBE_TEXT)
    parts_text = render_content([{"type": "text", "text": _PROBE_TEXT}])
    prints_structure = any(parts_text.count(key) > string_text.count(key) for key in ("'text'", '"text"'))
    return _ContentSupport(_PROBE_TEXT in string_text, _PROBE_TEXT in parts_text and not prints_structure)
