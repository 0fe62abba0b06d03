"""Plan a repair, verify it on a copy in the real runtimes, and write it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sametok.checking import IgnoreEntry, describe_model_mismatch, is_lock, open_reference, read_subjects
from sametok.core.errors import SametokError
from sametok.core.spec import FormatName, Spec
from sametok.formats.source import Source, resolve_source
from sametok.repair.gguf.edits import GgufEdits, select_first_part
from sametok.repair.huggingface.edits import DirectoryEdits
from sametok.repair.plan import PendingEdits, Repair
from sametok.repair.planner import plan_repair
from sametok.repair.selection import FindingSelection
from sametok.repair.target import RepairTarget
from sametok.repair.verifier import FixVerifier
from sametok.repair.writing.copying import (
    CopyProgressCallback,
    require_outside_hub_cache,
    validate_output_path,
)
from sametok.repair.writing.in_place import recover_transaction, undo_in_place, write_in_place
from sametok.repair.writing.output import get_state_location, write_output
from sametok.runtimes import is_remote_argument

type PathOrName = str | os.PathLike[str]

# Formats that are not listed are edited through the files of a Hugging Face directory.
_EDITORS: Mapping[FormatName, Callable[[FixVerifier, RepairTarget], PendingEdits]] = {
    "gguf": GgufEdits.from_verifier
}


def fix(
    source: PathOrName,
    *,
    like: PathOrName | None = None,
    runtimes: Sequence[str] | None = None,
    trained_with: str | None = None,
    only: Iterable[IgnoreEntry] = (),
    ignore: Iterable[IgnoreEntry] = (),
    overwrite: bool = False,
    pattern: str | None = None,
    output: PathOrName | None = None,
    in_place: bool = False,
    progress: Callable[[str], None] = lambda step: None,
    copied: CopyProgressCallback = lambda done, total: None,
) -> Repair:
    """Edit `source` so that the runtimes tokenize as the reference does.

    Edits are written only if `output` or `in_place` is given, and only if they remove a finding and cause
    no regression.

    Args:
        source: A directory, a tokenizer file, a GGUF or a Hub id.
        like: The reference. By default it is the primary tokenizer file of `source`.
        runtimes: Values as `--runtime` takes them, except URLs.
        trained_with: A runtime whose reading of the reference is the target, in place of its files.
        only: Rule codes, or mappings as for `ignore`. If there are any, no other finding is fixed.
        ignore: Rule codes, or mappings of `rule`, `subject`, `field` and `input`, whose findings are neither
            fixed nor reported.
        overwrite: Also replace the templates, stop ids and special tokens that a fine-tune may intend.
        pattern: The pre-tokenizer regex, if the reference is a rank file of no known model.
        output: The path of a repaired copy. It must be new, or an empty directory.
        in_place: Repair `source` itself, and keep a record for `undo`.
        progress: Called with a description of each step.
        copied: Called with the number of bytes written so far, and the total.

    Returns:
        The edits, and the reports before and after them.

    Raises:
        SametokError: If a source cannot be read, `like` is a lock or another model's tokenizer, the arguments
            conflict, or the result cannot be written.
    """
    arguments = [runtimes] if isinstance(runtimes, str) else runtimes
    if any(map(is_remote_argument, [*(arguments or ()), trained_with or ""])):
        raise SametokError("a running server cannot load a trial copy; name the program, such as llama.cpp")
    if output is not None and in_place:
        raise SametokError("-o and --in-place cannot be combined; give one of them")
    selection = FindingSelection(only, ignore)
    output_path = None if output is None else Path(output).expanduser()
    if output_path:
        validate_output_path(output_path)
    progress(f"reading {source}")
    resolved = _resolve_tokenizer_source(source, "repaired")
    original = resolved if like is None else _resolve_tokenizer_source(like, "the reference of --like")
    if in_place:
        recover_transaction(_get_writable_location(resolved)[0])
    is_same_source = (original.directory, original.file) == (resolved.directory, resolved.file)
    subjects = read_subjects(resolved, pattern if is_same_source else None)
    with open_reference(
        subjects[0] if is_same_source else read_subjects(original, pattern)[0], trained_with
    ) as reference:
        spec = subjects[0].declared_spec
        if not is_same_source:
            _require_same_model(spec, reference.declared_spec)
        verifier = FixVerifier(subjects, reference, arguments, trained_with, progress, pattern)
        frozen_components = selection.find_frozen_components(verifier.original_report)
        target = RepairTarget(
            spec, reference.declared_spec, reference.effective_spec, frozen_components, overwrite
        )
        unedited = _EDITORS.get(spec.format, DirectoryEdits.from_verifier)(verifier, target)
        repair, rewrites = plan_repair(verifier, unedited, selection)
    if repair.edits and output_path:
        written, omitted = write_output(resolved, rewrites, output_path, copied)
        return replace(repair, written=written, omitted=omitted)
    if repair.edits and in_place:
        write_in_place(*_get_writable_location(resolved), rewrites, copied)
        return replace(repair, written=resolved.file or resolved.directory)
    return repair


def undo(source: PathOrName, *, copied: CopyProgressCallback = lambda done, total: None) -> list[str]:
    """Revert the latest in-place repair of `source`.

    Args:
        source: The directory or file that was repaired.
        copied: Called with the number of bytes written so far, and the total.

    Returns:
        The names of the restored files.

    Raises:
        SametokError: If there is no repair to revert, or a file has been edited since the repair.
    """
    return undo_in_place(*_get_writable_location(select_first_part(resolve_source(source))), copied)


def _get_writable_location(source: Source) -> tuple[Path, str]:
    if source.repo:
        raise SametokError(f"{source.name}: is in the Hub cache, which is never written to; use -o")
    directory, record_name = get_state_location(source)
    require_outside_hub_cache(directory)
    return directory, record_name


def _resolve_tokenizer_source(name: PathOrName, parameter: str) -> Source:
    source = select_first_part(resolve_source(name))
    if is_lock(source):
        raise SametokError(
            f"{source.name}: is a lock, which contains ids and no tokenizer, so it cannot be {parameter}; "
            "pass the model that it was recorded from"
        )
    return source


def _require_same_model(subject: Spec, reference: Spec) -> None:
    if mismatch := describe_model_mismatch(subject, reference):
        raise SametokError(f"{reference.name}: {mismatch}; pass this model's original with --like")
