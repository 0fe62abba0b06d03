"""The `sametok check` command."""

from pathlib import Path
from typing import Annotated

import typer

from sametok.cli.parameters import PatternOption, StrictOption


def run_check(
    source: Annotated[
        str,
        typer.Argument(
            help="The reference tokenizer: a model directory, a tokenizer file, a GGUF file, "
            "a Hugging Face Hub id or a lock file."
        ),
    ],
    others: Annotated[
        list[str] | None, typer.Argument(help="Copies or conversions to compare with SOURCE.")
    ] = None,
    runtimes: Annotated[
        list[str] | None,
        typer.Option(
            "--runtime",
            metavar="RUNTIME",
            help="A runtime to test: transformers, transformers@latest, transformers==5.6.2, a range such "
            'as "transformers>=5.5,<5.10", tokenizers==1.0.1, python:PATH, llama.cpp, llama.cpp:PATH or '
            "the URL of a running server. Repeatable.",
        ),
    ] = None,
    files_only: Annotated[
        bool, typer.Option("--files-only", help="Check the files without starting a runtime.")
    ] = False,
    trained_with: Annotated[
        str | None,
        typer.Option(metavar="RUNTIME", help="Use SOURCE as loaded by RUNTIME as the reference."),
    ] = None,
    corpus_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--corpus",
            help="Also compare on your own text: a text, JSON, JSON Lines, CSV or Parquet file, "
            "optionally gzipped, or a directory of them. "
            "Repeatable.",
        ),
    ] = None,
    ignored_rules: Annotated[
        list[str] | None,
        typer.Option("--ignore", metavar="RULE", help="Ignore the findings of RULE. Repeatable."),
    ] = None,
    pattern: PatternOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    html_path: Annotated[
        Path | None,
        typer.Option("--html", metavar="FILE", help="Also write the report as a standalone HTML page."),
    ] = None,
    strict: StrictOption = False,
) -> None:
    """Find where tokenizer files and runtimes disagree.

    Each finding shows a minimal input, the expected and actual tokens, and the field that causes the
    difference.

    \b
    Exit codes:
      0  No errors were found.
      1  Errors were found, or warnings with --strict.
      2  The check could not run.
    """
    from sametok.checking import check, read_configured_ignores
    from sametok.cli.output.progress import open_progress_display
    from sametok.cli.output.report_file import validate_report_path, write_report
    from sametok.cli.output.terminal import print_report

    if html_path:
        validate_report_path(html_path)  # before a check that may take minutes
    with open_progress_display() as display:
        report = check(
            source,
            *others or (),
            runtimes=runtimes or None,
            files_only=files_only,
            trained_with=trained_with,
            corpus=corpus_paths or (),
            ignore=[*read_configured_ignores(Path.cwd()), *(ignored_rules or ())],
            pattern=pattern,
            progress=display.show_step,
        )
    if as_json:
        from sametok.cli.output.json import render_json

        print(render_json(report))
    else:
        print_report(report)
    if html_path:
        from sametok.cli.output.html import render_html

        write_report(html_path, render_html(report))
    raise typer.Exit(report.exit_status(strict))
