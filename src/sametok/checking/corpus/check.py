"""Add the user's own text to a comparison."""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from sametok.checking.context import RuleContext
from sametok.checking.corpus.compare import compare_corpus
from sametok.checking.corpus.documents import read_chunks
from sametok.checking.findings import Comparison, Finding
from sametok.checking.rules import corpus as corpus_rule

# Each thread passes its batch to an engine that uses every core, so a few threads saturate them.
_THREAD_COUNT = 3


def check_corpus(
    context: RuleContext, comparison: Comparison, corpus_files: Sequence[Path], executor: Executor | None
) -> tuple[Comparison, list[Finding]]:
    """Return `comparison` with the share of the corpus that changes, and a finding if any of it does."""
    reference, subject = context.reference, context.subject
    if reference.capabilities.is_remote or subject.capabilities.is_remote:
        return replace(comparison, notes=(*comparison.notes, "the corpus is not sent to a remote server")), []
    with nullcontext(executor) if executor else ThreadPoolExecutor(_THREAD_COUNT) as active_executor:
        impact, example = compare_corpus(reference, subject, read_chunks(corpus_files), active_executor)
    if example is None:
        return replace(comparison, corpus=impact), []
    finding = corpus_rule.create_finding(context, impact, example)
    return replace(comparison, corpus=impact, verdict="differs"), [finding]
