"""Conversion between tokenizer.json and a Spec."""

import codecs
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, override

import msgspec
from msgspec import UNSET, UnsetType

from sametok.core.errors import TokenizerFileError
from sametok.core.gc import pause_gc
from sametok.core.pipeline import is_well_formed
from sametok.core.spec import (
    AddedToken,
    Algorithm,
    Component,
    DeclaredValue,
    FieldLocation,
    Json,
    Model,
    Spec,
    Vocabulary,
)
from sametok.formats import files
from sametok.formats.huggingface import post_processor
from sametok.formats.huggingface.tokenizer_json_v2 import downgrade_document
from sametok.formats.protocol import Format, ReadOptions, TokenizerFile
from sametok.formats.vocabulary import TokenId, invert_token_ids, parse_merge_pairs

__all__ = ["TokenizerJsonFormat", "parse_spec", "serialize_model", "serialize_spec"]

# A first key of tokenizer.json. With a numeric value, the key would be a token in a vocab.json instead.
_FIRST_KEY = re.compile(
    rb'(\xef\xbb\xbf)?\s*\{\s*"(version|truncation|padding|added_tokens|normalizer|pre_tokenizer|'
    rb'post_processor|decoder|model)"\s*:\s*[^\d\s]'
)
_FIELDS = {
    Component.VOCABULARY: "model.vocab",
    Component.MERGES: "model.merges",
    Component.SCORES: "model.vocab",
    Component.MODEL_OPTIONS: "model",
    Component.NORMALIZER: "normalizer",
    Component.PRE_TOKENIZER: "pre_tokenizer",
    Component.DECODER: "decoder",
    Component.ADDED_TOKENS: "added_tokens",
    Component.PREFIX: "post_processor",
    Component.SUFFIX: "post_processor",
}
_PIPELINE_FIELDS = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_ADDED_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Old files have no `model.type`. Each algorithm has a key of "model" that the algorithms after it lack.
_DISTINCTIVE_MODEL_KEYS: dict[Algorithm, str] = {
    "BPE": "merges",
    "Unigram": "unk_id",
    "WordPiece": "max_input_chars_per_word",
    "WordLevel": "vocab",
}


class _AddedTokenEntry(msgspec.Struct, gc=False):
    id: TokenId
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


class _Document(msgspec.Struct):
    model: dict[str, msgspec.Raw]  # the vocabulary and the merges are parsed on first use
    version: str = "1.0"
    role_to_token: dict[str, str] | None = None
    added_tokens: list[_AddedTokenEntry] | UnsetType = UNSET
    normalizer: dict[str, Any] | UnsetType | None = UNSET
    pre_tokenizer: dict[str, Any] | UnsetType | None = UNSET
    post_processor: dict[str, Any] | UnsetType | None = UNSET
    decoder: dict[str, Any] | UnsetType | None = UNSET
    truncation: dict[str, Any] | None = None
    padding: dict[str, Any] | None = None

    def has_field(self, field: str) -> bool:
        """Return whether the file has `field`, a value of `_FIELDS`. A null value counts as present."""
        key, _, model_key = field.partition(".")
        return model_key in self.model if model_key else getattr(self, key) is not UNSET


class TokenizerJsonFormat(Format):
    """The tokenizer.json of the `tokenizers` library, in format 1.0 or 2.0."""

    preferred_sibling = "tekken.json"  # the original from which Mistral's tokenizer.json files are converted
    defines_post_processing = True
    defines_added_tokens = True

    @override
    def matches_header(self, header: bytes) -> bool:
        return bool(_FIRST_KEY.match(header))

    @override
    def matches_as_fallback(self, file: TokenizerFile) -> bool:
        return files.is_json_object_header(file.header)

    @override
    def read_spec(self, file: TokenizerFile, options: ReadOptions) -> Spec:
        return parse_spec(files.read_bytes(file.path, file.name), file.name)


