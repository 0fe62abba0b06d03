"""Detection of the spaces at which a text can be split without changing its ids.

A chunk boundary is a space that follows a character which no token, pattern or normalizer combines with a
space. The text from a boundary onwards gets the same ids after any such character. It can therefore be
encoded after a fixed one, the context prefix, regardless of how the tokenizer treats the start of a text.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from sametok import engines
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import AddedToken, Json, Spec, TokenType
from sametok.engines.byte_fallback import BYTE_TOKENS, is_space_split_step
from sametok.engines.character_class import build_character_class
from sametok.engines.fastokens.pre_tokenizers import find_byte_level_pre_tokenizer
from sametok.engines.protocol import Span
from sametok.formats.sentencepiece.pipeline import Spacing

# A step is local if its effect never crosses a chunk boundary.
_LOCAL_NORMALIZER_TYPES = {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt", "Precompiled"}
_LOCAL_NORMALIZER_TYPES |= {"Prepend", "Strip", "StripAccents"}
# The Replace patterns that match only spaces or quotes, each with the replacements that keep it local.
_LOCAL_REPLACEMENTS = {
    " ": ("▁",),
    " {2,}": (" ", "▁"),
    "``": ('"',),
    "''": ('"',),
    r"\A ": ("",),
    r"\A | \z": ("",),
    r"\A▁ (?= *\z)": (" ",),
    r"(?<![ ▁])[ ▁]+\z": ("",),
}
_WHITESPACE_PRE_TOKENIZER_TYPES = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
# With these options, the result of BPE depends on where the word starts and ends.
_WHOLE_WORD_OPTIONS = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
_CHARACTER_BEFORE_SPACE = re.compile("([^ ▁])[ ▁]")
_SPACE = re.compile(r"[\s▁]")
_GRAPHEME_EXTENDING_LETTERS = "\u0e33\u0eb3"  # treated as marks
_SEPARATOR = "жъ"  # delimits the characters that are normalized in one call; no mark composes with it
_CONTEXT_PREFIX_CANDIDATES = "aeq."


@dataclass(frozen=True)
class ChunkBoundaryFinder:
    """The chunk boundaries of one tokenizer."""

    pattern: re.Pattern[str]  # matches the space at a boundary
    context_prefix: str

    def iter_chunk_spans(self, text: str, min_length: int) -> Iterator[Span]:
        """Yield consecutive spans that cover `text`. Each span after the first starts at a boundary."""
        start = 0
        while boundary := self.pattern.search(text, start + min_length):
            yield start, boundary.start()
            start = boundary.start()
        yield start, len(text)


def build_boundary_finder(spec: Spec) -> ChunkBoundaryFinder | None:
    """Return the boundary finder for `spec`, or None if its pipeline has no known safe boundary."""
    if engines.uses_wrapper_engine(spec):  # its inner engine is chunked instead
        return None
    if not all(map(_is_local_step, flatten_steps(spec.normalizer))):
        return None
    if any(map(_can_inspect_character_before_space, spec.added_tokens)):
        return None
    from sametok.engines.huggingface import build_normalizer

    normalize_text = build_normalizer(spec)
    unsafe_characters = _find_unsafe_characters(spec, normalize_text)
    if unsafe_characters is None:
        return None
    base_characters, marks = _find_safe_characters(normalize_text, unsafe_characters)
    context_prefix = next(
        (prefix for prefix in _CONTEXT_PREFIX_CANDIDATES if prefix in base_characters), None
    )
    if context_prefix is None:
        return None
    base, mark = build_character_class(base_characters), build_character_class(marks)
    return ChunkBoundaryFinder(re.compile(f" (?:(?<={base} )|(?<={base}{mark} ))"), context_prefix)


def _is_local_step(step: Json) -> bool:
    if step["type"] == "Replace":
        (pattern,) = step["pattern"].values()
        return step["content"] in _LOCAL_REPLACEMENTS.get(pattern, ())
    return step["type"] in _LOCAL_NORMALIZER_TYPES


def _can_inspect_character_before_space(token: AddedToken) -> bool:
    return token.single_word and (token.normalized or token.content[:1].isspace())


def _find_unsafe_characters(spec: Spec, normalize_text: Callable[[str], str]) -> set[str] | None:
    """Return the characters after which a space is not a boundary, or None if that may be any character."""
    characters = (
        set() if _splits_at_spaces(spec) else _find_characters_merged_with_space(spec, normalize_text)
    )
    if characters is None:
        return None
    # The last character of an added token is unsafe too: what follows it is encoded as a separate text.
    contents = [token.content for token in spec.added_tokens]
    contents += (normalize_text(token.content) for token in spec.added_tokens if token.normalized)
    characters |= {*_CHARACTER_BEFORE_SPACE.findall(" ".join([*contents, ""])), *"▁`'"}
    return characters | {unicodedata.normalize("NFD", character)[-1] for character in characters}


def _splits_at_spaces(spec: Spec) -> bool:
    """Return whether the pre-tokenizer starts a new word at every candidate boundary."""
    if spec.engine == "sentencepiece":
        return False
    first_step, *_ = flatten_steps(spec.pre_tokenizer) or [{"type": None}]
    if first_step["type"] == "Metaspace":
        return first_step["replacement"] == "▁" and first_step.get("split") is not False
    if any(step.get("content") == "▁" for step in flatten_steps(spec.normalizer)):
        return False
    return (
        (first_step["type"] == "ByteLevel" and first_step.get("use_regex", True))
        or first_step["type"] in _WHITESPACE_PRE_TOKENIZER_TYPES
        or find_byte_level_pre_tokenizer(spec) is not None
    )


def _find_characters_merged_with_space(spec: Spec, normalize_text: Callable[[str], str]) -> set[str] | None:
    """Return the characters that precede a space within a token, for a model that gets the text unsplit.

    Returns None if any character may interact with a following space.
    """
    if not (_escapes_spaces(spec, normalize_text) and _has_local_model(spec)):
        return None
    ids = spec.model.vocabulary.ids
    multiword_tokens = [token for token in ids if "▁" in token.lstrip("▁")]
    wildcards = ("<0x", spec.model.options.get("unk_token") or "<0x")  # these can represent any character
    if "▁" not in ids or any(wildcard in token for token in multiword_tokens for wildcard in wildcards):
        return None
    return {character for token in multiword_tokens for character in _CHARACTER_BEFORE_SPACE.findall(token)}


def _escapes_spaces(spec: Spec, normalize_text: Callable[[str], str]) -> bool:
    """Return whether every space reaches the model as "▁", and nothing else splits the text."""
    if spec.engine == "sentencepiece":
        spacing = Spacing(**spec.engine_options)
        return spacing.escape_whitespaces and not spacing.treat_whitespace_as_suffix
    steps = flatten_steps(spec.pre_tokenizer)
    if " " in normalize_text("a a"):
        return [step.get("replacement") for step in steps] == ["▁"]
    return all(map(is_space_split_step, steps))


def _has_local_model(spec: Spec) -> bool:
    """Return whether the model's choice of tokens depends only on the neighboring characters."""
    model, vocabulary = spec.model, spec.model.vocabulary
    if spec.engine == "sentencepiece":
        # Its Unigram model sums 32-bit floats, so a near tie depends on all the preceding text.
        return model.algorithm == "ScoredBPE" and TokenType.UNUSED not in vocabulary.token_types
    if model.algorithm == "Unigram":
        return all(score % 1 == 0 for score in vocabulary.scores)  # integers add up without rounding
    # A character that has no token of any kind is dropped, which makes its neighbors adjacent.
    has_all_bytes = model.options.get("byte_fallback") and all(
        token in vocabulary.ids for token in BYTE_TOKENS
    )
    keeps_all_characters = has_all_bytes or model.options.get("unk_token") in vocabulary.ids
    depends_on_whole_word = any(map(model.options.get, _WHOLE_WORD_OPTIONS))
    return model.algorithm == "BPE" and keeps_all_characters and not depends_on_whole_word


