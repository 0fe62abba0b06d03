"""Format-independent operations on messages: copying, and marking their text to see whether it renders."""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from sametok.chat.jinja.inputs import REASONING_FIELDS, InputCopier, Message, build_recursion_error
from sametok.chat.protocol import MessageField
from sametok.core.conversation import Conversation

# Random, so that no input contains it, and digits, because no filter changes those.
MARKER = str(10**11 + secrets.randbelow(9 * 10**11))
TAG_PATTERN = re.compile(r"(<[^<>\s]{1,40}>|\[[A-Z_/]{1,40}\])")

_MARKER_PATTERN = re.compile(rf"{MARKER}\d{{7}}")


def convert_to_plain_data(value: Any) -> Any:
    """Return a deep copy of `value` that consists of built-in types. Strings lose their taint."""
    if type(value) is str or value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, dict):
        return {convert_to_plain_data(key): convert_to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(convert_to_plain_data, value))
        return items if isinstance(value, list) else tuple(items)
    return convert_to_plain_data(InputCopier().copy_value(value))


def copy_messages(messages: Any) -> list[Message]:
    """Validate the structure of `messages`, and return them as plain dicts."""
    try:
        if type(messages) is not list or not all(isinstance(message, dict) for message in messages):
            messages = InputCopier().copy_messages(messages)
        return list(map(convert_to_plain_data, messages))
    except RecursionError:
        raise build_recursion_error() from None


def copy_conversation(conversation: Conversation) -> Conversation:
    """Validate the structure of `conversation`, and return it as plain dicts, lists and strings.

    Fields that are None are removed, and reasoning is available as "reasoning_content" and "thinking".
    """
    copier = InputCopier()
    try:
        return Conversation(
            convert_to_plain_data(copier.copy_messages(conversation.messages)),
            convert_to_plain_data(copier.copy_tools(conversation.tools)),
            conversation.add_generation_prompt,
            convert_to_plain_data(copier.copy_value(conversation.variables)),
        )
    except RecursionError:
        raise build_recursion_error() from None


def get_text(content: object) -> str:
    """Return `content` if it is a string, the concatenated text of its parts if it has any, or else ""."""
    if isinstance(content, str):
        return str.__str__(content)  # a tainted string can be sliced only during a render
    if isinstance(content, list | tuple):
        return "".join(get_text(part.get("text") if isinstance(part, dict) else part) for part in content)
    return ""


def get_reasoning(message: Mapping[str, Any]) -> str:
    """Return the reasoning of `message` under any of its field names, or ""."""
    for name in REASONING_FIELDS:
        if reasoning := message.get(name):
            return get_text(reasoning)
    return ""


def get_tool_calls(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the tool calls of `message` that are dicts."""
    calls = message.get("tool_calls")
    return [call for call in calls if isinstance(call, dict)] if isinstance(calls, list | tuple) else []


def get_function(call: dict[str, Any]) -> dict[str, Any]:
    """Return the dict that has the name and the arguments of `call`, which may be `call` itself."""
    function = call.get("function")
    return function if isinstance(function, dict) else call


def replace_function(call: dict[str, Any], **fields: Any) -> dict[str, Any]:
    """Return a copy of `call` with these `fields` of its function replaced."""
    function = get_function(call)
    return call | fields if function is call else call | {"function": function | fields}


def replace_call_ids(
    reply: Mapping[str, Any], results: Sequence[Mapping[str, Any]], turn_number: int
) -> list[Mapping[str, Any]]:
    """Return `reply` and `results` with tool call ids that are specific to `turn_number`."""
    calls = get_tool_calls(reply)
    # Nine letters or digits are valid for every format.
    ids = {str(call.get("id")): f"c{turn_number:04}{index:04}" for index, call in enumerate(calls)}
    messages = [
        {**reply, "tool_calls": [call | {"id": ids[str(call.get("id"))]} for call in calls]}
        if calls
        else reply
    ]
    for result in results:
        call_id = ids.get(str(result.get("tool_call_id")))
        messages.append({**result, "tool_call_id": call_id} if call_id else result)
    return messages


class MarkedMessages:
    """Copies of messages with a unique marker after each text, which shows whether a format renders it.

    Attributes:
        messages: The copies.
        fields: The origin of each marker, in the order of the conversation.
    """

    def __init__(self, messages: Sequence[Mapping[str, Any]], marks_tool_calls: bool = False) -> None:
        self.fields: dict[str, MessageField] = {}
        self._marks_tool_calls = marks_tool_calls
        self.messages = [self._mark_message(index, message) for index, message in enumerate(messages)]

    def find_fields(self, text: str) -> dict[str, MessageField]:
        """Return the items of `fields` whose marker is in `text`."""
        markers = set(_MARKER_PATTERN.findall(text))
        return {marker: field for marker, field in self.fields.items() if marker in markers}

    def _mark_message(self, index: int, message: Mapping[str, Any]) -> Message:
        copy = {key: value for key, value in message.items() if key not in REASONING_FIELDS}
        if (reasoning := get_reasoning(message)).strip():
            copy["reasoning_content"] = reasoning + self._create_marker(MessageField(index, "reasoning"))
        if "content" in message:
            copy["content"] = self._mark_content(message["content"], MessageField(index, "content"))
        if self._marks_tool_calls:
            if calls := get_tool_calls(message):
                copy["tool_calls"] = [
                    self._mark_call(call, MessageField(index, f"tool_calls[{call_index}]"))
                    for call_index, call in enumerate(calls)
                ]
            if isinstance(call := message.get("function_call"), dict):
                copy["function_call"] = self._mark_call(call, MessageField(index, "function_call"))
        return copy

    def _mark_call(self, call: dict[str, Any], field: MessageField) -> dict[str, Any]:
        return replace_function(call, name=f"{get_function(call).get('name')}{self._create_marker(field)}")

    def _mark_content(self, content: Any, field: MessageField) -> Any:
        if isinstance(content, str):
            # A template may keep only the text on one side of a tag such as </think>.
            return "".join(
                part if index % 2 or not part.strip() else part + self._create_marker(field)
                for index, part in enumerate(TAG_PATTERN.split(str.__str__(content)))
            )
        if isinstance(content, list | tuple):
            return [self._mark_content(part, field) for part in content]
        if isinstance(content, dict) and "text" in content:
            return content | {"text": self._mark_content(content["text"], field)}
        return content

    def _create_marker(self, field: MessageField) -> str:
        marker = f"{MARKER}{len(self.fields):07}"
        self.fields[marker] = field
        return marker
