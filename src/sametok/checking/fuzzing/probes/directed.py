"""Generate probes directed at each token, merge or score that differs between two specs."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice, pairwise, product, takewhile, zip_longest

from sametok.checking.subject import Subject
from sametok.core.spec import Model, TokenType

# Unrelated vocabularies differ in every token, so the probes are bounded and divided among the targets.
_MAX_PROBE_COUNT = 60_000
_MAX_PROBES_PER_TARGET = 4_000
_MAX_TARGET_COUNT = 3_000
# A one-byte prefix, such as a space, can match most of a vocabulary.
_MAX_PREFIX_MATCH_COUNT = 3_000
# A smaller difference between Unigram scores is a rounding error of the file format.
_SCORE_TOLERANCE = 1e-4

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
# What completes a UTF-8 sequence, by the number of continuation bytes that a token starts with.
_LEAD_BYTES = {1: b"\xc3", 2: b"\xe4", 3: b"\xf0"}
# Some lead bytes accept only the lower or only the upper range of continuation bytes.
_TRAILING_BYTES = (b"\x80", b"\xa0")


def complete_utf8(token: bytes) -> str:
    """Return a text whose UTF-8 encoding contains `token`, or an empty string if none is found."""
    try:
        return token.decode()
    except UnicodeDecodeError:
        continuation_count = len(token) - len(token.lstrip(_CONTINUATION_BYTES))
    lead = _LEAD_BYTES.get(continuation_count, b"")
    for trailing_byte, count in product(_TRAILING_BYTES, range(4)):
        candidate = lead + token + trailing_byte * count
        if (text := candidate.decode(errors="ignore")).encode() == candidate:
            return text
    return ""


def generate_directed_probes(reference: Subject, subject: Subject) -> Iterator[str]:
    """Yield texts in which a token that differs between the two sides competes with other tokens."""
    targets = list(islice(dict.fromkeys(_find_target_tokens(reference, subject)), _MAX_TARGET_COUNT))
    if not targets:
        return
    index = _OverlapIndex(reference.token_bytes, subject.token_bytes)
    probes_per_target = min(_MAX_PROBE_COUNT // len(targets), _MAX_PROBES_PER_TARGET)
    for target in targets:
        overlaps = islice(index.generate_overlaps(target), probes_per_target)
        yield from filter(None, map(complete_utf8, overlaps))


def _find_target_tokens(reference: Subject, subject: Subject) -> Iterator[bytes]:
    """Yield the bytes of each non-added token whose id or priority differs."""
    reference_model, subject_model = reference.effective_spec.model, subject.effective_spec.model
    if reference_model is subject_model:
        return
    if reference_model.native is not None and reference_model.native == subject_model.native:
        return
    ignored_ids = {token.id for side in (reference, subject) for token in side.effective_spec.added_tokens}
    # Converters pad the vocabulary to the embedding size with unused tokens.
    ignored_ids |= {
        token_id
        for token_id, token_type in enumerate(subject_model.vocabulary.token_types)
        if token_type == TokenType.UNUSED and not reference.get_token_bytes(token_id)
    }
    for token_id, pair in enumerate(zip_longest(reference.token_bytes, subject.token_bytes)):
        if pair[0] != pair[1] and token_id not in ignored_ids:
            yield from filter(None, pair)
    reprioritized_ids = _find_reprioritized_ids(reference_model, subject_model)
    yield from filter(None, map(reference.get_token_bytes, reprioritized_ids))


def _find_reprioritized_ids(reference: Model, subject: Model) -> Iterable[int]:
    """Return the ids of the tokens whose merge rank or score differs between the two models."""
    expected, actual = reference.vocabulary, subject.vocabulary
    if reference.algorithm == subject.algorithm == "BPE":
        tokens = (left + right for left, right in _find_displaced_items(expected.merges, actual.merges))
        return [expected.ids[token] for token in tokens if token in expected.ids]
    if reference.algorithm == subject.algorithm == "Unigram":
        score_pairs = enumerate(zip(expected.scores, actual.scores, strict=False))
        deltas = [(abs(first - second), token_id) for token_id, (first, second) in score_pairs]
        return [token_id for delta, token_id in sorted(deltas, reverse=True) if delta > _SCORE_TOLERANCE]
    expected_order, actual_order = _sort_ids_by_priority(reference), _sort_ids_by_priority(subject)
    shared_ids = set(expected_order) & set(actual_order)
    return _find_displaced_items(
        [token_id for token_id in expected_order if token_id in shared_ids],
        [token_id for token_id in actual_order if token_id in shared_ids],
    )


def _sort_ids_by_priority(model: Model) -> list[int]:
    vocabulary = model.vocabulary
    if model.algorithm == "BPE":
        merged_ids = (vocabulary.ids.get(left + right) for left, right in vocabulary.merges)
        return [token_id for token_id in dict.fromkeys(merged_ids) if token_id is not None]
    if model.algorithm == "ScoredBPE":
        return sorted(range(len(vocabulary.scores)), key=vocabulary.scores.__getitem__, reverse=True)
    return list(range(len(vocabulary.tokens)))


def _find_displaced_items[Item: Hashable](expected: Sequence[Item], actual: Sequence[Item]) -> list[Item]:
    """Return the items that only one list has, then the items whose neighbour differs between the lists."""
    if expected == actual:
        return []
    displaced: list[Item] = []
    for items, other_items in ((expected, actual), (actual, expected)):
        other_set = set(other_items)
        displaced += (item for item in items if item not in other_set)
    successors = dict(pairwise(actual))
    displaced += (item for pair in pairwise(expected) if successors.get(pair[0]) != pair[1] for item in pair)
    return displaced


class _OverlapIndex:
    """Finds the tokens that compete with a given token for the same bytes."""

    def __init__(self, *vocabularies: Sequence[bytes | None]) -> None:
        self._ids = {
            token: token_id for tokens in vocabularies for token_id, token in enumerate(tokens) if token
        }
        self._sorted_tokens = sorted(self._ids)
        self._sorted_reversed_tokens = sorted(token[::-1] for token in self._ids)

    def generate_overlaps(self, target: bytes) -> Iterator[bytes]:
        """Yield `target` alone, then overlapped on either side by other tokens, the most frequent first."""
        yield from (target, target + target, target.strip(), b"q" + target, target + b"q")
        overlaps_by_offset: list[list[bytes]] = []
        for offset in range(len(target)):
            following = _find_by_prefix(self._sorted_tokens, target[offset:])
            overlaps_by_offset.append([target[:offset] + token for token in self._sort_by_id(following)])
            head = target[: len(target) - offset]
            preceding = (token[::-1] for token in _find_by_prefix(self._sorted_reversed_tokens, head[::-1]))
            overlaps_by_offset.append([token + target[len(head) :] for token in self._sort_by_id(preceding)])
        for overlap in (item for row in zip_longest(*overlaps_by_offset) for item in row if item):
            yield overlap
            # A model with `ignore_merges` applies no merge to a word that is a token, so extend the word.
            if overlap in self._ids:
                yield overlap + b"q"

    def _sort_by_id(self, tokens: Iterable[bytes]) -> list[bytes]:
        """Sort `tokens` by id, which approximates their frequency in the training data."""
        return sorted(tokens, key=self._ids.__getitem__)


def _find_by_prefix(sorted_tokens: Sequence[bytes], prefix: bytes) -> Iterator[bytes]:
    start = bisect_left(sorted_tokens, prefix)
    candidates = sorted_tokens[start : start + _MAX_PREFIX_MATCH_COUNT]
    return takewhile(lambda token: token.startswith(prefix), candidates)
