"""Write a file or a directory completely or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sametok.core.errors import SametokError

_STAGING_PREFIX = ".sametok-"


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` in the context as a `SametokError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise SametokError(f"{path}: cannot be written: {error.strerror}; nothing was lost") from None


def write_file_atomically(path: Path, data: bytes | bytearray) -> None:
    """Replace `path` with `data` in one rename, so that no reader sees a partial file."""
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=path.parent) as staging_directory:
        # Not `path.name`, so that a search of the parent directory by suffix finds no partial file.
        staged = Path(staging_directory, "staged")
        staged.write_bytes(data)
        staged.replace(path)


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield an unused path at which to build a directory, and move the result to `directory` on success.

    An existing `directory` may be a mount point or a working directory, so it is filled and not replaced.

    Raises:
        SametokError: If an entry would overwrite one in `directory`.
    """
    directory.parent.mkdir(parents=True, exist_ok=True)
    exists = directory.exists()
    with tempfile.TemporaryDirectory(
        prefix=_STAGING_PREFIX, dir=directory if exists else directory.parent
    ) as staging_directory:
        staged = Path(staging_directory, "staged")
        yield staged
        # tokenizer.json moves last, so that an interrupted move leaves nothing that loads as a tokenizer.
        entries = sorted(staged.iterdir(), key=lambda entry: entry.name == "tokenizer.json")
        moves = {entry: directory / entry.name for entry in entries} if exists else {staged: directory}
        if occupied := next(filter(os.path.lexists, moves.values()), None):
            raise SametokError(f"{occupied}: already exists; specify a new path or an empty directory")
        for entry, target in moves.items():
            entry.rename(target)
