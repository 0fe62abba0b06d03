"""The rule `lfs-pointer`."""

from collections.abc import Iterator
from pathlib import Path

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding
from sametok.checking.rules.protocol import Rule
from sametok.checking.tokens import format_name_list
from sametok.core.cause import Cause
from sametok.formats import files

_DOCUMENTATION = """
A weight file is a Git LFS pointer, and not the file itself.

This is a warning, because a tokenizer check needs no weights. If the reference tokenizer is a pointer, the
check exits with status 2. Any other tokenizer file is reported as `unreadable-file`.

**Why is this bad?** The directory looks complete, but loading fails with a message about a corrupt header.
Without the weights' header, sametok must take the embedding size from `config.json`.

**Example.** `model.safetensors` has 134 bytes, and begins `version https://git-lfs.github.com/spec/v1`.

**Fix.** Run `git lfs pull` in the directory.
"""

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx", ".h5", ".msgpack")
_MAX_POINTER_BYTES = 1024  # by the Git LFS specification


def check_files(context: RuleContext) -> Iterator[Finding]:
    source = context.subject.source
    if source.directory is None or source.file is not None:
        return
    weight_paths = (path for path in sorted(source.directory.glob("*")) if path.suffix in _WEIGHT_SUFFIXES)
    if pointers := {path: line for path in weight_paths if (line := _read_pointer_line(path))}:
        path, line = next(iter(pointers.items()))
        yield context.create_finding(
            RULE.code,
            "warning",
            f"a Git LFS pointer is stored in place of {format_name_list([path.name for path in pointers])}",
            actual=line,
            cause=Cause(source.get_display_name(path), "contents", "are a pointer to the file"),
            affects="loading the model from this directory",
            advice="git lfs pull",
        )


def _read_pointer_line(path: Path) -> str | None:
    """Return the first line of `path` if it is a pointer."""
    if not path.is_file() or path.stat().st_size > _MAX_POINTER_BYTES:
        return None
    text = files.read_file_header(path, path.name).decode("utf-8-sig", errors="replace")
    line = text.partition("\n")[0].strip()
    return line if line.startswith(files.LFS_POINTER_PREFIX.decode()) else None


RULE = Rule(code="lfs-pointer", documentation=_DOCUMENTATION, check_files=check_files)
