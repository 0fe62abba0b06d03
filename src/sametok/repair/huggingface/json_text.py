"""Set top-level keys of a JSON object, and preserve every other byte of its text."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

_OBJECT_START = re.compile(r"\ufeff?\s*\{")
_BEFORE_KEY = re.compile(r'(?:\s*,)?(\s*)(?=")')
_LEADING_COMMA = re.compile(r"\A\s*,")
_COLON = re.compile(r"\s*:\s*")

REMOVED: Final = object()  # the value that removes a key


class _Member(NamedTuple):
    key: str
    start: int  # of the comma or whitespace before the key
    leading_whitespace: str
    value_start: int
    value_end: int


def set_json_keys(data: bytes | None, changes: Mapping[str, Any]) -> bytes:
    """Return `data` with `changes` applied. New keys are appended with the file's own indentation.

    `data` is a valid JSON object, or None for a new file.
    """
    text = (data or b"{}\n").decode()
    for key in [key for key, value in changes.items() if value is REMOVED]:
        text = _remove_key(text, key)
    changes = {key: value for key, value in changes.items() if value is not REMOVED}
    members = list(_scan_members(text))
    whitespace = members[0].leading_whitespace if members else "\n  "
    parts: list[str] = []
    offset = 0
    for member in members:
        if member.key in changes:
            parts += text[offset : member.value_start], _serialize_value(changes[member.key], whitespace)
            offset = member.value_end
    end = members[-1].value_end if members else text.index("{") + 1
    existing_keys = {member.key for member in members}
    appended = "".join(
        f",{whitespace}{_serialize_value(key, whitespace)}: {_serialize_value(value, whitespace)}"
        for key, value in changes.items()
        if key not in existing_keys
    )
    parts += text[offset:end], appended if members else appended.removeprefix(",") + "\n", text[end:]
    # A lone surrogate can occur only inside a string, where this escape is also valid JSON.
    return "".join(parts).encode(errors="backslashreplace")


def _remove_key(text: str, key: str) -> str:
    for index, member in reversed(list(enumerate(_scan_members(text)))):
        if member.key == key:
            rest = text[member.value_end :]
            text = text[: member.start] + (rest if index else _LEADING_COMMA.sub("", rest, count=1))
    return text


def _scan_members(text: str) -> Iterator[_Member]:
    decode_at = json.JSONDecoder().raw_decode
    object_start = _OBJECT_START.match(text)
    assert object_start
    end = object_start.end()
    while separator := _BEFORE_KEY.match(text, end):
        key, end = decode_at(text, separator.end())
        colon = _COLON.match(text, end)
        assert colon
        end = decode_at(text, colon.end())[1]
        yield _Member(key, separator.start(), separator[1], colon.end(), end)


def _serialize_value(value: Any, whitespace: str) -> str:
    _, newline, indent = whitespace.rpartition("\n")
    return json.dumps(value, ensure_ascii=False, indent=indent if newline else None).replace("\n", whitespace)
