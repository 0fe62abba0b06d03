"""The row count of a model's embedding, read from the headers of its safetensors files."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from sametok.core.errors import SametokError
from sametok.core.spec import FieldLocation
from sametok.formats import files
from sametok.formats.source_files import Source

MAX_HEADER_BYTES = 100 << 20  # the limit of the safetensors format
_HEADER_SIZE_BYTES = 8  # a file starts with the size of its JSON header, as a little-endian integer
_WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"

# The names of tensors with one row for each token. The output layer has priority, as it produces the logits.
_EMBEDDING_NAME_PATTERNS = [
    re.compile(rf"(?!.*(vision|visual|audio|image|codec|mtp))(.*\.)?({names})\.weight")
    for names in ("lm_head|embed_out", "embed_tokens|wte|word_embeddings|tok_embeddings|embed_in|shared")
]


class _TensorInfo(msgspec.Struct):
    shape: list[int] = []


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def read_embedding_row_count(source: Source) -> tuple[int, FieldLocation] | None:
    """Return the embedding's row count and location, or None if `source` has no readable safetensors weights.

    Only headers are read, never tensor data.
    """
    if source.directory is None:
        return None
    for read_row_count in (_read_file_row_count, _read_sharded_row_count):
        try:
            return read_row_count(source, source.directory)
        except (SametokError, OSError, msgspec.DecodeError, ValueError, LookupError, RecursionError):
            continue
    return None


def _read_file_row_count(
    source: Source, directory: Path, file: str = _WEIGHTS_FILE
) -> tuple[int, FieldLocation]:
    with _open_file(source, directory / file) as read_bytes:
        header_size = int.from_bytes(read_bytes(_HEADER_SIZE_BYTES), "little")
        if header_size > MAX_HEADER_BYTES:
            raise ValueError(f"{file}: the header size {header_size:,} exceeds {MAX_HEADER_BYTES:,}")
        tensors = msgspec.json.decode(read_bytes(header_size), type=dict[str, msgspec.Raw])
    name = _find_embedding_name(tensors)
    row_count, _ = msgspec.json.decode(tensors[name], type=_TensorInfo).shape
    return row_count, FieldLocation(source.get_display_name(directory / file), name)


def _read_sharded_row_count(source: Source, directory: Path) -> tuple[int, FieldLocation]:
    with _open_file(source, directory / _SHARD_INDEX_FILE) as read_bytes:
        index = msgspec.convert(
            files.parse_json(read_bytes(MAX_HEADER_BYTES), _SHARD_INDEX_FILE), _ShardIndex
        )
    shard = index.weight_map[_find_embedding_name(index.weight_map)]
    if not files.is_safe_relative_path(shard):
        raise LookupError(f"the shard {shard!r} is outside the model directory")
    return _read_file_row_count(source, directory, shard)


def _find_embedding_name(tensor_names: Iterable[str]) -> str:
    """Return the shortest of `tensor_names` that matches the highest-priority pattern."""
    shortest_first = sorted(tensor_names, key=len)
    for pattern in _EMBEDDING_NAME_PATTERNS:
        if name := next(filter(pattern.fullmatch, shortest_first), None):
            return name
    raise LookupError("no tensor is an embedding")


@contextmanager
def _open_file(source: Source, path: Path) -> Iterator[Callable[[int], bytes]]:
    """Yield the `read` method of `path`, or of its counterpart on the Hub if it has not been downloaded."""
    if path.is_file():  # excludes a named pipe, on which `open` would block
        with path.open("rb") as stream:
            yield stream.read
    elif source.repo and source.commit:
        from sametok.formats.hub.errors import translate_hub_errors
        from sametok.formats.hub.remote_file import RemoteFile

        with translate_hub_errors(source.name):
            file = source.get_display_name(path).removeprefix(f"{source.repo}/")
            yield RemoteFile(source.repo, file, source.commit).read
    else:
        raise FileNotFoundError(path)
