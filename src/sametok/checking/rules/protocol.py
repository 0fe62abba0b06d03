"""The definition of a rule."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.fuzzing.difference import Difference
from sametok.checking.locks.file import Lock

type RuleCheck = Callable[[RuleContext], Iterable[Finding]]
type DifferenceHook = Callable[[RuleContext, Difference], str | None]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One kind of finding.

    A check of correct files should start no engine, so a hook looks for a candidate in the spec first,
    and only then runs it.

    Attributes:
        code: The public name, as findings and `--ignore` use it.
        documentation: Markdown: a summary paragraph, details, and then "Why is this bad?", "Example"
            and "Fix".
        check_reference: Checks how the reference's files behave. A copy behaves the same, or else the
            comparison reports it, so this does not run on copies.
        check_files: Checks each source for what a comparison cannot see, such as contradictory files.
        check_subject: Compares a subject with the reference.
        check_lock: Compares a subject with a lock.
        describe_difference: Returns the message for a fuzzer's difference that belongs to this rule.
        find_workaround: Returns advice for a difference that no edit of the subject's format can remove.
    """

    code: str
    documentation: str
    check_reference: RuleCheck | None = None
    check_files: RuleCheck | None = None
    check_subject: RuleCheck | None = None
    check_lock: Callable[[RuleContext, Lock], Iterable[Finding]] | None = None
    describe_difference: DifferenceHook | None = None
    find_workaround: DifferenceHook | None = None
