"""Infer a GGUF's `tokenizer.ggml.pre` from its own vocabulary.

BPE learns merges inside the words of one pre-tokenizer. A pre-tokenizer that splits many of the resulting
tokens is therefore not the one that the vocabulary was trained with.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from sametok import formats
from sametok.core.errors import UnknownPreTokenizerError
from sametok.core.spec import Component, DeclaredValue, FieldLocation, Spec, TokenType
from sametok.engines.huggingface import build_text_pipeline
from sametok.engines.token_bytes import TokenBytesTable
from sametok.formats import gguf
from sametok.formats.gguf.header import read_model_header
from sametok.formats.gguf.keys import PRE_KEY
from sametok.formats.gguf.pipeline import build_bpe_pipeline
from sametok.formats.source import Source

_SAMPLED_TOKEN_COUNT = 5_000
# llama.cpp's patterns only approximate the original ones, so the correct name may split a few more tokens.
_SPLIT_FRACTION_TOLERANCE = 0.002


def read_specs_inferring_pre(
    source: Source, pattern: str | None = None
) -> list[Spec | formats.UnreadableFile]:
    """Return `formats.read_all_specs`, but replace an unknown `pre` with the name that fits best.

    The file's own name is kept as a declared value, which `has_unknown_pre` detects.
    """
    try:
        return formats.read_all_specs(source, pattern=pattern)
    except UnknownPreTokenizerError:
        if source.file is None:
            raise
        header = read_model_header(source.file, source.label)
    without_pre = gguf.parse_spec(header.replace_fields({PRE_KEY: None}), source.label)
    inferred_name = infer_pre_name(sample_merged_texts(without_pre))
    spec = gguf.parse_spec(header.replace_fields({PRE_KEY: inferred_name}), source.label)
    location = FieldLocation(spec.name, PRE_KEY, f"is {json.dumps(str(header.get_value(PRE_KEY))[:60])}")
    locations = {**spec.locations, Component.PRE_TOKENIZER: location, Component.MODEL_OPTIONS: location}
    declared_values = (*spec.declared_values, DeclaredValue(Component.PRE_TOKENIZER, None, location))
    return [replace(spec, locations=locations, declared_values=declared_values)]


def has_unknown_pre(spec: Spec) -> bool:
    """Return whether `read_specs_inferring_pre` replaced the `pre` of `spec`."""
    return any(declared.location.field == PRE_KEY for declared in spec.declared_values)


def sample_merged_texts(spec: Spec) -> list[str]:
    """Return the texts of an evenly spaced sample of the tokens that merges produce.

    Whitespace tokens are excluded, since how they are split depends on the context.
    """
    vocabulary, table = spec.model.vocabulary, TokenBytesTable(spec)
    merges = vocabulary.merges[:: len(vocabulary.merges) // _SAMPLED_TOKEN_COUNT + 1]
    ids = {vocabulary.ids[left + right] for left, right in merges if left + right in vocabulary.ids}
    texts = (
        (table.get_bytes(token_id) or b"").decode(errors="replace")
        for token_id in sorted(ids)
        if vocabulary.token_types[token_id] == TokenType.NORMAL
    )
    return [text for text in texts if text.strip() and "\N{REPLACEMENT CHARACTER}" not in text]


def find_split_texts(pre_name: str, texts: Sequence[str]) -> list[str]:
    """Return those of `texts` that the pre-tokenizer `pre_name` splits into several words."""
    pipeline = build_text_pipeline(None, build_bpe_pipeline(gguf.PRE[pre_name]).pre_tokenizer)
    split_words = pipeline.pre_tokenizer.pre_tokenize_str
    return [text for text in texts if len(split_words(text)) > 1]


def infer_pre_name(texts: Sequence[str]) -> str:
    """Return the first name in `PRE` among those that split the fewest of `texts`."""
    name_by_patterns: dict[tuple[str, ...], str] = {}
    for name, pre in gguf.PRE.items():
        if pre.is_in_pinned_build and pre.token_notation == "bytes" and name != "default":
            name_by_patterns.setdefault(pre.patterns, name)
    split_counts = {name: len(find_split_texts(name, texts)) for name in name_by_patterns.values()}
    max_count = min(split_counts.values()) + _SPLIT_FRACTION_TOLERANCE * len(texts)
    return next(name for name, count in split_counts.items() if count <= max_count)
