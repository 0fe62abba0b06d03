"""Recognize a subject that follows another file of the reference, where the reference's files disagree."""

from collections.abc import Sequence
from dataclasses import replace

from sametok.checking.fuzzing.crash_isolation import CrashIsolator
from sametok.checking.fuzzing.difference import Difference
from sametok.checking.fuzzing.plain_inputs import PlainInputFinder
from sametok.checking.fuzzing.root_cause.analyzer import AnalyzedDifference, RootCauseAnalyzer
from sametok.checking.fuzzing.root_cause.patched_reference import Mismatch
from sametok.checking.plain_text import is_plain_text
from sametok.checking.subject import Subject
from sametok.checking.tokens import is_used_in_prompts
from sametok.core.shrink import get_input_complexity


def list_followable_files(reference: Subject, subject: Subject) -> Sequence[Subject]:
    """Return the other files of `reference` that `subject` may follow without being at fault.

    A copy of the reference file itself must equal it, and `--trained-with` has already chosen a side.
    """
    is_copy = subject.runtime is None and subject.declared_spec.format == reference.declared_spec.format
    if is_copy or reference.runtime or subject in reference.siblings:
        return ()
    return reference.siblings


def attribute_to_file(
    analyzed: AnalyzedDifference,
    reference: Subject,
    file: Subject,
    analyzer: RootCauseAnalyzer,
    plain_inputs: PlainInputFinder,
) -> Difference | None:
    """Return the difference with `followed_file` set if the subject follows `file`, and otherwise None.

    It does so if the cause makes it give the ids of `file` on a text where the two files disagree, and
    changes no sample, plain text or prompt token on which they agree.
    """
    difference = analyzed.difference
    if difference.concerns_added_tokens and not file.format.parses_special_tokens:
        return None  # that format leaves special tokens to its caller, so it does not disagree
    encode_file, encode_reference = CrashIsolator(file.session.encode), analyzer.reference.original_encoder

    def find_disputed(texts: Sequence[str]) -> dict[str, list[int] | None]:
        rows = zip(texts, encode_reference(texts), encode_file(texts), strict=True)
        return {text: file_ids for text, reference_ids, file_ids in rows if reference_ids != file_ids}

    disputed = find_disputed([difference.input, *analyzer.short_texts])
    mismatches = analyzed.select_affected(analyzer.find_mismatches(list(disputed)))
    followed = [mismatch for mismatch in mismatches if mismatch.actual == disputed[mismatch.text]]
    if not followed:
        return None

    def has_undisputed(candidates: Sequence[Mismatch]) -> bool:
        texts = {mismatch.text for mismatch in candidates}
        return len(find_disputed(list(texts))) < len(texts)

    spec = reference.declared_spec
    token_texts = [token.content for token in difference.tokens if is_used_in_prompts(spec, token)]
    plain_texts = list(filter(is_plain_text, analyzer.short_texts))
    typical = [*analyzer.sample_mismatches, *analyzer.find_mismatches(token_texts + plain_texts)]
    if has_undisputed(analyzed.select_affected(typical)) or has_undisputed(
        plain_inputs.list_mismatches(analyzed)
    ):
        return None
    simplest = min(followed, key=lambda mismatch: get_input_complexity(mismatch.text))
    return replace(analyzer.replace_input(difference, simplest), followed_file=file.label)
