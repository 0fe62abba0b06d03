"""Write a report to a file without replacing anything but an earlier report."""

import re
from pathlib import Path

from sametok.core.atomic import translate_write_errors, write_file_atomically
from sametok.core.errors import SametokError

_HTML_REPORT_START = re.compile(rb"\s*<!doctype html>.*?<title>sametok: ", re.IGNORECASE | re.DOTALL)
_HEADER_BYTES = 1024


def validate_report_path(path: Path) -> None:
    """Raise `SametokError` unless `path` is new, empty or an earlier report, in a directory that exists."""
    with translate_write_errors(path):
        if not path.parent.is_dir():
            raise SametokError(f"{path}: cannot be written: there is no directory {path.parent}")
        if path.is_dir():
            raise SametokError(f"{path}: cannot be written: it is a directory; pass the path of a file")
        if path.is_file():
            with path.open("rb") as file:
                header = file.read(_HEADER_BYTES)
            if header and not _HTML_REPORT_START.match(header):
                raise SametokError(f"{path}: exists and is not a sametok report; choose another path")


def write_report(path: Path, text: str) -> None:
    """Replace the report at `path` with `text`, completely or not at all."""
    validate_report_path(path)
    with translate_write_errors(path):
        if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
            path.write_bytes(text.encode())
        else:
            write_file_atomically(path.resolve(), text.encode())
