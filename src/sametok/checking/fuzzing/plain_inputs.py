"""Search for plain text that a known difference changes. Its shortest input may be unusual text."""

from functools import cached_property

from sametok.checking.fuzzing.difference import Difference, Divergence
from sametok.checking.fuzzing.probes.directed import generate_directed_probes
from sametok.checking.fuzzing.probes.plain_words import generate_plain_phrases
from sametok.checking.fuzzing.root_cause.analyzer import AnalyzedDifference, RootCauseAnalyzer
from sametok.checking.fuzzing.root_cause.patched_reference import Mismatch
from sametok.checking.plain_text import is_plain_text
from sametok.checking.subject import Subject
from sametok.core.shrink import get_input_complexity, shrink_input
from sametok.core.spec import Component

# A word-internal token occurs in no word of the vocabulary, so these kinds also get directed probes.
_MODEL_KINDS = (Component.VOCABULARY, Component.MERGES, Component.SCORES, Divergence.UNKNOWN)


class PlainInputFinder:
    """Encodes plain text on both sides, at most once and only when a difference needs it."""

    def __init__(self, reference: Subject, subject: Subject, analyzer: RootCauseAnalyzer) -> None:
        self._reference = reference
        self._subject = subject
        self._analyzer = analyzer

    def prefer_plain_input(self, analyzed: AnalyzedDifference) -> Difference:
        """Return the difference with a plain input if it changes plain text, and no sample shows that."""
        difference = analyzed.difference
        if difference.effects or difference.ignores_plain_text or is_plain_text(difference.input):
            return difference
        mismatches = self.list_mismatches(analyzed)
        if not mismatches:
            return difference
        simplest = min(mismatches, key=lambda mismatch: get_input_complexity(mismatch.text))
        return self._analyzer.replace_input(difference, self._shrink_mismatch(analyzed, simplest))

    def list_mismatches(self, analyzed: AnalyzedDifference) -> list[Mismatch]:
        """Return plain texts whose ids the cause of `analyzed` changes."""
        if self._reference.capabilities.is_remote or self._subject.capabilities.is_remote:
            return []  # a vocabulary exceeds the request limit
        if not self._can_change_plain_text(analyzed.difference):
            return []
        mismatches = analyzed.select_affected(self._phrase_mismatches)
        if not mismatches and analyzed.difference.kind in _MODEL_KINDS:
            return analyzed.select_affected(self._directed_mismatches)
        return mismatches

    def _can_change_plain_text(self, difference: Difference) -> bool:
        """Rule out the two most frequent causes of warnings without encoding a whole vocabulary."""
        if difference.kind is Component.ADDED_TOKENS and not difference.joint_causes:
            expected, actual = (side.effective_spec.added_tokens for side in (self._reference, self._subject))
            contents = (token.content.replace("▁", " ").strip(" ") for token in set(expected) ^ set(actual))
            return any(map(is_plain_text, contents))
        return difference.changed_steps != {"NFC"}  # plain text is in NFC

    @cached_property
    def _phrase_mismatches(self) -> list[Mismatch]:
        return self._analyzer.find_mismatches(list(generate_plain_phrases(self._reference, self._subject)))

    @cached_property
    def _directed_mismatches(self) -> list[Mismatch]:
        probes = dict.fromkeys(generate_directed_probes(self._reference, self._subject))
        return self._analyzer.find_mismatches(list(filter(is_plain_text, probes)))

    def _shrink_mismatch(self, analyzed: AnalyzedDifference, mismatch: Mismatch) -> Mismatch:
        """Return the first affected word of `mismatch`, or else its shortest affected plain part."""

        def select_affected(*texts: str) -> list[Mismatch]:
            return analyzed.select_affected(
                self._analyzer.find_mismatches(list(filter(is_plain_text, texts)))
            )

        words = (prefix + word for word in mismatch.text.split() for prefix in ("", " "))
        affected = select_affected(*words) or select_affected(
            shrink_input(mismatch.text, lambda text: bool(select_affected(text)))
        )
        return next(iter(affected), mismatch)
