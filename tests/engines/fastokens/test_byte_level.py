"""Byte-fallback BPE converted to byte-level BPE, compared with the native engine."""

import random

import pytest

from sametok.core.pipeline import UNESCAPE_SPACE_STEP, build_sequence
from sametok.core.spec import AddedToken, Spec
from sametok.engines.byte_fallback import BYTE_TOKENS
from tests.engines.fastokens.helpers import (
    FRAGMENTS,
    assert_matches_native_engine,
    generate_added_tokens,
    generate_model,
    generate_texts,
)

ESCAPE_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND_AND_ESCAPE = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, ESCAPE_SPACES]}
METASPACE_FIRST = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
DECODER = build_sequence("decoders", UNESCAPE_SPACE_STEP, {"type": "ByteFallback"}, {"type": "Fuse"})


@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer"),
    [(ESCAPE_SPACES, None), (PREPEND_AND_ESCAPE, None), (None, METASPACE_FIRST)],
)
@pytest.mark.parametrize("seed", range(4))
def test_converted_byte_fallback_model_matches_native_engine(
    requires_fastokens, normalizer, pre_tokenizer, seed
):
    rng = random.Random(seed)

    def can_merge(left, right):
        """With an even seed, no merge crosses a word boundary."""
        return seed % 2 or ("\n" not in left + right and (right[0] != "▁" or left[-1] in "▁>"))

    model = generate_model(rng, BYTE_TOKENS, "as▁▁é1\n.>中丮😁", {"byte_fallback": True}, can_merge)
    flags = ("special", "rstrip", "normalized", *(("lstrip", "single_word") if normalizer else ()))
    added_tokens = tuple(
        AddedToken(token.id, token.content, token.special, normalized=True) if token.normalized else token
        for token in generate_added_tokens(rng, model, flags)
    )
    spec = Spec("x", "tokenizer.json", "tokenizers", model, normalizer, pre_tokenizer, DECODER, added_tokens)
    texts = generate_texts(rng, [*FRAGMENTS, "丯", "è", *(token.content for token in added_tokens)], 1000)
    assert_matches_native_engine(spec, [*texts, "".join(texts) * 4])
