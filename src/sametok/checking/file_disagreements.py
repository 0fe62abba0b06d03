"""Report a disagreement between a model's own tokenizer files once, and leave the choice to the user.

Nothing in the files says which one the model was trained with. So no automatic fix is attached, and a
subject that follows either file gets no finding.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sametok import formats
from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.fixes import AutomaticFix, ManualFix
from sametok.checking.fuzzing.equivalence import find_identical_components, is_proved_equivalent
from sametok.checking.subject import Subject

_EDITABLE_FORMAT = "tokenizer.json"


@dataclass(frozen=True, kw_only=True)
class ChooseFile(ManualFix):
    """Advice for two files of one model that disagree. `fix` changes these ids only with `--like FILE`.

    Attributes:
        commands: Each file that the model can be made to follow, with the command that does so.
    """

    commands: tuple[tuple[str, str], ...] = ()

    @classmethod
    def from_commands(cls, commands: Iterable[tuple[str, str]]) -> "ChooseFile":
        """Return the advice that lists `commands`."""
        unique = tuple(dict(commands).items())
        choices = [f"if the model was trained with {file}: {command}" for file, command in unique]
        if not choices:
            choices = ["restore the wrong one of the two files from the model's original"]
        elif len(choices) == 1:
            choices.insert(0, f"if {unique[0][0]} is wrong, restore it from the model's original")
        return cls("; ".join(choices), commands=unique)


@dataclass(frozen=True, kw_only=True)
class _FollowsFile(ManualFix):
    """Marks the finding of a subject that follows the file labelled `file_label`."""

    file_label: str
    commands: tuple[tuple[str, str], ...]  # those that make the subject follow the reference file


def is_file_disagreement(context: RuleContext) -> bool:
    """Return whether both sides are files of one directory, and the user has chosen neither."""
    return context.compares_files and context.is_same_source and context.subject is not context.reference


def convert_to_disagreement(context: RuleContext, finding: Finding) -> Finding:
    """Return `finding`, which is on one of the reference's other files, as a disagreement of the two."""
    reference, subject = context.reference, context.subject
    first, second = (_get_file_name(side) for side in (reference, subject))
    message = f"{first} and {second} disagree: {finding.message.replace(subject.label, second, 1)}"
    commands = [
        _build_command(context, chosen)
        for chosen, edited in ((subject, reference), (reference, subject))
        if edited.declared_spec.format == _EDITABLE_FORMAT
        and _has_automatic_fix(finding)
        and _is_self_contained(chosen, edited)
    ]
    fixes = (ChooseFile.from_commands(commands),) if commands or finding.severity != "note" else ()
    return replace(finding, message=message, fixes=fixes)


def convert_to_follower(context: RuleContext, finding: Finding, file_label: str) -> Finding:
    """Return `finding` as a note that the subject follows the file labelled `file_label`."""
    is_fixable = context.is_same_source and finding.fix == finding.fix_command and _has_automatic_fix(finding)
    commands = (_build_command(context, context.reference),) if is_fixable else ()
    marker = _FollowsFile("choose a file with --like", file_label=file_label, commands=commands)
    message = f"{context.subject_name} follows {file_label}, which disagrees with {context.reference.label}"
    return replace(finding, severity="note", message=message, fixes=(marker,))


def merge_followers(findings: Iterable[Finding]) -> list[Finding]:
    """Return `findings` without the notes on followers of a file whose disagreement is reported.

    The disagreement gains the command that makes those followers follow the reference file instead.
    """
    merged: list[Finding] = []
    followers: list[tuple[Finding, _FollowsFile]] = []
    for finding in findings:
        if finding.fixes and isinstance(marker := finding.fixes[0], _FollowsFile):
            followers.append((finding, marker))
        else:
            merged.append(finding)
    for follower, marker in followers:
        indexes = [index for index, finding in enumerate(merged) if finding.subject == marker.file_label]
        if not indexes:
            merged.append(follower)
        for index in indexes:
            if merged[index].fixes and isinstance(choice := merged[index].fixes[0], ChooseFile):
                extended = ChooseFile.from_commands([*choice.commands, *marker.commands])
                merged[index] = replace(merged[index], fixes=(extended,))
    return merged


def _has_automatic_fix(finding: Finding) -> bool:
    return any(isinstance(fix, AutomaticFix) and not fix.is_speculative for fix in finding.fixes)


def _is_self_contained(file: Subject, other: Subject) -> bool:
    """Return whether `file` alone defines the tokenizer that was compared.

    A vocab.json was compared in the pipeline of `other`. With `--like`, it would replace that pipeline too.
    """
    spec, source = file.declared_spec, file.source
    if source.directory is None or file.format.complete_from_reference(spec, other.declared_spec) is spec:
        return True
    alone = formats.read_spec(replace(source, file=source.directory / _get_file_name(file)))
    return is_proved_equivalent(alone, spec, find_identical_components(alone, spec))


def _get_file_name(file: Subject) -> str:
    """Return the path of `file` within its directory."""
    return file.label.removeprefix(f"{file.source.label}/")


def _build_command(context: RuleContext, chosen: Subject) -> tuple[str, str]:
    """Return the name of the file `chosen`, and the command that makes it the reference of its directory."""
    source, file_name = chosen.source, _get_file_name(chosen)
    # A Hub id has its revision after the path.
    is_hub_id = source.repo is not None and source.name.startswith(source.repo)
    directory, separator, revision = source.name.partition("@") if is_hub_id else (source.name, "", "")
    name = f"{directory.rstrip('/')}/{file_name}{separator}{revision}"
    like = replace(chosen, source=replace(source, name=name))
    return file_name, str(replace(context, reference=like).create_finding("", "note", "").fix_command)
