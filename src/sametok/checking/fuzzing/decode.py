"""Search for id sequences that the reference and the subject decode differently."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, product

from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.fuzzing.difference import Difference, Divergence, FuzzResult
from sametok.checking.fuzzing.root_cause.decoding import (
    CLEAN_UP_PATTERNS,
    Decoder,
    Hypothesis,
    Ids,
    find_hypothesis,
)
from sametok.checking.impact import measure_impact
from sametok.checking.plain_text import is_plain_text
from sametok.checking.subject import Subject
from sametok.core.errors import RequestLimitError
from sametok.core.samples import load_samples
from sametok.core.shrink import shrink_input
from sametok.core.spec import TokenType

_TEXT_TOKEN_TYPES = (TokenType.NORMAL, TokenType.USER_DEFINED, TokenType.BYTE)
# The whole vocabulary is decoded in sequences of this length, to keep the number of calls small.
_TOKENS_PER_PROBE = 64
# A remote server may need one request per sequence, so it gets `_REMOTE_PROBE` and this many others.
_REMOTE_PROBE_COUNT = 6
_REMOTE_PROBE = " a . b , c 's  d\n"
# Each difference costs a round of shrinking, and a decoder has few independent steps.
_MAX_DIFFERENCE_COUNT = 4


def compare_decoding(reference: Subject, subject: Subject) -> FuzzResult:
    """Fuzz the decoding of `subject` against `reference`, and return one difference for each cause."""
    fuzzer = _DecodeFuzzer(reference, subject)
    try:
        fuzzer.run_probes()
    except RequestLimitError as error:
        return replace(fuzzer.build_result(), notes=(str(error),))
    return fuzzer.build_result()


class _DecodeFuzzer:
    """Decodes probes on both sides, and tests hypotheses on each mismatch."""

    def __init__(self, reference: Subject, subject: Subject) -> None:
        self._reference = reference
        self._subject = subject
        self._compares_bytes = any(side.capabilities.decodes_to_bytes for side in (reference, subject))
        self._reference_encoder = CrashIsolator(reference.session.encode)
        self._subject_decoder = CrashIsolator[Ids, str](subject.session.decode)
        self._reference_session_decoder = CrashIsolator[Ids, str](reference.session.decode)
        self._reference_decoder: Decoder = (
            self._join_token_bytes if self._compares_bytes else self._reference_session_decoder
        )
        self._comparable_ids = _find_comparable_ids(reference, subject)
        self._confirmed_hypotheses: list[Hypothesis] = []
        self._differences: list[Difference] = []
        self._probe_count = 0
        self._notes: tuple[str, ...] = ()

    def build_result(self) -> FuzzResult:
        outcomes = (
            (self._reference, self._reference_encoder.failure or self._reference_session_decoder.failure),
            (self._subject, self._subject_decoder.failure),
        )
        failures = tuple((side, failure) for side, failure in outcomes if failure)
        return FuzzResult(tuple(self._differences), self._probe_count, failures, self._notes)

    def run_probes(self) -> None:
        encoder, samples = self._reference_encoder, load_samples()
        encoded_samples = zip(samples, encoder([sample.text for sample in samples]), strict=True)
        sample_names = {self._filter_comparable(ids): sample.name for sample, ids in encoded_samples if ids}
        probes = [*sample_names, *self._generate_probes()]
        if self._subject.capabilities.is_remote:
            remote_probe = self._filter_comparable(encoder.run_one(_REMOTE_PROBE) or [])
            probes = [remote_probe, *probes[:_REMOTE_PROBE_COUNT]]
        probes = list(filter(None, dict.fromkeys(probes)))
        results = self._subject_decoder(probes)
        self._probe_count = sum(result is not None for result in results)
        pending = self._filter_unexplained(dict(zip(probes, results, strict=True)))
        while pending and len(self._differences) < _MAX_DIFFERENCE_COUNT:
            difference = self._explain_mismatch(shrink_input(next(iter(pending)), self._is_unexplained))
            # Unknown causes cannot be told apart, so the first one accounts for all remaining mismatches.
            remaining = self._filter_unexplained(pending) if difference.cause else {}
            effects = tuple(
                measure_impact(sample_names[probe], probe, encoder.run_one(actual or "") or [])
                for probe, actual in pending.items()
                if probe in sample_names and probe not in remaining
            )
            if not effects:
                difference = self._prefer_plain_input(
                    difference, [probe for probe in pending if probe not in remaining]
                )
            self._differences.append(replace(difference, effects=effects))
            pending = remaining
        if pending:
            self._notes = (f"the search in decoding stopped at the limit of {_MAX_DIFFERENCE_COUNT} causes",)

    def _filter_comparable(self, ids: Sequence[int]) -> Ids:
        return tuple(filter(self._comparable_ids.__contains__, ids))

    def _generate_probes(self) -> Iterator[Ids]:
        texts = list(map("".join, product(["", "a", " ", "\n", ".", "'", "1", "你"], repeat=3)))
        texts += (f"a{pattern}b" for pattern in CLEAN_UP_PATTERNS)
        yield from (self._filter_comparable(ids or []) for ids in self._reference_encoder(texts))
        # A partial UTF-8 sequence has no correct decoding, so only tokens that are valid text are joined.
        tokens = enumerate(self._reference.token_bytes)
        text_ids = self._filter_comparable([token_id for token_id, data in tokens if _is_valid_utf8(data)])
        for start in range(0, len(text_ids), _TOKENS_PER_PROBE):
            yield text_ids[start : start + _TOKENS_PER_PROBE]

    def _join_token_bytes(self, batch: Sequence[Ids]) -> list[str | None]:
        return [
            data.decode() if _is_valid_utf8(data) else None
            for data in map(self._reference.decode_bytes, batch)
        ]

    def _filter_unexplained(self, results: dict[Ids, str | None]) -> dict[Ids, str | None]:
        """Return the subject's `results` that neither the reference nor a confirmed hypothesis predicts."""
        hypothesis_decoders = (hypothesis.decoder for hypothesis in self._confirmed_hypotheses)
        for decoder in (self._reference_decoder, *hypothesis_decoders):
            predictions = zip(results.items(), decoder(list(results)), strict=True)
            results = {
                ids: actual
                for (ids, actual), predicted in predictions
                if actual is not None and predicted is not None and not self._is_same_text(predicted, actual)
            }
        return results

    def _is_same_text(self, expected: str, actual: str) -> bool:
        if self._compares_bytes:  # concatenating token bytes keeps the prefix space
            return expected.lstrip(" ") == actual.lstrip(" ")
        return expected == actual

    def _is_unexplained(self, ids: Ids) -> bool:
        if not _is_valid_utf8(self._reference.decode_bytes(ids)):
            return False
        return bool(self._filter_unexplained({ids: self._subject_decoder.run_one(ids)}))

    def _explain_mismatch(self, ids: Ids) -> Difference:
        expected = self._reference_decoder([ids])[0] or ""
        actual = self._subject_decoder.run_one(ids) or ""
        difference = Difference(Divergence.UNKNOWN, str(list(ids)), expected, actual)
        hypothesis = find_hypothesis(self._reference, self._subject, self._reference_decoder, ids, actual)
        if hypothesis is None:
            return difference
        self._confirmed_hypotheses.append(hypothesis)
        return replace(
            difference,
            kind=hypothesis.kind,
            cause=hypothesis.cause,
            description=hypothesis.description,
            changed_steps=hypothesis.changed_steps,
        )

    def _prefer_plain_input(self, difference: Difference, probes: Iterable[Ids]) -> Difference:
        """Return `difference` with a token of `probes` that is plain text and differs, if there is one."""
        if is_plain_text(str(difference.expected)) or self._subject.capabilities.is_remote:
            return difference
        reference = self._reference
        token_ids = [
            token_id
            for token_id in dict.fromkeys(chain(*probes))
            if is_plain_text(reference.get_token_bytes(token_id).decode(errors="replace"))
        ]
        # A word-internal token is decoded as part of a word only after another token.
        stem = tuple(self._reference_encoder.run_one("a") or ())
        candidates = [(*prefix, token_id) for prefix in ((), stem) for token_id in token_ids]
        rows = zip(
            candidates, self._reference_decoder(candidates), self._subject_decoder(candidates), strict=True
        )
        for ids, expected, actual in rows:
            if expected is None or actual is None or self._is_same_text(expected, actual):
                continue
            # With a cause, the ids must be explained by its hypothesis. Without one, they must be by none.
            if difference.cause:
                has_same_cause = self._confirmed_hypotheses[-1].decoder([ids])[0] == actual
            else:
                has_same_cause = bool(self._filter_unexplained({ids: actual}))
            if has_same_cause and is_plain_text(expected):
                return replace(difference, input=str(list(ids)), expected=expected, actual=actual)
        return difference


def _find_comparable_ids(reference: Subject, subject: Subject) -> set[int]:
    """Return the ids that have the same bytes on both sides. The encode fuzzer reports the others."""
    pairs = enumerate(zip(reference.token_bytes, subject.token_bytes, strict=False))
    ids = {
        token_id
        for token_id, (expected, actual) in pairs
        if expected and actual and expected.strip() == actual.strip()
    }
    if reference.effective_spec.engine == subject.effective_spec.engine == "tokenizers":
        return ids
    # Each engine has its own rendering of control tokens and of the unknown token.
    for spec in (reference.effective_spec, subject.effective_spec):
        token_types = enumerate(spec.model.vocabulary.token_types)
        ids -= {token.id for token in spec.added_tokens if token.special}
        ids -= {token_id for token_id, token_type in token_types if token_type not in _TEXT_TOKEN_TYPES}
    return ids


def _is_valid_utf8(data: bytes | None) -> bool:
    return data is not None and data.decode(errors="ignore").encode() == data
