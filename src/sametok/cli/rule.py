"""The `sametok rule` command."""

from typing import Annotated

import typer

from sametok.cli.streams import write_bytes


def run_rule(
    name: Annotated[
        str | None, typer.Argument(help="A rule code from a finding, such as prefix-space.")
    ] = None,
    as_markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the documentation of all rules as Markdown.")
    ] = False,
) -> None:
    """List the rules of `check`, or explain one.

    The documentation of a rule says what it detects, why that is a problem and how to fix it.
    """
    from sametok.checking import (
        get_rule_documentation,
        get_rule_summaries,
        render_rule_manual,
    )

    if name is not None:
        text = f"{name}\n\n{get_rule_documentation(name)}\n"
    elif as_markdown:
        text = render_rule_manual()
    else:
        summaries = get_rule_summaries()
        code_width = max(map(len, summaries))
        text = "".join(f"{code:<{code_width}}  {summary}\n" for code, summary in summaries.items())
    write_bytes([text.encode()])
