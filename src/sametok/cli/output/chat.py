"""Terminal output for an encoded conversation or dataset."""

import os
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

import typer

from sametok.core.escape import escape_text
from sametok.visible import token_text

if TYPE_CHECKING:
    from sametok.chat.encoder import Chat
    from sametok.tokenizer import Tokenizer

_MESSAGE_COLORS = ("cyan", "green", "yellow", "magenta", "blue")
_NO_MESSAGE_INDEX = -1  # the `message_index` of a token that belongs to no message


@dataclass
class DatasetSummary:
    """The counts of a dataset conversion. Truncation removes an example that it leaves without labels."""

    row_count: int = 0
    unlabeled_row_count: int = 0
    example_count: int = 0
    truncated_example_count: int = 0
    removed_example_count: int = 0
    token_count: int = 0
    label_count: int = 0
    max_token_count: int = 0
    first_unusual_role: tuple[int, str] | None = None  # with its line number

    def add_example(self, token_count: int, label_count: int) -> None:
        """Count an example that was written."""
        self.example_count += 1
        self.token_count += token_count
        self.label_count += label_count
        self.max_token_count = max(self.max_token_count, token_count)


def format_dataset_summary(summary: DatasetSummary) -> str:
    """Return a line of totals, and a note for each reason why examples and rows do not correspond."""
    lines = [
        f"rows: {summary.row_count:,}, examples: {summary.example_count:,}, tokens: {summary.token_count:,}, "
        f"labels: {summary.label_count:,} ({summary.label_count / summary.token_count:.0%}), "
        f"longest example: {summary.max_token_count:,}"
    ]
    labeled_row_count = summary.row_count - summary.unlabeled_row_count
    if summary.example_count + summary.removed_example_count > labeled_row_count:
        lines.append("note: the template rewrites earlier turns, so some rows have an example for each turn")
    if summary.unlabeled_row_count:
        lines.append(
            f'note: no "assistant" message to train on in {summary.unlabeled_row_count:,} of '
            f"{summary.row_count:,} rows, which were skipped"
        )
    if summary.first_unusual_role:
        line_number, role = summary.first_unusual_role
        lines.append(
            f"note: line {line_number:,} is the first with a nonstandard role, {role!r}; the standard roles "
            "are system, user, assistant and tool"
        )
    if summary.truncated_example_count or summary.removed_example_count:
        lines.append(
            f"note: --max-length truncated {summary.truncated_example_count:,} of the examples, and removed "
            f"{summary.removed_example_count:,} that had no label left"
        )
    return "\n".join(lines)


def print_chat(tokenizer: "Tokenizer", chat: "Chat", *, has_attribution: bool) -> None:
    """Print one line for each run of tokens with the same message index and assistant mask.

    If `has_attribution` is false, those two are unavailable, and all tokens are printed on one line.
    """
    token_count, messages = len(chat.ids), chat.source.conversation.messages
    summary = f"{token_count:,} tokens"
    if has_attribution:
        attributions = list(zip(chat.message_index, chat.assistant_mask, strict=True))
        summary += f", {sum(chat.assistant_mask):,} in the assistant mask (*)"
    else:
        attributions = [(_NO_MESSAGE_INDEX, 0)] * token_count
    lines = []
    for (index, is_assistant), run in groupby(zip(attributions, chat.ids, strict=True), key=itemgetter(0)):
        heading, color = "-", None
        if index >= 0:
            heading = f"{index} {escape_text(str(messages[index].get('role')))}"
            color = _MESSAGE_COLORS[index % len(_MESSAGE_COLORS)]
        mask_marker = "*" if is_assistant else " "
        tokens = " ".join(token_text(tokenizer.token_bytes(token_id)) for _, token_id in run)
        lines.append(typer.style(f"{heading:<13}{mask_marker} {tokens}", fg=color, bold=bool(is_assistant)))
    typer.echo("\n".join([*lines, summary]), color=False if os.environ.get("NO_COLOR") else None)
