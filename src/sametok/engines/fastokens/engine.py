"""Construction of a fastokens encoder, and the fallback for the inputs on which fastokens is not exact."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import compress
from operator import not_
from typing import Any

import msgspec

from sametok.core.gc import pause_gc
from sametok.core.pipeline import DIGITS_STEP, flatten_steps
from sametok.core.spec import Spec
from sametok.engines.fastokens import byte_level, merges
from sametok.engines.fastokens.pre_tokenizers import (
    build_individual_digits_pattern,
    build_pre_tokenizer,
    find_byte_level_pre_tokenizer,
    has_scanner,
)
from sametok.engines.protocol import Engine
from sametok.formats.convert import convert_to_tokenizers
from sametok.formats.huggingface.tokenizer_json import serialize_spec

# Letters, marks and digits from Unicode 14 to 17, in contexts that reveal how a library classifies each.
_RECENT_CHARACTERS = (
    "\u0870\u0898\U00016ac0\U00011f04\U00011f00\U00011f50\U0002ebf0"
    "\u1c89\u0897\U00010d40\u088f\u1acf\U00011de0"
)
_UNICODE_PROBES = [f"{char}'s {char}12345 {char}.\n\na{char}ing  {char}(x" for char in _RECENT_CHARACTERS]

# How many characters the native engine encodes on one core while fastokens builds, for each unit of size.
_BREAK_EVEN_CHARS_PER_BYTE_LEVEL_TOKEN = 20
_BREAK_EVEN_CHARS_PER_BYTE_FALLBACK_TOKEN = 60
_BREAK_EVEN_CHARS_PER_SCORED_TOKEN = 80
_BREAK_EVEN_CHARS_PER_RANKED_TOKEN = 100
_BREAK_EVEN_CHARS_PER_SENTENCEPIECE_BYTE = 5

# From this many characters, fastokens runs a regex on a thread pool that does not survive a fork.
_MIN_THREAD_POOL_TEXT_LENGTH = 16_000
_thread_pool_pid: int | None = None  # the process that first used fastokens


def is_supported(spec: Spec) -> bool:
    """Return whether fastokens may be able to run `spec`.

    This does not read the vocabulary, so `build_encoder` can still return None.
    """
    options = spec.model.options
    is_supported_bpe = (
        spec.engine in ("tokenizers", "tiktoken")
        and spec.model.algorithm in ("BPE", "RankedBPE")
        and not options.get("continuing_subword_prefix")
        and not options.get("end_of_word_suffix")
        and (find_byte_level_pre_tokenizer(spec) is not None or byte_level.is_convertible(spec))
    )
    added_ids = [token.id for token in spec.added_tokens]
    return (
        (is_supported_bpe or merges.is_convertible(spec))
        and len(added_ids) == len(set(added_ids))  # fastokens keeps one added token for each id
        and find_spec("fastokens") is not None
    )


def estimate_break_even_char_count(spec: Spec) -> int:
    """Return about how many characters the native engine encodes on one core while `build_encoder` runs."""
    model = spec.model
    # The size of a native model is estimated from its bytes, to avoid parsing the vocabulary.
    if model.algorithm == "RankedBPE" and model.native:
        return _BREAK_EVEN_CHARS_PER_RANKED_TOKEN * model.native.count(b"\n")
    if model.algorithm == "ScoredBPE" and model.native:
        return _BREAK_EVEN_CHARS_PER_SENTENCEPIECE_BYTE * len(model.native)
    token_count = len(model.vocabulary.ids)
    if model.algorithm == "ScoredBPE":
        return _BREAK_EVEN_CHARS_PER_SCORED_TOKEN * token_count
    if find_byte_level_pre_tokenizer(spec) is None:
        return _BREAK_EVEN_CHARS_PER_BYTE_FALLBACK_TOKEN * token_count
    return _BREAK_EVEN_CHARS_PER_BYTE_LEVEL_TOKEN * token_count


def build_encoder(spec: Spec, native_engine: Engine) -> "FastokensEncoder | None":
    """Return a fastokens encoder for the supported `spec`, or None if it would not be exact."""
    import fastokens

    tie_probes: list[str] = []
    conversion = None
    pre_tokenizer = find_byte_level_pre_tokenizer(spec)
    uses_scanner = pre_tokenizer is not None and has_scanner(pre_tokenizer)
    if flatten_steps(pre_tokenizer)[:1] == [DIGITS_STEP]:
        pre_tokenizer = build_pre_tokenizer([build_individual_digits_pattern()])
    with pause_gc():
        if spec.engine == "sentencepiece":
            if (merge_conversion := merges.convert_scores_to_merges(spec)) is None:
                return None
            spec, tie_probes = merge_conversion
        if pre_tokenizer is None:
            if (conversion := byte_level.convert_to_byte_level(spec)) is None:
                return None
            spec, pre_tokenizer = conversion.spec, build_pre_tokenizer([conversion.word_pattern])
        tokenizer_json = _serialize_for_fastokens(
            replace(convert_to_tokenizers(spec), pre_tokenizer=pre_tokenizer)
        )
    wrap_tokenizer = conversion.wrap_tokenizer if conversion else None
    del spec, conversion  # free the converted vocabulary, because the next call is the peak of memory use
    try:
        tokenizer = fastokens.Tokenizer.from_json_str(tokenizer_json)
    except ValueError:
        return None
    if wrap_tokenizer:
        tokenizer = wrap_tokenizer(tokenizer)
    encoder = FastokensEncoder(tokenizer, native_engine, uses_scanner)
    return encoder if encoder.encode_batch(tie_probes) == native_engine.encode_batch(tie_probes) else None


def _serialize_for_fastokens(spec: Spec) -> str:
    """Return a tokenizer.json with only what encoding needs, adjusted to the limitations of fastokens."""
    from sametok.engines.huggingface import fill_id_gaps

    if spec.normalizer is None and len({token.normalized for token in spec.added_tokens}) > 1:
        # fastokens matches the tokens flagged `normalized` in a second pass only if there is a normalizer.
        spec = replace(spec, normalizer={"type": "Sequence", "normalizers": []})
    vocabulary = fill_id_gaps(spec.model).vocabulary
    # Merges parse twice as fast as strings. A merge with a literal space never applies to byte-level text.
    merge_strings = [merge for merge in map(" ".join, vocabulary.merges) if merge.count(" ") == 1]
    ids = vocabulary.ids
    if "" in ids:
        # fastokens rejects an empty token. A name with a literal space is equally unreachable.
        ids = {token or f" {token_id}": token_id for token, token_id in ids.items()}
    # Without `unk_token`, fastokens raises on a byte that has no token, and the native engine takes over.
    model_json = {
        "type": "BPE",
        "ignore_merges": bool(spec.model.options.get("ignore_merges")),
        "vocab": ids,
        "merges": merge_strings,
    }
    model = replace(spec.model, native=msgspec.json.encode(model_json))
    minimal_spec = replace(spec, model=model, decoder=None, prefix=(), suffix=(), pair=(), settings={})
    return serialize_spec(minimal_spec).decode()


class FastokensEncoder:
    """An encoder that uses fastokens, and `native_engine` for the rare texts that fastokens gets wrong."""

    def __init__(self, tokenizer: Any, native_engine: Engine, uses_scanner: bool) -> None:
        global _thread_pool_pid
        _thread_pool_pid = _thread_pool_pid or os.getpid()
        self._tokenizer = tokenizer
        self._native_engine = native_engine
        self._uses_scanner = uses_scanner
        self._has_same_unicode_tables = True  # assumed at first, so that the probes reach fastokens
        probe_ids = self.encode_batch(_UNICODE_PROBES)
        self._has_same_unicode_tables = probe_ids == native_engine.encode_batch(_UNICODE_PROBES)

    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        if not self._supports_text(text):
            text.encode()  # raises on a lone surrogate, as fastokens does
            return self._native_engine.encode(text, split_special_tokens)
        ids: list[int] = self._tokenizer.encode(text, False, split_special_tokens).ids
        return ids

    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        if all(map(self._supports_text, texts)):
            return [
                encoding.ids for encoding in self._tokenizer.encode_batch(texts, False, split_special_tokens)
            ]
        supported_mask = [self._supports_text(text) for text in texts]
        fastokens_ids = iter(self.encode_batch(list(compress(texts, supported_mask)), split_special_tokens))
        unsupported_texts = list(compress(texts, map(not_, supported_mask)))
        "".join(unsupported_texts).encode()  # raises on a lone surrogate, as fastokens does
        native_ids = iter(self._native_engine.encode_batch(unsupported_texts, split_special_tokens))
        return [next(fastokens_ids if supported else native_ids) for supported in supported_mask]

    def _supports_text(self, text: str) -> bool:
        if (
            len(text) >= _MIN_THREAD_POOL_TEXT_LENGTH
            and not self._uses_scanner
            and os.getpid() != _thread_pool_pid
        ):
            return False
        if text.isascii():
            return True
        # The scanners do not case-fold the long s in (?i:'s), and the regex engine treats U+180E as a space.
        # The one-character search comes first because it is faster.
        has_known_mismatch = ("ſ" in text and "'ſ" in text) if self._uses_scanner else "\u180e" in text
        return self._has_same_unicode_tables and not has_known_mismatch
