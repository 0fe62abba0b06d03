"""Generation of conversations, guided by the branches that they reach in the templates."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from random import Random
from time import thread_time

from sametok.chat.jinja.analysis.dataflow import analyze_templates
from sametok.chat.jinja.analysis.usage import InputUsage
from sametok.chat.jinja.sandbox.coverage import Branch, record_branches
from sametok.checking.conversations import CONVERSATIONS, Outcome
from sametok.checking.fuzzing.chat.documents import Document, iterate_values, to_conversation
from sametok.checking.fuzzing.chat.mutator import Mutator
from sametok.checking.fuzzing.chat.seeds import generate_seeds
from sametok.core.conversation import Conversation
from sametok.core.errors import CheckSkippedError
from sametok.core.spec import Spec

# A budget counts work and not seconds, so that the result is the same on every machine. Its unit is the
# time of one branch. These are the costs of each conversation, and of each value that a template is given.
_CONVERSATION_COST = 60
_VALUE_COST = 1
_MAX_STALE_COUNT = 300  # consecutive mutants that reach no new branch
_TIMEOUT_SECONDS = 20.0  # of processor time; only a template that is slow without branching reaches it
_SELECTED_TEMPLATE_NAMES = ("default", "tool_use")  # any other must be requested by name


@dataclass(frozen=True)
class Trial:
    """A generated conversation, its outcome with each spec, and the branches that it reached."""

    conversation: Conversation
    outcomes: list[Outcome]
    branches: frozenset[Branch]


class _Corpus:
    """For each branch, a conversation that reaches it.

    Attributes:
        stale_count: The number of mutants since a trial last reached a new branch.
    """

    def __init__(self, usage: InputUsage) -> None:
        self.stale_count = 0
        self._random = Random(0)
        self._mutator = Mutator(usage, self._random)
        self._documents: dict[Branch, Document] = {}
        self._trial_counts: Counter[Branch] = Counter()
        self._substitutions: list[Iterator[Document]] = []

    def record_trial(self, document: Document, counts: Counter[Branch], is_accepted: bool) -> None:
        self._trial_counts.update(counts.keys())
        new_branches = [branch for branch in counts if branch not in self._documents]
        if is_accepted and new_branches:  # a mutant of a rejected conversation is mostly rejected too
            self.stale_count = 0
            self._documents |= dict.fromkeys(new_branches, document)
            self._mutator.record_progress(document)
            self._substitutions.append(self._mutator.substitute_compared_values(document))

    def generate_mutants(self) -> Iterator[Document]:
        """Yield mutants without end: a compared constant in the newest conversation, then two random ones."""
        while True:
            while self._substitutions:
                if document := next(self._substitutions[-1], None):
                    yield document
                    break
                self._substitutions.pop()
            for _ in range(2):
                self.stale_count += 1
                yield self._mutator.mutate_document(self._select_document())

    def _select_document(self) -> Document:
        """Return the conversation of a random branch. Branches that few trials reached are preferred."""
        if not self._documents:
            return self._random.choice(list(CONVERSATIONS.values())).to_document()
        weights = [1 / self._trial_counts[branch] for branch in self._documents]
        return self._random.choices(list(self._documents.values()), weights)[0]


def explore_templates(
    specs: Sequence[Spec], render: Callable[[Spec, Conversation], Outcome], budget: int
) -> Iterator[Trial]:
    """Yield the trials of the seeds, then of mutated conversations until `budget` or progress ends.

    A conversation that reaches a new branch of any template of `specs` is mutated further.

    Raises:
        CheckSkippedError: If the templates are too slow to search.
    """
    usage = analyze_templates(*(source for spec in specs for source in spec.chat_templates.values()))
    names = dict.fromkeys(name for spec in specs for name in spec.chat_templates)
    seeds = [*CONVERSATIONS.values(), *generate_seeds(usage)]
    seeds += [
        replace(seed, variables={**seed.variables, "chat_template": name})
        for seed in seeds
        for name in names
        if name not in _SELECTED_TEMPLATE_NAMES
    ]
    corpus = _Corpus(usage)
    mutants = map(to_conversation, corpus.generate_mutants())
    deadline = thread_time() + _TIMEOUT_SECONDS
    for index, conversation in enumerate(chain(seeds, mutants)):
        if corpus.stale_count > _MAX_STALE_COUNT or (budget < 0 and index >= len(seeds)):
            return
        if thread_time() > deadline:
            raise CheckSkippedError(
                f"rendering {index} conversations took more than {_TIMEOUT_SECONDS:.0f} s"
            )
        budget -= _CONVERSATION_COST
        if conversation is None:
            continue
        with record_branches() as counts:
            outcomes = [render(spec, conversation) for spec in specs]
        document = conversation.to_document()
        value_count = sum(1 for _ in iterate_values(document))
        budget -= counts.total() + _VALUE_COST * value_count * len(specs)
        corpus.record_trial(document, counts, any(isinstance(outcome, str) for outcome in outcomes))
        yield Trial(conversation, outcomes, frozenset(counts))
