"""The results of differential fuzzing."""

from dataclasses import dataclass
from enum import StrEnum, auto

from sametok.checking.fuzzing.crash_isolation import CallFailure
from sametok.checking.impact import SampleImpact
from sametok.checking.subject import Subject
from sametok.core.cause import Cause
from sametok.core.spec import AddedToken, Component


class Divergence(StrEnum):
    """A kind of difference that is not a change to one component."""

    CHARACTER_MAP = auto()  # one precompiled character map is applied by grapheme or by longest match
    CLEAN_UP = auto()  # decoding removes spaces before punctuation
    MISSING_BYTES = auto()  # a byte without a token is dropped after merging, not before
    OMITTED_TOKENS = auto()  # decoding gives no text for some added tokens
    SAVED_TRUNCATION = auto()  # truncation or padding that is saved in the file applies to every text
    SCORE_TIES = auto()  # two segmentations have the same score
    SPECIAL_TOKENS_AS_TEXT = auto()  # special tokens in the text are not parsed
    UNICODE_TABLES = auto()  # recently assigned characters are classified as unassigned
    UNKNOWN = auto()


@dataclass(frozen=True)
class Difference:
    """One cause of different results, with the shortest input that shows it."""

    kind: Component | Divergence
    input: str
    expected: list[int] | str  # ids, or text if decoding differs
    actual: list[int] | str
    cause: Cause | None = None
    description: str = ""  # display only; completes a sentence that starts with the subject's name
    effects: tuple[SampleImpact, ...] = ()
    tokens: tuple[AddedToken, ...] = ()  # the reference's added tokens that it affects
    changed_steps: frozenset[str] = frozenset()  # the types of the steps that differ, such as "NFC"
    joint_causes: tuple[Cause, ...] = ()  # the fields that must change together with `cause`
    followed_file: str | None = None  # the label of another file of the reference that gives `actual`

    @property
    def is_decoding(self) -> bool:
        return isinstance(self.expected, str)

    @property
    def concerns_added_tokens(self) -> bool:
        return self.kind in (Component.ADDED_TOKENS, Divergence.SPECIAL_TOKENS_AS_TEXT)

    @property
    def ignores_plain_text(self) -> bool:
        """Whether a change to plain text is no error.

        Both results of a tie are optimal under the file, and only recent characters depend on Unicode tables.
        """
        return self.kind in (Divergence.SCORE_TIES, Divergence.UNICODE_TABLES)


@dataclass(frozen=True)
class FuzzResult:
    """Everything that one fuzzer found."""

    differences: tuple[Difference, ...]
    probe_count: int
    failures: tuple[tuple[Subject, CallFailure], ...] = ()  # each with the side that failed
    notes: tuple[str, ...] = ()  # why the search is incomplete
