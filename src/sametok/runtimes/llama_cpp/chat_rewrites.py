"""The deliberate changes that llama-server makes to a conversation before it renders the template.

Most depend on what the server has inferred about the template, so any combination of them is possible.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from sametok.core.conversation import Conversation, convert_arguments
from sametok.runtimes.protocol import ChatRewrite

type _Message = Mapping[str, Any]
type _Rewrite = Callable[[Conversation], Conversation]

_ADDS_VARIABLES = "gives the chat template variables of its own: the date, or enable_thinking"
_MERGES_SYSTEM_PROMPT = "puts the system prompt in the next message, since the chat template takes none"
_MIN_DISTINCTIVE_LENGTH = 8
_MESSAGE_KEYS = ("role", "content", "reasoning_content", "name", "tool_call_id", "tool_calls")


def list_chat_rewrites(conversation: Conversation, rendered_text: str) -> Iterator[ChatRewrite]:
    """Yield each combination of messages and variables that the server may render for `conversation`.

    `rendered_text` is what the template renders for the unchanged conversation.
    """
    rewrites = dict(_REWRITES)
    if _renders_first_message(conversation, rendered_text):
        del rewrites[_MERGES_SYSTEM_PROMPT]
    candidates = [(_ADDS_VARIABLES, conversation)]
    for description, rewrite in rewrites.items():
        results = [(before, rewrite(before)) for _, before in candidates]
        candidates += [(description, after) for before, after in results if after != before]
    now = datetime.now()
    date_variables = {"date_string": now.strftime("%d %b %Y"), "datetime": now.strftime("%b %d %Y")}
    for description, rewritten in candidates:
        for enable_thinking in (True, False):
            variables = {**date_variables, "enable_thinking": enable_thinking, **conversation.variables}
            yield ChatRewrite(description, rewritten, variables)


def _renders_first_message(conversation: Conversation, rendered_text: str) -> bool:
    """Return whether `rendered_text` has the first message's text, and that cannot be from another source."""
    text, *other_texts = (str(message.get("content")).strip() for message in conversation.messages)
    is_distinctive = len(text) >= _MIN_DISTINCTIVE_LENGTH and not any(text in other for other in other_texts)
    return is_distinctive and text in rendered_text


def _map_messages(rewrite: Callable[[_Message], _Message]) -> _Rewrite:
    return lambda conversation: replace(conversation, messages=list(map(rewrite, conversation.messages)))


def _apply_request_schema(conversation: Conversation) -> Conversation:
    messages = [
        {key: message[key] for key in _MESSAGE_KEYS if message.get(key)}
        | {"content": message.get("content") or ""}
        for message in conversation.messages
    ]
    tools = conversation.tools and [
        {**tool, "function": {"name": "", "description": "", "parameters": {}, **tool["function"]}}
        for tool in conversation.tools
    ]
    return replace(conversation, messages=messages, tools=tools)


def _join_parts(message: _Message) -> _Message:
    if not isinstance(parts := message.get("content"), list):
        return message
    return {**message, "content": "\n".join(part.get("text", "") for part in parts)}


def _wrap_content(message: _Message) -> _Message:
    if not isinstance(text := message.get("content"), str):
        return message
    return {**message, "content": [{"type": "text", "text": text}]}


def _rename_developer(message: _Message) -> _Message:
    return {**message, "role": "system"} if message["role"] == "developer" else message


def _move_reasoning(message: _Message) -> _Message:
    if message["role"] not in ("system", "assistant"):
        return message
    reasoning, parts = message.get("reasoning_content"), _wrap_content(message).get("content") or []
    reasoning_parts = [{"type": "thinking", "thinking": reasoning}] if reasoning else []
    return {**message, "reasoning_content": None, "content": [*reasoning_parts, *parts]}


def _drop_call_content(message: _Message) -> _Message:
    return {**message, "content": None} if message.keys() >= {"reasoning_content", "tool_calls"} else message


def _merge_system_prompt(conversation: Conversation) -> Conversation:
    match conversation.messages:
        case [{"role": "system", "content": str(prompt)}, {"content": str(content)} as message, *later]:
            return replace(conversation, messages=[{**message, "content": f"{prompt}\n{content}"}, *later])
    return conversation


def _move_tool_results(conversation: Conversation) -> Conversation:
    """Merge each message that calls tools with the results and the reply that follow it."""
    messages: list[dict[str, Any]] = []
    for message in conversation.messages:
        turn = messages[-1] if messages else {}
        is_open = "tool_calls" in turn and "content" not in turn
        if is_open and message["role"] == "tool":
            responses = turn.setdefault("tool_responses", [])
            responses.append(_build_tool_response(message, turn["tool_calls"][len(responses) :]))
        elif message.get("tool_calls"):
            messages.append({key: value for key, value in message.items() if key != "content"})
        elif is_open and message["role"] == "assistant" and message.get("content"):
            turn["content"] = message["content"]
        else:
            messages.append(dict(message))
    return replace(conversation, messages=messages)


def _build_tool_response(message: _Message, unanswered_calls: Sequence[_Message]) -> dict[str, Any]:
    name = unanswered_calls[0]["function"]["name"] if unanswered_calls else message.get("tool_call_id", "")
    return {"name": name, "response": _parse_json(message.get("content"))}


def _parse_json(value: Any) -> Any:
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value


def _format_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


# In the order in which the server applies them.
_REWRITES: Mapping[str, _Rewrite] = {
    "fills in the missing fields of a request, and drops those that it does not know": _apply_request_schema,
    "joins content parts, since the chat template takes text": _map_messages(_join_parts),
    "passes text as content parts": _map_messages(_wrap_content),
    "renames the role developer to system": _map_messages(_rename_developer),
    _MERGES_SYSTEM_PROMPT: _merge_system_prompt,
    "parses tool call arguments that are JSON text": lambda chat: convert_arguments(chat, _parse_json),
    "passes tool call arguments as JSON text": lambda chat: convert_arguments(chat, _format_json),
    "passes the assistant's reasoning and text as content parts": _map_messages(_move_reasoning),
    "drops the content of a message that has reasoning and tool calls": _map_messages(_drop_call_content),
    "moves tool results into the assistant's message, where the chat template looks for them": (
        _move_tool_results
    ),
}
