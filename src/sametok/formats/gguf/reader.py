"""Conversion of a GGUF header to a Spec, with llama.cpp's defaults for missing keys."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sametok.core.errors import TokenizerFileError, UnknownPreTokenizerError
from sametok.core.spec import (
    Algorithm,
    Component,
    FieldLocation,
    Json,
    Model,
    Spec,
    TemplatePiece,
    TokenType,
    Vocabulary,
)
from sametok.formats.gguf.header import Header, read_model_header
from sametok.formats.gguf.keys import MAX_DISPLAYED_VALUE_LENGTH, PRE_KEY, TokenizerKeys, get_full_key
from sametok.formats.gguf.pipeline import (
    Pipeline,
    build_bpe_pipeline,
    build_scored_bpe_pipeline,
    build_unigram_pipeline,
    build_wordpiece_pipeline,
)
from sametok.formats.gguf.pre_tokenizers import PRE, PreTokenizerConfig
from sametok.formats.gguf.special_tokens import SpecialTokens, find_special_tokens, get_role_key
from sametok.formats.vocabulary import parse_merge_pairs

_CHAT_TEMPLATE_KEY = "tokenizer.chat_template"
# The GGUF roles that transformers also has.
_TRANSFORMERS_ROLES = ("bos", "eos", "unk", "sep", "pad", "mask")


@dataclass(frozen=True)
class _ModelType:
    """The algorithm and the defaults that llama.cpp selects for one value of `tokenizer.ggml.model`."""

    algorithm: Algorithm
    default_role_ids: Mapping[str, int] = field(default_factory=dict)
    add_bos: bool = False
    add_eos: bool = False


_MODEL_TYPES = {
    "gpt2": _ModelType("BPE", {"bos": 11, "eos": 11}),
    "gemma4": _ModelType("BPE"),
    "llama": _ModelType("ScoredBPE", {"unk": 0, "bos": 1, "eos": 2}, add_bos=True),
    "t5": _ModelType("Unigram", {"pad": 0, "eos": 1, "unk": 2}, add_eos=True),
    "bert": _ModelType("WordPiece", {"pad": 0, "unk": 100, "bos": 101, "sep": 102, "mask": 103}),
}


def read_spec(path: Path, name: str) -> Spec:
    """Return the Spec of the GGUF at `path`, whose display name is `name`."""
    return parse_spec(read_model_header(path, name), name)


def parse_spec(header: Header, name: str) -> Spec:
    """Return the Spec of the tokenizer in `header`, from the file with the display name `name`."""
    keys = TokenizerKeys(header, name)
    model_type = _get_model_type(keys)
    algorithm = model_type.algorithm
    tokens = _read_tokens(keys)
    token_types = keys.get_array("token_type", int, length=len(tokens)) or [TokenType.NORMAL.value] * len(
        tokens
    )
    special_tokens = find_special_tokens(keys, tokens, token_types, model_type.default_role_ids)
    model = _build_model(keys, algorithm, tokens, token_types, special_tokens.role_ids.get("unk"))
    pipeline, pipeline_locations = _build_pipeline(keys, algorithm)
    prefix, suffix, affix_locations = _read_post_processing(keys, model_type, special_tokens.role_ids)
    model_vocab_size, size_location = _find_model_vocab_size(keys, len(tokens))
    return Spec(
        name,
        "gguf",
        "llama.cpp",
        model,
        normalizer=pipeline.normalizer,
        pre_tokenizer=pipeline.pre_tokenizer,
        decoder=pipeline.decoder,
        added_tokens=special_tokens.added_tokens,
        prefix=prefix,
        suffix=suffix,
        pair=_build_bert_pair_template(prefix, suffix) if algorithm == "WordPiece" else (),
        special_tokens=_get_tokens_by_role(keys, algorithm, tokens, special_tokens),
        stop_ids=special_tokens.stop_ids,
        chat_templates=_read_chat_templates(keys),
        model_vocab_size=model_vocab_size,
        engine_options={"pre": _get_pre_name(keys)} if algorithm == "BPE" else {},
        locations={
            **_get_key_locations(keys, model_type),
            Component.MODEL_VOCAB_SIZE: size_location,
            **pipeline_locations,
            **affix_locations,
        },
        declared_values=special_tokens.declared_values,
        token_id_keys={
            key: keys.header.get_value(key) for key in keys.header.fields if key.endswith("_token_id")
        },
    )


def replace_pre_tokenizer(spec: Spec, pre_name: str) -> Spec:
    """Return the `gpt2` model `spec` with the pre-tokenizer `pre_name`. BOS and EOS are unchanged."""
    config = _get_pre_tokenizer_config(pre_name, spec.name)
    model, options = spec.model, _get_bpe_options(config)
    if model.options != options:
        model = Model.from_vocabulary("BPE", options, model.vocabulary)
    pipeline = build_bpe_pipeline(config)
    location = FieldLocation(spec.name, PRE_KEY, f"is {json.dumps(pre_name)}")
    return replace(
        spec,
        model=model,
        normalizer=pipeline.normalizer,
        pre_tokenizer=pipeline.pre_tokenizer,
        decoder=pipeline.decoder,
        engine_options={"pre": pre_name},
        locations={**spec.locations, Component.PRE_TOKENIZER: location, Component.MODEL_OPTIONS: location},
    )


def require_merges(spec: Spec) -> None:
    """Raise `TokenizerFileError` if `spec` is a BPE model without merges, which llama.cpp rejects.

    `read_spec` accepts such a file, so that it can be checked and fixed.
    """
    if spec.model.algorithm == "BPE" and not spec.model.vocabulary.merges:
        raise TokenizerFileError(
            spec.name,
            f"{get_full_key('merges')} is missing or empty, so the token ids would be incorrect; "
            "restore it with `sametok fix FILE --like ORIGINAL`, or convert the model again",
        )


def _get_model_type(keys: TokenizerKeys) -> _ModelType:
    type_name = keys.get_value("model", "none")
    if type_name in ("none", "no_vocab"):
        raise TokenizerFileError(
            keys.file, "this GGUF has no tokenizer; specify the file of the language model"
        )
    if type_name not in _MODEL_TYPES:
        raise TokenizerFileError(
            keys.file,
            f"{get_full_key('model')} is {json.dumps(type_name[:MAX_DISPLAYED_VALUE_LENGTH])}, but sametok "
            f"supports only {', '.join(_MODEL_TYPES)}; use the model's original tokenizer files",
        )
    return _MODEL_TYPES[type_name]


def _is_gemma4_model(keys: TokenizerKeys) -> bool:
    """Return whether the model type is `gemma4`, which ignores `tokenizer.ggml.pre`."""
    return keys.get_value("model", "") == "gemma4"


def _get_pre_name(keys: TokenizerKeys) -> str:
    return "gemma4" if _is_gemma4_model(keys) else keys.get_value("pre", "") or "default"


def _get_pre_tokenizer_config(pre_name: str, file: str) -> PreTokenizerConfig:
    if pre_name not in PRE:
        raise UnknownPreTokenizerError(
            file,
            f"{PRE_KEY} is {json.dumps(pre_name[:MAX_DISPLAYED_VALUE_LENGTH])}, a pre-tokenizer that sametok "
            "does not know; upgrade sametok, or use the model's original tokenizer files",
        )
    return PRE[pre_name]


def _get_bpe_options(config: PreTokenizerConfig) -> Json:
    return {"ignore_merges": config.ignore_merges, "byte_fallback": config.token_notation != "bytes"}


def _read_tokens(keys: TokenizerKeys) -> list[str]:
    tokens = keys.get_array("tokens", str)
    if not tokens:
        raise keys.build_error("tokens", "is missing or empty")
    if "" in tokens:  # llama.cpp gives empty tokens these names
        tokens = [token or f"[EMPTY_{token_id}]" for token_id, token in enumerate(tokens)]
    return _clear_invalid_utf8(tokens)


def _clear_invalid_utf8(texts: list[str]) -> list[str]:
    """Return `texts` with "" for each one that is not valid UTF-8, and so cannot match any input."""
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        return [text if text.encode(errors="replace").decode() == text else "" for text in texts]
    return texts


def _build_model(
    keys: TokenizerKeys,
    algorithm: Algorithm,
    tokens: list[str],
    token_types: list[int],
    unknown_id: int | None,
) -> Model:
    merges, scores = [], []
    options: Json
    if algorithm == "BPE":
        options = _get_bpe_options(_get_pre_tokenizer_config(_get_pre_name(keys), keys.file))
        merges = _clear_invalid_utf8(keys.get_array("merges", str))
    elif algorithm == "ScoredBPE":
        options = {"byte_fallback": True}
    elif unknown_id is None:
        raise keys.build_error(get_role_key("unk"), "is missing or outside the vocabulary")
    elif algorithm == "Unigram":
        options = {"unk_id": unknown_id, "byte_fallback": False}
    else:
        tokens = list(map(_to_wordpiece_token, tokens, token_types))
        options = {
            "unk_token": tokens[unknown_id],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        }
    if algorithm in ("ScoredBPE", "Unigram"):
        scores = keys.get_array("scores", float, int, length=len(tokens)) or [0.0] * len(tokens)
    read_vocabulary = partial(
        _build_vocabulary, tuple(tokens), tuple(merges), tuple(scores), tuple(token_types)
    )
    return Model(algorithm, options, read_vocabulary)


def _to_wordpiece_token(token: str, token_type: int) -> str:
    """Return `token` in WordPiece notation, which marks continuations (##) instead of word starts (▁)."""
    if token_type != TokenType.NORMAL or not token or (token[0], token[-1]) == ("[", "]"):
        return token
    return token[1:] if token.startswith("▁") and token != "▁" else f"##{token}"


def _build_vocabulary(
    tokens: Sequence[str], merges: Sequence[str], scores: Sequence[float], token_types: Sequence[int]
) -> Vocabulary:
    ids = dict(zip(tokens, range(len(tokens)), strict=True))
    has_cleared_tokens = ids.pop("", None) is not None
    tokens_by_id = [token or None for token in tokens] if has_cleared_tokens else tokens
    # Of two equal merges, llama.cpp uses the first. A merge with an empty side is dropped.
    merge_pairs = tuple(filter(all, parse_merge_pairs(dict.fromkeys(merges))))
    return Vocabulary(tokens_by_id, ids, merge_pairs, scores, token_types)


def _build_pipeline(
    keys: TokenizerKeys, algorithm: Algorithm
) -> tuple[Pipeline, dict[Component, FieldLocation]]:
    """Return the pipeline, and the locations of those components that a key can change."""
    if algorithm == "BPE":
        location = keys.get_location("model" if _is_gemma4_model(keys) else "pre", default="default")
        pipeline = build_bpe_pipeline(PRE[_get_pre_name(keys)])
        return pipeline, {Component.PRE_TOKENIZER: location, Component.MODEL_OPTIONS: location}
    if algorithm == "ScoredBPE":
        location = keys.get_location("add_space_prefix", default=True)
        pipeline = build_scored_bpe_pipeline(keys.get_value("add_space_prefix", True))
        return pipeline, {Component.NORMALIZER: location, Component.DECODER: location}
    if algorithm == "Unigram":
        charsmap = bytes([byte & 0xFF for byte in keys.get_array("precompiled_charsmap", int)])
        pipeline = build_unigram_pipeline(
            charsmap,
            keys.get_value("add_space_prefix", False),
            keys.get_value("remove_extra_whitespaces", False),
        )
        return pipeline, {
            Component.NORMALIZER: _locate_unigram_normalizer(keys),
            Component.DECODER: keys.get_location("add_space_prefix", default=False),
        }
    return build_wordpiece_pipeline(), {}


def _locate_unigram_normalizer(keys: TokenizerKeys) -> FieldLocation:
    """Return the first of the normalizer's three keys that differs from a default SentencePiece model."""
    for key in ("remove_extra_whitespaces", "add_space_prefix"):
        if not keys.get_value(key, False):
            return keys.get_location(key, default=False)
    return keys.get_location("precompiled_charsmap")


def _read_post_processing(
    keys: TokenizerKeys, model_type: _ModelType, role_ids: Mapping[str, int]
) -> tuple[tuple[int, ...], tuple[int, ...], dict[Component, FieldLocation]]:
    """Return the ids that precede a text, the ids that follow it, and their locations."""

    def read_affix(role: str, default: bool, is_forced: bool) -> tuple[tuple[int, ...], FieldLocation]:
        ids = (role_ids[role],) if role in role_ids else ()
        if is_forced:
            return ids, keys.get_location(get_role_key(role), role_ids.get(role))
        flag_key = f"add_{role}_token"
        return ids if keys.get_value(flag_key, default) else (), keys.get_location(flag_key, default)

    is_bert = model_type.algorithm == "WordPiece"
    config = PRE[_get_pre_name(keys)] if model_type.algorithm == "BPE" else PreTokenizerConfig(())
    prefix, prefix_location = read_affix(
        "bos", model_type.add_bos or config.add_bos, is_bert or config.is_gemma4
    )
    suffix, suffix_location = read_affix("sep" if is_bert else "eos", model_type.add_eos, is_bert)
    return prefix, suffix, {Component.PREFIX: prefix_location, Component.SUFFIX: suffix_location}


def _build_bert_pair_template(prefix: tuple[int, ...], suffix: tuple[int, ...]) -> tuple[TemplatePiece, ...]:
    return (
        *map(TemplatePiece, prefix),
        TemplatePiece("A"),
        *map(TemplatePiece, suffix),
        TemplatePiece("B", 1),
        *(TemplatePiece(token_id, 1) for token_id in suffix),
    )


def _get_tokens_by_role(
    keys: TokenizerKeys, algorithm: Algorithm, tokens: Sequence[str], special_tokens: SpecialTokens
) -> dict[str, str]:
    """Return `Spec.special_tokens`.

    A default id counts only if it is an added token, because the default of `gpt2`, 11, is usually a comma.
    """
    added_ids = {token.id for token in special_tokens.added_tokens}
    renamed_roles = {"bos": "cls"} if algorithm == "WordPiece" else {}
    return {
        f"{renamed_roles.get(role, role)}_token": tokens[token_id]
        for role, token_id in special_tokens.role_ids.items()
        if role in _TRANSFORMERS_ROLES and (token_id in added_ids or get_role_key(role) in keys)
    }


def _read_chat_templates(keys: TokenizerKeys) -> dict[str, str]:
    """Return the templates by name. A named template has the key `tokenizer.chat_template.NAME`."""
    key_prefix = f"{_CHAT_TEMPLATE_KEY}."
    template_keys = [
        key for key in keys.header.fields if key == _CHAT_TEMPLATE_KEY or key.startswith(key_prefix)
    ]
    templates = _clear_invalid_utf8([keys.get_value(key, "") for key in template_keys])
    return {
        key[len(key_prefix) :] or "default": template
        for key, template in zip(template_keys, templates, strict=True)
        if template
    }


def _find_model_vocab_size(keys: TokenizerKeys, token_count: int) -> tuple[int, FieldLocation]:
    """Return the row count of the output or embedding tensor, or `token_count` if there is neither."""
    shapes = {tensor.name: tensor.shape for tensor in keys.header.tensors}
    for name in ("output.weight", "token_embd.weight"):
        if len(shapes.get(name, ())) == 2:
            row_count = shapes[name][1]
            return row_count, FieldLocation(keys.file, name, f"has {row_count:,} rows")
    return token_count, FieldLocation(keys.file, get_full_key("tokens"), f"has {token_count:,} entries")


def _get_key_locations(keys: TokenizerKeys, model_type: _ModelType) -> dict[Component, FieldLocation]:
    eos_location = keys.get_location(get_role_key("eos"), model_type.default_role_ids.get("eos"))
    return {
        Component.VOCABULARY: keys.get_location("tokens"),
        Component.MERGES: keys.get_location("merges" if model_type.algorithm == "BPE" else "scores"),
        Component.SCORES: keys.get_location("scores"),
        Component.TOKEN_TYPES: keys.get_location("token_type"),
        Component.ADDED_TOKENS: keys.get_location("token_type"),
        Component.SPECIAL_TOKENS: eos_location,
        Component.STOP_IDS: eos_location,
        Component.CHAT_TEMPLATES: keys.get_location(_CHAT_TEMPLATE_KEY),
    }
