"""Random BPE models and texts, and the comparison of fastokens with the native engine."""

import itertools
from dataclasses import replace

from sametok import engines
from sametok.core.spec import AddedToken, Model, Vocabulary
from sametok.engines.adaptive import AdaptiveEngine
from sametok.engines.fastokens.offsets import can_derive_offsets
from sametok.formats.vocabulary import invert_token_ids

FRAGMENTS = [*"aAsé1 \n\t\r'.>~▁/中ſK\u0301\u00a0\x85\u180e²😀", "ll"]


def generate_texts(rng, fragments, count=300):
    def generate_run():
        return rng.choice(fragments) * rng.choice([1, 1, 1, 2, 3, 9])

    return ["".join(generate_run() for _ in range(rng.randrange(10))) for _ in range(count)]


def generate_model(rng, alphabet, symbols, options, can_merge=lambda left, right: True):
    """Return a BPE model with unordered and duplicate merges, id gaps, and tokens that no merge produces."""
    tokens, merges = list(dict.fromkeys(symbols)), []
    while len(merges) < 400:
        left, right = (rng.choice(tokens[: rng.choice([len(symbols), len(tokens)])]) for _ in range(2))
        if len(left + right) < 12 and can_merge(left, right):
            merges.append((left, right))
            tokens.append(left + right)
    merges = [*merges[20:], *rng.sample(merges, 10)]
    if rng.random() < 0.5:
        rng.shuffle(merges)
    sparse_ids = itertools.accumulate(rng.choice([1] * 50 + [3]) for _ in itertools.count())
    ids = dict(zip(dict.fromkeys([*alphabet, *tokens]), sparse_ids, strict=False))
    return Model.from_vocabulary("BPE", options, Vocabulary(invert_token_ids(ids), ids, merges))


def generate_added_tokens(rng, model, flags):
    first_free_id = len(model.vocabulary.tokens) + 5
    contents = ["<s>", "<s>x", "s>", "é中", "..", "\n\n"]
    ids = [
        model.vocabulary.ids.get(content, first_free_id + 2 * index) for index, content in enumerate(contents)
    ]
    *tokens, whitespace_token = (
        AddedToken(token_id, content, **{flag: rng.random() < 0.3 for flag in flags})
        for token_id, content in zip(ids, contents, strict=True)
    )
    # tokenizers panics on a whitespace token with `lstrip`.
    return *tokens, replace(whitespace_token, lstrip=False)


def assert_matches_native_engine(spec, texts):
    if not can_derive_offsets(spec):  # also test a variant that uses `OffsetCalculator`
        added_tokens = tuple(replace(token, lstrip=False, rstrip=False) for token in spec.added_tokens)
        assert_matches_native_engine(replace(spec, added_tokens=added_tokens, settings={}), texts[:400])
    engine, native_engine = AdaptiveEngine(spec, "fastokens"), engines.build_engine(spec)
    for split_special_tokens in (False, True):
        expected_batch = native_engine.encode_batch(texts, split_special_tokens)
        results = zip(texts, engine.encode_batch(texts, split_special_tokens), expected_batch, strict=True)
        assert [text for text, actual, expected in results if actual != expected] == []
        assert [engine.encode(text, split_special_tokens) for text in texts[:300]] == expected_batch[:300]
        offset_mismatches = [
            text
            for text in texts[:400]
            if engine.encode_with_offsets(text, split_special_tokens)
            != native_engine.encode_with_offsets(text, split_special_tokens)
        ]
        assert offset_mismatches == []
