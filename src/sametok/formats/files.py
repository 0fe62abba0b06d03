"""File access for the readers. It accepts a byte-order mark, CRLF line endings, and NaN in JSON.

Each `name` parameter is the display name of the file, for error messages.
"""

import codecs
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from sametok.core.errors import TokenizerFileError

# Files are read into memory whole. This limit is far above the size of any real tokenizer file.
MAX_FILE_BYTES = 512 * 2**20
# The length of the prefix from which formats are detected.
FILE_HEADER_BYTES = 4096

LFS_POINTER_PREFIX = b"version https://git-lfs"
_HTML_PAGE_REASON = "is an HTML page, probably from a failed download; download the raw file"
# By lower-case prefix: what a failed download or a clone without Git LFS leaves instead of a file.
_PLACEHOLDER_REASONS = {
    LFS_POINTER_PREFIX: "is a Git LFS pointer, not the file itself; run `git lfs pull`",
    b"<!doctype html": _HTML_PAGE_REASON,
    b"<html": _HTML_PAGE_REASON,
}


def read_file_header(path: Path, name: str) -> bytes:
    """Return the first `FILE_HEADER_BYTES` bytes of `path`."""
    try:
        with path.open("rb") as file:
            return file.read(FILE_HEADER_BYTES)
    except OSError as error:
        raise TokenizerFileError(name, f"cannot be read: {error.strerror}") from None


def validate_file_header(header: bytes, name: str) -> None:
    """Raise `TokenizerFileError` if `header` starts an empty file, a Git LFS pointer or an HTML page."""
    content = header.removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if not content:
        raise TokenizerFileError(name, "is empty; download or save it again")
    for prefix, reason in _PLACEHOLDER_REASONS.items():
        if content.startswith(prefix):
            raise TokenizerFileError(name, reason)


def is_json_object_header(header: bytes) -> bool:
    """Return whether `header` starts a JSON object."""
    return header.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def read_bytes(path: Path, name: str) -> bytes:
    """Return the contents of `path`, which must not exceed `MAX_FILE_BYTES`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise TokenizerFileError(name, f"is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise TokenizerFileError(name, f"cannot be read: {error.strerror}") from None


def read_text(path: Path, name: str) -> str:
    """Return the UTF-8 text of `path`, with CRLF converted to LF."""
    return _decode_utf8(read_bytes(path, name), name).replace("\r\n", "\n")


def read_json(path: Path, name: str) -> Any:
    """Return the JSON value in `path`."""
    return parse_json(read_bytes(path, name), name)


def read_json_object(path: Path, name: str) -> dict[str, Any]:
    """Return the JSON value in `path`, which must be an object."""
    value = read_json(path, name)
    if not isinstance(value, dict):
        raise TokenizerFileError(name, f"must contain a JSON object, got {type(value).__name__}")
    return value


def parse_json(data: bytes, name: str) -> Any:
    """Return the JSON value in `data`, or raise a `TokenizerFileError` that gives the probable cause."""
    try:
        return json.loads(_decode_utf8(data, name))
    except RecursionError:
        raise TokenizerFileError(name, "is JSON that is nested too deeply") from None
    except ValueError as error:
        validate_file_header(data[:FILE_HEADER_BYTES], name)
        raise TokenizerFileError(name, _describe_json_error(error)) from None


def is_safe_relative_path(file: str) -> bool:
    """Return whether the untrusted path `file`, joined to a directory, stays inside it on every platform."""
    path = PureWindowsPath(file)  # accepts both separators, and drive letters
    return not path.anchor and ".." not in path.parts


def mirror_directory(directory: Path, mirror: Path, excluded_names: Sequence[str] = ()) -> None:
    """Fill `mirror` with links to the entries of `directory`, except Python files and the names `without`."""
    mirror.mkdir(parents=True, exist_ok=True)
    for path in directory.iterdir():
        if path.name in excluded_names or path.suffix == ".py":
            continue
        try:
            (mirror / path.name).symlink_to(path)
        except OSError:  # on Windows, most users lack the privilege to create symbolic links
            if path.is_file() and path.stat().st_size < MAX_FILE_BYTES:
                shutil.copyfile(path, mirror / path.name)


def _describe_json_error(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"is not valid JSON: {error}"
    # `json` has no error codes, so an unterminated string is recognizable only by its message.
    remainder = error.doc[error.pos :].rstrip()
    if error.msg.startswith("Unterminated") or not re.search(r"[\]}\n]", remainder):
        return f"is not valid JSON, and may be truncated: {error}"
    excerpt = error.doc[max(error.pos - 10, 0) : error.pos + 15]
    return f"is not valid JSON at line {error.lineno}, column {error.colno}, near {excerpt!r}: {error.msg}"


def _decode_utf8(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TokenizerFileError(name, f"is not UTF-8 at byte {error.start}; save it as UTF-8") from None
