"""Behaviours of a runtime or an engine that no patch can reproduce, each recognized from its output."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, permutations, zip_longest

from sametok import engines
from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.fuzzing.difference import Divergence
from sametok.checking.subject import Subject
from sametok.core.cause import Cause, CauseKind
from sametok.core.pipeline import build_component, normalize_steps
from sametok.core.spec import Component, Json, Model, Spec, Vocabulary
from sametok.engines.huggingface import build_text_pipeline, split_words
from sametok.formats.sentencepiece.pipeline import get_charsmap
from sametok.formats.sentencepiece.reader import parse_model_proto
from sametok.runtimes import NativeSession

# Plane 5 is unassigned in every Unicode version.
_UNASSIGNED_CHARACTER = "\U00050000"


@dataclass(frozen=True)
class KnownDivergence:
    """A possible cause, and a test for it.

    Attributes:
        explains_ids: Given a text, its predicted ids and its actual ids, returns whether `cause`
            explains the difference.
    """

    kind: Component | Divergence
    cause: Cause
    explains_ids: Callable[[str, list[int], list[int]], bool]


def generate_known_divergences(reference: Subject, subject: Subject, base: Spec) -> Iterator[KnownDivergence]:
    """Yield the divergences that `subject` can have from `base`, the cheapest to test first."""
    spec = subject.declared_spec
    for field, explains_ids in (("padding", _is_padded), ("truncation", _is_truncated)):
        if subject.runtime and spec.settings.get(field):
            cause = Cause(spec.name, field, "is saved in the file, and applies to every text")
            yield KnownDivergence(Divergence.SAVED_TRUNCATION, cause, partial(explains_ids, spec.settings))
    if base.model.algorithm == "Unigram":
        yield _build_score_tie_divergence(base)
    if spec.engine == "llama.cpp" and base.model.algorithm == "BPE":
        yield _build_missing_byte_divergence(spec, base)
    if get_charsmap(base):
        yield _build_character_map_divergence(reference, subject, base)
    yield _build_unicode_table_divergence(subject, base)


def _is_padded(settings: Json, _text: str, predicted: list[int], actual: list[int]) -> bool:
    padding = [(settings.get("padding") or {}).get("pad_id")] * (len(actual) - len(predicted))
    return actual in ([*predicted, *padding], [*padding, *predicted])


def _is_truncated(settings: Json, text: str, predicted: list[int], actual: list[int]) -> bool:
    max_length = settings["truncation"].get("max_length", len(predicted))
    return len(predicted) > max_length and any(
        _is_padded(settings, text, kept, actual) for kept in (predicted[:max_length], predicted[-max_length:])
    )


def _build_score_tie_divergence(base: Spec) -> KnownDivergence:
    cause = Cause.from_location(
        base.get_location(Component.SCORES),
        Component.SCORES,
        note="gives two orders of the same tokens an equal score, and engines break the tie differently",
        kind=CauseKind.RUNTIME_LIMITATION,
    )
    return KnownDivergence(Divergence.SCORE_TIES, cause, partial(_is_tie, base))


def _is_tie(base: Spec, _text: str, predicted: list[int], actual: list[int]) -> bool:
    """Return whether both segment the same string into the same tokens, and so have the same score."""
    if sorted(predicted) != sorted(actual):
        return False
    expected_text, actual_text = (
        "".join(base.get_token_text(token_id) or f"<{token_id}>" for token_id in ids)
        for ids in (predicted, actual)
    )
    return expected_text == actual_text


def _build_character_map_divergence(reference: Subject, subject: Subject, base: Spec) -> KnownDivergence:
    """tokenizers applies a `Precompiled` step to each grapheme, and sentencepiece to each longest match."""
    from sentencepiece import SentencePieceNormalizer

    file_spec = subject.declared_spec if get_charsmap(subject.declared_spec) else reference.declared_spec
    cause = Cause.from_spec(
        file_spec,
        Component.NORMALIZER,
        "has a precompiled character map, which tokenizers applies by grapheme and other engines by prefix",
        CauseKind.RUNTIME_LIMITATION,
    )
    proto = parse_model_proto()
    proto.normalizer_spec.precompiled_charsmap = get_charsmap(base)
    apply_by_prefix = SentencePieceNormalizer(model_proto=proto.SerializeToString()).normalize
    steps = normalize_steps(base.normalizer)
    index = next(index for index, step in enumerate(steps) if step.get("precompiled_charsmap"))
    encode_by_grapheme, encode_mapped = (
        engines.build_engine(replace(base, normalizer=build_component(Component.NORMALIZER, kept))).encode
        for kept in (steps, steps[index + 1 :])
    )
    preceding = build_text_pipeline(build_component(Component.NORMALIZER, steps[:index]), None)

    def applies_map_differently(text: str, predicted: list[int], actual: list[int]) -> bool:
        mapped = apply_by_prefix("".join(word for word, _ in split_words(preceding, text)))
        by_grapheme, by_prefix = encode_by_grapheme(text), encode_mapped(mapped)
        # Either side can be the one that runs on tokenizers.
        return by_grapheme != by_prefix and any(
            _is_tie(base, text, first, predicted) and _is_tie(base, text, second, actual)
            for first, second in permutations((by_grapheme, by_prefix))
        )

    return KnownDivergence(Divergence.CHARACTER_MAP, cause, applies_map_differently)


def _build_missing_byte_divergence(spec: Spec, base: Spec) -> KnownDivergence:
    cause = Cause.from_location(
        spec.get_location(Component.VOCABULARY),
        Component.VOCABULARY,
        note="has no token for a byte; llama.cpp drops that byte after merging, and the reference before",
        kind=CauseKind.RUNTIME_LIMITATION,
    )
    model_only = replace(base, normalizer=None, pre_tokenizer=None, added_tokens=())
    encode_word = engines.build_engine(model_only).encode
    pipeline = build_text_pipeline(base.normalizer, base.pre_tokenizer)

    def drops_bytes_after_merging(text: str, _predicted: list[int], actual: list[int]) -> bool:
        # Until it is dropped, a byte without a token prevents merges between its neighbours.
        words = [word for word, _ in split_words(pipeline, text)]
        missing = {ord(character): " " for character in set("".join(words)) if not encode_word(character)}
        parts = (part for word in words for part in word.translate(missing).split(" "))
        return bool(missing) and [token_id for part in parts for token_id in encode_word(part)] == actual

    return KnownDivergence(Divergence.MISSING_BYTES, cause, drops_bytes_after_merging)


def _build_unicode_table_divergence(subject: Subject, base: Spec) -> KnownDivergence:
    cause = Cause(
        subject.runtime.id.label if subject.runtime else subject.label,
        "Unicode tables",
        "are older than the reference's, and classify recent characters as unassigned",
        CauseKind.RUNTIME_LIMITATION,
        Component.PRE_TOKENIZER,
    )
    pipeline = build_text_pipeline(None, base.pre_tokenizer)
    # The words are split below, so the engine keeps only the step that maps bytes to characters.
    byte_level_steps = [
        {**step, "use_regex": False}
        for step in normalize_steps(base.pre_tokenizer)
        if step["type"] == "ByteLevel"
    ]
    pre_tokenizer = build_component(Component.PRE_TOKENIZER, byte_level_steps)
    encode_word = engines.build_engine(replace(base, pre_tokenizer=pre_tokenizer)).encode

    def splits_as_unassigned(text: str, _predicted: list[int], actual: list[int]) -> bool:
        recent = (character for character in text if unicodedata.ucd_3_2_0.category(character) == "Cn")
        masked = text.translate(dict.fromkeys(map(ord, recent), _UNASSIGNED_CHARACTER))
        offsets, unmasked_offsets = (
            [0, *(end for _, (_, end) in split_words(pipeline, variant))] for variant in (masked, text)
        )
        words = (text[start:end] for start, end in pairwise(offsets))
        return (
            offsets != unmasked_offsets
            and [token_id for word in words for token_id in encode_word(word)] == actual
        )

    return KnownDivergence(Divergence.UNICODE_TABLES, cause, splits_as_unassigned)


def generate_vocabulary_divergences(subject: Subject, base: Spec) -> Iterator[KnownDivergence]:
    """Yield defects that tokenizers cannot reproduce, such as equal scores or a merge that gives no token.

    The experiment is reversed: the subject's own engine is given the tokens or the scores of `base`, and
    must then give the predicted ids.
    """
    spec = subject.declared_spec
    is_bpe = spec.model.algorithm.endswith("BPE") and base.model.algorithm == "BPE"
    if spec.engine == "tokenizers" or not is_bpe:
        return
    actual = spec.model.vocabulary
    for component, fixed in _build_fixed_vocabularies(base.model.vocabulary, spec.model).items():
        if (fixed.tokens, fixed.scores) == (actual.tokens, actual.scores):
            continue
        fixed_model = Model.from_vocabulary(spec.model.algorithm, spec.model.options, fixed)
        fixed_encoder = CrashIsolator(NativeSession(replace(spec, model=fixed_model)).encode)
        subject_encoder = CrashIsolator(NativeSession(spec).encode)
        location = spec.get_location(component)
        cause = Cause.from_location(location, component, note="differs from the reference")
        yield KnownDivergence(component, cause, partial(_is_fixed_by, fixed_encoder, subject_encoder))


def _build_fixed_vocabularies(expected: Vocabulary, model: Model) -> dict[Component, Vocabulary]:
    """Return variants of the vocabulary of `model`, each with one component taken from `expected`."""
    actual = model.vocabulary
    token_pairs = zip_longest(expected.tokens[: len(actual.tokens)], actual.tokens)
    tokens = [expected_token or actual_token for expected_token, actual_token in token_pairs]
    ids = {token: token_id for token_id, token in enumerate(tokens) if token}
    vocabularies = {Component.VOCABULARY: replace(actual, tokens=tokens, ids=ids)}
    if model.algorithm == "ScoredBPE":
        ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(expected.merges)))}
        scores = [-float(ranks.get(token or "", len(expected.merges))) for token in actual.tokens]
        vocabularies[Component.SCORES] = replace(actual, scores=scores)
    return vocabularies


def _is_fixed_by(
    fixed_encoder: CrashIsolator[str, list[int]],
    subject_encoder: CrashIsolator[str, list[int]],
    text: str,
    predicted: list[int],
    actual: list[int],
) -> bool:
    return subject_encoder.run_one(text) == actual and fixed_encoder.run_one(text) == predicted
