"""Support for `continue_final_message`, with the same method as transformers.

A sentinel is appended to the last message before rendering, and the output is truncated at that sentinel.
"""

from sametok.chat.jinja.inputs import REASONING_FIELDS, Message
from sametok.chat.jinja.sandbox.taint import TextOrigin, join_texts, tag_text
from sametok.core.errors import SametokError

_SENTINEL = "CONTINUE_FINAL_MESSAGE_TAG "


def append_sentinel(messages: list[Message], field_name: str, template: str) -> tuple[list[Message], str]:
    """Return `messages` with the sentinel after the text in `field_name` of the last one, and that text."""
    last_message = messages[-1]
    value = last_message.get(field_name)
    field_names = [field_name]
    if field_name in REASONING_FIELDS:  # the template may read the reasoning under any of its aliases
        field_names = [name for name in REASONING_FIELDS if last_message.get(name) == value]
    if not any(name in template for name in field_names):
        raise SametokError(f"continue_final_message: the chat template does not use the field {field_name!r}")
    sentinel = tag_text(_SENTINEL, TextOrigin.TEMPLATE)
    if isinstance(value, str):
        return [
            *messages[:-1],
            last_message | dict.fromkeys(field_names, join_texts((value, sentinel))),
        ], value
    parts = list(value) if isinstance(value, list | tuple) else []
    for index, part in reversed(list(enumerate(parts))):
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            parts[index] = part | {"text": join_texts((part["text"], sentinel))}
            return [*messages[:-1], last_message | dict.fromkeys(field_names, parts)], part["text"]
    raise SametokError(f"continue_final_message: the last message has no text in {field_name!r} to continue")


def truncate_at_sentinel(text: str, continued_text: str) -> str:
    """Return the rendered `text` up to the sentinel, after checking that it contains `continued_text`."""
    offset = text.rfind(_SENTINEL.strip())
    if offset < 0 or continued_text.strip() not in text:
        raise SametokError("continue_final_message: the chat template omits part of the last message")
    if not text.startswith(_SENTINEL, offset):
        # The template trimmed the sentinel's trailing space, so it would have trimmed the message's too.
        offset = len(text[:offset].rstrip())
    return text[:offset]
