"""Select the runtimes that a check starts, and the sources that each one loads."""

from collections.abc import Sequence
from dataclasses import dataclass

from sametok.checking.findings import Comparison
from sametok.checking.subject import Subject
from sametok.core.errors import SametokError
from sametok.runtimes import Runtime, find_missing_requirement, is_remote_argument, parse_runtime


@dataclass(frozen=True)
class RuntimeTarget:
    """One source in one runtime, or in each release of a range."""

    subject: Subject
    argument: str  # as --runtime takes it
    releases: Sequence[Runtime]


def select_runtimes(
    subjects: Sequence[Subject],
    arguments: Sequence[str] | None,
    files_only: bool,
    nested_subjects: Sequence[Subject] = (),
) -> tuple[list[RuntimeTarget], list[str]]:
    """Return the targets to run, and a description of each runtime that will not run.

    Args:
        subjects: The primary file of each source.
        arguments: The `--runtime` values, or None for the default runtime of each format.
        files_only: Select no runtime.
        nested_subjects: Weights files found inside the sources. A remote server is not compared with them.

    Raises:
        SametokError: If one of `arguments` reads none of the sources.
    """
    if files_only and arguments:
        raise SametokError("--files-only starts no runtime, so it cannot be combined with --runtime")
    targets: list[RuntimeTarget] = []
    not_run: list[str] = []
    all_subjects = [*subjects, *nested_subjects]
    defaults = (subject.format.default_runtime for subject in all_subjects)
    for argument in dict.fromkeys(defaults if arguments is None else arguments):
        if files_only:
            not_run.append(f"{argument} (--files-only)")
            continue
        if arguments is None and (missing := find_missing_requirement(argument)):
            not_run.append(f"{argument} ({missing})")
            continue
        releases = parse_runtime(argument)
        candidates = subjects if is_remote_argument(argument) else all_subjects
        if arguments is None:
            candidates = [subject for subject in candidates if subject.format.default_runtime == argument]
        accepted = [subject for subject in candidates if releases[0].accepts_source(subject.source)]
        targets += (RuntimeTarget(subject, argument, releases) for subject in accepted)
        if arguments is None:
            label = releases[0].id.label
            unread = [subject.source.label for subject in candidates if subject not in accepted]
            if not accepted:
                not_run.append(f"{label} (it reads none of these sources)")
            elif unread:
                not_run.append(f"{label} (it does not read {', '.join(unread)})")
        elif not accepted:
            usual = ", ".join(
                f"{subject.source.label}: {subject.format.default_runtime}" for subject in subjects
            )
            raise SametokError(
                f"--runtime {releases[0].id.label} reads none of these sources; the usual one is {usual}"
            )
    return targets, not_run


def require_comparison(comparisons: Sequence[Comparison]) -> None:
    """Raise `SametokError` if all `comparisons`, which are those of one `--runtime` value, were skipped."""
    if all(comparison.verdict == "skipped" for comparison in comparisons):
        reasons = "; ".join(dict.fromkeys(note for comparison in comparisons for note in comparison.notes))
        raise SametokError(
            f"--runtime {comparisons[0].runtime} checked nothing: {reasons}; "
            "name another runtime, or use --files-only"
        )
