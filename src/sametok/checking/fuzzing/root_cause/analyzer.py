"""Reduce mismatches to their causes: shrink one, explain it, measure its impact, and repeat."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.fuzzing.difference import Difference, Divergence
from sametok.checking.fuzzing.probes.generators import get_sample_texts
from sametok.checking.fuzzing.root_cause.divergences import (
    KnownDivergence,
    generate_known_divergences,
    generate_vocabulary_divergences,
)
from sametok.checking.fuzzing.root_cause.experiments import (
    Explanation,
    find_model_explanation,
    find_mutation_explanation,
    find_pipeline_explanation,
)
from sametok.checking.fuzzing.root_cause.patched_reference import (
    Encoder,
    Mismatch,
    PatchedReference,
    build_encoder,
)
from sametok.checking.impact import SampleImpact, measure_impact
from sametok.checking.subject import Subject
from sametok.core.errors import RequestLimitError
from sametok.core.shrink import get_input_complexity, shrink_text
from sametok.core.spec import Component, Spec

# Each cause adds an engine that every later mismatch is run on.
_MAX_CAUSE_COUNT = 24
# A failed analysis runs every experiment, so each call of `analyze_mismatches` allows only a few.
_MAX_FAILED_ANALYSIS_COUNT = 4
# Differences without a cause may all have the same one, so only a few are reported.
_MAX_UNKNOWN_DIFFERENCE_COUNT = 3
# A vocabulary difference that affects more than this fraction of the samples means an unrelated tokenizer.
_UNRELATED_VOCABULARY_FRACTION = 0.9
# Each candidate for a simpler input costs a call to the subject.
_MAX_SIMPLER_CANDIDATE_COUNT = 8


@dataclass(frozen=True)
class AnalyzedDifference:
    """A difference, and a function that returns those of the given mismatches that its cause affects."""

    difference: Difference
    select_affected: Callable[[Sequence[Mismatch]], list[Mismatch]]


class RootCauseAnalyzer:
    """Collects one `Difference` for each cause of the mismatches that it is given.

    Attributes:
        reference: The reference, patched with the causes that are known so far.
        subject_encoder: Encodes with the subject's session.
        sample_names: The name of each sample text.
        sample_mismatches: The samples that the subject encodes differently. Impact is measured on these.
        short_texts: Candidates for a simpler input with the same cause.
        cause_count: The number of causes that were found, including those that are not reported.
    """

    def __init__(self, reference: Subject, subject: Subject) -> None:
        self._original_reference = reference
        self._subject = subject
        self.reference = PatchedReference(reference)
        self.subject_encoder: Encoder = CrashIsolator(subject.session.encode)
        self.sample_names = get_sample_texts(reference)
        self.sample_mismatches: Sequence[Mismatch] = ()
        self.short_texts: Sequence[str] = ()
        self.cause_count = 0
        self._explained_differences: list[AnalyzedDifference] = []
        self._unknown_differences: list[Difference] = []

    def get_stop_reason(self) -> str | None:
        """Return why no further cause can be found, or None if the search should continue."""
        if self.cause_count >= _MAX_CAUSE_COUNT:
            return f"the limit of {_MAX_CAUSE_COUNT} causes was reached"
        if self._has_unrelated_vocabulary():
            return "the vocabularies differ on nearly every text"
        if self._unknown_differences and len(self._list_unexplained_samples()) > len(self.sample_names) / 2:
            return "most text differs for an unknown cause"
        return None

    def find_mismatches(self, texts: Sequence[str]) -> list[Mismatch]:
        """Return the `texts` on which the subject differs from the unpatched reference."""
        rows = zip(texts, self.reference.original_encoder(texts), self.subject_encoder(texts), strict=True)
        return [
            Mismatch(text, actual)
            for text, expected, actual in rows
            if expected is not None and actual is not None and expected != actual
        ]

    def replace_input(self, difference: Difference, mismatch: Mismatch) -> Difference:
        """Return `difference` with `mismatch` as its evidence."""
        expected = self.reference.original_encoder.run_one(mismatch.text) or []
        return replace(difference, input=mismatch.text, expected=expected, actual=mismatch.actual)

    def filter_new_mismatches(self, mismatches: Sequence[Mismatch]) -> list[Mismatch]:
        """Return the `mismatches` that no difference found so far accounts for."""
        return self._exclude_unknown_inputs(self.reference.filter_unexplained(mismatches))

    def analyze_mismatches(self, mismatches: Sequence[Mismatch]) -> None:
        """Find the causes of `mismatches`, starting with the simplest text."""
        pending = self.filter_new_mismatches(mismatches)
        pending.sort(key=lambda mismatch: get_input_complexity(mismatch.text))
        failed_count = 0
        while (
            pending
            and failed_count < _MAX_FAILED_ANALYSIS_COUNT
            and self.cause_count < _MAX_CAUSE_COUNT
            and not self._has_unrelated_vocabulary()
        ):
            mismatch = self._shrink_mismatch(pending[0])
            if self._explain_mismatch(mismatch):
                self.cause_count += 1
                pending = self.filter_new_mismatches(pending)
                continue
            if not self._is_affected_by_known_cause(mismatch.text):
                self._unknown_differences.append(self._build_difference(Divergence.UNKNOWN, mismatch))
            pending = self._exclude_unknown_inputs(pending[1:])
            failed_count += 1

    def list_differences(self) -> list[AnalyzedDifference]:
        """Return the differences with a cause, then a few without one.

        Unknown causes cannot be told apart, so inputs that share a category of characters count as one.
        """
        unknown: list[Difference] = []
        seen_categories: set[str] = set()
        for difference in self._unknown_differences:
            categories = _get_character_categories(difference.input)
            if seen_categories.isdisjoint(categories):
                seen_categories |= categories
                unknown.append(difference)
        if not unknown:
            return list(self._explained_differences)
        # Samples are analyzed first, so if any is unexplained, the first unknown input came from one.
        effects = self._measure_mismatches(self._select_unknown(self.sample_mismatches))
        return [
            *self._explained_differences,
            AnalyzedDifference(replace(unknown[0], effects=effects), self._select_unknown),
            *(
                AnalyzedDifference(difference, partial(_select_containing, difference.input))
                for difference in unknown[1:_MAX_UNKNOWN_DIFFERENCE_COUNT]
            ),
        ]

    def _select_unknown(self, mismatches: Sequence[Mismatch]) -> list[Mismatch]:
        unexplained = self.reference.filter_unexplained(mismatches)
        return [mismatch for mismatch in unexplained if not self._is_affected_by_known_cause(mismatch.text)]

    def _has_unrelated_vocabulary(self) -> bool:
        threshold = len(self.sample_names) * _UNRELATED_VOCABULARY_FRACTION
        return any(
            analyzed.difference.kind is Component.VOCABULARY and len(analyzed.difference.effects) > threshold
            for analyzed in self._explained_differences
        )

    def _is_affected_by_known_cause(self, text: str) -> bool:
        """Return whether `text` is affected by a known cause that its patch only approximates."""
        reference = self.reference
        if self._subject.capabilities.is_remote:  # its files are unknown, so every patch is an approximation
            return reference.encoder.run_one(text) != reference.original_encoder.run_one(text)
        return reference.is_affected_by_model_patch(text)

    def _exclude_unknown_inputs(self, mismatches: list[Mismatch]) -> list[Mismatch]:
        for difference in self._unknown_differences:
            mismatches = [mismatch for mismatch in mismatches if difference.input not in mismatch.text]
        return mismatches

    def _list_unexplained_samples(self) -> list[Mismatch]:
        return self.reference.filter_unexplained(self.sample_mismatches)

    def _shrink_mismatch(self, mismatch: Mismatch) -> Mismatch:
        """Return the shortest part of `mismatch` that is unexplained, or all of it at the request limit."""

        def is_unexplained(text: str) -> bool:
            actual = self.subject_encoder.run_one(text)
            return actual is not None and bool(self.reference.filter_unexplained([Mismatch(text, actual)]))

        try:
            text = shrink_text(mismatch.text, is_unexplained)
            actual = self.subject_encoder.run_one(text)
        except RequestLimitError:
            return mismatch
        return mismatch if actual is None else Mismatch(text, actual)

    def _explain_mismatch(self, mismatch: Mismatch) -> bool:
        """Run the experiments, the cheapest first. Record the cause, and return whether there is one."""
        reference, subject, base = self._original_reference, self._subject, self.reference.spec
        if explanation := find_pipeline_explanation(reference, subject, base, mismatch):
            self._record_explanation(explanation, mismatch)
        elif divergence := self._find_divergence(
            generate_known_divergences(reference, subject, base), mismatch
        ):
            self._record_divergence(divergence, mismatch)
        elif self.reference.is_affected_by_model_patch(mismatch.text):
            return False
        elif explanation := find_model_explanation(reference, subject, base, mismatch):
            self._record_explanation(explanation, mismatch)
        elif divergence := self._find_divergence(self._vocabulary_divergences, mismatch):
            self._record_divergence(divergence, mismatch)
        elif explanation := find_mutation_explanation(subject, base, mismatch, self._preserves_samples):
            self._record_explanation(explanation, mismatch)
        else:
            return False
        return True

    @cached_property
    def _vocabulary_divergences(self) -> list[KnownDivergence]:
        if self._subject.declared_spec is self._original_reference.declared_spec:
            return []
        return list(generate_vocabulary_divergences(self._subject, self.reference.unpatched_spec))

    def _preserves_samples(self, spec: Spec) -> bool:
        """Return whether `spec` keeps the ids of every sample that is already predicted correctly."""
        unexplained_texts = {sample.text for sample in self._list_unexplained_samples()}
        texts = [text for text in self.sample_names if text not in unexplained_texts]
        return build_encoder(spec)(texts) == self.reference.encoder(texts)

    def _find_divergence(
        self, candidates: Iterable[KnownDivergence], mismatch: Mismatch
    ) -> KnownDivergence | None:
        predicted = self.reference.encoder.run_one(mismatch.text) or []
        for divergence in candidates:
            if divergence.explains_ids(mismatch.text, predicted, mismatch.actual):
                return divergence
        return None

    def _record_divergence(self, divergence: KnownDivergence, mismatch: Mismatch) -> None:
        unexplained_before = self._list_unexplained_samples()
        self.reference.divergences.append(divergence)
        unexplained_after = self._list_unexplained_samples()
        samples = [sample for sample in unexplained_before if sample not in unexplained_after]
        effects = self._measure_mismatches(samples)
        difference = self._build_difference(divergence.kind, mismatch)
        difference = replace(difference, cause=divergence.cause, effects=effects)
        select_affected = partial(_select_explained, divergence, self.reference.encoder)
        self._explained_differences.append(AnalyzedDifference(difference, select_affected))

    def _record_explanation(self, explanation: Explanation, mismatch: Mismatch) -> None:
        before = self.reference.encoder
        self.reference.add_version(explanation.patched_spec)
        after = self.reference.encoder
        if self._explained_differences and explanation.apply_patches:
            # Measure the patch in isolation. If it only matters together with a reported defect, omit it.
            before = self.reference.original_encoder
            after = build_encoder(explanation.apply_patches(self.reference.unpatched_spec))
            if before.run_one(mismatch.text) == after.run_one(mismatch.text):
                return
        effects = self._measure_patch(before, after)
        patch = explanation.patch
        simplest = self._find_simpler_mismatch(mismatch, before, after)
        difference = replace(
            self._build_difference(patch.divergence or patch.component, simplest),
            cause=explanation.cause,
            description=patch.description,
            effects=effects,
            tokens=patch.tokens,
            changed_steps=patch.changed_steps,
            joint_causes=explanation.joint_causes,
        )
        select_affected = partial(_select_changed, before, after)
        self._explained_differences.append(AnalyzedDifference(difference, select_affected))

    def _find_simpler_mismatch(self, mismatch: Mismatch, before: Encoder, after: Encoder) -> Mismatch:
        """Return a simpler text that shows the patch from `before` to `after`, or else `mismatch`.

        Shrinking keeps to parts of one text, so an unrelated text with the same cause may be simpler.
        """
        complexity_limit = get_input_complexity(mismatch.text)
        if "▁" not in mismatch.text:  # a longer text is accepted only to avoid that character
            complexity_limit = min(complexity_limit, 2 * len(mismatch.text) + 1)
        texts = sorted(
            (text for text in self.short_texts if get_input_complexity(text) < complexity_limit),
            key=get_input_complexity,
        )
        rows = zip(texts, before(texts), after(texts), strict=True)
        candidates = [(text, new_ids) for text, old_ids, new_ids in rows if old_ids != new_ids]
        for text, predicted in candidates[:_MAX_SIMPLER_CANDIDATE_COUNT]:
            if (
                predicted is not None
                and self.subject_encoder.run_one(text) == predicted
                and self.reference.original_encoder.run_one(text) != predicted
            ):
                return Mismatch(text, predicted)
        return mismatch

    def _build_difference(self, kind: Component | Divergence, mismatch: Mismatch) -> Difference:
        return self.replace_input(Difference(kind, "", [], []), mismatch)

    def _measure_patch(self, before: Encoder, after: Encoder) -> tuple[SampleImpact, ...]:
        texts = [sample.text for sample in _select_changed(before, after, self.sample_mismatches)]
        return tuple(
            measure_impact(self.sample_names[text], old_ids, new_ids)
            for text, old_ids, new_ids in zip(texts, before(texts), after(texts), strict=True)
            if old_ids and new_ids is not None
        )

    def _measure_mismatches(self, samples: Sequence[Mismatch]) -> tuple[SampleImpact, ...]:
        encoder = self.reference.encoder
        return tuple(
            measure_impact(self.sample_names[sample.text], encoder.run_one(sample.text) or [], sample.actual)
            for sample in samples
        )


def _select_changed(before: Encoder, after: Encoder, mismatches: Sequence[Mismatch]) -> list[Mismatch]:
    """Return the `mismatches` that the patch from `before` to `after` changes.

    A patch that moves the ids away from the subject's shows a change that the subject does not make, because
    another of its components compensates for it.
    """
    texts = [mismatch.text for mismatch in mismatches]
    return [
        mismatch
        for mismatch, old_ids, new_ids in zip(mismatches, before(texts), after(texts), strict=True)
        if old_ids != new_ids
        and _count_unshared_ids(new_ids or [], mismatch.actual)
        <= _count_unshared_ids(old_ids or [], mismatch.actual)
    ]


def _count_unshared_ids(first: Sequence[int], second: Sequence[int]) -> int:
    return len(first) + len(second) - 2 * (Counter(first) & Counter(second)).total()


def _select_explained(
    divergence: KnownDivergence, encoder: Encoder, mismatches: Sequence[Mismatch]
) -> list[Mismatch]:
    rows = zip(mismatches, encoder([mismatch.text for mismatch in mismatches]), strict=True)
    return [
        mismatch
        for mismatch, predicted in rows
        if predicted is not None
        and predicted != mismatch.actual
        and divergence.explains_ids(mismatch.text, predicted, mismatch.actual)
    ]


def _select_containing(part: str, mismatches: Sequence[Mismatch]) -> list[Mismatch]:
    return [mismatch for mismatch in mismatches if part in mismatch.text]


def _get_character_categories(text: str) -> set[str]:
    """Return the major Unicode categories in `text`, with numbers counted as letters.

    Leading and trailing "a" and spaces are only the context that probes and shrinking add.
    """
    return {unicodedata.category(character)[0].replace("N", "L") for character in text.strip("a ") or text}
