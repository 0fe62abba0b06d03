"""A conversation as one JSON document, whose values are addressed by path and replaced without mutation."""

from collections.abc import Iterator
from typing import Any

from sametok.core.conversation import Conversation

type Document = dict[str, Any]
type JsonPath = tuple[str | int, ...]

DELETED = object()  # as a new value, removes the key or the list item
CONVERSATION_FIELDS = ("messages", "tools", "add_generation_prompt")


def to_conversation(document: Document) -> Conversation | None:
    """Return the conversation of `document`, or None if `apply_chat_template` would not accept it."""
    messages, tools = document.get("messages"), document.get("tools")
    lists = (messages, [] if tools is None else tools, document.get("documents", []))
    if not messages or not all(map(_is_list_of_dicts, lists)):
        return None
    variables = {name: value for name, value in document.items() if name not in CONVERSATION_FIELDS}
    return Conversation(messages, tools, bool(document.get("add_generation_prompt", True)), variables)


def iterate_values(value: Any, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    """Yield the path and the value of everything that `value` contains, each container before its items."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key), item
            yield from iterate_values(item, (*path, key))


def replace_value(container: Any, path: JsonPath, value: Any) -> Any:
    """Return a copy of `container` with `value` at `path`. The unchanged parts are shared."""
    key, result = path[0], container.copy()
    if len(path) > 1:
        result[key] = replace_value(container[key], path[1:], value)
    elif value is DELETED:
        del result[key]
    else:
        result[key] = value
    return result


def _is_list_of_dicts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
