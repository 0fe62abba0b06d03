"""The stored format of an undo record, `.sametok/SOURCE.NUMBER.undo`.

Every later release must read these files, so each MessagePack key is written out explicitly.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from sametok.core.errors import SametokError
from sametok.formats import files
from sametok.repair.plan import FileRewrite

# The SOURCE in the name of a record if the source is a directory. For a single file it is the file's name.
DIRECTORY_RECORD_NAME = "folder"

_RECORD_SUFFIX = ".undo"


class _StoredRewrite(msgspec.Struct):
    file_name: str = msgspec.field(name="name")
    old_contents: bytes | None = msgspec.field(name="old")
    new_contents: bytes | None = msgspec.field(name="new")


class _StoredRecord(msgspec.Struct):
    rewrites: list[_StoredRewrite] = msgspec.field(name="rewrites")
    symlink_targets: dict[str, str] = msgspec.field(name="links")


def encode_record(rewrites: Sequence[FileRewrite], symlink_targets: Mapping[str, str]) -> bytes:
    """Return the record of `rewrites`. `symlink_targets` has the files that were symbolic links, by name."""
    stored_rewrites = [_StoredRewrite(rewrite.name, rewrite.old, rewrite.new) for rewrite in rewrites]
    return msgspec.msgpack.encode(_StoredRecord(stored_rewrites, dict(symlink_targets)))


def read_record(path: Path) -> tuple[list[FileRewrite], dict[str, str]]:
    """Return the arguments of `encode_record` that the file at `path` holds.

    Raises:
        SametokError: If the file cannot be read or is not an undo record.
    """
    try:
        record = msgspec.msgpack.decode(files.read_bytes(path, str(path)), type=_StoredRecord)
    except (msgspec.DecodeError, UnicodeError):
        raise SametokError(f"{path}: is not a valid undo record; remove it") from None
    rewrites = [
        FileRewrite(stored.file_name, stored.old_contents, stored.new_contents) for stored in record.rewrites
    ]
    return rewrites, record.symlink_targets


def list_records(state_directory: Path, record_name: str) -> dict[int, Path]:
    """Return the records of the source `record_name` by their numbers. The highest is the latest."""
    records = {}
    for path in state_directory.glob(f"*{_RECORD_SUFFIX}"):
        number = path.stem.removeprefix(f"{record_name}.")
        if number.isdecimal():
            records[int(number)] = path
    return records


def get_next_record_path(state_directory: Path, record_name: str) -> Path:
    """Return the path for a new record of the source `record_name`."""
    number = max(list_records(state_directory, record_name), default=0) + 1
    return state_directory / f"{record_name}.{number}{_RECORD_SUFFIX}"
