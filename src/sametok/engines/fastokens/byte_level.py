"""Conversion of character-level BPE with byte fallback to byte-level BPE, which fastokens runs fastest.

New merges assemble each known character from its bytes. They have the highest priority, so the model's own
merges get the same input as before. An unknown character remains a sequence of byte tokens.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from sametok.core.pipeline import PREPEND_STEP, UNESCAPE_SPACE_STEP, flatten_steps
from sametok.core.spec import AddedToken, Json, Model, Spec, Vocabulary
from sametok.engines.byte_fallback import BYTE_TOKENS, has_space_escaping_normalizer, is_space_split_step
from sametok.engines.character_class import build_character_class
from sametok.engines.ids import replace_ids
from sametok.formats.byte_level import ALPHABET, encode_byte_level

_METASPACE_FIRST_STEP: Json = {
    "type": "Metaspace",
    "replacement": "▁",
    "prepend_scheme": "first",
    "split": False,
}


@dataclass(frozen=True)
class ByteLevelConversion:
    """The result of `convert_to_byte_level`."""

    spec: Spec  # the caller replaces its pre-tokenizer with one for `word_pattern`
    word_pattern: str  # splits text into words that no merge crosses
    wrap_tokenizer: Callable[[Any], "ByteFallbackAdapter"]  # for the fastokens tokenizer built from `spec`


def is_convertible(spec: Spec) -> bool:
    """Return whether the pipeline of `spec` allows the conversion, without reading the vocabulary."""
    if not spec.model.options.get("byte_fallback") or spec.model.options.get("ignore_merges"):
        return False
    if any(
        token.normalized and (token.lstrip or token.rstrip or token.single_word)
        for token in spec.added_tokens
    ):
        return False  # these tokens inspect the adjacent characters, which the conversion changes
    pre_tokenizer_steps = flatten_steps(spec.pre_tokenizer)
    if not flatten_steps(spec.normalizer) and pre_tokenizer_steps == [_METASPACE_FIRST_STEP]:
        return not any(map(_is_space_sensitive, spec.added_tokens))
    return all(map(is_space_split_step, pre_tokenizer_steps)) and has_space_escaping_normalizer(spec)


def _is_space_sensitive(token: AddedToken) -> bool:
    """Return whether `token` may match differently after a space is prepended and "▁" becomes a space."""
    has_space = " " in token.content or "▁" in token.content
    return (
        token.single_word or token.lstrip or token.content.startswith(" ") or (token.normalized and has_space)
    )


def convert_to_byte_level(spec: Spec) -> ByteLevelConversion | None:
    """Return the byte-level form of `spec`, or None if a byte has no token or a merge uses a byte token."""
    vocabulary = spec.model.vocabulary
    unreachable_tokens = {*BYTE_TOKENS, *(token for token in vocabulary.ids if " " in token)}
    converted_tokens = _convert_tokens([token for token in vocabulary.ids if token not in unreachable_tokens])
    ids = {
        converted_tokens[token]: token_id
        for token, token_id in vocabulary.ids.items()
        if token in converted_tokens
    }
    for symbol, byte_token in zip(ALPHABET, BYTE_TOKENS, strict=True):
        if symbol not in ids:
            if byte_token not in vocabulary.ids:
                return None
            ids[symbol] = vocabulary.ids[byte_token]
    try:
        merges = [(converted_tokens[left], converted_tokens[right]) for left, right in vocabulary.merges]
    except KeyError:
        return None

    known_characters = [token for token in converted_tokens if len(token) == 1]
    first_free_id = max([len(vocabulary.tokens), *(token.id + 1 for token in spec.added_tokens)])
    character_merges, partial_character_ids = _add_character_merges(
        map(converted_tokens.__getitem__, known_characters), ids, first_free_id
    )
    model = Model.from_vocabulary("BPE", {}, Vocabulary((), ids, [*character_merges, *merges]))
    prefix_steps = (
        [{**PREPEND_STEP, "prepend": " "}] if PREPEND_STEP in flatten_steps(spec.normalizer) else []
    )
    normalizer = {"type": "Sequence", "normalizers": [*prefix_steps, UNESCAPE_SPACE_STEP]}
    unknown_character = build_character_class([*known_characters, *map(chr, range(0x80))], negated=True)
    wrap_tokenizer = partial(
        ByteFallbackAdapter,
        added_tokens=spec.added_tokens,
        partial_character_ids=partial_character_ids,
        unknown_character_pattern=re.compile(unknown_character),
        adds_prefix_space=_METASPACE_FIRST_STEP in flatten_steps(spec.pre_tokenizer),
    )
    converted_spec = replace(spec, model=model, normalizer=normalizer)
    return ByteLevelConversion(converted_spec, _build_word_pattern(converted_tokens), wrap_tokenizer)


def _add_character_merges(
    characters: Iterable[str], ids: dict[str, int], first_free_id: int
) -> tuple[list[tuple[str, str]], dict[int, list[int]]]:
    """Add a token to `ids` for each incomplete prefix of the byte-level `characters`.

    Returns the merges that assemble the characters, and the byte token ids for each new id.
    """
    merges: dict[tuple[str, str], None] = {}  # an ordered set
    partial_character_ids: dict[int, list[int]] = {}
    for symbols in characters:
        for end in range(2, len(symbols) + 1):
            merges[symbols[: end - 1], symbols[end - 1]] = None
            prefix = symbols[:end]
            if prefix not in ids:
                ids[prefix] = first_free_id + len(partial_character_ids)
                partial_character_ids[ids[prefix]] = [ids[symbol] for symbol in prefix]
    return list(merges), partial_character_ids


def _convert_tokens(tokens: list[str]) -> dict[str, str]:
    """Return the byte-level form of each of `tokens`. They are joined by 0xFF, which UTF-8 never contains."""
    data = b"\xff".join(map(str.encode, tokens)).replace("▁".encode(), b" ")
    return dict(zip(tokens, encode_byte_level(data).split(ALPHABET[0xFF]), strict=False))


def _build_word_pattern(tokens: Iterable[str]) -> str:
    """Return a pattern that splits before spaces and around newlines, unless a token spans the split."""
    all_tokens = " ".join(tokens)  # no token contains a literal space
    characters_before_space = sorted({match[0] for match in re.findall("[^▁ ]▁", all_tokens)})
    joiners = "".join(f"\\x{{{ord(character):x}}}" for character in characters_before_space)
    splits_newlines = not re.search("[^\n ]\n|\n[^\n ]", all_tokens)
    non_joiners = f"[^ {joiners}\\n]++" if splits_newlines else f"[^ {joiners}]++"
    word = f"(?:{non_joiners}|[{joiners}] *+)++" if joiners else non_joiners
    pattern = f" *+{word}| ++"
    return f"\\n++|{pattern}" if splits_newlines else pattern


class _Encoding(NamedTuple):
    ids: list[int]


class ByteFallbackAdapter:
    """A wrapper with the interface of `fastokens.Tokenizer` that returns the ids of the unconverted spec."""

    def __init__(
        self,
        tokenizer: Any,
        added_tokens: Sequence[AddedToken],
        partial_character_ids: Mapping[int, list[int]],  # id of an incomplete character -> its byte token ids
        unknown_character_pattern: re.Pattern[str],  # matches the characters that may remain incomplete
        adds_prefix_space: bool,  # to a text that does not start with a space
    ) -> None:
        self._tokenizer = tokenizer
        self._partial_character_ids = partial_character_ids
        self._unknown_character_pattern = unknown_character_pattern
        self._adds_prefix_space = adds_prefix_space
        self._unprefixed_starts = (" ", "▁", *(token.content for token in added_tokens))
        self._matchable_ids = (  # indexed by `split_special_tokens`
            {token.id for token in added_tokens},
            {token.id for token in added_tokens if not token.special},
        )

    def encode(self, text: str, add_special_tokens: bool, split_special_tokens: bool) -> _Encoding:
        text = self._add_prefix_space(text)
        ids = self._tokenizer.encode(text, add_special_tokens, split_special_tokens).ids
        return self._correct_ids(text, ids, split_special_tokens)

    def encode_batch(
        self, texts: Sequence[str], add_special_tokens: bool, split_special_tokens: bool
    ) -> list[_Encoding]:
        texts = list(map(self._add_prefix_space, texts))
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens, split_special_tokens)
        return [
            self._correct_ids(text, encoding.ids, split_special_tokens)
            for text, encoding in zip(texts, encodings, strict=True)
        ]

    def _add_prefix_space(self, text: str) -> str:
        if self._adds_prefix_space and text and not text.startswith(self._unprefixed_starts):
            return f" {text}"
        return text

    def _correct_ids(self, text: str, ids: list[int], split_special_tokens: bool) -> _Encoding:
        if (
            self._adds_prefix_space
            and text[:1] not in " ▁"
            and ids[0] not in self._matchable_ids[split_special_tokens]
        ):
            # The text starts with an added token that did not match, so it needs the prefix space.
            ids = self._tokenizer.encode(f" {text}", False, split_special_tokens).ids
        if not text.isascii() and self._unknown_character_pattern.search(text):
            ids = replace_ids(ids, self._partial_character_ids)
        return _Encoding(ids)
