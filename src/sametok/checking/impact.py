"""Measure how much text a difference affects."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override


@dataclass(frozen=True)
class SampleImpact:
    """The effect of a difference on one built-in sample text.

    Attributes:
        sample: A language, or a kind of text such as "Python code".
        expected_tokens: The number of tokens that the reference gives.
        actual_tokens: The number of tokens that the subject gives.
        changed_tokens: The number of expected tokens that the subject does not give. At least 1.
    """

    sample: str
    expected_tokens: int
    actual_tokens: int
    changed_tokens: int


@dataclass(frozen=True)
class CorpusImpact:
    """The part of a corpus that the subject encodes differently from the reference.

    Attributes:
        documents: The number of documents in the corpus.
        changed_documents: The number of documents whose ids differ.
        tokens: The number of tokens that the reference gives.
        changed_tokens: The number of those tokens that the subject does not give.
    """

    documents: int
    changed_documents: int
    tokens: int
    changed_tokens: int

    @override
    def __str__(self) -> str:
        documents = _format_fraction(self.changed_documents, self.documents, "documents")
        return f"{documents} and {_format_fraction(self.changed_tokens, self.tokens, 'tokens')}"


def _format_fraction(count: int, total: int, unit: str) -> str:
    return f"{count:,} of {total:,} {unit} ({100 * count / max(total, 1):.3g}%)"


def measure_impact(sample: str, expected: Sequence[int], actual: Sequence[int]) -> SampleImpact:
    """Return the impact on the sample named `sample`, whose `expected` and `actual` ids differ.

    A difference that only inserts or reorders tokens counts as one changed token.
    """
    missing_count = (Counter(expected) - Counter(actual)).total()
    return SampleImpact(sample, len(expected), len(actual), max(missing_count, 1))
