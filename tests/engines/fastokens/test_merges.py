"""Score-based BPE converted to a merge list, compared with sentencepiece."""

import random

import pytest

from sametok import SametokError
from sametok.core.spec import AddedToken, Model, Spec, TokenType, Vocabulary
from sametok.engines.adaptive import AdaptiveEngine
from sametok.engines.byte_fallback import BYTE_TOKENS
from sametok.formats.sentencepiece.pipeline import Spacing, apply_spacing
from tests.engines.fastokens.helpers import assert_matches_native_engine, generate_model, generate_texts


def generate_scored_spec(rng, add_dummy_prefix, scores=None, token_types=None):
    """Return a spec with random scores. Runs of spaces are tied, as after sentencepiece training."""
    ids = generate_model(
        rng, "", "as▁é1.>中", {}, lambda left, right: "▁▁" not in left + right
    ).vocabulary.ids
    space_runs = ["▁" * length for length in (2, 3, 4, 5, 7)]
    scores_by_token = dict(zip(ids, rng.sample(range(-999, 0), len(ids)), strict=True))
    scores_by_token |= dict.fromkeys(space_runs, rng.choice([-1e9, 0, -500.5]))
    scores_by_token |= {"<b>": 0, "<s>": 0} | (scores or {})
    types_by_token = dict.fromkeys(BYTE_TOKENS, TokenType.BYTE)
    types_by_token |= {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL} | (token_types or {})
    tokens = ["<unk>", *BYTE_TOKENS, *scores_by_token]
    vocabulary = Vocabulary(
        tokens,
        {token: token_id for token_id, token in enumerate(tokens)},
        scores=[scores_by_token.get(token, 0) for token in tokens],
        token_types=[types_by_token.get(token, TokenType.NORMAL) for token in tokens],
    )
    model = Model.from_vocabulary("ScoredBPE", {"byte_fallback": True, "unk_token": "<unk>"}, vocabulary)
    added_tokens = tuple(
        AddedToken(vocabulary.ids[content], content, special=content == "<s>") for content in ("<s>", "<b>")
    )
    spec = Spec("x", "sentencepiece", "sentencepiece", model, added_tokens=added_tokens)
    return apply_spacing(spec, Spacing(add_dummy_prefix=add_dummy_prefix), b"")


@pytest.mark.parametrize("seed", range(9))
def test_scores_converted_to_merges_match_sentencepiece(requires_fastokens, seed):
    rng = random.Random(seed)
    token_types = {"<b>": TokenType.USER_DEFINED} if seed % 3 == 1 else None
    spec = generate_scored_spec(rng, add_dummy_prefix=seed % 3 == 0, token_types=token_types)
    assert_matches_native_engine(spec, generate_texts(rng, [*"as ▁é1.>中丯è\n", "<s>", "<b>"], 1500))


@pytest.mark.parametrize(
    "overrides",
    [
        {"scores": {"aé": 5, "é1": 5}},
        {"scores": {"▁▁a": 5}},
        {"scores": {"ß": -1, "ßß": -1.5, "ßßß": -1.5}, "token_types": {"ß": TokenType.UNUSED}},
    ],
)
def test_scores_without_equivalent_merge_list_are_rejected_for_fastokens(overrides):
    spec = generate_scored_spec(random.Random(0), add_dummy_prefix=False, **overrides)
    with pytest.raises(SametokError, match="not known to be exact"):
        AdaptiveEngine(spec, "fastokens")
