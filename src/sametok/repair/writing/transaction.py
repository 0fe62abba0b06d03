"""Replace several files of a directory atomically.

One rename is atomic, but a sequence of renames is not. So each file is first replaced by a symbolic link
that resolves, through the link `.sametok/work/now`, to its old contents in `work/old`. One rename points
`now` at `work/new`, and then the links are replaced by files again. If the process dies at any step,
readers see only old or only new contents, and the next transaction removes the links.
"""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from sametok.core.atomic import translate_write_errors
from sametok.core.errors import SametokError
from sametok.formats.source import is_safe_relative_path
from sametok.repair.writing.copying import require_outside_hub_cache

# These names are a stored format: a later release must recover a transaction that this one left.
STATE_DIRECTORY_NAME = ".sametok"
_LOCK_FILE_NAME = "lock"
_STAGING_DIRECTORY_NAME = "work"
_OLD_DIRECTORY_NAME = "old"
_NEW_DIRECTORY_NAME = "new"
_CURRENT_LINK_NAME = "now"
_TEMPORARY_LINK_NAME = "link"

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


class Transaction:
    """The paths and steps of one transaction. Use `open_transaction` to start one.

    Attributes:
        directory: The directory whose files are replaced.
        state_directory: Holds the lock, the undo records and `staging_directory`.
        staging_directory: Holds temporary files. It is removed when the transaction ends.
        new_directory: Where the caller writes the new files before it calls `commit_files`.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.state_directory = directory / STATE_DIRECTORY_NAME
        self.staging_directory = self.state_directory / _STAGING_DIRECTORY_NAME
        self.new_directory = self.staging_directory / _NEW_DIRECTORY_NAME
        self._current_link = self.staging_directory / _CURRENT_LINK_NAME

    def commit_files(self, names: Sequence[str]) -> None:
        """Replace each of `names` by its file in `new_directory`, or delete it if there is none."""
        if len(names) > 1 and self._link_to_old_files(names):
            self.replace_with_symlink(self._current_link, Path(_NEW_DIRECTORY_NAME))
            return
        for name in names:
            _replace_or_delete_file(self.directory / name, self.new_directory / name)

    def replace_with_symlink(self, path: Path, target: Path) -> None:
        """Atomically make `path` a symbolic link to `target`."""
        link = self.staging_directory / _TEMPORARY_LINK_NAME
        link.symlink_to(target, target_is_directory=path == self._current_link)
        link.replace(path)

    def clear_staging_directory(self) -> None:
        """Replace each link through `now` by the file that it resolves to, and remove the staged files."""
        version = self._current_link.readlink().name if self._current_link.is_symlink() else None
        if version in (_OLD_DIRECTORY_NAME, _NEW_DIRECTORY_NAME):
            # Named chat templates are the only files in a subdirectory that a repair rewrites.
            for path in [*self.directory.iterdir(), *self.directory.glob("*/*.jinja")]:
                name = path.relative_to(self.directory).as_posix()
                if path.is_symlink() and path.readlink() == _get_link_target(name):
                    replacement = join_safe_path(self.staging_directory, f"{version}/{name}")
                    _replace_or_delete_file(join_safe_path(self.directory, name), replacement)
        if self.staging_directory.exists():
            shutil.rmtree(self.staging_directory)

    def _link_to_old_files(self, names: Sequence[str]) -> bool:
        """Replace each of `names` by a link through `now`. Return False if the file system has no links."""
        try:
            for name in names:
                path, backup = self.directory / name, self.staging_directory / _OLD_DIRECTORY_NAME / name
                backup.parent.mkdir(parents=True, exist_ok=True)
                if path.is_symlink():
                    backup.symlink_to(path.resolve())
                elif path.exists():
                    backup.hardlink_to(path)
            self._current_link.symlink_to(_OLD_DIRECTORY_NAME, target_is_directory=True)
        except OSError as error:
            if error.errno in _DISK_FULL_ERRNOS:
                raise
            return False
        for name in names:
            (self.directory / name).parent.mkdir(exist_ok=True)
            self.replace_with_symlink(self.directory / name, _get_link_target(name))
        return True


@contextmanager
def open_transaction(directory: Path) -> Iterator[Transaction]:
    """Lock `directory`, recover an interrupted transaction, and yield a new one.

    Raises:
        SametokError: If `directory` must not or cannot be written to.
    """
    require_outside_hub_cache(directory)
    transaction = Transaction(directory)
    state_directory = transaction.state_directory
    for path in (state_directory, transaction.staging_directory):
        if path.is_symlink():
            raise SametokError(f"{path}: is a symbolic link, which may point outside {directory}; remove it")
    with translate_write_errors(directory):
        state_directory.mkdir(exist_ok=True)
        try:
            with FileLock(state_directory / _LOCK_FILE_NAME):
                transaction.clear_staging_directory()
                try:
                    transaction.staging_directory.mkdir()
                    yield transaction
                finally:
                    transaction.clear_staging_directory()
        finally:
            with suppress(OSError):  # the state directory remains as long as it has undo records
                (state_directory / _LOCK_FILE_NAME).unlink(missing_ok=True)
                state_directory.rmdir()


def join_safe_path(directory: Path, name: str) -> Path:
    """Return `directory / name`. Raise a `SametokError` if `name` or a symbolic link escapes `directory`."""
    path = directory / name
    if not is_safe_relative_path(name) or not path.parent.resolve().is_relative_to(directory.resolve()):
        raise SametokError(f"{path}: is outside {directory}, so it cannot be modified in place; use -o")
    return path


def _get_link_target(name: str) -> Path:
    """Return the relative path from the file `name` to its counterpart under `now`."""
    parents = [os.pardir] * name.count("/")
    return Path(*parents, STATE_DIRECTORY_NAME, _STAGING_DIRECTORY_NAME, _CURRENT_LINK_NAME, name)


def _replace_or_delete_file(path: Path, replacement: Path) -> None:
    if os.path.lexists(replacement):
        path.parent.mkdir(exist_ok=True)
        replacement.replace(path)
    else:
        path.unlink()
