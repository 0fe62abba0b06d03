"""Find the tokenizers inside a model directory that are not among its own tokenizer files."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sametok.formats.registry import FILE_PATTERNS, find_weights_format, has_embedded_tokenizer
from sametok.formats.source import HubSource, Source

# This bounds the walk if a link forms a cycle, or leads to a large data set.
_MAX_DIRECTORY_DEPTH = 3


@dataclass(frozen=True)
class NestedFile:
    """A file or a subdirectory that has a tokenizer.

    Attributes:
        source: That file or subdirectory as a source of its own.
        skip_reason: Why it is not compared. None for a local weights file of the directory's model.
    """

    source: Source
    skip_reason: str | None = None


def find_nested_files(sources: Sequence[Source], known_labels: Collection[str]) -> list[list[NestedFile]]:
    """Return the weights files and the other tokenizers inside each of `sources`.

    A path that is inside several sources belongs to the innermost one, and a source is never returned.

    Args:
        sources: The models.
        known_labels: The display names of the sources' own tokenizer files, which are not returned either.
    """
    known_paths = {source.file or source.directory for source in sources}
    files_by_source: dict[Source, list[NestedFile]] = {source: [] for source in sources}
    for source in sorted(files_by_source, key=lambda source: -len(Path(source.directory or "").parts)):
        for nested in _find_in_source(source, known_labels):
            if (path := nested.source.file or nested.source.directory) not in known_paths:
                known_paths.add(path)
                files_by_source[source].append(nested)
    return list(files_by_source.values())


def _find_in_source(source: Source, known_labels: Collection[str]) -> Iterator[NestedFile]:
    if source.file or source.directory is None:
        return
    remote_files = source.repository_files if isinstance(source, HubSource) else ()
    listing = {*map(PurePosixPath, remote_files), *_list_local_files(source.directory)}
    paths = sorted(path for path in listing if f"{source.label}/{path}" not in known_labels)
    model_directories = sorted({path.parent for path in paths if _is_tokenizer_file(path, listing)})
    model_directories = [directory for directory in model_directories if directory.parts]
    for directory in model_directories:
        yield NestedFile(create_nested_source(source, directory), "is a separate tokenizer in a subdirectory")
    for path in paths:
        if (weights_format := find_weights_format(path)) is None:
            continue
        first_part = PurePosixPath(weights_format.list_parts(Path(path))[0].as_posix())
        if first_part not in listing:
            reason = f"is a part of a split model whose first part, {first_part.name}, is missing"
        elif not has_embedded_tokenizer(path):
            continue
        elif any(map(path.is_relative_to, model_directories)):
            reason = "belongs to a separate tokenizer in a subdirectory"
        elif isinstance(source, HubSource):
            reason = "is a weights file on the Hub, and was not downloaded"
        else:
            reason = None
        yield NestedFile(create_nested_source(source, path), reason)


def create_nested_source(source: Source, path: PurePosixPath) -> Source:
    """Return the source for the weights file or subdirectory at the relative `path` in `source`."""
    assert source.directory is not None
    name = str(Path(source.name, path))
    if isinstance(source, HubSource):
        hub_path, separator, revision = source.name.partition("@")
        name = f"{PurePosixPath(hub_path, path)}{separator}{revision}"
    label, local_path = f"{source.label}/{path}", source.directory / path
    if find_weights_format(path):
        return Source(name, label, None, local_path, source.repo)
    return Source(name, label, local_path, None, source.repo)


def _list_local_files(directory: Path) -> Iterator[PurePosixPath]:
    for parent, directory_names, file_names in directory.walk(follow_symlinks=True):
        relative_parent = PurePosixPath(parent.relative_to(directory).as_posix())
        is_deepest = len(relative_parent.parts) >= _MAX_DIRECTORY_DEPTH
        directory_names[:] = [
            name
            for name in directory_names
            if not (is_deepest or name.startswith(".") or parent.is_relative_to((parent / name).resolve()))
        ]
        yield from (relative_parent / name for name in file_names if not name.startswith("."))


def _is_tokenizer_file(path: PurePosixPath, listing: Collection[PurePosixPath]) -> bool:
    return any(
        path.match(pattern.glob)
        and (pattern.required_sibling is None or path.with_name(pattern.required_sibling) in listing)
        for pattern in FILE_PATTERNS
    )
