"""Mistral's tekken.json: ranks, a pre-tokenizer regex, and special tokens that take the lowest ids."""

import codecs
import re
from typing import Annotated, Any, override

import msgspec

from sametok.core.errors import TokenizerFileError
from sametok.core.spec import Component, FieldLocation, Spec
from sametok.formats import files
from sametok.formats.protocol import Format, ReadOptions, TokenizerFile
from sametok.formats.tiktoken.ranks import build_ranks_spec, build_special_tokens

# A token is created for each special id, so the declared count must be bounded. Real files declare 1,000.
MAX_SPECIAL_TOKEN_COUNT = 1_000_000
# Files up to this version may omit `special_tokens`, and mistral-common then uses `_DEFAULT_SPECIAL_TOKENS`.
_MAX_VERSION_WITH_DEFAULTS = 7
_DEFAULT_SPECIAL_TOKENS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "
    "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "
    "[/SYSTEM_PROMPT] [TOOL_CONTENT]"
)
_ROLES = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
_DISTINCTIVE_KEY = re.compile(rb'"(default_num_special_tokens"\s*:\s*\d|(token_bytes|token_str)"\s*:\s*")')


class _Config(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: Annotated[int, msgspec.Meta(ge=0, le=MAX_SPECIAL_TOKEN_COUNT)]
    version: Annotated[str, msgspec.Meta(pattern=r"^v[0-9]{1,6}\Z")] = "v3"


class _VocabEntry(msgspec.Struct, gc=False):
    rank: int
    token_bytes: str


class _SpecialTokenEntry(msgspec.Struct):
    rank: int
    token_str: str


class _Document(msgspec.Struct):
    config: _Config
    vocab: list[_VocabEntry]
    special_tokens: list[_SpecialTokenEntry] | None = None
    model_settings_builder: Any = None


class TekkenFormat(Format):
    """A tekken.json file, as mistral-common reads it."""

    matches_added_tokens = False
    parses_special_tokens = False
    defines_post_processing = True

    @override
    def matches_header(self, header: bytes) -> bool:
        return files.is_json_object_header(header) and bool(_DISTINCTIVE_KEY.search(header))

    @override
    def read_spec(self, file: TokenizerFile, options: ReadOptions) -> Spec:
        name = file.name
        document = _decode_document(files.read_bytes(file.path, name), name)
        rank_data = _serialize_ranks(document, name)
        special_ids = _get_special_token_ids(document, name)
        is_missing = document.special_tokens is None
        note = "is missing, so the defaults apply" if is_missing else ""
        special_location = FieldLocation(name, "special_tokens", note, is_missing)
        return build_ranks_spec(
            name,
            "tekken",
            rank_data,
            document.config.pattern,
            # mistral-common skips all of these in decoding, regardless of their `is_control` field.
            added_tokens=build_special_tokens(special_ids, special_location),
            prefix=(special_ids["<s>"],) if "<s>" in special_ids else (),
            special_tokens={role: content for role, content in _ROLES.items() if content in special_ids},
            stop_ids=(special_ids["</s>"],) if "</s>" in special_ids else (),
            chat_options={
                "version": document.config.version,
                "model_settings_builder": document.model_settings_builder,
            },
            locations={
                Component.VOCABULARY: FieldLocation(name, "vocab"),
                Component.MERGES: FieldLocation(name, "vocab"),
                Component.PRE_TOKENIZER: FieldLocation(name, "config.pattern"),
                Component.ADDED_TOKENS: special_location,
                Component.PREFIX: special_location,
                Component.SPECIAL_TOKENS: special_location,
                Component.STOP_IDS: special_location,
            },
        )


def _decode_document(data: bytes, name: str) -> _Document:
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=_Document)
    except (ValueError, RecursionError) as error:
        files.parse_json(data, name)  # raises a more specific error if the JSON itself is invalid
        raise TokenizerFileError(name, f"does not match the tekken.json schema: {error}") from None


def _serialize_ranks(document: _Document, name: str) -> bytes:
    """Return the used part of the vocabulary as a rank file, with ranks shifted past the special tokens."""
    special_count = document.config.default_num_special_tokens
    rank_count = document.config.default_vocab_size - special_count
    if not 0 < rank_count <= len(document.vocab):
        raise TokenizerFileError(
            name,
            f"config.default_vocab_size is {document.config.default_vocab_size:,}, which does not fit "
            f"{special_count:,} special tokens and {len(document.vocab):,} ranks; download the file again",
        )
    lines = [f"{entry.token_bytes} {entry.rank + special_count}\n" for entry in document.vocab[:rank_count]]
    return "".join(lines).encode()


def _get_special_token_ids(document: _Document, name: str) -> dict[str, int]:
    config = document.config
    if document.special_tokens is not None:
        contents = {entry.rank: entry.token_str for entry in document.special_tokens}
    elif int(config.version.removeprefix("v")) <= _MAX_VERSION_WITH_DEFAULTS:
        contents = dict(enumerate(_DEFAULT_SPECIAL_TOKENS.split()))
    else:
        raise TokenizerFileError(
            name, f"version {config.version} must list special_tokens; download a newer copy"
        )
    count = config.default_num_special_tokens
    ids = {contents.get(token_id) or f"<SPECIAL_{token_id}>": token_id for token_id in range(count)}
    if len(ids) < count or not all(0 <= token_id < count for token_id in contents):
        raise TokenizerFileError(
            name, f"special_tokens must be distinct, with ranks below {count}; download the file again"
        )
    return ids
