"""Find the files of a corpus, and stream their text in chunks."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from sametok.checking.corpus.readers import read_documents, require_data_file
from sametok.core.errors import SametokError

type Chunk = tuple[int, str]  # the index of a document, and a part of its text


def list_corpus_files(paths: Sequence[Path]) -> list[Path]:
    """Return the files in `paths`, with each directory replaced by the non-hidden files below it.

    Raises:
        SametokError: If a path does not exist or contains no document, or a file is a Git LFS pointer.
    """
    corpus_files = []
    for path in paths:
        try:
            files = list(_walk_files(path, set()))
        except OSError as error:
            raise SametokError(f"{error.filename}: cannot be read: {error.strerror}") from None
        for file in files:
            require_data_file(file)
        if next(read_chunks(files), None) is None:
            raise SametokError(f"{path}: is empty: it has no document with text; specify another corpus")
        corpus_files += files
    return corpus_files


def read_chunks(files: Sequence[Path]) -> Iterator[Chunk]:
    """Yield the text of `files` in chunks. A document is a text file, or one record of a data file.

    Raises:
        SametokError: If a file cannot be read or parsed.
    """
    document_indexes = count()
    for path in files:
        for texts in read_documents(path):
            document_index = next(document_indexes)
            for text in texts:
                yield document_index, text


def _walk_files(path: Path, visited_directories: set[Path]) -> Iterator[Path]:
    """Follow links, but enter each directory once, so that a cycle ends."""
    real_path = path.resolve(strict=True)
    if real_path.is_file():
        yield path
    elif not real_path.is_dir():
        raise SametokError(f"{path}: is not a regular file or a directory; save the corpus to a file")
    elif real_path not in visited_directories:
        visited_directories.add(real_path)
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith("."):
                yield from _walk_files(entry, visited_directories)
