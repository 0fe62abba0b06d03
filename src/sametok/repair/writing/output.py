"""Decide which files a repaired copy of a source consists of, and where an in-place repair is recorded."""

import os
from collections.abc import Sequence
from pathlib import Path

from sametok.core.errors import SametokError
from sametok.formats.gguf.header import list_split_parts
from sametok.formats.source import CONFIG_FILE_PATTERNS, TOKENIZER_FILE_PATTERNS, Source
from sametok.repair.plan import FileRewrite
from sametok.repair.writing.copying import CopyProgressCallback, write_copy
from sametok.repair.writing.hub_files import fetch_small_files
from sametok.repair.writing.undo_record import DIRECTORY_RECORD_NAME

# Version control data and caches, and the undo records, which apply only to the source.
_OMITTED_NAMES = frozenset({".git", ".hg", ".svn", ".bzr", ".jj", ".cache", "__pycache__", ".sametok"})
_CACHE_TAG = "CACHEDIR.TAG"  # the conventional marker of a cache directory


def get_state_location(source: Source) -> tuple[Path, str]:
    """Return the directory that holds the files of `source`, and the name of its undo records there."""
    if source.directory:
        return source.directory, DIRECTORY_RECORD_NAME
    assert source.file
    return source.file.parent, source.file.name


def write_output(
    source: Source, rewrites: Sequence[FileRewrite], output: Path, copied: CopyProgressCallback
) -> tuple[Path, tuple[str, ...]]:
    """Write a copy of `source` with `rewrites` applied to `output`.

    Returns:
        The path that loads the copy, and the relative names of the files and directories that it omits.

    Raises:
        SametokError: If a file of `source` is missing, unreadable or modified, or `output` cannot be written.
    """
    if source.directory:
        symlinks: dict[str, Path] = {}
        if source.repo:  # the Hub cache may hold only some of the weights, so none are copied
            files, omitted = fetch_small_files(source, source.directory)
            files |= _list_tokenizer_files(source.directory)
        else:
            files, symlinks, omitted = _list_directory_entries(source.directory)
        files = {name: path for name, path in files.items() if path != output.absolute()}
        files |= {rewrite.name: source.directory / rewrite.name for rewrite in rewrites}
        symlinks = {name: target for name, target in symlinks.items() if name not in files}
        write_copy(files, rewrites, output, copied, symlinks)
        return output, tuple(sorted(name for name in omitted if name not in files))
    (rewrite,) = rewrites
    parts = _fetch_parts(source)
    paths = [output / part.name for part in parts] if output.is_dir() else _name_parts(output, len(parts))
    files = {path.name: part for path, part in zip(paths, parts, strict=True)}
    write_copy(files, [FileRewrite(paths[0].name, rewrite.old, rewrite.new)], paths[0].parent, copied)
    return paths[0], ()


def _list_tokenizer_files(directory: Path) -> dict[str, Path]:
    """Return the tokenizer files and config files in `directory`, by relative name."""
    return {
        path.relative_to(directory).as_posix(): path
        for pattern in TOKENIZER_FILE_PATTERNS + CONFIG_FILE_PATTERNS
        for path in directory.glob(pattern)
        if path.is_file()
    }


def _list_directory_entries(directory: Path) -> tuple[dict[str, Path], dict[str, Path], list[str]]:
    """Return the paths to copy and the link targets, by relative name, and the omitted names."""
    tokenizer_files = _list_tokenizer_files(directory)
    files, link_targets = {".": directory}, {}
    omitted: list[str] = []
    for parent, directory_names, file_names in os.walk(directory, onerror=_raise_read_error):
        for path in (Path(parent, name) for name in (*directory_names, *file_names)):
            name = path.relative_to(directory).as_posix()
            if path.name in _OMITTED_NAMES or os.path.lexists(path / _CACHE_TAG):
                omitted.append(name)
                if path.name in directory_names:
                    directory_names.remove(path.name)
            elif path.is_symlink() and name not in tokenizer_files:
                link_targets[name] = Path(os.path.realpath(path))
            elif path.is_file() or path.is_dir():
                files[name] = path
            else:  # a socket, a pipe or a device
                omitted.append(name)
    # A tokenizer file may be edited, so it is copied even if it is inside a linked directory.
    files |= tokenizer_files
    resolved_directory = directory.resolve()
    copied_paths = {resolved_directory / name for name in files}
    symlinks = {}
    for name, target in link_targets.items():
        if any(file_name.startswith(f"{name}/") for file_name in files):
            continue
        # A link to a copied file points to the copy, so that it stays valid if the source is deleted.
        link_directory = (resolved_directory / name).parent
        symlinks[name] = Path(os.path.relpath(target, link_directory)) if target in copied_paths else target
    return files, symlinks, omitted


def _raise_read_error(error: OSError) -> None:
    raise SametokError(
        f"{error.filename}: cannot be copied: {error.strerror}; make it readable, or use --in-place"
    )


def _fetch_parts(source: Source) -> list[Path]:
    """Return the complete files of a single-file source, which are several for a split GGUF.

    Only the header of a GGUF on the Hub was read so far, so its parts are downloaded now.
    """
    assert source.file
    if source.repo and source.label.startswith(f"{source.repo}/"):
        from huggingface_hub import hf_hub_download

        from sametok.formats.hub import translate_hub_errors

        names = list_split_parts(Path(source.label.removeprefix(f"{source.repo}/")))
        with translate_hub_errors(source.name):
            return [
                Path(hf_hub_download(source.repo, name.as_posix(), revision=source.commit)) for name in names
            ]
    parts = list_split_parts(source.file)
    if missing := next((part for part in parts if not part.is_file()), None):
        raise SametokError(f"{missing}: this part of the model is missing; download it, or use --in-place")
    return parts


def _name_parts(output: Path, part_count: int) -> list[Path]:
    """Return the output path of each part. llama.cpp finds the parts of a split model by their names."""
    if part_count == 1:
        return [output]
    if len(paths := list_split_parts(output)) == part_count:
        return paths
    stem = output.name.removesuffix(".gguf")
    return list_split_parts(output.with_name(f"{stem}-00001-of-{part_count:05}.gguf"))
