"""Conversion between SentencePiece models (BPE and Unigram) and Specs."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, override

from sametok.core.errors import TokenizerFileError
from sametok.core.spec import (
    AddedToken,
    Algorithm,
    Component,
    FieldLocation,
    Json,
    Model,
    Spec,
    TokenType,
    Vocabulary,
)
from sametok.formats import files
from sametok.formats.protocol import Format, ReadOptions, TokenizerFile
from sametok.formats.sentencepiece.families import (
    FAIRSEQ_LEADING_TOKENS,
    ModelFamily,
    add_family_tokens,
    find_model_family,
)
from sametok.formats.sentencepiece.pipeline import SPACE, Spacing, apply_spacing, get_charsmap
from sametok.formats.source_files import Source

type ModelProto = Any  # sentencepiece's protobuf message, which has no type stubs

# The values of `trainer_spec.model_type`.
_UNIGRAM_MODEL_TYPE, _BPE_MODEL_TYPE = 1, 2
_ALGORITHMS: dict[int, Algorithm] = {_UNIGRAM_MODEL_TYPE: "Unigram", _BPE_MODEL_TYPE: "ScoredBPE"}

_SPECIAL_TOKEN_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN)
_ADDED_TOKEN_TYPES = (*_SPECIAL_TOKEN_TYPES, TokenType.USER_DEFINED)
# sentencepiece rejects these types except on the pieces where it expects them, so the others become CONTROL.
_TOKEN_TYPE_REPLACEMENTS: dict[int, int] = dict.fromkeys(
    (TokenType.UNDEFINED, TokenType.UNKNOWN, TokenType.BYTE), TokenType.CONTROL
)
_FIELDS = {
    Component.VOCABULARY: "pieces",
    Component.MERGES: "pieces.score",
    Component.SCORES: "pieces.score",
    Component.TOKEN_TYPES: "pieces.type",
    Component.ADDED_TOKENS: "pieces",
    Component.MODEL_OPTIONS: "trainer_spec.byte_fallback",
    Component.PREFIX: "trainer_spec.bos_piece",
    Component.SUFFIX: "trainer_spec.eos_piece",
    Component.SPECIAL_TOKENS: "trainer_spec",
    Component.STOP_IDS: "trainer_spec.eos_piece",
}
# The protobuf tag of a length-delimited field 1: `ModelProto.pieces`, and `piece` inside each of them.
_FIELD_1_TAG = 0x0A
# The id and the content of an entry of `added_tokens` in tokenizer.json.
_ADDED_TOKEN_ENTRY = re.compile(rb'"id"\s*:\s*(\d+)[^{}]*"content"\s*:\s*"([^"]*)"')


class SentencePieceFormat(Format):
    """A serialized SentencePiece `ModelProto`."""

    supports_generic_class = False
    uses_class_post_processing = True
    supports_extra_ids = True

    @override
    def matches_header(self, header: bytes) -> bool:
        """Return whether `header` starts with a piece, in the field order that sentencepiece writes.

        This identifies most models without parsing them twice, including truncated ones.
        `matches_as_fallback` accepts every other field order.
        """
        if len(header) <= 4:
            return False
        message_tag, message_size, text_tag, text_size = header[:4]
        # Besides the text, the message has 2 bytes for its tag and size, and up to 7 for the score and type.
        return message_tag == text_tag == _FIELD_1_TAG and 2 <= message_size - text_size <= 9

    @override
    def matches_as_fallback(self, file: TokenizerFile) -> bool:
        """Return whether protobuf parses `file` as a model with pieces. It allows fields in any order."""
        try:
            data = files.read_bytes(file.path, file.name)
        except TokenizerFileError:  # too large to be a model
            return False
        return any(piece.piece for piece in _parse_or_get_empty_proto(data).pieces)

    @override
    def read_spec(self, file: TokenizerFile, options: ReadOptions) -> Spec:
        spec = read_model(file.path, file.name)
        return (
            replace(spec, settings={"fairseq_ids": True})
            if _has_fairseq_tokenizer_json(file.source)
            else spec
        )

    @override
    def apply_class_settings(self, spec: Spec, class_name: str, settings: Json) -> Spec:
        if family := find_model_family(spec, class_name, settings):
            spec = _apply_model_family(spec, family, settings)
        return _apply_spacing_settings(spec, settings)


def read_model(path: Path, name: str) -> Spec:
    """Return the Spec of the SentencePiece model at `path`, whose display name is `name`."""
    data = files.read_bytes(path, name)
    proto = _parse_or_get_empty_proto(data)
    # These fields normally follow the pieces, so a file truncated between pieces parses but lacks them.
    if not (proto.HasField("trainer_spec") and proto.HasField("normalizer_spec")):
        raise TokenizerFileError(name, "the SentencePiece model is truncated or corrupt; download it again")
    if proto.trainer_spec.model_type not in _ALGORITHMS:
        raise TokenizerFileError(
            name, "trainer_spec.model_type is WORD or CHAR; only BPE and Unigram are supported"
        )
    return _build_spec(proto, data, name)


def parse_model_proto(data: bytes = b"") -> ModelProto:
    """Return the `ModelProto` that `data` serializes. Raises protobuf's `DecodeError` if it is invalid."""
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto.FromString(data)


