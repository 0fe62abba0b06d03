"""Apply a repair to the source's own files in one transaction, and undo it."""

from collections.abc import Sequence
from pathlib import Path

from sametok.core.errors import SametokError
from sametok.repair.plan import FileRewrite
from sametok.repair.writing.copying import (
    CopyProgressCallback,
    FileCopier,
    get_output_size,
    has_contents,
    require_unchanged,
)
from sametok.repair.writing.transaction import Transaction, join_safe_path, open_transaction
from sametok.repair.writing.undo_record import encode_record, get_next_record_path, list_records, read_record

_STAGED_RECORD_NAME = "record"


def write_in_place(
    directory: Path, record_name: str, rewrites: Sequence[FileRewrite], copied: CopyProgressCallback
) -> None:
    """Apply `rewrites` to the files in `directory`, and store an undo record.

    `record_name` distinguishes the records of this source from those of other sources in `directory`.

    Raises:
        SametokError: If a file was modified after the repair was planned, or cannot be written.
    """
    with open_transaction(directory) as transaction:
        for rewrite in rewrites:
            require_unchanged(join_safe_path(directory, rewrite.name), rewrite)
        paths = {rewrite.name: directory / rewrite.name for rewrite in rewrites}
        symlink_targets = {name: str(path.readlink()) for name, path in paths.items() if path.is_symlink()}
        _stage_files(transaction, rewrites, copied, encode_record(rewrites, symlink_targets))
        record_path = get_next_record_path(transaction.state_directory, record_name)
        (transaction.staging_directory / _STAGED_RECORD_NAME).replace(record_path)
        try:
            transaction.commit_files(list(paths))
        finally:
            if all(has_contents(paths[rewrite.name], rewrite.old) for rewrite in rewrites):
                record_path.unlink()  # the commit failed before it changed anything


def undo_in_place(directory: Path, record_name: str, copied: CopyProgressCallback) -> list[str]:
    """Undo the latest repair of the source `record_name`, and return the names of the files it had changed.

    Raises:
        SametokError: If there is no undo record, or a file was modified after the repair.
    """
    with open_transaction(directory) as transaction:
        records = list_records(transaction.state_directory, record_name)
        if not records:
            raise SametokError(f"{transaction.state_directory}: has no repair of this source to undo")
        record_path = records[max(records)]
        rewrites, symlink_targets = read_record(record_path)
        # An interrupted undo may have restored some files already.
        pending = [
            rewrite
            for rewrite in rewrites
            if not has_contents(join_safe_path(directory, rewrite.name), rewrite.old)
        ]
        restored_links = {}
        inverse_rewrites = []
        for rewrite in pending:
            path, target = directory / rewrite.name, symlink_targets.get(rewrite.name)
            if not has_contents(path, rewrite.new):
                raise SametokError(
                    f"{path}: was modified after the repair, and undo would discard that change"
                )
            if target is not None and has_contents(path.parent / target, rewrite.old):
                restored_links[path] = Path(target)
            else:
                inverse_rewrites.append(FileRewrite(rewrite.name, rewrite.new, rewrite.old))
        _stage_files(transaction, inverse_rewrites, copied)
        transaction.commit_files([rewrite.name for rewrite in inverse_rewrites])
        for path, link_target in restored_links.items():
            transaction.replace_with_symlink(path, link_target)
        record_path.unlink()
        return [rewrite.name for rewrite in rewrites]


def recover_transaction(directory: Path) -> None:
    """Remove the links and staged files that an interrupted process left in `directory`."""
    if Transaction(directory).staging_directory.exists():
        with open_transaction(directory):
            pass


def _stage_files(
    transaction: Transaction,
    rewrites: Sequence[FileRewrite],
    copied: CopyProgressCallback,
    record: bytes | None = None,
) -> None:
    """Write the new files and the undo `record`. No later step needs significant disk space."""
    directory = transaction.directory
    copies = [
        (directory / rewrite.name, transaction.new_directory / rewrite.name, rewrite)
        for rewrite in rewrites
        if rewrite.new is not None
    ]
    if record is not None:
        # The record contains the rewritten files, so it gets the permissions of the first one.
        record_path = transaction.staging_directory / _STAGED_RECORD_NAME
        copies.append(
            (directory / rewrites[0].name, record_path, FileRewrite(record_path.name, None, record))
        )
    total_size = sum(get_output_size(source, rewrite) for source, _, rewrite in copies)
    copier = FileCopier(directory, total_size, copied)
    for source, destination, rewrite in copies:
        copier.copy_file(source, destination, rewrite, sync=True)