def _find_safe_characters(
    normalize_text: Callable[[str], str], unsafe_characters: set[str]
) -> tuple[list[str], list[str]]:
    """Return the base characters after which a space is a boundary, and the marks allowed in between."""
    candidates = _classify_candidate_characters()
    probe = _SEPARATOR + f" {_SEPARATOR}".join([*candidates, ""])
    results = normalize_text(probe).split(_SEPARATOR)[1:-1]
    if len(results) != len(candidates):
        return [], []
    base_characters, marks = [], []
    for (character, is_mark), result in zip(candidates.items(), results, strict=True):
        normalized = result[:-1]  # without the trailing space
        if result[-1:] not in (" ", "▁") or _SPACE.search(normalized):
            continue
        if {character, normalized[-1:]} & unsafe_characters:
            continue
        if is_mark:
            marks.append(character)
        elif normalized:
            base_characters.append(character)
    return base_characters, marks


@cache
def _classify_candidate_characters() -> dict[str, bool]:
    """Return whether each character that may precede a boundary is a mark.

    The candidates belong to scripts that use spaces, and have the same major category in Unicode 3.2 and in
    the current version, so that the Unicode version of a library does not matter.
    """
    get_old_category, get_category = unicodedata.ucd_3_2_0.category, unicodedata.category
    characters = map(chr, [*range(0x21, 0x3400), *range(0xAC00, 0xD7A4)])
    return {
        character: category == "M" or character in _GRAPHEME_EXTENDING_LETTERS
        for character in characters
        if (category := get_old_category(character)[0]) in "LMNPS" and category == get_category(character)[0]
    }
