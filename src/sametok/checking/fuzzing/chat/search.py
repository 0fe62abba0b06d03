"""Find the most severe difference between two sides' prompts, on the shortest conversation."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from weakref import WeakKeyDictionary

from sametok.chat.jinja.analysis.dataflow import analyze_templates, try_parse_template
from sametok.chat.jinja.sandbox.coverage import Branch
from sametok.checking.conversations import CONVERSATIONS, Outcome, is_same_text, render_outcome
from sametok.checking.findings import Severity
from sametok.checking.fuzzing.chat.explorer import explore_templates
from sametok.checking.fuzzing.chat.seeds import generate_common_seeds
from sametok.checking.fuzzing.chat.shrinking import shrink_conversation
from sametok.checking.fuzzing.chat.typicality import Typicality, classify_conversation
from sametok.core.conversation import Conversation
from sametok.core.errors import TemplateErrorKind, TemplateRenderError
from sametok.core.spec import Spec

# The first takes about 0.5 s, and the second a third of that.
_COMPARISON_BUDGET = 100_000
_COVERAGE_BUDGET = 30_000
_MAX_SHRINK_ATTEMPT_COUNT = 300
_RANKS: dict[Severity, int] = {"note": 0, "warning": 1, "error": 2}

_covering_conversations: WeakKeyDictionary[Spec, list[Conversation]] = WeakKeyDictionary()


@dataclass(frozen=True)
class ChatDifference:
    """A conversation on which two sides disagree.

    Attributes:
        explanation: What a runtime does on purpose that causes the difference. It completes a sentence
            that starts with the runtime's name.
    """

    conversation: Conversation
    expected: Outcome
    actual: Outcome
    severity: Severity
    explanation: str | None = None

    @property
    def rank(self) -> int:
        """A number that is higher for a more severe difference."""
        return _RANKS[self.severity]


type Comparator = Callable[[Conversation], ChatDifference | None]


def compare_outcomes(
    reference: Spec, conversation: Conversation, expected: Outcome, actual: Outcome, error_level: Typicality
) -> ChatDifference | None:
    """Return the difference between two outcomes, or None if the prompts are equal or both are rejections.

    It is an error if the reference renders `conversation`, and that is at least as typical as `error_level`.
    """
    if isinstance(expected, str) and isinstance(actual, str):
        if is_same_text(reference, expected, actual):
            return None
    elif not isinstance(expected, str) and not isinstance(actual, str):
        return None
    is_error = isinstance(expected, str) and classify_for_spec(reference, conversation) >= error_level
    return ChatDifference(conversation, expected, actual, "error" if is_error else "warning")


def classify_for_spec(spec: Spec, conversation: Conversation) -> Typicality:
    """Return how typical `conversation` is for the model of `spec`."""
    return classify_conversation(conversation, analyze_templates(*spec.chat_templates.values()))


def select_most_severe(differences: Iterable[ChatDifference | None]) -> ChatDifference | None:
    """Return the first of the most severe `differences`, without consuming any after an error."""
    best = None
    for difference in filter(None, differences):
        if difference.severity == "error":
            return difference
        if best is None or difference.rank > best.rank:
            best = difference
    return best


def shrink_difference(
    reference: Spec,
    difference: ChatDifference,
    compare: Comparator,
    error_level: Typicality,
    max_attempt_count: int,
) -> ChatDifference:
    """Return a difference that is at least as severe, on a shorter conversation that is as valid.

    `compare` is called at most `max_attempt_count` times, and reports errors from `error_level` upward.
    """
    for outcome in (difference.expected, difference.actual):
        if isinstance(outcome, TemplateRenderError) and outcome.kind is TemplateErrorKind.LIMIT_EXCEEDED:
            return difference  # each attempt could take seconds
    attempts = count()
    min_level = min(classify_for_spec(reference, difference.conversation), Typicality.SUPPORTED)

    def is_reproduced(conversation: Conversation) -> bool:
        nonlocal difference
        required_level = error_level if difference.severity == "error" else min_level
        if classify_for_spec(reference, conversation) < required_level:
            return False
        shorter = compare(conversation) if next(attempts) < max_attempt_count else None
        if shorter is None or shorter.rank < difference.rank:
            return False
        if shorter.rank == difference.rank and _get_kind(shorter) != _get_kind(difference):
            return False
        difference = shorter
        return True

    shrink_conversation(difference.conversation, is_reproduced)
    return difference


def _get_kind(difference: ChatDifference) -> tuple[object, ...]:
    return isinstance(difference.expected, str), isinstance(difference.actual, str), difference.explanation


def search_templates(
    reference: Spec,
    subject: Spec,
    render: Callable[[Spec, Conversation], Outcome] = render_outcome,
    is_relevant: Callable[[Conversation], bool] | None = None,
) -> ChatDifference | None:
    """Return the most severe difference between the prompts of two specs, or None if none is found.

    Args:
        reference: The spec that gives the expected prompts.
        subject: The spec to compare with it.
        render: Returns what the model receives for a conversation, given either spec.
        is_relevant: Selects the conversations on which a difference counts. By default it does on all.
    """

    def compare(conversation: Conversation, outcomes: Iterable[Outcome] = ()) -> ChatDifference | None:
        expected, actual = outcomes or (render(reference, conversation), render(subject, conversation))
        difference = compare_outcomes(reference, conversation, expected, actual, Typicality.SUPPORTED)
        return None if difference and is_relevant and not is_relevant(conversation) else difference

    def generate_differences() -> Iterator[ChatDifference | None]:
        yield from map(compare, CONVERSATIONS.values())  # these need no instrumented templates
        if _has_same_programs(reference, subject):
            return
        for trial in explore_templates([reference, subject], render, _COMPARISON_BUDGET):
            yield compare(trial.conversation, trial.outcomes)

    difference = select_most_severe(generate_differences())
    return difference and shrink_difference(
        reference, difference, compare, Typicality.SUPPORTED, _MAX_SHRINK_ATTEMPT_COUNT
    )


def _has_same_programs(first: Spec, second: Spec) -> bool:
    """Return whether the templates have equal syntax trees, and read only special tokens that are equal."""
    templates = first.chat_templates
    if templates.keys() != second.chat_templates.keys():
        return False
    for role in {*first.special_tokens, *second.special_tokens}:
        is_equal = first.special_tokens.get(role) == second.special_tokens.get(role)
        if not is_equal and any(role in source for source in templates.values()):
            return False
    return all(
        source == second.chat_templates[name]
        or repr(try_parse_template(source)) == repr(try_parse_template(second.chat_templates[name]))
        for name, source in templates.items()
    )


def list_covering_conversations(spec: Spec) -> list[Conversation]:
    """Return valid conversations that cover the templates of `spec`, the most common ones first.

    A runtime is too slow for a search of its own, so it is sent these after the built-in conversations.
    """
    if spec not in _covering_conversations:
        _covering_conversations[spec] = list(_generate_covering_conversations(spec))
    return _covering_conversations[spec]


def _generate_covering_conversations(spec: Spec) -> Iterator[Conversation]:
    usage = analyze_templates(*spec.chat_templates.values())
    seed_count = len(CONVERSATIONS) + len(list(generate_common_seeds(usage)))
    covered_branches: set[Branch] = set()
    for index, trial in enumerate(explore_templates([spec], render_outcome, _COVERAGE_BUDGET)):
        is_useful = index < seed_count or not trial.branches <= covered_branches
        if is_useful and classify_conversation(trial.conversation, usage) > Typicality.INVALID:
            covered_branches |= trial.branches
            if index >= len(CONVERSATIONS):
                yield trial.conversation
