"""The tokenizer in a GGUF file, as build `PINNED_BUILD` of llama.cpp reads it."""

import re
from pathlib import Path, PurePath
from typing import BinaryIO, override

from sametok.core.spec import FieldLocation, Spec
from sametok.formats.gguf.header import MAGIC, list_split_parts, measure_header_size
from sametok.formats.gguf.keys import format_padding_token, get_full_key
from sametok.formats.gguf.pre_tokenizers import PINNED_BUILD, PRE
from sametok.formats.gguf.reader import parse_spec, read_spec, replace_pre_tokenizer, require_merges
from sametok.formats.gguf.special_tokens import get_role_key
from sametok.formats.protocol import Format, ReadOptions, TokenizerFile

__all__ = [
    "PINNED_BUILD",
    "PRE",
    "GgufFormat",
    "parse_spec",
    "read_spec",
    "replace_pre_tokenizer",
    "require_merges",
]

# A later part of a split model, a multimodal projector, or an importance matrix.
_STEM_WITHOUT_TOKENIZER = re.compile(r"-(?!00001)\d{5}-of-\d{5}$|mmproj|imatrix$")


class GgufFormat(Format):
    """A GGUF file, whose header has the tokenizer and all of its settings."""

    default_runtime = "llama.cpp"
    is_defined_by_runtime = True
    uses_config_files = False
    stores_token_flags = False
    adds_bos_eos_to_chats = True
    rejects_duplicate_tokens = True

    @override
    def matches_header(self, header: bytes) -> bool:
        return header.startswith(MAGIC)

    @override
    def read_spec(self, file: TokenizerFile, options: ReadOptions) -> Spec:
        return read_spec(file.path, file.name)

    @override
    def get_effective_stop_ids(self, spec: Spec) -> tuple[int, ...]:
        return spec.stop_ids

    @override
    def locate_special_token(self, spec: Spec, role: str) -> FieldLocation:
        if role not in ("bos_token", "eos_token"):
            return super().locate_special_token(spec, role)
        key = get_full_key(get_role_key(role.removesuffix("_token")))
        return FieldLocation(spec.name, key, is_missing=role not in spec.special_tokens)

    @override
    def is_padding_token(self, token_id: int, text: str) -> bool:
        return text == format_padding_token(token_id)

    @override
    def list_parts(self, path: Path) -> list[Path]:
        return list_split_parts(path)

    @override
    def has_tokenizer(self, path: PurePath) -> bool:
        return not _STEM_WITHOUT_TOKENIZER.search(path.stem)

    @override
    def measure_header_size(self, stream: BinaryIO, name: str) -> int:
        return measure_header_size(stream, name)
