"""The `sametok switch` command."""

import re
from typing import Annotated

import typer

from sametok.cli.parameters import (
    OutputDirectoryOption,
    PatternOption,
    SourceArgument,
    TemplateOption,
    load_tokenizer,
    read_template,
)
from sametok.cli.streams import decode_argument, write_lines
from sametok.core.errors import SametokError
from sametok.core.escape import escape_text
from sametok.visible import token_text

_ID_LIST_PATTERN = re.compile(r"\[\s*\d{1,10}(\s*,\s*\d{1,10})*\s*\]")


def run_switch(
    source: SourceArgument,
    adapters: Annotated[
        list[str],
        typer.Option(
            "--adapter",
            metavar="NAME[=INVOCATION]",
            help="An adapter. INVOCATION is the text that activates it, or the token ids it was trained on, "
            "such as [27,2196,29]. Omit INVOCATION for a LoRA adapter. Repeatable.",
        ),
    ],
    output_directory: OutputDirectoryOption,
    template: TemplateOption = None,
    pattern: PatternOption = None,
) -> None:
    """Add control tokens that select adapters.

    Writes a tokenizer directory with one control token for each adapter, and a chat template that
    inserts it.
    """
    from sametok.switch import Switch

    invocations: dict[str, str | list[int] | None] = {}
    for name, invocation in map(_parse_adapter, adapters):
        if name in invocations:
            raise SametokError(f"two --adapter options have the same name {name!r}; use unique names")
        invocations[name] = invocation
    switch = Switch(load_tokenizer(source, pattern), invocations)
    inexact_contexts = switch.save(output_directory, chat_template=read_template(template))
    lines = [f"Wrote {escape_text(str(output_directory))}."]
    for adapter in switch.adapters.values():
        replaced_id = switch.exchange_table[adapter.id]
        replaced_token = token_text(switch.tokenizer.token_bytes(replaced_id))
        lines.append(f"  {adapter.token} [{adapter.id}] replaces {replaced_token} [{replaced_id}]")
    if inexact_contexts:
        lines.append("The chat template is not exact in these contexts; use Switch.encode_chat for them:")
        lines += (f"  {escape_text(context)}" for context in inexact_contexts)
    write_lines(lines)


def _parse_adapter(argument: str) -> tuple[str, str | list[int] | None]:
    """Return the name and invocation in `NAME`, `NAME=TEXT` or `NAME=[ID,...]`."""
    name, separator, invocation = decode_argument(argument).partition("=")
    if not separator:
        return name, None
    if _ID_LIST_PATTERN.fullmatch(invocation):
        return name, [int(token_id) for token_id in invocation[1:-1].split(",")]
    return name, invocation
