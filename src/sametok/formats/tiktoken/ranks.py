"""tiktoken's rank files. Each line has a token in base64 and its rank, which is also its id."""

import binascii
import codecs
import hashlib
import re
from functools import partial
from typing import Any, override

from sametok.core.errors import TokenizerFileError
from sametok.core.pipeline import BYTE_LEVEL_STEP, build_sequence, build_split_step
from sametok.core.spec import AddedToken, Component, FieldLocation, Model, Spec, Vocabulary
from sametok.formats import byte_level, files
from sametok.formats.protocol import Format, ReadOptions, TokenizerFile
from sametok.formats.tiktoken.published_ranks import PUBLISHED_CONFIGS, RankFileConfig
from sametok.formats.vocabulary import MAX_TOKEN_ID, invert_token_ids

_FIRST_LINES = re.compile(rb"(\xef\xbb\xbf)?([A-Za-z0-9+/]+=*[ \t]+\d+\s+){4}")
_TRIMMING_BYTE_LEVEL_STEP = {**BYTE_LEVEL_STEP, "trim_offsets": True}
# The components that the file determines, directly or through its digest.
_COMPONENTS = (
    Component.VOCABULARY,
    Component.MERGES,
    Component.NORMALIZER,
    Component.PRE_TOKENIZER,
    Component.ADDED_TOKENS,
    Component.PREFIX,
    Component.SPECIAL_TOKENS,
    Component.STOP_IDS,
)


class RanksFormat(Format):
    """A rank file. It has no regex and no special tokens, so a published file is identified by its digest."""

    matches_added_tokens = False
    accepts_pattern = True
    has_default_added_tokens = True

    @override
    def matches_header(self, header: bytes) -> bool:
        return bool(_FIRST_LINES.match(header))

    @override
    def read_spec(self, file: TokenizerFile, options: ReadOptions) -> Spec:
        name, pattern = file.name, options.pattern
        lines = files.read_bytes(file.path, name).removeprefix(codecs.BOM_UTF8).rstrip().splitlines()
        data = b"\n".join(map(bytes.rstrip, lines)) + b"\n"
        config = _find_config(data, name, pattern)
        location = FieldLocation(
            name, "ranks", f"are those published as {config.name}" if config.name else ""
        )
        locations = dict.fromkeys(_COMPONENTS, location)
        if pattern is not None:
            locations[Component.PRE_TOKENIZER] = FieldLocation(name, "pattern", "was given by the caller")
        special_ids = config.get_special_token_ids()
        return build_ranks_spec(
            name,
            "ranks",
            data,
            config.pattern if pattern is None else pattern,
            normalizer={"type": "NFC"} if config.applies_nfc else None,
            added_tokens=build_special_tokens(special_ids, location),
            prefix=(special_ids[config.roles["bos_token"]],) if "bos_token" in config.roles else (),
            special_tokens=config.roles,
            stop_ids=tuple(special_ids[content] for content in config.stop_tokens),
            locations=locations,
        )


def build_ranks_spec(name: str, format_name: str, data: bytes, pattern: str, **spec_fields: Any) -> Spec:
    """Return the Spec that tiktoken runs for the rank file contents `data` and the regex `pattern`."""
    split_step = build_split_step(translate_regex(pattern, end=r"\z"))
    return Spec(
        name,
        format_name,
        "tiktoken",
        Model("RankedBPE", {}, partial(_parse_vocabulary, data, name), data),
        pre_tokenizer=build_sequence("pretokenizers", split_step, _TRIMMING_BYTE_LEVEL_STEP),
        decoder=_TRIMMING_BYTE_LEVEL_STEP,
        engine_options={"pattern": pattern},
        **spec_fields,
    )


def build_special_tokens(ids: dict[str, int], location: FieldLocation) -> tuple[AddedToken, ...]:
    """Return a special added token for each entry of `ids`."""
    return tuple(
        AddedToken(token_id, content, special=True, location=location) for content, token_id in ids.items()
    )


def translate_regex(pattern: str, end: str) -> str:
    """Return tiktoken's `pattern` for another regex engine, whose end-of-text anchor is `end`.

    `$` becomes `end`, because other engines also match it before a line feed. `{1,3}+` becomes `{1,3}`,
    because Oniguruma reads the `+` as a further repetition, and not as a possessive quantifier.
    """
    # Escapes and character classes are matched first, so that they are copied unchanged.
    syntax = r"\\[pP]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\]|(?P<end>\$)|(?P<count>\{[\d,]+\})\+"
    return re.sub(syntax, lambda match: end if match["end"] else match["count"] or match[0], pattern)


def parse_ranks(data: bytes, name: str) -> dict[bytes, int]:
    """Return the validated rank of each token in `data`, the contents of the rank file `name`."""
    fields = data.split()
    try:
        tokens = map(partial(binascii.a2b_base64, strict_mode=True), fields[::2])
        ranks = dict(zip(tokens, map(int, fields[1::2]), strict=True))
    except ValueError:
        raise TokenizerFileError(
            name, "each entry must be a base64 token and an integer rank; download the file again"
        ) from None
    return validate_ranks(ranks, name)


def validate_ranks(ranks: dict[bytes, int], name: str) -> dict[bytes, int]:
    """Return `ranks`, or raise `TokenizerFileError` if they would make tiktoken panic."""
    ids = set(ranks.values())
    if missing_bytes := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise TokenizerFileError(
            name, f"has no token for the byte 0x{missing_bytes[0]:02X}; download the file again"
        )
    if len(ids) != len(ranks) or min(ids) < 0 or max(ids) > MAX_TOKEN_ID:
        raise TokenizerFileError(
            name, f"ranks must be distinct and between 0 and {MAX_TOKEN_ID:,}; download the file again"
        )
    return ranks


def _find_config(data: bytes, name: str, pattern: str | None) -> RankFileConfig:
    if config := PUBLISHED_CONFIGS.get(hashlib.sha256(data).hexdigest()):
        return config
    parse_ranks(data, name)  # report a corrupt file before asking for a pattern
    if pattern is None:
        raise TokenizerFileError(
            name,
            "is an unknown or truncated rank file, and rank files have no pre-tokenizer regex; "
            "pass the model's regex as pattern= (--pattern)",
        )
    return RankFileConfig("", pattern)


def _parse_vocabulary(data: bytes, name: str) -> Vocabulary:
    ids = {byte_level.encode_byte_level(token): rank for token, rank in parse_ranks(data, name).items()}
    return Vocabulary(invert_token_ids(ids), ids)
