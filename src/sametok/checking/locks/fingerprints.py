"""A short hash of each component. Locks store these, so the hashed values are part of the lock format."""

import hashlib
import json
from collections.abc import Container, Mapping
from dataclasses import dataclass

from sametok.checking.fuzzing.equivalence import get_active_options
from sametok.checking.locks.file import Lock
from sametok.checking.subject import Subject
from sametok.core.pipeline import normalize_decoder_steps, normalize_steps
from sametok.core.spec import Component


@dataclass(frozen=True)
class FingerprintNames:
    """The public names of one fingerprint."""

    key: str  # in a lock's "fingerprints"
    label: str  # in `Comparison.identical_stages`


FINGERPRINTS: Mapping[Component, FingerprintNames] = {
    Component.VOCABULARY: FingerprintNames("vocabulary", "vocabulary"),
    Component.MERGES: FingerprintNames("merges", "merges"),
    Component.SCORES: FingerprintNames("scores", "scores"),
    Component.TOKEN_TYPES: FingerprintNames("kinds", "token types"),
    Component.MODEL_OPTIONS: FingerprintNames("model_options", "model options"),
    Component.NORMALIZER: FingerprintNames("normalizer", "normalizer"),
    Component.PRE_TOKENIZER: FingerprintNames("splitter", "splitter"),
    Component.DECODER: FingerprintNames("decoder", "decoder"),
    Component.ADDED_TOKENS: FingerprintNames("added_tokens", "added tokens"),
    Component.PAIR: FingerprintNames("pair", "layout of pairs"),
    Component.CHAT_TEMPLATES: FingerprintNames("chat_templates", "chat template"),
}
# Every format represents these in the same terms. The others are comparable only within one engine.
FORMAT_INDEPENDENT_COMPONENTS = (Component.VOCABULARY, Component.MERGES, Component.SCORES)


def compute_fingerprints(
    subject: Subject, vocabulary_size: int, added_ids: Container[int]
) -> dict[Component, str]:
    """Return the fingerprint of each component of `subject`.

    The vocabulary covers the ids below `vocabulary_size` that are not in `added_ids`, since formats
    differ on whether added tokens are in the vocabulary.
    """
    spec = subject.effective_spec
    vocabulary = spec.model.vocabulary
    base_ids = [token_id for token_id in range(vocabulary_size) if token_id not in added_ids]
    values: dict[Component, object] = {
        Component.VOCABULARY: [subject.get_token_bytes(token_id).hex() for token_id in base_ids],
        Component.MERGES: [
            (vocabulary.ids.get(left), vocabulary.ids.get(right)) for left, right in vocabulary.merges
        ],
        Component.SCORES: [
            f"{vocabulary.scores[token_id]:.5g}" for token_id in base_ids if token_id < len(vocabulary.scores)
        ],
        Component.TOKEN_TYPES: list(map(int, vocabulary.token_types)),
        Component.MODEL_OPTIONS: get_active_options(spec.model),
        Component.NORMALIZER: normalize_steps(spec.normalizer),
        Component.PRE_TOKENIZER: normalize_steps(spec.pre_tokenizer),
        Component.DECODER: normalize_decoder_steps(spec.decoder),
        Component.ADDED_TOKENS: sorted(
            (
                token.id,
                token.content,
                token.special,
                token.lstrip,
                token.rstrip,
                token.single_word,
                token.normalized,
            )
            for token in spec.added_tokens
        ),
        Component.PAIR: [(piece.content, piece.type_id) for piece in spec.pair],
        Component.CHAT_TEMPLATES: dict(spec.chat_templates),
    }
    return {component: _compute_digest(value) for component, value in values.items()}


def compare_fingerprints(lock: Lock, subject: Subject) -> dict[Component, bool]:
    """Return, for each component whose fingerprint is comparable with that in `lock`, whether it matches."""
    if subject.runtime and subject.capabilities.effective_spec is None:
        return {}
    spec = subject.effective_spec
    # The sizes in a lock are untrusted, so they must not decide how much memory is used.
    vocabulary_size = min(lock.vocabulary_size, 2 * len(subject.token_bytes))
    added_ids = {
        token_id
        for first, last in lock.added_id_ranges
        for token_id in range(max(first, 0), min(last, vocabulary_size) + 1)
    }

    def is_comparable(component: Component) -> bool:
        if component is Component.VOCABULARY:
            return True
        is_same_representation = component in FORMAT_INDEPENDENT_COMPONENTS or spec.engine == lock.engine
        return spec.model.algorithm == lock.algorithm and is_same_representation

    return {
        component: lock.fingerprints.get(FINGERPRINTS[component].key) == digest
        for component, digest in compute_fingerprints(subject, vocabulary_size, added_ids).items()
        if is_comparable(component)
    }


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
