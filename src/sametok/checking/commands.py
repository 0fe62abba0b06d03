"""The commands that findings suggest. Each runs as printed, in the current directory."""

import os
import shlex
from itertools import count
from pathlib import Path

from sametok.checking.subject import Subject
from sametok.core.spec import Component
from sametok.formats.source import Source


def format_path_argument(path: str) -> str:
    """Return `path` in a form that a command does not parse as an option."""
    return f"./{path}" if path.startswith("-") else path


def format_fix_command(
    subject: Subject, reference: Subject, runtime_argument: str | None, trained_with: str | None
) -> str:
    """Return the command that makes the source of `subject` match `reference`."""
    source, runtime, spec = subject.source, subject.runtime, reference.declared_spec
    arguments = ["sametok", "fix", format_path_argument(source.name)]
    if source != reference.source:
        arguments += ["--like", format_path_argument(reference.source.name)]
    if reference.format.accepts_pattern and spec.get_location(Component.PRE_TOKENIZER).field == "pattern":
        arguments += ["--pattern", spec.engine_options["pattern"]]
    is_remote = runtime is not None and runtime.id.url is not None
    if runtime_argument not in (None, subject.format.default_runtime) and not is_remote:
        arguments += ["--runtime", str(runtime_argument)]
    if trained_with:
        arguments += ["--trained-with", trained_with]
    if _is_writable(source):
        return shlex.join([*arguments, "--in-place"])
    label = source.label.rpartition("/")[0] if source.directory and source.file else source.label
    return shlex.join([*arguments, "-o", _find_unused_path(label.rpartition("/")[2] or "model", source)])


def format_convert_command(source: Source) -> str:
    """Return the command that writes the tokenizer of `source` to a directory without a config.json."""
    output = _find_unused_path("tokenizer", source)
    return shlex.join(["sametok", "convert", format_path_argument(source.name), "-o", output])


def is_in_hub_cache(directory: Path) -> bool:
    """Return whether `directory` is in the Hugging Face Hub cache, which is never written to."""
    resolved = directory.resolve()
    return any(
        ancestor.name in ("snapshots", "blobs") and ancestor.parent.name.startswith("models--")
        for ancestor in (resolved, *resolved.parents)
    )


def _is_writable(source: Source) -> bool:
    directory = source.directory or (source.file and source.file.parent)
    if source.repo or directory is None:
        return False
    return os.access(directory, os.W_OK) and not is_in_hub_cache(directory)


def _find_unused_path(name: str, source: Source) -> str:
    """Return `name`, or else the first of NAME-2, NAME-3, ... that does not exist."""
    stem, suffix = (name, "") if source.directory else os.path.splitext(name)  # noqa: PTH122
    # A directory with the name of the organization would make its Hub ids look like local paths.
    organization = (source.repo or "").partition("/")[0]
    candidates = (f"{stem}-{number}{suffix}" if number > 1 else name for number in count(1))
    return format_path_argument(
        next(path for path in candidates if path != organization and not os.path.lexists(path))
    )
