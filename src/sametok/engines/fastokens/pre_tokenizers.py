"""The byte-level pre-tokenizers on which fastokens is exact, and their conversion to the form it expects."""

import unicodedata
from collections.abc import Sequence

from sametok.core.pipeline import (
    BYTE_LEVEL_STEP,
    DIGITS_STEP,
    build_sequence,
    build_split_step,
    flatten_steps,
)
from sametok.core.spec import Json, Spec
from sametok.formats import patterns
from sametok.formats.gguf import PRE
from sametok.formats.tiktoken.ranks import translate_regex

# Each entry lists the patterns of one pre-tokenizer, in order. The tests compare all with the native engine.
# fastokens has specialized scanners for these. The empty tuple is the built-in pattern of ByteLevel.
SCANNER_PATTERNS: tuple[tuple[str, ...], ...] = (
    (),
    (patterns.LLAMA_3,),
    (patterns.QWEN_2,),
    (patterns.QWEN_3_5,),
    (patterns.O200K,),
    (patterns.TEKKEN,),
    patterns.DEEPSEEK_3,
)
# fastokens runs these on its general regex engine.
REGEX_PATTERNS = (
    *((translate_regex(pattern, end=r"\z"),) for pattern in (patterns.R50K, patterns.CL100K)),
    *(PRE[name].patterns for name in ("gpt-4o", "tekken", "deepseek-v3")),
)


def find_byte_level_pre_tokenizer(spec: Spec) -> Json | None:
    """Return the pre-tokenizer of `spec` in the form that fastokens recognizes.

    Returns None unless `spec` has one of the supported byte-level pipelines.
    """
    *split_steps, last_step = flatten_steps(spec.pre_tokenizer) or [{}]
    if last_step.get("type") != "ByteLevel" or last_step.get("add_prefix_space"):
        return None
    if spec.model.options.get("byte_fallback"):
        return None
    if flatten_steps(spec.normalizer) not in ([], [{"type": "NFC"}]):
        return None
    if last_step.get("use_regex", True):
        if split_steps == [DIGITS_STEP]:
            return spec.pre_tokenizer
        return None if split_steps else last_step
    if not split_steps or not _isolates_matches(split_steps):
        return None
    regexes = _get_regexes(split_steps)
    canonical_regexes = tuple(
        regex.replace(patterns.ASCII_CONTRACTIONS, patterns.CONTRACTIONS) for regex in regexes
    )
    if canonical_regexes in SCANNER_PATTERNS:
        return build_pre_tokenizer(canonical_regexes)
    return build_pre_tokenizer(regexes) if regexes in REGEX_PATTERNS else None


def has_scanner(pre_tokenizer: Json) -> bool:
    """Return whether fastokens has a specialized scanner for the byte-level `pre_tokenizer`."""
    return _get_regexes(flatten_steps(pre_tokenizer)[:-1]) in SCANNER_PATTERNS


def build_pre_tokenizer(regexes: Sequence[str]) -> Json:
    """Return a pre-tokenizer that splits on each of `regexes` and then applies the byte-level mapping."""
    return build_sequence("pretokenizers", *map(build_split_step, regexes), BYTE_LEVEL_STEP)


def build_individual_digits_pattern() -> str:
    """Return one pattern that equals a Digits step followed by the ByteLevel pattern, and is 6x faster."""
    from tokenizers.pre_tokenizers import Digits

    # The Digits step uses Rust's Unicode tables, which may have more digits than those of the regex engine.
    unassigned_characters = "xx".join(
        character for character in map(chr, range(0x20000)) if unicodedata.category(character) == "Cn"
    )
    words = Digits(individual_digits=True).pre_tokenize_str(unassigned_characters)
    new_digits = "".join(word for word, _ in words if len(word) == 1)
    pattern = patterns.GPT2.replace(r" ?\p{N}+", r"[\p{N}]").replace(r"(?!\S)", r"(?![^\s\p{N}])")
    return pattern.replace(r"\p{N}", rf"\p{{N}}{new_digits}")


def _isolates_matches(split_steps: Sequence[Json]) -> bool:
    allowed_modes = [("Isolated", False)]
    if len(split_steps) == 1:
        # Each supported single pattern matches every character, so keeping the matches also isolates them.
        allowed_modes.append(("Removed", True))
    return all((step.get("behavior"), step.get("invert")) in allowed_modes for step in split_steps)


def _get_regexes(split_steps: Sequence[Json]) -> tuple[str, ...]:
    return tuple(step.get("pattern", {}).get("Regex", "") for step in split_steps)
