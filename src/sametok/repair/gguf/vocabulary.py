"""Convert a reference's tokens, types, scores and merges to GGUF arrays, with minimal changes."""

import re
from array import array
from collections.abc import Sequence

from sametok.checking import find_fine_tuned_tokens
from sametok.core.spec import Spec, TokenType
from sametok.formats.convert import convert_to_tokenizers
from sametok.formats.gguf.keys import format_padding_token

_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")
_ADDED_TOKEN_TYPES = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
_LOWEST_SCORE = -1e9  # sentencepiece's score for the pieces that merge last


def build_tokens(reference: Spec, subject: Spec, stored: Sequence[str], size: int) -> list[str]:
    """Return `size` token texts. `stored` is the GGUF's array, from which `subject` was read."""
    tokens = [*stored, *map(format_padding_token, range(len(stored), size))]
    subject_texts, added_texts = (
        subject.get_texts_by_id(),
        {token.content for token in reference.added_tokens},
    )
    for token_id, text in reference.get_texts_by_id().items():
        is_added = text in added_texts
        if token_id < size and subject_texts.get(token_id) not in (
            text,
            _get_alternative_text(text, is_added),
        ):
            is_wordpiece = subject.model.algorithm == "WordPiece" and not is_added
            tokens[token_id] = _convert_wordpiece(text) if is_wordpiece else text
    return tokens


def build_token_types(
    reference: Spec, stored: Sequence[int], tokens: Sequence[str], copies_special: bool
) -> list[int]:
    """Return the type of each of `tokens`. An added token keeps its `stored` type unless `copies_special`."""
    reference_texts = reference.get_texts_by_id()
    types = [*stored, *[TokenType.UNUSED.value] * (len(tokens) - len(stored))]
    for token_id, text in enumerate(tokens):
        # Older converters made these into added tokens.
        if token_id not in reference_texts and text == format_padding_token(token_id):
            types[token_id] = TokenType.UNUSED.value
    added_tokens = {token.id: token for token in reference.added_tokens}
    reference_types = reference.model.vocabulary.token_types
    has_byte_fallback = reference.model.options.get("byte_fallback")
    for token_id, text in reference_texts.items():
        if token_id >= len(tokens):
            continue
        current = types[token_id]
        if token_id in added_tokens:
            if current not in _ADDED_TOKEN_TYPES or (copies_special and current != TokenType.UNKNOWN):
                types[token_id] = (
                    TokenType.CONTROL if added_tokens[token_id].special else TokenType.USER_DEFINED
                ).value
        elif token_id < len(reference_types):
            types[token_id] = int(reference_types[token_id])
        elif has_byte_fallback and _BYTE_TOKEN.fullmatch(text):
            types[token_id] = TokenType.BYTE.value
        elif current != TokenType.UNKNOWN and not (current == TokenType.BYTE and len(text) == 1):
            types[token_id] = TokenType.NORMAL.value
    return types


def build_scores(reference: Spec, stored: Sequence[float], size: int) -> list[float]:
    """Return `size` scores. With only merges in `reference`, a token ranks by the first that produces it."""
    vocabulary = reference.model.vocabulary
    scores = dict(enumerate(vocabulary.scores))
    if not scores:
        merged_ids = dict.fromkeys(vocabulary.ids.get(left + right) for left, right in vocabulary.merges)
        scores = {
            token_id: _LOWEST_SCORE
            for text, token_id in vocabulary.ids.items()
            if len(text) > 1 and not _BYTE_TOKEN.fullmatch(text)
        }
        scores |= {token_id: -float(rank) for rank, token_id in enumerate(merged_ids) if token_id is not None}
    if (
        reference.model.algorithm == "Unigram"
    ):  # the scores of added tokens have no effect, and files differ on them
        scores |= {token.id: stored[token.id] for token in reference.added_tokens if token.id < len(stored)}
    padded = [*stored, *[0.0] * (size - len(stored))]
    # Rounded to float32, so that unchanged scores equal the stored ones.
    return array("f", (scores.get(token_id, score) for token_id, score in enumerate(padded))).tolist()


def build_merges(reference: Spec, subject: Spec) -> list[str]:
    """Return the merges of `reference`, followed by those of `subject` that produce a fine-tune's tokens."""
    fine_tuned_tokens = find_fine_tuned_tokens(subject, reference)
    kept = [pair for pair in subject.model.vocabulary.merges if "".join(pair) in fine_tuned_tokens]
    with_merges = reference if reference.model.algorithm == "BPE" else convert_to_tokenizers(reference)
    return [f"{left} {right}" for left, right in (*with_merges.model.vocabulary.merges, *kept)]


def _get_alternative_text(text: str, is_added: bool) -> str:
    """llama.cpp matches added tokens before it escapes spaces, and looks up a single byte by its name."""
    if is_added and "▁" in text:
        return text.replace("▁", " ")
    return f"<0x{ord(text):02X}>" if len(text) == 1 and text.isascii() else text


def _convert_wordpiece(text: str) -> str:
    """A GGUF marks the start of a word with ▁, where WordPiece marks a continuation with ##."""
    if text.startswith("[") and text.endswith("]"):
        return text
    return text.removeprefix("##") if text.startswith("##") else f"▁{text}"
