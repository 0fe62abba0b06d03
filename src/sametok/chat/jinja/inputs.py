"""Conversion of messages, tools and variables into the plain, tainted data that a template receives."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from sametok.chat.jinja.sandbox.taint import NO_MESSAGE, TextOrigin, tag_text
from sametok.core.errors import SametokError

type Message = dict[str, Any]

REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
ASSISTANT_ROLES = frozenset({"assistant", "model", "chatbot"})
SYSTEM_ROLES = ("system", "developer")
TOOL_ROLES = ("tool", "function", "ipython", "observation")
# Templates build control tokens such as '<|' + role + '|>', so these roles get the origin TEMPLATE.
STANDARD_ROLES = ASSISTANT_ROLES | {"user", *SYSTEM_ROLES, *TOOL_ROLES}
# The most common keys are tainted once, and shared by all messages.
_TAINTED_KEYS = {key: tag_text(key, TextOrigin.INPUT) for key in ("role", "content", *REASONING_FIELDS)}


def is_assistant_message(message: Mapping[str, Any]) -> bool:
    """Return whether the role of `message` is one of `ASSISTANT_ROLES`, ignoring case."""
    role = message.get("role")
    return isinstance(role, str) and role.lower() in ASSISTANT_ROLES


def build_recursion_error() -> SametokError:
    """Return the error for a `RecursionError` while the caller's values are copied."""
    return SametokError("the conversation nests too deeply or contains a circular reference")


def _get_fields(value: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a mapping, dataclass instance or Pydantic model, or None for any other `value`."""
    if isinstance(value, (dict, Mapping)):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.model_dump() if callable(getattr(value, "model_dump", None)) else None


class InputCopier:
    """Makes tainted deep copies of the caller's values. `character_count` is their total size."""

    def __init__(self) -> None:
        self.character_count = 0

    def copy_value(
        self, value: Any, origin: TextOrigin = TextOrigin.INPUT, message_index: int = NO_MESSAGE
    ) -> Any:
        """Return `value` as plain data whose strings are tagged with `origin` and `message_index`."""
        if isinstance(value, str):
            self.character_count += len(value) + 1
            return tag_text(value if type(value) is str else str.__str__(value), origin, message_index)
        self.character_count += 1
        if value is None or type(value) in (bool, int, float):
            return value
        if isinstance(value, (list, tuple)):
            items = [self.copy_value(item, origin, message_index) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if (fields := _get_fields(value)) is not None:
            return {
                self.copy_value(key, TextOrigin.INPUT, message_index): (
                    self.copy_value(item, origin, message_index)
                )
                for key, item in fields.items()
            }
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        if type(value).__module__ == "numpy" and type(value).__name__ != "ndarray":
            return self.copy_value(value.item(), origin, message_index)
        # Objects such as images and tensors have unsafe methods that the sandbox does not block.
        return tag_text(f"<{type(value).__name__}>", TextOrigin.INPUT, message_index)

    def copy_messages(self, messages: Iterable[Any]) -> list[Message]:
        """Validate and copy `messages`, which is an iterable or has one as its `messages` attribute."""
        messages = getattr(messages, "messages", messages)
        if type(messages) is not list and (
            isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable)
        ):
            raise SametokError(f"messages must be a list of messages, got {type(messages).__name__}")
        copies = [self._copy_message(index, message) for index, message in enumerate(messages)]
        if not copies:
            raise SametokError("messages is empty; pass at least one message")
        return copies

    def _copy_message(self, index: int, message: Any) -> Message:
        """Copy `message` as transformers prepares it: without None values, and with reasoning aliases."""
        fields = message if type(message) is dict else _get_fields(message)
        if fields is None:
            raise SametokError(
                f'message {index} must be a dict such as {{"role": "user", "content": "..."}}, '
                f"got {type(message).__name__}"
            )
        role = fields.get("role")
        role = role if isinstance(role, str) else ""
        copy: Message = {}
        for key, value in fields.items():
            if value is None:
                continue
            origin = TextOrigin.INPUT
            if key == "role" and role in STANDARD_ROLES:
                origin = TextOrigin.TEMPLATE
            elif key == "content" and role.lower() in ASSISTANT_ROLES:
                origin = TextOrigin.ASSISTANT
            tainted_key = _TAINTED_KEYS.get(key) or self.copy_value(key, TextOrigin.INPUT, index)
            copy[tainted_key] = self.copy_value(value, origin, index)
        for field in REASONING_FIELDS:
            if field in copy:
                return {
                    _TAINTED_KEYS["thinking"]: copy[field],
                    **copy,
                    _TAINTED_KEYS["reasoning_content"]: copy[field],
                }
        return copy

    def copy_tools(self, tools: Iterable[Any] | None) -> Any:
        """Validate and copy `tools`. A Python function is converted to its JSON Schema."""
        if tools is None:
            return None
        if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
            raise SametokError(f"tools must be a list of JSON Schemas, got {type(tools).__name__}")
        return self.copy_value([_get_tool_schema(tool) for tool in tools])


def _get_tool_schema(tool: Any) -> Any:
    if isinstance(tool, dict):
        return tool
    if not (inspect.isfunction(tool) or inspect.ismethod(tool)):
        raise SametokError(f"each tool must be a JSON Schema or a function, got {type(tool).__name__}")
    try:
        from transformers.utils import get_json_schema

        return get_json_schema(tool)
    except ImportError:
        raise SametokError(
            f"tool {tool.__name__} is a function, which requires transformers; "
            "install transformers, or pass a JSON Schema"
        ) from None
    except Exception as error:
        raise SametokError(f"cannot derive a JSON Schema for tool {tool.__name__}: {error}") from error
