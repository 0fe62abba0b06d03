"""Reading and writing the header of a GGUF file: its keys and tensor infos. Tensor data is never accessed."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO

from sametok.core.errors import TokenizerFileError
from sametok.core.escape import escape_text

MAGIC = b"GGUF"

# Limits for untrusted files. The largest real headers have 20 MB, 100 keys, 2,000 tensors and 1.5M values.
MAX_HEADER_BYTES = 256 << 20
MAX_ENTRY_COUNT = 1 << 16  # applies to keys and to tensors separately
MAX_VALUE_COUNT = 1 << 23  # the total over all arrays

_MAX_TENSOR_RANK = 4  # GGML_MAX_DIMS
_DEFAULT_ALIGNMENT = 32
_READ_CHUNK_BYTES = 1 << 20
_STRING_LENGTH = struct.Struct("<Q")


class ValueType(IntEnum):
    """The type tag of a value in a GGUF header."""

    UINT8 = 0
    INT8 = 1
    UINT16 = 2
    INT16 = 3
    UINT32 = 4
    INT32 = 5
    FLOAT32 = 6
    BOOL = 7
    STRING = 8
    ARRAY = 9
    UINT64 = 10
    INT64 = 11
    FLOAT64 = 12


# The `struct` format character of each type. STRING and ARRAY have none.
_STRUCT_CODES = dict(zip(ValueType, "BbHhIif?  Qqd", strict=True))
_DEFAULT_VALUE_TYPES = {
    bool: ValueType.BOOL,
    int: ValueType.UINT32,
    float: ValueType.FLOAT32,
    str: ValueType.STRING,
}


@dataclass(frozen=True)
class Field:
    """The value of a key."""

    type: ValueType  # for an array, the type of its items
    value: Any = field(compare=False, repr=False)  # for an array, a list
    data: bytes = field(repr=False)  # the serialized type and value, so that it is written back unchanged

    @classmethod
    def from_value(cls, value: Any, value_type: ValueType | None = None) -> Field:
        """Return the field for a scalar or a sequence `value`.

        `value_type` defaults to what llama.cpp expects: UINT32 for an integer, INT32 for a list of integers.
        """
        if not isinstance(value, list | tuple | bytes):
            value_type = _DEFAULT_VALUE_TYPES[type(value)] if value_type is None else value_type
            return cls(value_type, value, struct.pack("<I", value_type) + _pack_values(value_type, [value]))
        item_type = _infer_item_type(value) if value_type is None else value_type
        prefix = struct.pack("<IIQ", ValueType.ARRAY, item_type, len(value))
        return cls(item_type, list(value), prefix + _pack_values(item_type, value))


@dataclass(frozen=True)
class Tensor:
    """The description of a tensor, without its data."""

    name: str
    shape: tuple[int, ...]  # the contiguous dimension first
    type: int
    offset: int  # from the start of the tensor data


@dataclass(frozen=True)
class Header:
    """Everything in a GGUF file that precedes the tensor data."""

    fields: Mapping[str, Field]
    tensors: Sequence[Tensor] = ()
    version: int = 3
    # The offset of the tensor data in the file that was read. A file without tensors may end before it.
    data_offset: int = field(default=0, compare=False)

    def get_value(self, key: str, default: Any = None) -> Any:
        """Return the value of `key`, or `default` if it is missing."""
        return self.fields[key].value if key in self.fields else default

    @property
    def alignment(self) -> int:
        return int(self.get_value("general.alignment", _DEFAULT_ALIGNMENT))

    def replace_fields(self, changes: Mapping[str, Any]) -> Header:
        """Return a copy with `changes`, each a plain value, a `Field`, or None to remove the key.

        New keys are appended.
        """
        fields = dict(self.fields)
        for key, value in changes.items():
            if value is None:
                fields.pop(key, None)
            else:
                fields[key] = value if isinstance(value, Field) else Field.from_value(value)
        return replace(self, fields=fields)

    def to_bytes(self) -> bytes:
        """Return the serialized header, padded to `alignment`."""
        blocks = [MAGIC, struct.pack("<IQQ", self.version, len(self.tensors), len(self.fields))]
        for key, value in self.fields.items():
            blocks += _pack_values(ValueType.STRING, [key]), value.data
        for tensor in self.tensors:
            rank = len(tensor.shape)
            tensor_info = struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type, tensor.offset)
            blocks += _pack_values(ValueType.STRING, [tensor.name]), tensor_info
        blocks.append(bytes(-sum(map(len, blocks)) % self.alignment))
        return b"".join(blocks)


def read_header(path: Path, name: str | None = None) -> Header:
    """Return the header of the file at `path`. `name` is for errors, and defaults to the file name."""
    name = name or path.name
    try:
        with path.open("rb") as stream:
            return _HeaderParser(stream, name).parse_header()
    except OSError as error:
        raise TokenizerFileError(name, f"cannot be read: {error.strerror}") from error


def list_split_parts(path: Path) -> list[Path]:
    """Return the files of the split model that `path` belongs to by name, whether or not they exist.

    The first part has the tokenizer. For a model that is not split, the result is `[path]`.
    """
    match = re.fullmatch(r"(.*)-\d{5}-of-(?!00000)(\d{5})\.gguf", path.name)
    if match is None:
        return [path]
    stem, part_count = match.groups()
    return [path.with_name(f"{stem}-{index + 1:05}-of-{part_count}.gguf") for index in range(int(part_count))]


def read_model_header(path: Path, name: str) -> Header:
    """Return the header of the model that has the part `path`, with the tensors of every existing part."""
    header = read_header(path, name)
    if header.get_value("split.count", 1) in (0, 1):
        return header
    headers = [
        header if part == path else read_header(part) for part in list_split_parts(path) if part.is_file()
    ]
    if headers[0].get_value("split.no", 0) != 0:
        raise TokenizerFileError(name, "this part of a split GGUF has no tokenizer; specify the first part")
    return replace(headers[0], tensors=[tensor for part in headers for tensor in part.tensors])


def measure_header_size(stream: BinaryIO, name: str = "the file") -> int:
    """Return how many bytes of `stream` `read_header` needs. It reads forward, at most 1 MiB past them."""
    parser = _HeaderParser(stream, name)
    parser.parse_header()
    return parser.position


def _infer_item_type(values: Sequence[Any]) -> ValueType:
    if isinstance(values, bytes):
        return ValueType.UINT8
    first = values[0] if values else ""
    return ValueType.INT32 if isinstance(first, int) else _DEFAULT_VALUE_TYPES[type(first)]


def _pack_values(value_type: ValueType, values: Sequence[Any]) -> bytes:
    if value_type != ValueType.STRING:
        return struct.pack(f"<{len(values)}{_STRUCT_CODES[value_type]}", *values)
    encoded = (value.encode(errors="surrogateescape") for value in values)
    return b"".join([_STRING_LENGTH.pack(len(value)) + value for value in encoded])


class _HeaderParser:
    """Parses a header incrementally, so that memory use follows the bytes read and not a declared count."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.stream = stream
        self.name = name
        self.buffer = bytearray()
        self.position = 0
        self.remaining_value_count = MAX_VALUE_COUNT

    def parse_header(self) -> Header:
        magic, version, tensor_count, key_count = self._unpack_struct("4sIQQ")
        if magic != MAGIC:
            raise TokenizerFileError(self.name, "not a GGUF file; check that you downloaded the raw file")
        if version not in (2, 3):
            variant = "big-endian GGUF" if version & 0xFFFF == 0 else f"GGUF version {version}"
            raise TokenizerFileError(self.name, f"{variant} is not supported; convert the model again")
        if max(tensor_count, key_count) > MAX_ENTRY_COUNT:
            raise self._build_error(f"it declares {key_count:,} keys and {tensor_count:,} tensors")
        fields: dict[str, Field] = {}
        for _ in range(key_count):
            key = self._parse_string()
            if key in fields:
                raise self._build_error(f"the key {escape_text(key[:80])} occurs twice")
            fields[key] = self._parse_field()
        header = Header(fields, tuple(self._parse_tensor() for _ in range(tensor_count)), version)
        alignment = header.get_value("general.alignment", _DEFAULT_ALIGNMENT)
        if type(alignment) is not int or alignment.bit_count() != 1 or not 0 < alignment <= MAX_HEADER_BYTES:
            raise self._build_error(f"general.alignment must be a power of two, at most {MAX_HEADER_BYTES:,}")
        return replace(header, data_offset=self.position + -self.position % alignment)

    def _parse_field(self) -> Field:
        start = self.position
        value_type = self._parse_value_type()
        value: Any
        if value_type == ValueType.ARRAY:
            value_type = self._parse_value_type()
            value = self._parse_values(value_type, *self._unpack_struct("Q"))
        else:
            value = self._parse_values(value_type, 1)[0]
        return Field(value_type, value, bytes(self.buffer[start : self.position]))

    def _parse_value_type(self) -> ValueType:
        (type_tag,) = self._unpack_struct("I")
        if type_tag not in _STRUCT_CODES:
            raise self._build_error(f"a value has the unknown type {type_tag}")
        return ValueType(type_tag)

    def _parse_values(self, value_type: ValueType, count: int) -> list[Any]:
        if value_type == ValueType.ARRAY:
            raise self._build_error("it has an array of arrays, which llama.cpp also rejects")
        if count > self.remaining_value_count:
            raise self._build_error(f"an array declares {count:,} entries")
        self.remaining_value_count -= count
        if value_type != ValueType.STRING:
            return list(self._unpack_struct(f"{count}{_STRUCT_CODES[value_type]}"))
        return self._parse_strings(count)

    def _parse_tensor(self) -> Tensor:
        name = self._parse_string()
        (rank,) = self._unpack_struct("I")
        if rank > _MAX_TENSOR_RANK:
            raise self._build_error(f"a tensor declares {rank:,} dimensions")
        return Tensor(name, self._unpack_struct(f"{rank}Q"), *self._unpack_struct("IQ"))

    def _parse_string(self) -> str:
        return self._parse_strings(1)[0]

    def _parse_strings(self, count: int) -> list[str]:
        """Return the next `count` strings, with invalid UTF-8 preserved as lone surrogates.

        This loop takes nearly all of the parsing time.
        """
        buffer, end, unpack_length = self.buffer, self.position, _STRING_LENGTH.unpack_from
        buffer_size = len(buffer)
        strings = []
        for _ in range(count):
            start = end + 8
            if start > buffer_size:
                buffer_size = self._fill_buffer(start)
            end = start + unpack_length(buffer, end)[0]
            if end > buffer_size:
                buffer_size = self._fill_buffer(end)
            strings.append(buffer[start:end].decode("utf-8", "surrogateescape"))
        self.position = end
        return strings

    def _unpack_struct(self, struct_format: str) -> tuple[Any, ...]:
        start = self.position
        self.position += struct.calcsize("<" + struct_format)
        self._fill_buffer(self.position)
        return struct.unpack_from("<" + struct_format, self.buffer, start)

    def _fill_buffer(self, min_size: int) -> int:
        """Read until the buffer has at least `min_size` bytes, and return its size."""
        if min_size > MAX_HEADER_BYTES:
            raise self._build_error(f"its header declares more than {MAX_HEADER_BYTES >> 20} MB")
        while len(self.buffer) < min_size:
            chunk = self.stream.read(_READ_CHUNK_BYTES)
            if not chunk:
                raise self._build_error(f"it ends inside its header, after {len(self.buffer):,} bytes")
            self.buffer += chunk
        return len(self.buffer)

    def _build_error(self, problem: str) -> TokenizerFileError:
        return TokenizerFileError(self.name, f"corrupt GGUF: {problem}; download or convert it again")
