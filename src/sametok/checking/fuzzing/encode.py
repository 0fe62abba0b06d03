"""Search for texts that the reference and the subject encode differently."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from sametok.checking.fuzzing.difference import Difference, FuzzResult
from sametok.checking.fuzzing.equivalence import has_same_engine, is_encoding_equivalent
from sametok.checking.fuzzing.followed_files import attribute_to_file, list_followable_files
from sametok.checking.fuzzing.plain_inputs import PlainInputFinder
from sametok.checking.fuzzing.probes.generators import (
    ProbeBatch,
    ProbeFamily,
    generate_batches,
    generate_remote_batches,
)
from sametok.checking.fuzzing.root_cause.analyzer import AnalyzedDifference, RootCauseAnalyzer
from sametok.checking.fuzzing.root_cause.patched_reference import Mismatch
from sametok.checking.subject import Subject
from sametok.core.errors import RequestLimitError
from sametok.formats.convert import convert_to_tokenizers

type ProgressCallback = Callable[[str], None]  # receives a description of the current step

# Each dropped batch costs a restart or a timeout, and yields no results.
_MAX_DROPPED_BATCH_COUNT = 4


def compare_encoding(reference: Subject, subject: Subject, progress: ProgressCallback) -> FuzzResult:
    """Fuzz the encoding of `subject` against `reference`, and return one difference for each cause."""
    executor = ThreadPoolExecutor(1)
    fuzzer = _EncodeFuzzer(reference, subject, executor)
    try:
        note = fuzzer.run_probes(progress)
    except RequestLimitError as error:
        note = str(error)
    finally:
        executor.shutdown(wait=False)  # after Ctrl-C, closing the session ends the pending call
    analyzer = fuzzer.analyzer
    differences = _complete_differences(reference, subject, analyzer)
    notes = [note] if note else []
    followed_files = dict.fromkeys(filter(None, (difference.followed_file for difference in differences)))
    notes += (
        f"it follows {file}, so unusual text that the same cause changes is not reported"
        for file in followed_files
    )
    encoders = ((reference, analyzer.reference.original_encoder), (subject, analyzer.subject_encoder))
    failures = tuple((side, encoder.failure) for side, encoder in encoders if encoder.failure)
    return FuzzResult(differences, fuzzer.probe_count, failures, tuple(notes))


def explain_text(reference: Subject, subject: Subject, text: str) -> Difference | None:
    """Return the shortest difference within `text`, with its cause. None if there is none or a call fails."""
    analyzer = RootCauseAnalyzer(reference, subject)
    if (actual := analyzer.subject_encoder.run_one(text)) is not None:
        analyzer.analyze_mismatches([Mismatch(text, actual)])
    return next((analyzed.difference for analyzed in analyzer.list_differences()), None)


def _complete_differences(
    reference: Subject, subject: Subject, analyzer: RootCauseAnalyzer
) -> tuple[Difference, ...]:
    """Return the differences of `analyzer`, each with the file that it follows or with a plain input."""
    plain_inputs = PlainInputFinder(reference, subject, analyzer)

    def complete_difference(analyzed: AnalyzedDifference) -> Difference:
        try:
            for file in list_followable_files(reference, subject):
                if followed := attribute_to_file(analyzed, reference, file, analyzer, plain_inputs):
                    return followed
            return plain_inputs.prefer_plain_input(analyzed)
        except RequestLimitError:
            return analyzed.difference

    return tuple(map(complete_difference, analyzer.list_differences()))


class _EncodeFuzzer:
    """Sends probes to both sides, and passes the mismatches to a `RootCauseAnalyzer`."""

    def __init__(self, reference: Subject, subject: Subject, executor: ThreadPoolExecutor) -> None:
        self._reference = reference
        self._subject = subject
        self._executor = executor
        self._is_remote = subject.capabilities.is_remote or reference.capabilities.is_remote
        self.analyzer = RootCauseAnalyzer(reference, subject)
        self.probe_count = 0

    def run_probes(self, progress: ProgressCallback) -> str | None:
        """Run the samples and then each batch. Return a note if the search had to stop early."""
        analyzer = self.analyzer
        progress("sample texts")
        if self._is_remote:
            batches = generate_remote_batches(self._reference)
        else:
            batches = generate_batches(self._reference, self._subject)
        first_batch = next(batches)
        analyzer.short_texts = () if self._is_remote else first_batch.probes
        sample_texts = list(analyzer.sample_names)
        analyzer.sample_mismatches = self._find_mismatches(sample_texts, [1] * len(sample_texts))
        analyzer.analyze_mismatches(analyzer.sample_mismatches)
        previous_cause_count = None
        for batch in chain([first_batch], batches):
            if stop_reason := self._get_stop_reason():
                return f"the search stopped before probing {batch.family}: {stop_reason}"
            if analyzer.cause_count != previous_cause_count and self._is_fully_explained():
                break
            if batch.family is ProbeFamily.LONG_RUNS and analyzer.subject_encoder.failure:
                # Only one failure is reported, and each further one would cost a restart.
                return f"the search stopped before probing {batch.family}: an input has already failed"
            previous_cause_count = analyzer.cause_count
            progress(f"{batch.family} ({self.probe_count:,} probes)")
            self._run_batch(batch)
        return None

    def _get_stop_reason(self) -> str | None:
        encoders = (self.analyzer.subject_encoder, self.analyzer.reference.original_encoder)
        if any(encoder.dropped_batch_count > _MAX_DROPPED_BATCH_COUNT for encoder in encoders):
            return "too many inputs failed"
        return self.analyzer.get_stop_reason()

    def _is_fully_explained(self) -> bool:
        """Return whether the patched reference provably encodes as the subject. Runtimes allow no proof."""
        reference_spec, subject_spec = self._reference.declared_spec, self._subject.declared_spec
        if self._reference.runtime or self._subject.runtime:
            return False
        if not has_same_engine(reference_spec, subject_spec):
            return False
        if patched_spec := self.analyzer.reference.patched_spec:
            return is_encoding_equivalent(patched_spec, convert_to_tokenizers(subject_spec))
        return is_encoding_equivalent(reference_spec, subject_spec)

    def _run_batch(self, batch: ProbeBatch) -> None:
        probes_by_text = batch.concatenate_probes()
        mismatches = self._find_mismatches(list(probes_by_text), list(map(len, probes_by_text.values())))
        separator = batch.separator
        if separator is None or self._is_remote:
            self.analyzer.analyze_mismatches(mismatches)
            return
        # One cause often explains every concatenated text, so only a few are split into probes at first.
        split_count = 2
        while mismatches := self.analyzer.filter_new_mismatches(mismatches):
            selected, mismatches = mismatches[:split_count], mismatches[split_count:]
            split_count *= 4
            parts = {
                mismatch.text: [separator + probe + separator for probe in probes_by_text[mismatch.text]]
                for mismatch in selected
            }
            part_mismatches = self._find_mismatches(list(chain(*parts.values())))
            differing_parts = {mismatch.text for mismatch in part_mismatches}
            # A text that differs although none of its probes does is analyzed whole.
            indivisible = [
                mismatch for mismatch in selected if differing_parts.isdisjoint(parts[mismatch.text])
            ]
            self.analyzer.analyze_mismatches(part_mismatches + indivisible)

    def _find_mismatches(self, texts: Sequence[str], probe_counts: Sequence[int] = ()) -> list[Mismatch]:
        """Encode `texts` on both sides concurrently. `probe_counts` is the number of new probes in each."""
        subject_future = self._executor.submit(self.analyzer.subject_encoder, texts)
        rows = list(zip(texts, self.analyzer.reference.encoder(texts), subject_future.result(), strict=True))
        self.probe_count += sum(
            count for count, row in zip(probe_counts, rows, strict=False) if None not in row
        )
        return [
            Mismatch(text, actual)
            for text, predicted, actual in rows
            if predicted is not None and actual is not None and predicted != actual
        ]
