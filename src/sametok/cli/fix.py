"""The `sametok fix` command."""

from pathlib import Path
from typing import Annotated

import typer

from sametok.cli.parameters import PatternOption, SourceArgument, StrictOption
from sametok.core.errors import SametokError
from sametok.core.escape import escape_text


def run_fix(
    source: SourceArgument,
    reference: Annotated[
        str | None,
        typer.Option(
            "--like",
            metavar="REFERENCE",
            help="The tokenizer that SOURCE must match. Default: the tokenizer file of SOURCE itself.",
        ),
    ] = None,
    runtimes: Annotated[
        list[str] | None,
        typer.Option(
            "--runtime",
            metavar="RUNTIME",
            help="A runtime to verify the edits in. Takes the same values as in `check`, except a URL. "
            "Repeatable.",
        ),
    ] = None,
    trained_with: Annotated[
        str | None,
        typer.Option(metavar="RUNTIME", help="Make the files match the reference as loaded by RUNTIME."),
    ] = None,
    only_rules: Annotated[
        list[str] | None,
        typer.Option("--only", metavar="RULE", help="Fix only the findings of RULE. Repeatable."),
    ] = None,
    ignored_rules: Annotated[
        list[str] | None,
        typer.Option(
            "--ignore", metavar="RULE", help="Neither fix nor report the findings of RULE. Repeatable."
        ),
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite",
            help="Also replace the templates, stop ids and special tokens that a fine-tune may intend.",
        ),
    ] = False,
    pattern: PatternOption = None,
    output_path: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT", help="Write a fixed copy to OUT.")
    ] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Apply the edits to SOURCE itself.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Undo the most recent --in-place fix.")] = False,
    strict: StrictOption = False,
) -> None:
    """Fix tokenizer files, and verify the result in the runtimes.

    Without -o or --in-place, this is a dry run: it prints the edits and writes nothing. The exit code
    describes the fixed model if one was written, and SOURCE otherwise.

    \b
    Exit codes:
      0  The model has no errors.
      1  The model still has errors, or warnings with --strict, or a requested fix failed.
      2  The fix could not run.
    """
    from sametok.checking import read_configured_ignores
    from sametok.cli.output.progress import open_progress_display
    from sametok.cli.output.repair import print_repair
    from sametok.repair.fix import fix

    if undo:
        if reference or runtimes or trained_with or output_path or only_rules or ignored_rules or overwrite:
            raise SametokError(
                "--undo cannot be combined with --like, --runtime, --trained-with, --only, --ignore, "
                "--overwrite or --output"
            )
        _undo_last_fix(source)
        return
    with open_progress_display() as display:
        repair = fix(
            source,
            like=reference,
            runtimes=runtimes or None,
            trained_with=trained_with,
            only=only_rules or (),
            ignore=[*read_configured_ignores(Path.cwd()), *(ignored_rules or ())],
            overwrite=overwrite,
            pattern=pattern,
            output=output_path,
            in_place=in_place,
            progress=display.show_step,
            copied=display.show_copy_progress,
        )
    print_repair(repair, source, in_place=in_place)
    raise typer.Exit(repair.exit_status(strict))


def _undo_last_fix(source: str) -> None:
    from sametok.cli.output.progress import open_progress_display
    from sametok.repair.fix import undo

    with open_progress_display() as display:
        file_names = undo(source, copied=display.show_copy_progress)
    typer.echo(escape_text(f"Restored {', '.join(file_names)}."))
