"""Read the documents of one corpus file: text, JSON, JSON Lines, CSV or Parquet, optionally gzipped."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from sametok.core.errors import SametokError
from sametok.formats.files import LFS_POINTER_PREFIX, read_file_header

# Documents are read in chunks of about this many characters, so memory use is independent of their size.
MAX_CHUNK_LENGTH = 16_384

_TEXT_FIELD = "text"
_CSV_DELIMITERS = ",;\t"
_CSV_FIELD_SIZE_LIMIT = 2**31 - 1  # the default, 128 KiB, is shorter than many documents
_PARQUET_BATCH_ROW_COUNT = 1024
_NON_WHITESPACE = re.compile(r"\S")

type _Document = Iterable[str]  # its chunks


def require_data_file(path: Path) -> None:
    """Raise `SametokError` if `path` is a Git LFS pointer, which would otherwise be read as text."""
    if read_file_header(path, str(path)).startswith(LFS_POINTER_PREFIX):
        raise SametokError(f"{path}: is a Git LFS pointer, not the file itself; run `git lfs pull`")


def read_documents(path: Path) -> Iterator[_Document]:
    """Yield each document of `path`, whose format is selected by its suffix."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return _READERS.get(suffix, _read_text)(path)


@contextmanager
def _open_file(path: Path, is_text: bool = True) -> Iterator[IO[Any]]:
    """Open `path` with its line ends preserved, and translate the errors of reading it."""
    open_file: Callable[..., IO[Any]] = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            open_file(path, "rt", encoding="utf-8-sig", newline="")
            if is_text
            else open_file(path, "rb") as file
        ):
            yield file
    except UnicodeDecodeError:
        raise SametokError(f"{path}: is not UTF-8 text; convert it, or remove it from the corpus") from None
    except (OSError, EOFError, zlib.error) as error:
        raise SametokError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _read_text(path: Path) -> Iterator[_Document]:
    def read_text_chunks() -> Iterator[str]:
        with _open_file(path) as file:
            # Extend each chunk to the end of its line, unless that would more than double it.
            while text := file.read(MAX_CHUNK_LENGTH):
                yield text + file.readline(MAX_CHUNK_LENGTH)

    yield read_text_chunks()


def _read_json_lines(path: Path) -> Iterator[_Document]:
    with _open_file(path) as file:
        for line_number, line in enumerate(file, 1):
            if line.strip():
                location = f"{path}, line {line_number}"
                with _translate_json_errors(location):
                    document = _split_record(json.loads(line), location)
                yield document


def _read_json(path: Path) -> Iterator[_Document]:
    """Read a list of records, or consecutive records: JSON Lines is often saved with the suffix .json."""
    with _open_file(path) as file:
        text = file.read()
    decode_at, offset = json.JSONDecoder().raw_decode, 0
    while value_start := _NON_WHITESPACE.search(text, offset):
        with _translate_json_errors(str(path)):
            value, offset = decode_at(text, value_start.start())
            documents = [
                _split_record(record, str(path)) for record in (value if isinstance(value, list) else [value])
            ]
        yield from documents


def _read_csv(path: Path) -> Iterator[_Document]:
    csv.field_size_limit(_CSV_FIELD_SIZE_LIMIT)
    with _open_file(path) as file:
        first_line = file.readline()
        is_tsv = ".tsv" in path.name.lower()
        delimiter = "\t" if is_tsv else max(_CSV_DELIMITERS, key=first_line.count)
        rows = csv.reader(chain([first_line], file), delimiter=delimiter)
        header = next(rows, [])
        column_names = [name.strip().lower() for name in header]
        text_index = column_names.index(_TEXT_FIELD) if _TEXT_FIELD in column_names else None
        # Without a text column, the first row may be data and not a header, so it joins the next document.
        leading_cells = header if text_index is None else []
        for row in rows:
            # A row with extra cells has an unquoted delimiter in its text, so every cell is read.
            has_text = text_index is not None and text_index < len(row) <= len(header) and row[text_index]
            cells = [row[text_index]] if has_text and text_index is not None else row
            yield _split_record([*leading_cells, *cells], f"{path}, line {rows.line_num}")
            leading_cells = []
        yield _split_record(leading_cells, str(path))


def _read_parquet(path: Path) -> Iterator[_Document]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise SametokError(f"{path}: reading Parquet needs pyarrow: pip install 'sametok[parquet]'") from None
    with _open_file(path, is_text=False) as file:
        try:
            for batch in parquet.ParquetFile(file).iter_batches(_PARQUET_BATCH_ROW_COUNT):
                yield from (_split_record(record, str(path)) for record in batch.to_pylist())
        except ArrowException as error:
            raise SametokError(f"{path}: is not a valid Parquet file: {error}") from None


@contextmanager
def _translate_json_errors(location: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise SametokError(f"{location}: is not JSON: {error}") from None


def _split_record(record: object, location: str) -> list[str]:
    """Return the chunks of the record's "text" field, or of all its strings if that has none."""
    texts = list(_find_strings(record.get(_TEXT_FIELD))) if isinstance(record, dict) else []
    texts = texts or list(_find_strings(record))
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise SametokError(
            f"{location}: contains an unpaired surrogate, which is not valid Unicode"
        ) from None
    return [
        text[start : start + MAX_CHUNK_LENGTH]
        for text in texts
        for start in range(0, len(text), MAX_CHUNK_LENGTH)
    ]


def _find_strings(value: object) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_strings(item)


_READERS: Mapping[str, Callable[[Path], Iterator[_Document]]] = {
    ".csv": _read_csv,
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".parquet": _read_parquet,
    ".tsv": _read_csv,
}
