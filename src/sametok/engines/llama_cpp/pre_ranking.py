"""Rank the names for `tokenizer.ggml.pre` by how closely each makes a GGUF match a reference."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from sametok import engines
from sametok.core.samples import load_samples
from sametok.core.spec import Spec
from sametok.engines.token_bytes import list_token_bytes
from sametok.formats import gguf

type _TextGroup = tuple[list[str], list[list[int]]]  # texts, and the ids of each in the reference

# Pre-tokenizers differ on sequences of these, even where they agree on typical text.
_FRAGMENTS = ("a", "A", " ", "  ", "1", "1234", "\n", "\r\n", ".", "/", "$", "'s", "'S")


class _Score(NamedTuple):
    """Mismatch counts, compared in this order. Lower is better."""

    ascii_strings: int
    samples: int
    unusual_strings: int
    has_other_ignore_merges: bool


def rank_pre_names(reference: Spec, spec: Spec, inputs: Sequence[str] = ()) -> dict[str, bool]:
    """Return the names that match `reference` better than the GGUF's own, best first.

    Each name maps to whether it agreed on every text. `inputs` are further texts to compare.
    """
    ascii_strings = ["".join(fragments) for fragments in product(_FRAGMENTS, repeat=3)]
    # llama.cpp never normalizes, so no name can fix a difference in normalization.
    samples = [unicodedata.normalize("NFC", sample.text) for sample in load_samples()]
    pairs = product(_FRAGMENTS, "你é²")
    unusual_strings = [*inputs, *("".join(order) for pair in pairs for order in (pair, pair[::-1]))]
    expected_groups = [
        (texts, engines.build_engine(reference).encode_batch(texts))
        for texts in (ascii_strings, samples, unusual_strings)
    ]
    current_name = spec.engine_options["pre"]
    # A model is slow to build and depends only on `ignore_merges`, so candidates share two.
    spec_by_ignore_merges = {gguf.PRE[current_name].ignore_merges: spec}
    scores: dict[object, _Score] = {}

    def count_mismatches(name: str, groups: Sequence[_TextGroup]) -> list[int]:
        ignore_merges = gguf.PRE[name].ignore_merges
        candidate = gguf.replace_pre_tokenizer(spec_by_ignore_merges.get(ignore_merges, spec), name)
        spec_by_ignore_merges[ignore_merges] = candidate
        encode = engines.build_engine(candidate).encode_batch
        return [sum(map(list.__ne__, encode(texts), ids)) for texts, ids in groups]

    def compute_score(name: str) -> _Score:
        if (key := _get_behaviour_key(name)) not in scores:
            first, second, third = count_mismatches(name, expected_groups)
            has_other_flag = gguf.PRE[name].ignore_merges != _looks_up_whole_words(reference)
            scores[key] = _Score(first, second, third, has_other_flag)
        return scores[key]

    names = [
        name for name, pre in gguf.PRE.items() if pre.token_notation == gguf.PRE[current_name].token_notation
    ]
    reference_name, current = reference.engine_options.get("pre"), compute_score(current_name)
    # Several names may agree on all of those texts, and differ only on rare tokens of this vocabulary.
    best = min(map(compute_score, names))
    tied_names = {_get_behaviour_key(name): name for name in names if compute_score(name) == best}
    token_mismatch_counts: dict[object, int] = {}
    if best < current and len(tied_names) > 1:
        texts = _list_mixed_token_texts(reference)
        groups = [(texts, engines.build_engine(reference).encode_batch(texts))]
        token_mismatch_counts = {key: count_mismatches(name, groups)[0] for key, name in tied_names.items()}
    ranked = sorted(
        names,
        key=lambda name: (
            compute_score(name),
            token_mismatch_counts.get(_get_behaviour_key(name), 0),
            name != reference_name,
        ),
    )
    return {
        name: not (score.ascii_strings or score.samples or score.unusual_strings)
        for name in ranked
        # A name that improves on short strings but is worse on typical text is not better.
        if (score := compute_score(name)) < current and score.samples <= current.samples
    }


def _get_behaviour_key(name: str) -> object:
    """Return the entry of `name` without the attributes that do not affect the ids."""
    return replace(gguf.PRE[name], add_bos=False, is_in_pinned_build=True)


def _list_mixed_token_texts(spec: Spec) -> list[str]:
    """Return the texts of the tokens that are not plain words, since pre-tokenizers differ on those."""
    added_ids = {token.id for token in spec.added_tokens}
    texts = (
        data.decode(errors="replace")
        for token_id, data in enumerate(list_token_bytes(spec))
        if data and token_id not in added_ids
    )
    return [
        unicodedata.normalize("NFC", text)
        for text in texts
        if not text.removeprefix(" ").isalpha() and "\ufffd" not in text
    ]


def _looks_up_whole_words(spec: Spec) -> bool:
    return bool(spec.model.options.get("ignore_merges")) or spec.model.algorithm == "RankedBPE"
