"""Conversion of a conversation to a request of mistral-common."""

import json
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from mistral_common.protocol.instruct.messages import (
    AssistantMessage,
    SystemMessage,
    ToolMessage,
    UserMessage,
)
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.tool_calls import Tool

from sametok.chat.jinja.normalization import is_text_part
from sametok.chat.messages import get_reasoning, get_tool_calls
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError

_MESSAGE_CLASSES: dict[str, Any] = {
    "system": SystemMessage,
    "user": UserMessage,
    "assistant": AssistantMessage,
    "tool": ToolMessage,
}


def fill_call_ids(messages: Sequence[Mapping[str, Any]], generates_ids: bool) -> list[Mapping[str, Any]]:
    """Return `messages`, in which a call without an id has that of the next result that matches no call.

    A parsed call has no id unless the model sampled one, but mistral-common requires it.

    Args:
        messages: The copied messages.
        generates_ids: Whether to generate the ids that are still missing, which is safe if none is encoded.
    """
    filled: list[Mapping[str, Any]] = list(messages)
    for index, message in enumerate(messages):
        calls = [dict(call) for call in get_tool_calls(message)]
        if not calls or len(calls) != len(message["tool_calls"]):
            continue
        following = range(index + 1, len(messages))
        result_indices = list(takewhile(lambda other: messages[other].get("role") == "tool", following))
        result_ids = [messages[other].get("tool_call_id") for other in result_indices]
        call_ids = [call.get("id") for call in calls]
        unmatched_ids = (call_id for call_id in result_ids if call_id and call_id not in call_ids)
        for call_index, call in enumerate(calls):
            if call_id := call.pop("id", None) or next(unmatched_ids, None):
                call["id"] = call_id
            elif generates_ids:
                call["id"] = f"{index}:{call_index}"
        filled[index] = {**message, "tool_calls": calls}
        if generates_ids:
            unanswered_ids = (call["id"] for call in calls if call["id"] not in result_ids)
            for other, call_id in zip(result_indices, result_ids, strict=True):
                filled[other] = {**messages[other], "tool_call_id": call_id or next(unanswered_ids, None)}
    return filled


def build_request(conversation: Conversation, supports_reasoning: bool) -> ChatCompletionRequest[Any]:
    """Return the request for a copied `conversation`. Reasoning is omitted unless `supports_reasoning`."""
    messages = [
        _convert_message(index, message, supports_reasoning)
        for index, message in enumerate(conversation.messages)
    ]
    if continued_field := conversation.variables.get("continue_final_message"):
        if conversation.add_generation_prompt:
            raise SametokError("pass either continue_final_message or add_generation_prompt, not both")
        if continued_field not in (True, "content") or not isinstance(messages[-1], AssistantMessage):
            raise SametokError(
                f"continue_final_message={continued_field!r}: Mistral's formats can continue only the "
                '"content" of a final assistant message'
            )
        messages[-1].prefix = True
    return ChatCompletionRequest(
        messages=messages,
        tools=[Tool.from_openai(_wrap_function(tool)) for tool in conversation.tools or ()] or None,
        reasoning_effort=conversation.variables.get("reasoning_effort"),
    )


def _wrap_function(value: Any) -> Any:
    """Return a tool or a tool call with its name under the key "function"."""
    if not isinstance(value, dict) or "function" in value:
        return value
    function = {key: item for key, item in value.items() if key not in ("id", "type")}
    return {"function": function} | ({"id": value["id"]} if "id" in value else {})


def _convert_message(index: int, message: Mapping[str, Any], supports_reasoning: bool) -> Any:
    role = message.get("role")
    if not isinstance(role, str) or role not in _MESSAGE_CLASSES:
        raise SametokError(
            f"message {index}: Mistral's formats require one of the roles {', '.join(_MESSAGE_CLASSES)}, "
            f"got {role!r}"
        )
    calls = message.get("tool_calls") or None
    result = _MESSAGE_CLASSES[role].from_openai(
        {
            "role": role,
            "content": _convert_content(index, message),
            "name": message.get("name"),
            "tool_call_id": message.get("tool_call_id"),
            "tool_calls": list(map(_wrap_function, calls)) if isinstance(calls, list | tuple) else calls,
            "reasoning_content": (supports_reasoning and get_reasoning(message)) or None,
        }
    )
    if role == "assistant" and message.get("prefix"):
        result.prefix = True
    return result


def _convert_content(index: int, message: Mapping[str, Any]) -> Any:
    content = message.get("content", "")
    if isinstance(content, str):
        return content
    is_sequence = isinstance(content, list | tuple)
    if message["role"] == "tool" and not (is_sequence and any(map(is_text_part, content))):
        return json.dumps(content, ensure_ascii=False)  # a tool may return any JSON value
    parts = []
    for part in content if is_sequence else [content]:
        if is_text_part(part):
            parts.append({"type": "text", "text": part["text"]})
        elif isinstance(part, dict) and part.get("type") == "thinking":
            parts.append(part)
        else:
            part_type = part.get("type") if isinstance(part, dict) else type(part).__name__
            raise SametokError(
                f'message {index}: "content" must be a string or a list of text and thinking parts, got a '
                f"part of type {part_type!r}; remove it, or encode the request with mistral-common"
            )
    return parts
