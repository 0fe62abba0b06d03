"""The `sametok show` command."""

from typing import Annotated

import typer

from sametok.cli.parameters import PatternOption, SourceArgument
from sametok.cli.streams import write_lines
from sametok.core.escape import escape_text


def run_show(
    source: SourceArgument,
    list_added_tokens: Annotated[
        bool, typer.Option("--added", help="List the added tokens with their ids and flags instead.")
    ] = False,
    pattern: PatternOption = None,
) -> None:
    """Show a tokenizer's components and the files that define them."""
    from sametok import formats
    from sametok.cli.output.spec import format_added_tokens, format_spec
    from sametok.formats.source import resolve_source

    spec = formats.read_spec(resolve_source(source), pattern=pattern)
    lines = format_added_tokens(spec) if list_added_tokens else format_spec(spec)
    write_lines(map(escape_text, lines))
