"""Convert any source to a tokenizer directory, and compare the result with the source."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sametok import engines, formats
from sametok.checking import Report, check
from sametok.formats.huggingface.writer import write_directory
from sametok.formats.source import resolve_source
from sametok.repair.writing.copying import validate_output_path


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    pattern: str | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> Report:
    """Write the tokenizer of `source` as a directory that transformers loads unchanged.

    Args:
        source: A directory, a tokenizer file or a Hub id.
        output: A new or empty directory.
        pattern: The pre-tokenizer regex, if `source` is a rank file of no known model.
        progress: Called with a description of each step.

    Returns:
        The report from comparing `output` with `source`. Different ids on typical text are an error.

    Raises:
        SametokError: If `source` cannot be read, or `output` is not empty or cannot be written.
    """
    directory = Path(output).expanduser()
    validate_output_path(directory)
    progress(f"converting {source}")
    spec = formats.read_spec(resolve_source(source), pattern=pattern)
    engines.build_engine(spec)  # fail before writing if the native engine rejects the file
    write_directory(spec, directory)
    report = check(source, directory, runtimes=[], pattern=pattern, progress=progress)
    # `check` tolerates some differences that a runtime cannot avoid, but a conversion must not hide them.
    findings = [
        replace(finding, severity="error")
        if finding.effects and isinstance(finding.actual, list)
        else finding
        for finding in report.findings
    ]
    return replace(report, findings=tuple(sorted(findings, key=lambda finding: finding.severity != "error")))
