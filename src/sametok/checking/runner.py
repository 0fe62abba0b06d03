"""Run a check: read the sources, run the rules and comparisons, and build the report."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from sametok import formats
from sametok.checking import rules
from sametok.checking.comparison import compare_with_reference, has_same_tokenizer
from sametok.checking.context import RuleContext
from sametok.checking.corpus.check import check_corpus
from sametok.checking.corpus.documents import list_corpus_files
from sametok.checking.deduplication import deduplicate_findings, group_version_ranges
from sametok.checking.file_disagreements import merge_followers
from sametok.checking.findings import Comparison, Finding, Report, VersionRange
from sametok.checking.ignore import IgnoreEntry, IgnoreFilter, parse_ignores
from sametok.checking.lock_comparison import compare_with_lock
from sametok.checking.locks.file import Lock, is_lock, read_lock
from sametok.checking.nested_files import NestedFile, create_nested_source, find_nested_files
from sametok.checking.rules import added_tokens, load_failure, unreadable_file
from sametok.checking.subject import Subject, open_reference, open_subject
from sametok.checking.targets import RuntimeTarget, require_comparison, select_runtimes
from sametok.core.errors import CheckSkippedError, SametokError
from sametok.core.spec import Spec
from sametok.engines.llama_cpp.pre_tokenizers import read_specs_inferring_pre
from sametok.formats.registry import find_weights_format
from sametok.formats.source import Source, resolve_source
from sametok.runtimes import Runtime, RuntimeCallError, is_remote_argument

type PathOrName = str | os.PathLike[str]


def check(
    source: PathOrName,
    *others: PathOrName,
    runtimes: Sequence[str] | None = None,
    files_only: bool = False,
    trained_with: str | None = None,
    corpus: PathOrName | Sequence[PathOrName] = (),
    executor: Executor | None = None,
    ignore: Iterable[IgnoreEntry] = (),
    pattern: str | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> Report:
    """Compare `others`, and every source in every runtime, with the tokenizer of `source`.

    Args:
        source: The reference: a directory, a tokenizer file, a Hub id or a lock.
        *others: Copies and conversions of `source`.
        runtimes: Values as `--runtime` takes them. By default, directories run in transformers, and
            GGUFs run in llama.cpp if it is installed.
        files_only: Start no runtime.
        trained_with: A runtime whose reading of `source` is the reference, in place of the files.
        corpus: Files or directories of your own text to compare.
        executor: Encodes `corpus`. By default it is encoded on all local cores.
        ignore: Rule codes, or mappings of `rule`, `subject`, `field` and `input`, to exclude.
        pattern: The pre-tokenizer regex, if `source` is a rank file of no known model.
        progress: Called with a description of each step.

    Returns:
        The comparisons and the findings.

    Raises:
        SametokError: If a source cannot be read, the arguments conflict, or one of `runtimes` cannot
            be started or checks nothing.
    """
    ignore_filters = parse_ignores([ignore] if isinstance(ignore, str) else ignore)
    corpus_paths = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
    runner = _CheckRunner(progress, list_corpus_files(list(map(Path, corpus_paths))), executor)
    progress(f"reading {source}")
    first, *rest = _disambiguate_labels([resolve_source(name) for name in (source, *others)])
    if first.file and is_lock(first):
        if not rest or trained_with or corpus:
            usage = f"sametok check {first.name} MODEL, without --trained-with or --corpus"
            raise SametokError(f"{first.name}: is a lock, which contains ids and no tokenizer; use {usage}")
        runner.lock = read_lock(first.file, first.label)
    subjects_by_source = [] if runner.lock else [runner.read_source(first, pattern)]
    subjects_by_source += map(runner.read_source, rest)
    arguments = [runtimes] if isinstance(runtimes, str) else runtimes
    primaries = [subjects[0] for subjects in subjects_by_source]
    nested_subjects = runner.read_nested_files(subjects_by_source)
    subjects_by_source += ([subject] for subject in nested_subjects)
    targets, not_run = select_runtimes(primaries, arguments, files_only, nested_subjects)
    runner.not_run += not_run
    with open_reference(subjects_by_source[0][0], trained_with) as reference:
        runner.run_check(RuleContext(reference, reference, None, trained_with), subjects_by_source, targets)
    runner.require_runtimes(arguments or ())
    if corpus and not any(
        comparison.corpus or comparison.verdict == "proved" for comparison in runner.comparisons
    ):
        runner.not_run.append("the corpus (no subject encoded it)")
    label = f"{first.label} (of {runner.lock.reference})" if runner.lock else reference.label
    return runner.build_report(label, ignore_filters)


def check_source(
    reference: Subject,
    subjects: Sequence[Subject],
    runtime_arguments: Sequence[str] | None,
    trained_with: str | None,
    progress: Callable[[str], None],
) -> Report:
    """Check the `subjects` of one source against an open `reference`, to plan or verify a fix.

    Unlike `check`, this reports each distinct defect of the added tokens, even if they share a field.
    Otherwise a fine-tune's tokens, which stay, would hide tokens that can be fixed.
    """
    targets, not_run = select_runtimes(subjects[:1], runtime_arguments, files_only=False)
    runner = _CheckRunner(progress, not_run=not_run)
    runner.run_check(RuleContext(reference, reference, None, trained_with), [subjects], targets)
    runner.require_runtimes(runtime_arguments or ())
    report = runner.build_report(reference.label)
    reported = {
        (label, finding.input)
        for finding in report.findings
        if finding.rule == added_tokens.RULE.code
        for label in finding.subjects
    }
    hidden = (
        finding
        for finding in runner.comparison_findings
        if finding.rule == added_tokens.RULE.code and (finding.subject, finding.input) not in reported
    )
    return replace(report, findings=(*report.findings, *deduplicate_findings(hidden, (), runner.subjects)))


def read_subjects(source: Source, pattern: str | None = None) -> list[Subject]:
    """Return a subject for each readable tokenizer file of `source`, its primary file first."""
    return _create_subjects(source, read_specs_inferring_pre(source, pattern))


def list_runtimes(subject: Subject, runtime_arguments: Sequence[str] | None) -> list[Runtime]:
    """Return each release that `check` runs on `subject` for these `--runtime` values."""
    targets, _ = select_runtimes([subject], runtime_arguments, files_only=False)
    return [runtime for target in targets for runtime in target.releases]


def _create_subjects(source: Source, results: Iterable[Spec | formats.UnreadableFile]) -> list[Subject]:
    primary, *others = (Subject.from_spec(source, spec) for spec in results if isinstance(spec, Spec))
    siblings = tuple(replace(subject, is_primary=False) for subject in others)
    return [replace(primary, siblings=siblings), *siblings]


def _disambiguate_labels(sources: Sequence[Source]) -> list[Source]:
    """Give the full name as a label to sources that share a short label."""
    label_counts = Counter(source.label for source in set(sources))
    return [
        replace(source, label=Path(source.name).as_posix()) if label_counts[source.label] > 1 else source
        for source in sources
    ]


@dataclass
class _CheckRunner:
    """Accumulates the results of one check."""

    progress: Callable[[str], None]
    corpus_files: Sequence[Path] = ()
    executor: Executor | None = None
    lock: Lock | None = None
    subjects: list[Subject] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    comparison_findings: list[Finding] = field(default_factory=list)
    file_findings: list[Finding] = field(default_factory=list)
    version_ranges: list[VersionRange] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    sources_by_subject: dict[str, str] = field(default_factory=dict)
    comparisons_by_argument: dict[str, list[Comparison]] = field(default_factory=dict)
    # Each weights file that is not run, with an earlier one that has the same tokenizer.
    duplicates: list[tuple[Source, Source]] = field(default_factory=list)

    def read_source(self, source: Source, pattern: str | None = None) -> list[Subject]:
        """Return the subjects of `source`, its primary file first, and record its unreadable files."""
        if is_lock(source):
            raise SametokError(f"{source.name}: is a lock, which can only be the reference; pass it first")
        results = read_specs_inferring_pre(source, pattern)
        for result in results:
            if isinstance(result, formats.UnreadableFile):
                skipped = Comparison(result.name, source.label, None, "skipped", notes=(result.reason,))
                self._record_results(skipped, [unreadable_file.create_finding(result)])
        primary = results[0]
        if (
            source.file is None
            and isinstance(primary, Spec)
            and find_weights_format(PurePosixPath(primary.name))
        ):
            # The directory has no other tokenizer, and a runtime loads a weights file by its own path.
            source = create_nested_source(source, PurePosixPath(primary.name).relative_to(source.label))
        return _create_subjects(source, results)

    def read_nested_files(self, subjects_by_source: Sequence[Sequence[Subject]]) -> list[Subject]:
        """Return a subject for each distinct tokenizer in the weights files inside the sources.

        Any other nested tokenizer is recorded as skipped, unless it is itself one of the sources.
        """
        sources = [subjects[0].source for subjects in subjects_by_source]
        known_labels = {subject.label for subjects in subjects_by_source for subject in subjects}
        known_labels |= self.sources_by_subject.keys()  # the unreadable files
        subjects: list[Subject] = []
        for nested_files in find_nested_files(sources, known_labels):
            distinct: list[Subject] = []
            for subject in filter(None, map(self._read_nested_file, nested_files)):
                original = next((other for other in distinct if has_same_tokenizer(other, subject)), None)
                if original:
                    self.duplicates.append((subject.source, original.source))
                else:
                    distinct.append(subject)
            subjects += distinct
        return subjects

    def run_check(
        self,
        context: RuleContext,
        subjects_by_source: Sequence[Sequence[Subject]],
        targets: Sequence[RuntimeTarget],
    ) -> None:
        """Check the files of each source, and then each of `targets`."""

        def create_context(primary: Subject) -> RuleContext:
            # A lock has no files for the rules to read, so each source is then its own reference.
            return replace(context, reference=primary if self.lock else context.reference, subject=primary)

        for subjects in subjects_by_source:
            runs_locally = any(
                target.subject is subjects[0] and not is_remote_argument(target.argument)
                for target in targets
            )
            self._check_files(create_context(subjects[0]), subjects, runs_locally)
        for target in targets:
            start = len(self.comparisons)
            self._compare_releases(
                replace(create_context(target.subject), runtime_argument=target.argument), target
            )
            self.comparisons_by_argument.setdefault(target.argument, []).extend(self.comparisons[start:])
        for duplicate, original in self.duplicates:
            self._copy_results(original, duplicate)

    def require_runtimes(self, arguments: Iterable[str]) -> None:
        """Raise `SametokError` if a `--runtime` value in `arguments` was skipped on every source."""
        for argument in arguments:
            require_comparison(self.comparisons_by_argument[argument])

    def build_report(self, reference_label: str, ignore_filters: Sequence[IgnoreFilter] = ()) -> Report:
        def is_included(finding: Finding) -> bool:
            return not any(ignore_filter.matches_finding(finding) for ignore_filter in ignore_filters)

        results = (merge_followers(self.comparison_findings), self.file_findings, self.subjects)
        findings = deduplicate_findings(*results, is_included, self.sources_by_subject)
        return Report(
            reference_label,
            tuple(self.comparisons),
            findings,
            tuple(self.not_run),
            tuple(self.version_ranges),
            ignored=len(deduplicate_findings(*results, sources_by_subject=self.sources_by_subject))
            - len(findings),
        )

    def _read_nested_file(self, nested: NestedFile) -> Subject | None:
        source = nested.source
        if nested.skip_reason:
            note = f"{nested.skip_reason}; to check it, pass {source.name} as a source"
        else:
            self.progress(f"reading {source.label}")
            try:
                return read_subjects(source)[0]
            except SametokError as error:  # for example, an adapter, which has no tokenizer
                note = str(error)
        self._record_results(Comparison(source.label, source.label, None, "skipped", notes=(note,)), [])
        return None

    def _check_files(self, context: RuleContext, subjects: Sequence[Subject], runs_locally: bool) -> None:
        """Run the file rules on the primary file, which is `context.subject`, and compare `subjects`."""
        primary, *others = subjects
        source_label = self.sources_by_subject[primary.label] = primary.source.label
        self.file_findings += rules.run_file_rules(context, self.not_run)
        if self.lock:
            self._compare_subject(context)
            notes = (f"a lock is compared only with the primary file, {primary.label}",)
            for subject in others:
                self._record_results(
                    Comparison(subject.label, source_label, None, "skipped", notes=notes), []
                )
        elif not (primary.format.is_defined_by_runtime and runs_locally):
            for subject in subjects:
                if subject is not context.reference:
                    self._compare_subject(replace(context, subject=subject))

    def _copy_results(self, original: Source, duplicate: Source) -> None:
        """Record the comparisons and findings of `original` for `duplicate` too."""
        labels = {
            label: duplicate.label + label.removeprefix(original.label)
            for label, source_label in self.sources_by_subject.items()
            if source_label == original.label
        }
        self.sources_by_subject |= dict.fromkeys(labels.values(), duplicate.label)
        notes = (f"has the same tokenizer as {original.label}",)
        self.comparisons += [
            replace(comparison, subject=labels[comparison.subject], source=duplicate.label, notes=notes)
            for comparison in self.comparisons
            if comparison.subject in labels
        ]
        for findings in (self.comparison_findings, self.file_findings):
            findings += [
                replace(finding, subject=labels[finding.subject])
                for finding in findings
                if finding.subject in labels
            ]

    def _compare_releases(self, context: RuleContext, target: RuntimeTarget) -> None:
        findings_by_release = []
        for runtime in target.releases:
            start = len(self.comparison_findings)
            self._compare_runtime(context, target.subject, runtime)
            findings_by_release.append((runtime.id, self.comparison_findings[start:]))
        if len(findings_by_release) > 1:
            self.version_ranges += group_version_ranges(target.subject.source.label, findings_by_release)

    def _compare_runtime(self, context: RuleContext, native: Subject, runtime: Runtime) -> None:
        self.progress(f"starting {runtime.id.label}")
        unopened = replace(context, subject=native.assign_runtime(runtime))
        self.subjects.append(unopened.subject)
        with ExitStack() as stack:
            try:
                subject = stack.enter_context(open_subject(native, runtime))
            except CheckSkippedError as error:
                self._record_results(unopened.create_comparison("skipped", notes=(str(error),)), [])
            except RuntimeCallError as error:
                finding = load_failure.create_finding(unopened, error)
                self._record_results(unopened.create_comparison("failed"), [finding])
            else:
                self._compare_subject(replace(context, subject=subject))

    def _compare_subject(self, context: RuleContext) -> None:
        def report_step(step: str) -> None:
            self.progress(f"{context.subject.label}: {step}")

        if self.lock:
            comparison, findings = compare_with_lock(context, self.lock)
        else:
            comparison, findings = compare_with_reference(context, report_step)
        if self.corpus_files and comparison.verdict != "proved":
            report_step("corpus")
            comparison, corpus_findings = check_corpus(context, comparison, self.corpus_files, self.executor)
            findings += corpus_findings
        self._record_results(comparison, findings)

    def _record_results(self, comparison: Comparison, findings: Iterable[Finding]) -> None:
        self.comparisons.append(comparison)
        self.sources_by_subject[comparison.subject] = comparison.source
        self.comparison_findings += findings
