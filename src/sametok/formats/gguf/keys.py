"""Typed access to the tokenizer keys of a GGUF header."""

import json
from dataclasses import dataclass
from typing import Any

from sametok.core.errors import TokenizerFileError
from sametok.core.spec import FieldLocation
from sametok.formats.gguf.header import Header

PRE_KEY = "tokenizer.ggml.pre"
# A longer value from the file is omitted or truncated in messages.
MAX_DISPLAYED_VALUE_LENGTH = 60


def get_full_key(key: str) -> str:
    """Return `key` under `tokenizer.ggml`, unless it already contains a dot."""
    return key if "." in key else f"tokenizer.ggml.{key}"


def format_padding_token(token_id: int) -> str:
    """Return the token that llama.cpp's converter generates for the unused embedding row `token_id`."""
    return f"[PAD{token_id}]"


@dataclass(frozen=True)
class TokenizerKeys:
    """The keys of `header`, from the file with the display name `file`. Methods apply `get_full_key`."""

    header: Header
    file: str

    def __contains__(self, key: str) -> bool:
        return get_full_key(key) in self.header.fields

    def get_value[Value: (bool, int, float, str)](self, key: str, default: Value) -> Value:
        """Return the value of `key`, which must have the type of `default`, or `default` if it is missing."""
        value = self.header.get_value(get_full_key(key), default)
        if type(value) is not type(default):
            raise self.build_error(
                key, f"must be of type {type(default).__name__}, got {type(value).__name__}"
            )
        return value

    def get_array(self, key: str, *item_types: type, length: int | None = None) -> list[Any]:
        """Return the array at `key`, whose items must have one of `item_types`, or [] if it is missing.

        An array shorter than `length` is an error. A longer one is truncated, as llama.cpp does.
        """
        values = self.header.get_value(get_full_key(key), [])
        if not isinstance(values, list) or (values and type(values[0]) not in item_types):
            raise self.build_error(key, f"must be an array of {item_types[0].__name__}")
        if length is not None and key in self and len(values) < length:
            raise self.build_error(key, f"has {len(values):,} entries for {length:,} tokens")
        return values[:length]

    def get_location(self, key: str, default: object = None) -> FieldLocation:
        """Return the location of `key`, with a note on its value. `default` is llama.cpp's, if it has one."""
        value = self.header.get_value(get_full_key(key))
        if value is None:
            note = "is missing"
            if default is not None:
                note += f", and llama.cpp then assumes {json.dumps(default)}"
        elif isinstance(value, list) or len(str(value)) > MAX_DISPLAYED_VALUE_LENGTH:
            note = ""
        else:
            note = f"is {json.dumps(value)}"
        return FieldLocation(self.file, get_full_key(key), note, is_missing=value is None)

    def build_error(self, key: str, problem: str) -> TokenizerFileError:
        """Return an error about `key`. `problem` completes a sentence that starts with the key."""
        return TokenizerFileError(self.file, f"{get_full_key(key)} {problem}; convert the model again")
