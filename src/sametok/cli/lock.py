"""The `sametok lock` command."""

from pathlib import Path
from typing import Annotated

import typer

from sametok.cli.parameters import SourceArgument
from sametok.core.escape import escape_text


def run_lock(
    source: SourceArgument,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The lock file to write.", show_default="sametok.lock"
        ),
    ] = None,
    trained_with: Annotated[
        str | None, typer.Option(metavar="RUNTIME", help="Record SOURCE as loaded by RUNTIME.")
    ] = None,
) -> None:
    """Record a tokenizer's behavior in a lock file.

    Pass the lock file to `check` as the reference to verify later copies and conversions.
    """
    import shlex

    from sametok.checking import lock

    lock_path = lock(source, output_path, trained_with=trained_with)
    check_command = shlex.join(["sametok", "check", str(lock_path)])
    print(escape_text(f"Wrote {lock_path}. To check a model against it: {check_command} MODEL"))
