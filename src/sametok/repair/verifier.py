"""Check a source, and trial copies of it with edits applied."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path

from sametok import checking
from sametok.checking import AmbiguousText, CrashIsolator, Finding, Report, Subject
from sametok.core.atomic import translate_write_errors
from sametok.core.errors import CheckSkippedError, SametokError
from sametok.formats.files import mirror_directory
from sametok.formats.source import Source
from sametok.repair.padding import Padding, describe_padding_changes, get_expected_padding, measure_padding
from sametok.repair.plan import FileRewrite
from sametok.runtimes import Runtime, RuntimeCallError

_MAX_QUOTED_TEXT_LENGTH = 40


@dataclass(frozen=True)
class _Behaviour:
    """What a report does not compare, by the label of each runtime or file."""

    paddings: dict[str, Padding] = field(default_factory=dict)
    ambiguous_ids: dict[str, list[list[int] | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class FixVerifier:
    """A source, with the reference and the runtimes against which it and its copies are checked.

    Attributes:
        subjects: The tokenizer files of the source, its primary file first.
        pattern: The pre-tokenizer regex of the reference, if its file has none.
    """

    subjects: Sequence[Subject]
    reference: Subject
    runtime_arguments: Sequence[str] | None
    trained_with: str | None
    progress: Callable[[str], None]
    pattern: str | None = None

    @property
    def source(self) -> Source:
        return self.subjects[0].source

    @property
    def has_external_reference(self) -> bool:
        """Whether the reference was given with `--like`."""
        return self.reference.source is not self.source

    @cached_property
    def runtimes(self) -> list[Runtime]:
        return checking.list_runtimes(self.subjects[0], self.runtime_arguments)

    @cached_property
    def original_report(self) -> Report:
        return self._check_subjects(self.reference, self.subjects)

    @cached_property
    def ambiguous_texts(self) -> list[AmbiguousText]:
        """The texts on which the reference's own files disagree. No edit may select one of the files."""
        if not self.subjects[0].format.uses_config_files:
            return []
        inputs = [
            finding.input
            for finding in self.original_report.findings
            if finding.add_special_tokens is False and finding.input
        ]
        return checking.find_ambiguous_texts(self.reference, inputs)

    @cached_property
    def expected_padding(self) -> Padding:
        """The padding that a replacement of the tokenizer class must preserve."""
        if not self.has_external_reference and (trained_padding := measure_padding(self.reference)):
            return trained_padding
        return get_expected_padding(
            self.subjects[0].declared_spec, self._original_behaviour.paddings.values()
        )

    def check_copy(self, files: Sequence[FileRewrite]) -> tuple[Report | None, list[str]]:
        """Return the report on a copy with `files`, and the regressions that such a report cannot show.

        Each regression completes "the edit would ...". The report is None if the copy cannot be read.
        """
        self.progress("verifying the edits on a copy")
        with self.open_trial_copy(files) as copy:
            try:
                subjects = checking.read_subjects(copy, None if self.has_external_reference else self.pattern)
            except SametokError as error:
                return None, [f"make it unreadable: {error}"]
            regressions = self._describe_behaviour_changes(subjects[0])
            if self.has_external_reference:
                return self._check_subjects(self.reference, subjects), regressions
            with checking.open_reference(subjects[0], self.trained_with) as reference:
                report = self._check_subjects(reference, subjects)
            if subjects[0].format.uses_config_files:
                regressions += self._describe_reference_changes(subjects[0])
            return report, regressions

    def find_preexisting(
        self, findings: Sequence[Finding], compared_labels: Collection[str]
    ) -> list[Finding]:
        """Return those of a copy's `findings` on whose input the original already gave wrong ids.

        A finding on a subject that is not in `compared_labels` is tested on every subject of the original.
        """
        testable = [
            finding
            for finding in findings
            if None not in (finding.input, finding.add_special_tokens, finding.expected)
        ]
        if not testable:
            return []
        preexisting: list[Finding] = []
        for subject in chain(self.subjects, _open_in_each(self.subjects[0], self.runtimes)):
            for finding in testable:
                is_applicable = finding.subject == subject.label or finding.subject not in compared_labels
                if is_applicable and finding not in preexisting:
                    correct_results = (_encode_input(self.reference, finding), finding.expected)
                    if _encode_input(subject, finding) not in correct_results:
                        preexisting.append(finding)
        return preexisting

    @contextmanager
    def open_trial_copy(self, files: Sequence[FileRewrite]) -> Iterator[Source]:
        """Yield a temporary copy of the source with `files`, under the same label. The rest are links."""
        source = self.source
        with tempfile.TemporaryDirectory(prefix="sametok-", ignore_cleanup_errors=True) as scratch_directory:
            directory = Path(scratch_directory, "model")
            with translate_write_errors(Path(scratch_directory)):
                directory.mkdir()
                if source.directory:
                    _link_other_files(source.directory, directory, [file.name for file in files])
                for file in files:
                    (directory / file.name).write_bytes(file.new or b"")
            yield replace(
                source,
                directory=source.directory and directory,
                file=source.file and directory / source.file.name,
            )

    @cached_property
    def _original_behaviour(self) -> _Behaviour:
        return self._measure_behaviour(self.subjects[0])

    def _measure_behaviour(self, primary: Subject) -> _Behaviour:
        behaviour = _Behaviour()
        if primary.format.uses_config_files:
            for subject in chain([primary], _open_in_each(primary, self.runtimes)):
                label = subject.runtime.id.label if subject.runtime else "its files"
                behaviour.ambiguous_ids[label] = checking.encode_ambiguous_texts(
                    subject, self.ambiguous_texts
                )
                if subject.runtime and (padding := measure_padding(subject)):
                    behaviour.paddings[label] = padding
        return behaviour

    def _describe_behaviour_changes(self, copy: Subject) -> list[str]:
        before = self._original_behaviour
        if not (before.paddings or self.ambiguous_texts):
            return []
        after = self._measure_behaviour(copy)
        expected = [self.expected_padding]
        if self.has_external_reference:
            expected.append(get_expected_padding(self.reference.declared_spec))
        selections = (
            f"change the ids of {entry.text[:_MAX_QUOTED_TEXT_LENGTH]!r} in {label}, on which "
            f"{self.reference.label} and {entry.other_file} disagree: name the correct file with --like"
            for label, new_batch in after.ambiguous_ids.items()
            for entry, old_ids, new_ids in zip(
                self.ambiguous_texts, before.ambiguous_ids.get(label, ()), new_batch, strict=False
            )
            if old_ids != new_ids and old_ids in (entry.primary_ids, entry.other_ids)
        )
        return [*islice(selections, 1), *describe_padding_changes(before.paddings, after.paddings, expected)]

    def _check_subjects(self, reference: Subject, subjects: Sequence[Subject]) -> Report:
        return checking.check_source(
            reference, subjects, self.runtime_arguments, self.trained_with, self.progress
        )

    def _describe_reference_changes(self, copy: Subject) -> list[str]:
        """The copy is checked against itself, so it must still encode as the original does."""
        changes = [
            finding
            for finding in checking.compare_subjects(self.reference, copy)
            if finding.add_special_tokens is not None and finding.severity != "note"
        ]
        preexisting = self.find_preexisting(changes, ())
        return [f"change the ids of {finding.input!r}" for finding in changes if finding not in preexisting]


def _open_in_each(native: Subject, runtimes: Sequence[Runtime]) -> Iterator[Subject]:
    """Yield `native` in each of `runtimes` that loads it, one at a time."""
    for runtime in runtimes:
        with suppress(RuntimeCallError, CheckSkippedError), checking.open_subject(native, runtime) as subject:
            yield subject


def _encode_input(subject: Subject, finding: Finding) -> list[int] | None:
    encode = partial(subject.session.encode, add_special_tokens=bool(finding.add_special_tokens))
    return CrashIsolator(encode).run_one(finding.input or "")


def _link_other_files(directory: Path, copy: Path, excluded_names: Sequence[str]) -> None:
    """No excluded name is reached through a link, so that writing it cannot modify the original."""
    subdirectories = {name.partition("/")[0] for name in excluded_names if "/" in name}
    mirror_directory(directory, copy, [*excluded_names, *subdirectories])
    for name in subdirectories:
        mirror_directory(directory / name, copy / name, [path.partition("/")[2] for path in excluded_names])