def parse_spec(data: bytes, name: str) -> Spec:
    """Return the Spec of `data`, the contents of a tokenizer.json with the display name `name`."""
    document = _decode_json(data.removeprefix(codecs.BOM_UTF8), _Document, name)
    if document.version != "1.0":
        document = _decode_json(_convert_to_version_1(data, document.version, name), _Document, name)
    pipeline = {field: _get_pipeline_component(document, field, name) for field in _PIPELINE_FIELDS}
    locations = {
        component: FieldLocation(name, field, is_missing=not document.has_field(field))
        for component, field in _FIELDS.items()
    }
    try:
        prefix, suffix, pair = post_processor.parse_post_processor(pipeline["post_processor"])
        trimming_step = post_processor.find_offset_trimming_step(pipeline["post_processor"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise TokenizerFileError(name, f"post_processor is malformed, at {error}") from None
    added_location = locations[Component.ADDED_TOKENS]
    added_tokens = tuple(
        AddedToken(**msgspec.structs.asdict(entry), location=added_location)
        for entry in document.added_tokens or ()
        if entry.content
    )
    settings = {
        "truncation": document.truncation,
        "padding": document.padding,
        "offset_trimming": trimming_step,
    }
    return Spec(
        name,
        "tokenizer.json",
        "tokenizers",
        _parse_model(document.model, name),
        normalizer=pipeline["normalizer"],
        pre_tokenizer=pipeline["pre_tokenizer"],
        decoder=pipeline["decoder"],
        added_tokens=added_tokens,
        prefix=prefix,
        suffix=suffix,
        pair=pair,
        special_tokens=document.role_to_token or {},
        settings={key: value for key, value in settings.items() if value},
        locations=locations,
        declared_values=(
            DeclaredValue(Component.PREFIX, prefix, locations[Component.PREFIX]),
            DeclaredValue(Component.SUFFIX, suffix, locations[Component.SUFFIX]),
            *(DeclaredValue(Component.ADDED_TOKENS, token, added_location) for token in added_tokens),
        ),
    )


def serialize_spec(spec: Spec) -> bytes:
    """Return `spec`, whose engine must be `tokenizers`, as the contents of a tokenizer.json."""

    def get_token_text(token_id: int) -> str:
        return spec.get_token_text(token_id) or f"<{token_id}>"

    added_tokens = [
        {"id": token.id, "content": token.content}
        | {flag: getattr(token, flag) for flag in _ADDED_TOKEN_FLAGS}
        for token in sorted(spec.added_tokens, key=lambda token: token.id)
    ]
    return msgspec.json.encode(
        {
            "version": "1.0",
            "truncation": None,
            "padding": None,
            "added_tokens": added_tokens,
            "normalizer": spec.normalizer,
            "pre_tokenizer": spec.pre_tokenizer,
            "post_processor": post_processor.build_post_processor(spec, get_token_text),
            "decoder": spec.decoder,
            "model": msgspec.Raw(serialize_model(spec.model)),
        }
    )


def serialize_model(model: Model) -> bytes:
    """Return `model` as the "model" object of a tokenizer.json."""
    if model.native is not None:
        return model.native
    vocabulary = model.vocabulary
    fields = {"type": model.algorithm, **model.options}
    if model.algorithm == "Unigram":
        fields["vocab"] = [
            (token or "", score) for token, score in zip(vocabulary.tokens, vocabulary.scores, strict=True)
        ]
    else:
        fields["vocab"] = dict(vocabulary.ids)
    if model.algorithm == "BPE":
        fields["merges"] = list(vocabulary.merges)
    return msgspec.json.encode(fields)


def _convert_to_version_1(data: bytes, version: str, name: str) -> bytes:
    if version != "2.0":
        raise TokenizerFileError(
            name, f"is in format {version}, and only 1.0 and 2.0 are supported; upgrade sametok"
        )
    try:
        return msgspec.json.encode(downgrade_document(files.parse_json(data, name)))
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise TokenizerFileError(name, f"is malformed or unsupported, at {error}") from None


def _get_pipeline_component(document: _Document, field: str, name: str) -> Json | None:
    component: Json | UnsetType | None = getattr(document, field)
    if component is None or component is UNSET:
        return None
    if not is_well_formed(component):
        raise TokenizerFileError(name, f"{field} is malformed: each step must be an object with a type")
    return component


def _parse_model(fields: Mapping[str, msgspec.Raw], name: str) -> Model:
    if "vocab" not in fields:
        raise TokenizerFileError(name, "model.vocab is missing")
    options = {
        key: _decode_json(raw, object, name, key)
        for key, raw in fields.items()
        if key not in ("vocab", "merges")
    }
    algorithm = _detect_algorithm(options.pop("type", None), fields, name)
    raw_merges = fields.get("merges") if algorithm == "BPE" else None
    read_vocabulary = partial(_parse_vocabulary, fields["vocab"], raw_merges, algorithm, name)
    # `tokenizers` parses Unigram scores with its own rounding, so it gets the original JSON text. The other
    # algorithms are built from the vocabulary.
    native = msgspec.json.encode(fields) if algorithm == "Unigram" else None
    return Model(algorithm, options, read_vocabulary, native)


def _detect_algorithm(declared_type: object, fields: Json, name: str) -> Algorithm:
    for algorithm, key in _DISTINCTIVE_MODEL_KEYS.items():
        if declared_type == algorithm or (declared_type is None and key in fields):
            return algorithm
    raise TokenizerFileError(
        name, f"model.type is {declared_type!r}, and must be one of {', '.join(_DISTINCTIVE_MODEL_KEYS)}"
    )


def _parse_vocabulary(
    raw_vocab: msgspec.Raw, raw_merges: msgspec.Raw | None, algorithm: Algorithm, name: str
) -> Vocabulary:
    with pause_gc():
        if algorithm == "Unigram":
            rows = _decode_json(raw_vocab, list[tuple[str, float]], name, "model.vocab")
            tokens = [token for token, _ in rows]
            scores = [score for _, score in rows]
            return Vocabulary(
                tokens, {token: token_id for token_id, token in enumerate(tokens)}, scores=scores
            )
        ids = _decode_json(raw_vocab, dict[str, TokenId], name, "model.vocab")
        merges = () if raw_merges is None else _parse_merges(raw_merges, name)
        return Vocabulary(invert_token_ids(ids), ids, merges)


def _parse_merges(raw_merges: msgspec.Raw, name: str) -> list[tuple[str, str]]:
    """Parse a list of pairs, or the list of "left right" strings that older files have."""
    if not re.match(rb'\[\s*"', memoryview(raw_merges)):
        return _decode_json(raw_merges, list[tuple[str, str]], name, "model.merges")
    lines = _decode_json(raw_merges, list[str], name, "model.merges")
    return list(parse_merge_pairs(line for line in lines if not line.startswith("#version")))


def _decode_json[Value](
    data: bytes | msgspec.Raw, value_type: type[Value], name: str, field: str = "the file"
) -> Value:
    try:
        return msgspec.json.decode(data, type=value_type)
    except msgspec.ValidationError as error:
        raise TokenizerFileError(name, f"{field} does not match the tokenizer.json schema: {error}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        files.parse_json(bytes(data), name)  # raises a more specific error for the common causes
        raise TokenizerFileError(name, f"is not valid JSON: {error}") from None
