"""The `sametok convert` command."""

import typer

from sametok.cli.parameters import OutputDirectoryOption, PatternOption, SourceArgument, StrictOption
from sametok.core.escape import escape_text


def run_convert(
    source: SourceArgument,
    output_directory: OutputDirectoryOption,
    pattern: PatternOption = None,
    strict: StrictOption = False,
) -> None:
    """Convert a tokenizer to a Hugging Face directory.

    The output uses no model-specific tokenizer class, so transformers loads it unchanged. It is then
    checked against SOURCE.

    \b
    Exit codes:
      0  The directory was written, and the check found no errors.
      1  The directory was written, and the check found errors, or warnings with --strict.
      2  The conversion failed.
    """
    from sametok.cli.output.progress import open_progress_display
    from sametok.cli.output.terminal import print_report
    from sametok.repair.convert import convert

    with open_progress_display() as display:
        report = convert(source, output_directory, pattern=pattern, progress=display.show_step)
    typer.echo(f"Wrote {escape_text(str(output_directory))}.")
    print_report(report)
    raise typer.Exit(report.exit_status(strict))