def build_model_proto(model: Model) -> ModelProto:
    """Return `model` as a `ModelProto` that sentencepiece accepts, in which every token keeps its id."""
    if model.native is not None:
        return parse_model_proto(model.native)
    proto, vocabulary = parse_model_proto(), model.vocabulary
    proto.trainer_spec.model_type = _UNIGRAM_MODEL_TYPE if model.algorithm == "Unigram" else _BPE_MODEL_TYPE
    byte_pieces = {f"<0x{byte:02X}>" for byte in range(256)}
    if not (model.options.get("byte_fallback") and all(piece in vocabulary.ids for piece in byte_pieces)):
        byte_pieces.clear()  # sentencepiece requires all 256 byte pieces or none
    proto.trainer_spec.byte_fallback = bool(byte_pieces)
    unknown_id = model.options.get("unk_id", vocabulary.ids.get(model.options.get("unk_token", "")))

    tokens, get_token_id = list(vocabulary.tokens), vocabulary.ids.get
    token_types = [
        _TOKEN_TYPE_REPLACEMENTS.get(token_type, token_type) for token_type in vocabulary.token_types
    ]
    token_types = token_types or [TokenType.NORMAL.value] * len(tokens)
    # Pieces must be distinct and non-empty, so unused ids and duplicates get a placeholder.
    placeholder_ids = [
        token_id for token_id, token in enumerate(tokens) if not token or get_token_id(token) != token_id
    ]
    for token_id in placeholder_ids:
        tokens[token_id], token_types[token_id] = f"<gap {token_id}>", TokenType.CONTROL
    for piece in byte_pieces:
        token_types[vocabulary.ids[piece]] = TokenType.BYTE
    if unknown_id is not None:
        token_types[unknown_id] = TokenType.UNKNOWN

    add_piece = proto.pieces.add
    for token, score, token_type in zip(tokens, vocabulary.scores, token_types, strict=False):
        add_piece(piece=token, score=score, type=token_type)
    if unknown_id is None:
        add_piece(piece="<no unknown piece>", type=TokenType.UNKNOWN)
    return proto


def is_plain_token(token: AddedToken) -> bool:
    """Return whether `token` has only flags that a user-defined piece of sentencepiece can express."""
    return not (token.special or token.lstrip or token.rstrip or token.single_word)


def _parse_or_get_empty_proto(data: bytes) -> ModelProto:
    from google.protobuf.message import DecodeError

    try:
        return parse_model_proto(data)
    except DecodeError:
        return parse_model_proto()


def _build_spec(proto: ModelProto, data: bytes, name: str) -> Spec:
    """Return the Spec of `proto`, whose serialized form is `data`."""
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    added_pieces = [
        (token_id, piece.piece, piece.type)
        for token_id, piece in enumerate(proto.pieces)
        if piece.type in _ADDED_TOKEN_TYPES
    ]
    unknown_pieces = [
        (token_id, text) for token_id, text, token_type in added_pieces if token_type == TokenType.UNKNOWN
    ]
    if not unknown_pieces or not all(isinstance(text, str) for _, text, _ in added_pieces):
        raise TokenizerFileError(name, "the pieces of the SentencePiece model are corrupt; download it again")
    unknown_id, unknown_token = unknown_pieces[0]

    algorithm = _ALGORITHMS[trainer.model_type]
    options = (
        {"unk_id": unknown_id} if algorithm == "Unigram" else {"unk_token": unknown_token, "fuse_unk": True}
    )
    options["byte_fallback"] = trainer.byte_fallback
    control_ids = {
        text: token_id for token_id, text, token_type in added_pieces if token_type == TokenType.CONTROL
    }
    roles = {"bos_token": trainer.bos_piece, "eos_token": trainer.eos_piece, "pad_token": trainer.pad_piece}
    roles = {role: text for role, text in roles.items() if text in control_ids}
    bos_ids = (control_ids[trainer.bos_piece],) if "bos_token" in roles else ()
    eos_ids = (control_ids[trainer.eos_piece],) if "eos_token" in roles else ()
    location = FieldLocation(name, "pieces")
    spec = Spec(
        name,
        "sentencepiece",
        "sentencepiece",
        Model(algorithm, options, partial(_parse_vocabulary, data, name), data),
        added_tokens=tuple(
            AddedToken(
                token_id,
                text,
                special=token_type in _SPECIAL_TOKEN_TYPES,
                # Such a piece represents spaces, so it is matched after the normalizer escapes them.
                normalized=token_type == TokenType.USER_DEFINED and SPACE in text,
                location=location,
            )
            for token_id, text, token_type in added_pieces
        ),
        # Decoder-only models start a text with BOS. A model without BOS, such as T5, ends it with EOS.
        prefix=bos_ids,
        suffix=() if bos_ids else eos_ids,
        special_tokens={"unk_token": unknown_token, **roles},
        stop_ids=eos_ids,
        locations={component: FieldLocation(name, field) for component, field in _FIELDS.items()},
    )
    spacing = Spacing(
        normalizer.add_dummy_prefix,
        normalizer.remove_extra_whitespaces,
        normalizer.escape_whitespaces,
        trainer.treat_whitespace_as_suffix,
        trainer.split_by_whitespace,
    )
    return apply_spacing(spec, spacing, normalizer.precompiled_charsmap)


