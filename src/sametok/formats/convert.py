"""Conversion of any Spec to the closest equivalent that the `tokenizers` library can run."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from weakref import WeakKeyDictionary

from sametok.core.pipeline import build_sequence, build_split_step, flatten_steps
from sametok.core.spec import Algorithm, EngineName, Model, Spec, TokenType, Vocabulary
from sametok.formats.sentencepiece.pipeline import SPACE, Spacing
from sametok.formats.sentencepiece.reader import is_plain_token

# The token types that sentencepiece's Unigram matches in text.
_MATCHABLE_TOKEN_TYPES = (TokenType.NORMAL, TokenType.USER_DEFINED)

_converted_vocabularies: WeakKeyDictionary[Model, Vocabulary] = WeakKeyDictionary()


def convert_to_tokenizers(spec: Spec) -> Spec:
    """Return a Spec that `tokenizers` can run, which is `spec` itself if that is its engine.

    The vocabulary is converted on first use.
    """
    if spec.engine == "tokenizers":
        return spec
    options = dict(spec.model.options)
    if spec.model.algorithm == "RankedBPE":
        options["ignore_merges"] = True  # tiktoken looks up the whole word before it merges
    if spec.engine == "sentencepiece":
        spec, needs_whole_word_lookup = _convert_user_defined_tokens(spec)
        if needs_whole_word_lookup:
            options["ignore_merges"] = True
    algorithm: Algorithm = "BPE" if spec.model.algorithm.endswith("BPE") else spec.model.algorithm
    model = Model(algorithm, options, partial(_get_converted_vocabulary, spec.model, spec.engine))
    return replace(spec, engine="tokenizers", engine_options={}, model=model)


def get_user_defined_tokens(spec: Spec) -> set[str]:
    """Return the contents of the added tokens that sentencepiece matches itself, as user-defined pieces."""
    plain_tokens = [token for token in spec.added_tokens if is_plain_token(token)]
    if not plain_tokens or not spec.model.vocabulary.token_types:
        return set()
    ids, token_types = spec.model.vocabulary.ids, spec.model.vocabulary.token_types
    return {
        token.content
        for token in plain_tokens
        if ids.get(token.content) == token.id and token_types[token.id] == TokenType.USER_DEFINED
    }


def _convert_user_defined_tokens(spec: Spec) -> tuple[Spec, bool]:
    """Return `spec` with user-defined pieces matched as sentencepiece does, and whether they are now words.

    sentencepiece matches these pieces in the normalized text, and adds no prefix space after them. If the
    pre-tokenizer now isolates them as words, the model must look up each whole word before it merges.
    """
    spacing, pieces = Spacing(**spec.engine_options), get_user_defined_tokens(spec)
    # The engine matches all other added tokens in the original text, regardless of `normalized`.
    added_tokens = [
        replace(token, normalized=token.content in pieces and SPACE in token.content)
        for token in spec.added_tokens
    ]
    if not (pieces and (spacing.add_dummy_prefix or spacing.remove_extra_whitespaces)):
        return replace(spec, added_tokens=tuple(added_tokens)), False
    # As added tokens, the pieces would split the text, and each segment would be trimmed and prefixed.
    spec = replace(spec, added_tokens=tuple(token for token in added_tokens if token.content not in pieces))
    if spec.model.algorithm == "Unigram":
        return spec, False  # their scores ensure that the model selects them
    # Whole-word lookup would also match a word that equals a byte token or a special token, so the first
    # character of such a word is split off.
    special_tokens = _build_alternation(token.content for token in spec.added_tokens if token.special)
    patterns = _build_alternation(pieces), rf"\A(?=(?:<0x[0-9A-F]{{2}}>|{special_tokens})\z)."
    steps = *flatten_steps(spec.pre_tokenizer), *map(build_split_step, patterns)
    return replace(spec, pre_tokenizer=build_sequence("pretokenizers", *steps)), True


def _build_alternation(texts: Iterable[str]) -> str:
    """Return a regex that matches the longest of the literal `texts`."""
    longest_first = sorted(texts, key=lambda text: (-len(text), text))
    return "|".join(re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text) for text in longest_first)


def _get_converted_vocabulary(model: Model, engine: EngineName) -> Vocabulary:
    if model not in _converted_vocabularies:
        _converted_vocabularies[model] = _convert_vocabulary(model, engine)
    return _converted_vocabularies[model]


def _convert_vocabulary(model: Model, engine: EngineName) -> Vocabulary:
    vocabulary = model.vocabulary
    ids = vocabulary.ids
    match model.algorithm:
        case "RankedBPE":
            merges = [
                pair for token in vocabulary.tokens if token for pair in _find_merge_pairs(token, vocabulary)
            ]
        case "ScoredBPE":
            merges = _convert_scores_to_merges(vocabulary, engine)
        case "BPE":  # llama.cpp uses the first of two equal merges, and tolerates merges of unknown tokens
            merges = [
                (left, right)
                for left, right in dict.fromkeys(vocabulary.merges)
                if left in ids and right in ids and left + right in ids
            ]
        case "Unigram" if vocabulary.token_types:
            return replace(vocabulary, scores=_convert_unigram_scores(vocabulary))
        case _:
            return vocabulary
    return Vocabulary(vocabulary.tokens, ids, merges, token_types=vocabulary.token_types)


def _find_merge_pairs(token: str, vocabulary: Vocabulary) -> Iterator[tuple[str, str]]:
    """Yield each pair of tokens whose concatenation is `token`, the longest left token first.

    The pairs reuse the string objects of `vocabulary`, to save memory.
    """
    ids, tokens = vocabulary.ids, vocabulary.tokens
    for index in range(len(token) - 1, 0, -1):
        if (left := token[:index]) in ids and (right := token[index:]) in ids:
            yield tokens[ids[left]] or left, tokens[ids[right]] or right


def _convert_scores_to_merges(vocabulary: Vocabulary, engine: EngineName) -> list[tuple[str, str]]:
    # In llama.cpp, a merge may produce a token of any type. In sentencepiece, it must be a normal piece.
    allows_any_type = engine == "llama.cpp" or not vocabulary.token_types
    token_ids = [
        token_id
        for token_id in vocabulary.ids.values()
        if allows_any_type or vocabulary.token_types[token_id] == TokenType.NORMAL
    ]
    get_score = vocabulary.scores.__getitem__
    merges: list[tuple[str, str]] = []
    for _, tied_ids in groupby(sorted(token_ids, key=get_score, reverse=True), get_score):
        # Among equal scores, which runs of spaces have, the leftmost pair merges first. The left token
        # therefore keeps growing, so longer left tokens take priority.
        pairs = [
            pair
            for token_id in tied_ids
            for pair in _find_merge_pairs(vocabulary.tokens[token_id] or "", vocabulary)
        ]
        merges += sorted(pairs, key=lambda pair: -len(pair[0]))
    return merges


def _convert_unigram_scores(vocabulary: Vocabulary) -> list[float]:
    """Return scores with which `tokenizers` never matches a piece such as "<0x41>" or "<s>" in text.

    Each such piece scores lower than any segmentation of its characters.
    """
    min_score = min(*vocabulary.scores, -1.0)
    entries = zip(vocabulary.tokens, vocabulary.scores, vocabulary.token_types, strict=True)
    return [
        score if token_type in _MATCHABLE_TOKEN_TYPES or token is None else min_score * (len(token) + 1)
        for token, score, token_type in entries
    ]
