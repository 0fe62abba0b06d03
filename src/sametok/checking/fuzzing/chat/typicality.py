"""How ordinary a conversation is, which decides the severity of a difference on it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import Any

from sametok.chat.jinja.analysis.usage import ROOT_SLOT, InputUsage, Slot, Use
from sametok.chat.jinja.inputs import REASONING_FIELDS
from sametok.core.conversation import Conversation


class Typicality(IntEnum):
    """The class of a conversation. It is that of its least typical part."""

    INVALID = 0  # neither the OpenAI format nor the reference's template defines it
    RARE = 1  # valid but unlikely, such as an empty question
    SUPPORTED = 2  # less common, such as nested arguments, or a feature of the reference's template
    TYPICAL = 3


_MESSAGE_SLOT = Slot("", "messages[]")
_MAX_TYPICAL_INTEGER = 2**31
_THINKING_SWITCHES = ("enable_thinking", "thinking")
_SCALAR_TYPES = ("string", "integer", "number", "boolean")
_SCHEMA_TYPES = (*_SCALAR_TYPES, "array", "object", "null")
# The roles that may follow a role. "call" is an assistant message with tool calls, and "" is the start.
_TYPICAL_SUCCESSORS = {
    "": ("system", "user"),
    "system": ("user",),
    "user": ("assistant", "call"),
    "assistant": ("user",),
    "call": ("tool",),
    "tool": ("tool", "assistant", "call"),
}
_SUPPORTED_SUCCESSORS = {"user": ("user", "system"), "assistant": ("system",), "tool": ("user",)}


def classify_conversation(conversation: Conversation, usage: InputUsage) -> Typicality:
    """Return the class of `conversation` for a model whose templates use their input as in `usage`."""
    levels = list(_classify_order(conversation))
    for message in conversation.messages:
        levels += _classify_message(message, usage)
    if conversation.tools is not None:
        levels += map(_classify_tool, conversation.tools) if conversation.tools else [Typicality.INVALID]
    levels += (_classify_variable(name, value, usage) for name, value in conversation.variables.items())
    return min(levels)


def _select_level(is_typical: object, is_supported: object) -> Typicality:
    if is_typical:
        return Typicality.TYPICAL
    return Typicality.SUPPORTED if is_supported else Typicality.INVALID


def _classify_order(conversation: Conversation) -> Iterator[Typicality]:
    roles = [
        "call" if message.get("tool_calls") else str(message.get("role")).replace("developer", "system")
        for message in conversation.messages
    ]
    for role, next_role in pairwise(["", *roles]):
        successors = (_TYPICAL_SUCCESSORS.get(role, ()), _SUPPORTED_SUCCESSORS.get(role, ()))
        yield _select_level(*(next_role in allowed_roles for allowed_roles in successors))
    if conversation.add_generation_prompt:
        yield _select_level(roles[-1] in ("user", "tool"), False)
    else:
        yield _select_level(roles[-1] in ("assistant", "call"), "user" in roles)
    yield _select_level(_has_one_result_per_call(conversation.messages), True)


def _has_one_result_per_call(messages: Sequence[Mapping[str, Any]]) -> bool:
    calls = [call for message in messages for call in _get_list(message.get("tool_calls"))]
    result_ids = [message.get("tool_call_id") for message in messages if message.get("role") == "tool"]
    return result_ids == [call.get("id") for call in calls if isinstance(call, dict)]


def _get_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _classify_message(message: Mapping[str, Any], usage: InputUsage) -> Iterator[Typicality]:
    role = message.get("role")
    is_known_role = role in usage.slots[_MESSAGE_SLOT.get_child("role")].values
    yield _select_level(
        role in ("system", "user", "assistant", "tool"), role == "developer" and is_known_role
    )
    yield _classify_content(message, usage)
    if role == "tool":
        yield _select_level(message.keys() >= {"tool_call_id", "name"}, True)
    for key, value in message.items():
        if key == "tool_calls":
            yield _select_level(role == "assistant" and _get_list(value), False)
            yield from (_classify_call(call, usage) for call in _get_list(value))
        elif key in ("tool_call_id", "name"):
            yield _select_level(role == "tool" and _is_name(value), _is_name(value))
        elif key in REASONING_FIELDS:  # servers and releases differ in which of the names they pass on
            yield _select_level(False, role == "assistant" and _is_text(value))
        elif key not in ("role", "content"):
            yield _select_level(False, _is_expected_value(value, _MESSAGE_SLOT.get_child(key), usage))


def _classify_content(message: Mapping[str, Any], usage: InputUsage) -> Typicality:
    content = message.get("content")
    if message.get("tool_calls") and content in ("", None):
        return _select_level(content == "", True)
    if isinstance(content, list):
        return _select_level(False, content and all(_is_supported_part(part, usage) for part in content))
    if not isinstance(content, str):
        return Typicality.INVALID
    if not content.strip():
        return Typicality.RARE
    has_marker = any(len(marker.strip()) > 1 and marker in content for marker in usage.markers)
    is_plain = content.replace("\n", "").replace("\t", "").isprintable()
    return _select_level(is_plain and (message.get("role") == "assistant" or not has_marker), True)


def _is_supported_part(part: object, usage: InputUsage) -> bool:
    match part:
        case {"type": "text", "text": text, **other_fields}:
            return _is_text(text) and not other_fields and "text" in usage.slots[Slot("", "content[]")].keys
        case {"type": str(part_type), **other_fields}:
            is_known_type = part_type in usage.slots[Slot("content[]", "type")].values
            return part_type != "text" and is_known_type and not other_fields
    return False


def _classify_call(call: object, usage: InputUsage) -> Typicality:
    match call:
        case {"type": "function", "function": {"name": name, "arguments": arguments, **extra}, **others} if (
            _is_name(name) and not extra and others.keys() <= {"id"} and all(map(_is_name, others.values()))
        ):
            if isinstance(arguments, dict):
                return _select_level(others and arguments and all(map(_is_simple, arguments.values())), True)
            accepts_json = Use.STRING_TEST in usage.slots[Slot("function", "arguments")].uses
            return _select_level(False, accepts_json and _is_json_object(arguments))
    return Typicality.INVALID


def _classify_tool(tool: object) -> Typicality:
    match tool:
        case {"type": "function", "function": {"name": name, **fields}, **other_fields} if (
            _is_name(name)
            and not other_fields
            and fields.keys() <= {"description", "parameters"}
            and _is_text(fields.get("description", name))
        ):
            schema: Any = fields.get("parameters")
            match schema:
                case {"type": "object", "properties": dict(properties)} if _is_schema(schema):
                    is_complete = "description" in fields and "required" in set(schema) and properties
                    return _select_level(
                        is_complete and all(map(_is_simple_schema, properties.values())), True
                    )
                case None if "parameters" not in fields:
                    return Typicality.RARE
    return Typicality.INVALID


def _is_simple_schema(schema: dict[str, Any]) -> bool:
    return schema.get("type") in _SCALAR_TYPES and schema.keys() - {"enum"} == {"type", "description"}


def _is_schema(schema: object) -> bool:
    """Return whether `schema` has a type, and each of its JSON Schema keywords has a valid value."""
    if not isinstance(schema, dict) or not schema.keys() & {"type", "anyOf", "oneOf"}:
        return False
    return all(_is_valid_keyword(keyword, value) for keyword, value in schema.items())


def _is_valid_keyword(keyword: str, value: Any) -> bool:
    match keyword:
        case "type":
            return all(name in _SCHEMA_TYPES for name in _get_list(value) or [value])
        case "properties":
            return isinstance(value, dict) and all(map(_is_schema, value.values()))
        case "items":
            return _is_schema(value)
        case "anyOf" | "oneOf":
            return bool(_get_list(value)) and all(map(_is_schema, value))
        case "required":
            return isinstance(value, list) and all(map(_is_name, value))
        case "enum":
            return bool(_get_list(value)) and all(map(_is_simple, value))
        case "description" | "title":
            return _is_text(value)
        case "nullable" | "additionalProperties":
            return isinstance(value, bool)
    return keyword == "default"


def _classify_variable(name: str, value: object, usage: InputUsage) -> Typicality:
    is_expected = _is_expected_value(value, ROOT_SLOT.get_child(name), usage)
    is_switch = isinstance(value, bool) and (is_expected or name in _THINKING_SWITCHES)
    is_effort = name == "reasoning_effort" and value in ("low", "medium", "high")
    is_documents = name == "documents" and name in usage.slots[ROOT_SLOT].keys and _are_documents(value)
    return _select_level(is_switch or is_effort, is_expected or is_documents or name == "chat_template")


def _is_expected_value(value: object, slot: Slot, usage: InputUsage) -> bool:
    """Return whether `value` has a type for which the templates' uses of `slot` are written."""
    slot_usage = usage.slots[slot]
    if value is not None and any(
        type(known) is type(value) and known == value for known in slot_usage.values
    ):
        return True
    if isinstance(value, list):
        return bool(value) and all(_is_expected_value(item, slot.get_item(), usage) for item in value)
    if isinstance(value, dict):
        return bool(value) and all(
            _is_expected_value(value[key], slot.get_child(key), usage) for key in value
        )
    if isinstance(value, bool):
        return slot_usage.uses is Use.CONDITION and not slot_usage.keys
    return _is_text(value) and Use.TEXT in slot_usage.uses


def _are_documents(value: object) -> bool:
    return bool(value) and all(item.keys() == {"title", "text"} for item in _get_list(value))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_name(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isidentifier()


def _is_simple(value: object) -> bool:
    return _is_text(value) or (isinstance(value, int) and abs(value) < _MAX_TYPICAL_INTEGER)


def _is_json_object(value: object) -> bool:
    try:
        return isinstance(value, str) and isinstance(json.loads(value), dict)
    except ValueError:
        return False