def _parse_vocabulary(data: bytes, name: str) -> Vocabulary:
    rows = ((piece.piece, piece.score, piece.type) for piece in parse_model_proto(data).pieces)
    tokens, scores, token_types = zip(*rows, strict=True)
    if set(map(type, tokens)) != {str}:  # protobuf returns bytes for a string field that is not UTF-8
        raise TokenizerFileError(name, "a piece of the SentencePiece model is not UTF-8; download it again")
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    return Vocabulary(tokens, ids, scores=scores, token_types=token_types)


def _has_fairseq_tokenizer_json(source: Source) -> bool:
    """Return whether the tokenizer.json of `source` has fairseq's ids, which config files may omit."""
    path = source.directory / "tokenizer.json" if source.directory else None
    if path is None or not path.is_file():
        return False
    entries = _ADDED_TOKEN_ENTRY.findall(files.read_file_header(path, source.get_display_name(path)))
    expected = [(b"%d" % token_id, text.encode()) for token_id, text in enumerate(FAIRSEQ_LEADING_TOKENS)]
    return entries[: len(expected)] == expected


def _apply_model_family(spec: Spec, family: ModelFamily, settings: Json) -> Spec:
    proto = build_model_proto(spec.model)
    if family.leading_tokens:
        leading_proto, unknown_token = parse_model_proto(), spec.special_tokens["unk_token"]
        for text in family.leading_tokens:
            token_type = TokenType.UNKNOWN if text == unknown_token else TokenType.CONTROL
            leading_proto.pieces.add(piece=text, type=token_type)
        del proto.pieces[: len(family.replaced_pieces)]
        # Concatenating serialized messages concatenates their repeated fields.
        data = leading_proto.SerializeToString() + proto.SerializeToString()
        proto = parse_model_proto(data)
        spec = _build_spec(proto, data, spec.name)
    if family.preprocessing_defaults:
        options = {
            key: bool(settings.get(key, default)) for key, default in family.preprocessing_defaults.items()
        }
        spec = replace(spec, engine_options={**spec.engine_options, **options, "plain_quotes": True})
    return add_family_tokens(spec, family, settings, len(proto.pieces))


def _apply_spacing_settings(spec: Spec, settings: Json) -> Spec:
    """Return `spec` with `legacy` and `add_prefix_space` from tokenizer_config.json applied."""
    spacing = Spacing(**spec.engine_options)
    config_name = "/".join([*spec.name.split("/")[:-1], "tokenizer_config.json"])
    locations: dict[Component, FieldLocation] = {}
    if settings.get("legacy") is False:
        spacing = replace(spacing, legacy=False)
        locations[Component.PRE_TOKENIZER] = FieldLocation(config_name, "legacy")
    if settings.get("add_prefix_space") is False and spacing.add_dummy_prefix:
        spacing = replace(spacing, add_dummy_prefix=False)
        component = Component.PRE_TOKENIZER if spacing.remove_extra_whitespaces else Component.NORMALIZER
        locations[component] = locations[Component.DECODER] = FieldLocation(config_name, "add_prefix_space")
    spec = apply_spacing(spec, spacing, get_charsmap(spec))
    return replace(spec, locations={**spec.locations, **locations})
