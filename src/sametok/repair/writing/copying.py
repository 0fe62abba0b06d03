"""Copy files with rewrites applied. A rewrite replaces a whole file, or the header before tensor data."""

import ctypes
import os
import shutil
import stat
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from sametok.checking import is_in_hub_cache
from sametok.core.atomic import stage_directory, translate_write_errors
from sametok.core.errors import SametokError
from sametok.formats.gguf.header import MAGIC
from sametok.formats.huggingface.writer import require_empty_directory
from sametok.repair.plan import FileRewrite

type CopyProgressCallback = Callable[[int, int], None]  # receives the bytes written so far, and the total

# The kernel copies this many bytes between two progress reports.
_KERNEL_COPY_SIZE = 64 << 20
# The fallback loop copies in blocks of this size, so memory use is constant.
_BUFFER_SIZE = 1 << 20
_ACL_ATTRIBUTE = "system.posix_acl_access"
_FALLOC_FL_KEEP_SIZE = 1


class FileCopier:
    """Copies files and reports the cumulative progress.

    Raises:
        SametokError: If `total_size` bytes exceed the free space of the disk that holds `directory`.
    """

    def __init__(self, directory: Path, total_size: int, report_progress: CopyProgressCallback) -> None:
        free_size = shutil.disk_usage(directory).free
        if total_size > free_size:
            raise SametokError(
                f"{directory}: {total_size / 1e6:,.0f} MB are needed and {free_size / 1e6:,.0f} MB are free; "
                "free some disk space, or write to another disk with -o"
            )
        self._written_size = 0
        self._total_size = total_size
        self._report_progress = report_progress

    def copy_file(
        self, source: Path, destination: Path, rewrite: FileRewrite | None = None, *, sync: bool = False
    ) -> None:
        """Copy `source` with `rewrite` applied to `destination`, which must not exist.

        A directory is created without its contents. With `sync`, the data is flushed to the disk.
        """
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir() and rewrite is None:
            destination.mkdir()
            _copy_permissions(source, destination)
            return
        with destination.open("xb") as output:
            if source.exists():
                _copy_permissions(source, destination)
            if rewrite is None:
                self._copy_file_data(source, 0, output.fileno(), sync)
            else:
                has_tensor_data = _is_header(rewrite.old)
                if has_tensor_data:
                    _preallocate_file(output.fileno(), get_output_size(source, rewrite))
                self._add_progress(output.write(rewrite.new or b""))
                output.flush()
                if has_tensor_data:
                    self._copy_file_data(source, len(rewrite.old or b""), output.fileno(), sync)
            if sync:
                os.fsync(output.fileno())

    def _copy_file_data(self, source: Path, offset: int, output_descriptor: int, sync: bool) -> None:
        with FileIO(source) as reader:
            reader.seek(offset)
            # Copy in the kernel where the platform and the file system support it.
            with suppress(AttributeError, OSError):
                while size := os.copy_file_range(reader.fileno(), output_descriptor, _KERNEL_COPY_SIZE):
                    self._add_progress(size)
                    if sync:  # start the writeback of this block while the next one is copied
                        os.posix_fadvise(output_descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
            with open(output_descriptor, "wb", closefd=False) as writer:
                while block := reader.read(_BUFFER_SIZE):
                    self._add_progress(writer.write(block))

    def _add_progress(self, size: int) -> None:
        self._written_size += size
        self._report_progress(self._written_size, self._total_size)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode of `source`, and its group, owner and ACL as far as this process is permitted to."""
    status = source.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(AttributeError, OSError):
            os.chown(destination, owner, group)
    with suppress(AttributeError, OSError):
        os.setxattr(destination, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    # A directory must stay writable by its owner, because its contents are copied next.
    destination.chmod(stat.S_IMODE(status.st_mode) | (stat.S_IRWXU if source.is_dir() else 0))


def _preallocate_file(descriptor: int, size: int) -> None:
    """Allocate `size` bytes, which offsets the cost of copying data to a shifted position.

    `os.posix_fallocate` is not used, because it writes zeros on a file system that cannot preallocate.
    """
    if sys.platform == "linux" and sys.maxsize > 2**32:
        ctypes.CDLL(None).fallocate(descriptor, _FALLOC_FL_KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))


def _is_header(contents: bytes | None) -> bool:
    """Return whether `contents` is only the header of a file, which tensor data follows."""
    return contents is not None and contents.startswith(MAGIC)


def has_contents(path: Path, contents: bytes | None) -> bool:
    """Return whether `path` matches `contents`, which is the `old` or `new` value of a `FileRewrite`."""
    if contents is None:
        return not path.exists()
    if not path.is_file():
        return False
    # Unless `contents` is a header, read one more byte to detect a longer file.
    read_size = len(contents) if _is_header(contents) else len(contents) + 1
    with path.open("rb") as file:
        return file.read(read_size) == contents


def require_unchanged(path: Path, rewrite: FileRewrite) -> None:
    """Raise a `SametokError` if `path` no longer has the contents that `rewrite` was planned for."""
    if not has_contents(path, rewrite.old):
        raise SametokError(
            f"{path}: was modified by another process, so nothing was written; run the command again"
        )


def get_output_size(path: Path, rewrite: FileRewrite | None) -> int:
    """Return the size in bytes of a copy of `path` with `rewrite` applied."""
    if rewrite is None:
        return 0 if path.is_dir() else path.stat().st_size
    tensor_data_size = path.stat().st_size - len(rewrite.old or b"") if _is_header(rewrite.old) else 0
    return len(rewrite.new or b"") + tensor_data_size


def require_outside_hub_cache(directory: Path) -> None:
    """Raise a `SametokError` if `directory` is in the Hugging Face Hub cache.

    The cache names its files by their hashes, and other programs rely on that.
    """
    if is_in_hub_cache(directory):
        raise SametokError(
            f"{directory}: is in the Hub cache, which sametok never modifies; "
            "use -o with a path outside the cache"
        )


def validate_output_path(output: Path) -> None:
    """Raise a `SametokError` unless `output` is a new path or an empty directory outside the Hub cache."""
    require_outside_hub_cache(output)
    if output.is_symlink() and not output.exists():
        raise SametokError(f"{output}: is a broken symbolic link; specify a new path or an empty directory")
    require_empty_directory(output)


def write_copy(
    files: Mapping[str, Path],
    rewrites: Sequence[FileRewrite],
    directory: Path,
    copied: CopyProgressCallback,
    symlinks: Mapping[str, Path] = {},
) -> None:
    """Copy `files` into `directory`, with `rewrites` applied. No file appears until all are complete.

    Args:
        files: The path to copy, by its relative name in `directory`.
        rewrites: The changes to some of `files`, under the same names.
        directory: The output directory. It is created if it does not exist.
        copied: Receives the progress.
        symlinks: The target of each symbolic link to create, by its relative name.
    """
    rewrites_by_name = {rewrite.name: rewrite for rewrite in rewrites}
    with translate_write_errors(directory):
        for name, rewrite in rewrites_by_name.items():
            require_unchanged(files[name], rewrite)
        total_size = sum(get_output_size(path, rewrites_by_name.get(name)) for name, path in files.items())
        with stage_directory(directory) as staged:
            copier = FileCopier(directory if directory.exists() else directory.parent, total_size, copied)
            for name, path in files.items():
                copier.copy_file(path, staged / name, rewrites_by_name.get(name))
            for name, target in symlinks.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).symlink_to(target)
