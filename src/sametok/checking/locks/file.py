"""The lock file format. Each stored key is named explicitly, so that no rename can change it."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from sametok.core.errors import SametokError
from sametok.formats import files
from sametok.formats.source import Source

FORMAT_VERSION = 1

# The first key of a lock, as written or after a formatter has sorted the keys.
_HEADER = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(sametok_lock|added_ids)"\s*:')


class LockedProbe(msgspec.Struct, frozen=True, omit_defaults=True):
    """A text and its ids. `sample_name` is set if the text is typical, so that a change is an error."""

    text: str = msgspec.field(name="text")
    ids: list[int] = msgspec.field(name="ids")
    sample_name: str = msgspec.field(name="sample", default="")


class LockedChat(msgspec.Struct, frozen=True):
    """A conversation and its prompt."""

    name: str = msgspec.field(name="name")
    messages: list[dict[str, object]] = msgspec.field(name="messages")
    tools: list[dict[str, object]] | None = msgspec.field(name="tools")
    add_generation_prompt: bool = msgspec.field(name="add_generation_prompt")
    text: str = msgspec.field(name="text")
    ids: list[int] = msgspec.field(name="ids")


class Lock(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of a lock file."""

    format_version: int = msgspec.field(name="sametok_lock", default=FORMAT_VERSION)
    reference: str = msgspec.field(name="reference")
    # The Hub id, or the path relative to the lock. None in a lock of 0.1.0.
    source_id: str | None = msgspec.field(name="source", default=None)
    engine: str = msgspec.field(name="engine")
    algorithm: str = msgspec.field(name="algorithm")
    fingerprints: dict[str, str] = msgspec.field(name="fingerprints")
    vocabulary_size: int = msgspec.field(name="size")
    added_id_ranges: list[tuple[int, int]] = msgspec.field(name="added_ids")  # inclusive
    prefix: list[int] = msgspec.field(name="prefix")
    suffix: list[int] = msgspec.field(name="suffix")
    stop_ids: list[int] = msgspec.field(name="stop_ids")
    settings: dict[str, Any] | None = msgspec.field(name="settings", default=None)  # None in a lock of 0.1.0
    dates: dict[str, str] = msgspec.field(name="dates")  # the result of each strftime format in the template
    chats: list[LockedChat] = msgspec.field(name="chats")
    probes: list[LockedProbe] = msgspec.field(name="probes")


def is_lock(source: Source) -> bool:
    """Return whether `source` is a lock file."""
    return source.file is not None and bool(_HEADER.match(files.read_file_header(source.file, source.label)))


def read_lock(path: Path, display_name: str) -> Lock:
    """Return the lock at `path`, or raise `SametokError`."""
    document = files.read_json_object(path, display_name)
    if (version := document.get("sametok_lock")) != FORMAT_VERSION:
        raise SametokError(
            f"{display_name}: has lock format version {str(version)[:20]}, and this release reads "
            f"version {FORMAT_VERSION}; upgrade sametok"
        )
    try:
        return msgspec.convert(document, Lock)
    except msgspec.ValidationError as error:
        raise SametokError(f"{display_name}: is not a complete lock file: {error}") from None


def serialize_lock(lock: Lock) -> str:
    """Return `lock` as JSON with one fingerprint, chat or probe on each line, which keeps diffs short."""
    entries = []
    for key, value in msgspec.to_builtins(lock).items():
        if key in ("chats", "probes") and value:
            text = "[\n" + ",\n".join(map(_serialize_line, value)) + "\n]"
        else:
            is_indented = key in ("fingerprints", "settings")
            text = json.dumps(value, indent=2) if is_indented else _serialize_line(value)
        entries.append(f'"{key}": {text}')
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _serialize_line(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    # Editors and Git may alter invisible characters, but not their escapes.
    return "".join(
        character if character.isprintable() else json.dumps(character)[1:-1] for character in text
    )
