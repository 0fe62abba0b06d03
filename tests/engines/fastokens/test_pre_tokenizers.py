"""fastokens on every supported byte-level pre-tokenizer, compared with the native engine."""

import itertools
import random
from dataclasses import replace

import pytest
import regex

import sametok
from sametok.core.pipeline import BYTE_LEVEL_STEP
from sametok.core.spec import Spec
from sametok.engines.fastokens.pre_tokenizers import REGEX_PATTERNS, SCANNER_PATTERNS, build_pre_tokenizer
from sametok.formats.byte_level import ALPHABET, encode_byte_level
from tests.engines.fastokens.helpers import (
    FRAGMENTS,
    assert_matches_native_engine,
    generate_added_tokens,
    generate_model,
    generate_texts,
)

SHORT_TEXTS = [
    "".join(text) for length in (0, 1, 2, 3) for text in itertools.product(FRAGMENTS, repeat=length)
]
BUILT_IN = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
DIGITS = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, BUILT_IN]}


@pytest.mark.parametrize("patterns", [*SCANNER_PATTERNS, *REGEX_PATTERNS, DIGITS], ids=itertools.count())
@pytest.mark.parametrize("seed", range(3))
def test_supported_pre_tokenizer_matches_native_engine(requires_fastokens, patterns, seed):
    rng = random.Random(f"{patterns}{seed}")
    if patterns is DIGITS:
        pre_tokenizer = DIGITS
    elif patterns:
        pre_tokenizer = build_pre_tokenizer(patterns)
    else:
        pre_tokenizer = BUILT_IN
    alphabet = ALPHABET.replace("z", "") if seed == 1 else ALPHABET
    symbols = encode_byte_level("".join(FRAGMENTS).encode())
    model = generate_model(rng, alphabet, symbols, {"ignore_merges": seed == 2})
    added_tokens = generate_added_tokens(
        rng, model, ("special", "lstrip", "rstrip", "single_word", "normalized")
    )
    normalizer = {"type": "NFC"} if seed == 2 else None
    spec = Spec(
        "x", "tokenizer.json", "tokenizers", model, normalizer, pre_tokenizer, BYTE_LEVEL_STEP, added_tokens
    )
    texts = generate_texts(rng, [*FRAGMENTS, "z", *(token.content for token in added_tokens)])
    assert_matches_native_engine(spec, texts + (SHORT_TEXTS if seed == 0 else ["".join(texts) * 12]))


def test_digits_step_with_all_unicode_digits_and_empty_token_matches_native_engine(requires_fastokens):
    symbols = encode_byte_level(" .\U00011de0\U00016ff4\U0001e5f1".encode())
    model = generate_model(random.Random(0), [*ALPHABET, ""], symbols, {})
    spec = Spec("x", "tokenizer.json", "tokenizers", model, None, DIGITS, BYTE_LEVEL_STEP)
    digits = regex.findall(r"\p{N}", "".join(map(chr, range(0x20000))))
    assert_matches_native_engine(spec, [f"  {digit}{digit}. .{digit}" for digit in digits])


def test_unknown_pattern_is_rejected_for_fastokens(byte_level_spec):
    spec = replace(byte_level_spec, pre_tokenizer=build_pre_tokenizer([r"\w+|\W"]))
    with pytest.raises(sametok.SametokError, match="not known to be exact"):
        sametok.Tokenizer(spec, "fastokens")
