"""Conversion of SentencePiece's score-based BPE to a merge list, where the two are equivalent.

A given token is only ever produced by one pair, so the algorithms agree as long as the scores differ. Among
equal scores, sentencepiece merges the leftmost pair. A merge list can express that only for runs of one
character.
"""

from collections import defaultdict
from dataclasses import replace

from sametok.core.spec import Model, Spec, TokenType, Vocabulary
from sametok.engines.byte_fallback import has_space_escaping_normalizer
from sametok.formats.convert import convert_to_tokenizers, get_user_defined_tokens
from sametok.formats.sentencepiece.pipeline import Spacing
from sametok.formats.sentencepiece.reader import is_plain_token

_TEXT_TOKEN_TYPES = (TokenType.NORMAL, TokenType.USER_DEFINED)
# The probes for ties are runs of every length below this multiple of the longest tied token, up to a limit.
_PROBE_LENGTH_FACTOR = 4
_MAX_PROBE_LENGTH = 1000


def is_convertible(spec: Spec) -> bool:
    """Return whether the pipeline of `spec` allows the conversion, without reading the vocabulary."""
    return (
        spec.engine == "sentencepiece"
        and spec.model.algorithm == "ScoredBPE"
        and bool(spec.model.options.get("byte_fallback"))
        and has_space_escaping_normalizer(spec)
        and spec.pre_tokenizer is None
    )


def convert_scores_to_merges(spec: Spec) -> tuple[Spec, list[str]] | None:
    """Return `spec` with a merge list, and texts with tied scores on which the caller must verify it.

    Returns None if no merge list is equivalent.
    """
    vocabulary, user_defined_tokens = spec.model.vocabulary, get_user_defined_tokens(spec)
    if not _has_convertible_token_types(vocabulary):
        return None
    # sentencepiece matches user-defined pieces last, and adds no prefix space after them. `tokenizers` has
    # two matching passes, so all other added tokens must fit in the first.
    other_flags = {
        token.normalized for token in spec.added_tokens if token.content not in user_defined_tokens
    }
    if len(other_flags) > 1 or " " in "".join(user_defined_tokens):
        return None
    if user_defined_tokens and Spacing(**spec.engine_options).add_dummy_prefix:
        return None

    converted_spec = convert_to_tokenizers(spec)
    converted_model = converted_spec.model
    # A text that reaches the merges contains neither literal spaces nor these added tokens.
    extracted_tokens = {
        token.content for token in spec.added_tokens if is_plain_token(token) and "▁" not in token.content
    }
    merges = [
        (left, right)
        for left, right in converted_model.vocabulary.merges
        if " " not in left + right and left + right not in extracted_tokens
    ]
    merged_tokens = set(map("".join, merges))
    tie_probes = _generate_tie_probes(merged_tokens, vocabulary)
    if tie_probes is None or not vocabulary.ids.keys() >= set("".join(merged_tokens)):
        return None
    model = Model.from_vocabulary(
        "BPE", converted_model.options, replace(converted_model.vocabulary, merges=merges)
    )
    added_tokens = tuple(
        replace(token, normalized=token.content in user_defined_tokens) for token in spec.added_tokens
    )
    return replace(converted_spec, model=model, added_tokens=added_tokens), tie_probes


def _has_convertible_token_types(vocabulary: Vocabulary) -> bool:
    """Return whether no token is UNUSED, and every one-character token is a text token."""
    return not any(
        token_type == TokenType.UNUSED or len(vocabulary.tokens[token_id] or "") == 1
        for token_id, token_type in enumerate(vocabulary.token_types)
        if token_type not in _TEXT_TOKEN_TYPES
    )


def _generate_tie_probes(merged_tokens: set[str], vocabulary: Vocabulary) -> list[str] | None:
    """Return runs of each character whose tokens have tied scores.

    Returns None unless all tied tokens are runs of one character that no other token contains twice in a row.
    """
    tokens_by_score = defaultdict(list)
    for token in merged_tokens:
        tokens_by_score[vocabulary.scores[vocabulary.ids[token]]].append(token)
    mixed_tokens = " ".join(token for token in merged_tokens if token.strip(token[0]))
    max_run_lengths: dict[str, int] = {}
    for tied_tokens in (tokens for tokens in tokens_by_score.values() if len(tokens) > 1):
        character = tied_tokens[0][0]
        if "".join(tied_tokens).strip(character) or character * 2 in mixed_tokens:
            return None
        max_run_lengths[character] = max(max_run_lengths.get(character, 0), *map(len, tied_tokens))
    return [
        character * length
        for character, max_run_length in max_run_lengths.items()
        for length in range(1, min(_PROBE_LENGTH_FACTOR * max_run_length, _MAX_PROBE_LENGTH))
    ]
