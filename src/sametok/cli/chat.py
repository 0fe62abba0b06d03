"""The `sametok chat` command."""

import json
import os
import sys
import time
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sametok.cli.output.chat import DatasetSummary, format_dataset_summary, print_chat
from sametok.cli.parameters import (
    PatternOption,
    SourceArgument,
    TemplateOption,
    load_tokenizer,
    read_template,
)
from sametok.cli.streams import (
    STDOUT_DESCRIPTOR,
    decode_argument,
    get_input_name,
    read_input_lines,
    write_bytes,
)
from sametok.core.errors import SametokError
from sametok.core.escape import escape_text

if TYPE_CHECKING:
    from sametok.chat.encoder import Chat
    from sametok.tokenizer import Tokenizer

_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
# Keys of a conversation object that are passed on to `Tokenizer.encode_chat`.
_OPTION_KEYS = ("tools", "documents", "add_generation_prompt", "continue_final_message")
# Keys in which other data formats store a part of the prompt, and where that part belongs instead.
_DESTINATION_BY_UNSUPPORTED_KEY = {
    **dict.fromkeys(
        ("system", "system_prompt", "system_message", "instructions"),
        'a first message with the role "system"',
    ),
    "functions": '"tools"',
}
# Template variables with these names would collide with positional parameters of `encode_chat`.
_RESERVED_VARIABLES = frozenset({"self", "messages"})
# A dataset is untrusted, so it cannot disable a safeguard, or replace the template.
_COMMAND_ONLY_OPTIONS = ("allowed_tokens", "allow_dropped", "chat_template", "max_length", "truncation")
_PROGRESS_INTERVAL_SECONDS = 0.1
_JSON_BY_PYTHON_LITERAL = {"True": "true", "False": "false", "None": "null"}


def run_chat(
    source: SourceArgument,
    conversation: Annotated[
        Path,
        typer.Argument(
            help='A JSON file with a list of messages, or {"messages": [...], "tools": [...]}. '
            "Use - for standard input."
        ),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print text, ids, message_index and assistant_mask as JSON.")
    ] = False,
    by_line: Annotated[
        bool,
        typer.Option(
            "--lines",
            help="Read one conversation per line, and print input_ids and labels for each. "
            "This is the default for .jsonl and .ndjson files.",
        ),
    ] = False,
    add_generation_prompt: Annotated[
        bool, typer.Option("--add-generation-prompt", help="Append the header of an assistant turn.")
    ] = False,
    template: TemplateOption = None,
    variables: Annotated[
        list[str] | None,
        typer.Option(
            "--var",
            metavar="NAME=VALUE",
            help="Set a template variable. VALUE is JSON or a plain string. Repeatable.",
        ),
    ] = None,
    allowed_tokens: Annotated[
        list[str] | None,
        typer.Option(
            "--allow",
            metavar="TOKEN",
            help="Encode TOKEN as a control token when a message contains it. Repeatable.",
        ),
    ] = None,
    allow_dropped: Annotated[
        bool, typer.Option("--allow-dropped", help="Accept that the template omits a message or a tool call.")
    ] = False,
    max_length: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Truncate each result to N tokens.")
    ] = None,
    pattern: PatternOption = None,
) -> None:
    """Encode a conversation with the model's chat template.

    Prints the tokens grouped by message. For a JSON Lines dataset, prints input_ids and labels for
    training, and a summary on standard error.
    """
    command_options = dict(map(_parse_variable, variables or ()))
    if add_generation_prompt:
        command_options["add_generation_prompt"] = True
    command_options |= {
        "chat_template": read_template(template),
        "allowed_tokens": allowed_tokens or (),
        "allow_dropped": allow_dropped,
    }
    max_length = command_options.pop("max_length", max_length)
    tokenizer = load_tokenizer(source, pattern)
    if by_line or conversation.suffix.lower() in _JSON_LINES_SUFFIXES:
        summary = DatasetSummary()
        write_bytes(_generate_training_rows(tokenizer, conversation, command_options, max_length, summary))
        typer.echo(format_dataset_summary(summary), err=True)
        return
    from sametok.formats.files import parse_json

    input_name = get_input_name(conversation)
    document = parse_json(b"".join(read_input_lines(conversation)), input_name)
    messages, options = _parse_conversation(document, input_name)
    chat = tokenizer.encode_chat(messages, max_length=max_length, **options | command_options)
    _print_result(tokenizer, chat, as_json)


def _parse_variable(assignment: str) -> tuple[str, Any]:
    name, separator, value = decode_argument(assignment).partition("=")
    if not separator or not name.isidentifier() or name in _RESERVED_VARIABLES:
        raise SametokError(
            "--var must be NAME=VALUE, such as enable_thinking=false, where NAME is an identifier "
            f"other than self and messages; got {assignment!r}"
        )
    try:
        return name, json.loads(_JSON_BY_PYTHON_LITERAL.get(value, value))
    except ValueError:
        return name, value


def _parse_conversation(document: Any, input_name: str) -> tuple[list[Any], dict[str, Any]]:
    """Return the messages of the JSON `document`, and its keyword arguments for `encode_chat`."""
    if not isinstance(document, dict):
        document = {"messages": document}
    messages = document.get("messages")
    if not isinstance(messages, list):
        raise SametokError(f'{input_name}: must be a list of messages, or an object with a "messages" list')
    for index, message in enumerate(messages):
        # Templates silently skip a message without a role.
        if not isinstance(message, dict) or not message.get("role"):
            raise SametokError(
                f'{input_name}: message {index} has no "role"; write {{"role": "user", "content": "..."}}'
            )
    variables = document.get("chat_template_kwargs") or {}
    if not isinstance(variables, dict) or variables.keys() & _RESERVED_VARIABLES:
        raise SametokError(
            f'{input_name}: "chat_template_kwargs" must be an object of template variables, '
            'without "self" or "messages"'
        )
    for key, destination in _DESTINATION_BY_UNSUPPORTED_KEY.items():
        value = document.get(key)
        if value and all(value != message.get("content") for message in messages[:1]):
            raise SametokError(f'{input_name}: the top-level "{key}" would be lost; move it to {destination}')
    # By overriding a variable such as bos_token, a dataset could inject control tokens.
    options = {
        key: value
        for key, value in variables.items()
        if not key.endswith("_token") and key not in _COMMAND_ONLY_OPTIONS
    }
    options |= {key: document[key] for key in _OPTION_KEYS if key in document}
    if isinstance(tools := options.get("tools"), str):  # Arrow cannot store arbitrary schemas as objects
        from sametok.formats.files import parse_json

        options["tools"] = (
            parse_json(tools.encode(errors="surrogatepass"), f'{input_name}, "tools"') if tools else None
        )
    return messages, options


def _print_result(tokenizer: "Tokenizer", chat: "Chat", as_json: bool) -> None:
    message_index: list[int] | None = None
    assistant_mask: list[int] | None = None
    try:
        message_index, assistant_mask = chat.message_index, chat.assistant_mask
    except SametokError as error:  # the tokens cannot be attributed to messages, but the ids are exact
        typer.echo(f"note: {escape_text(str(error))}", err=True)
    if as_json:
        document = {
            "text": chat.text,
            "ids": chat.ids,
            "message_index": message_index,
            "assistant_mask": assistant_mask,
        }
        typer.echo(json.dumps(document))
    else:
        print_chat(tokenizer, chat, has_attribution=message_index is not None)


def _read_lines_with_progress(path: Path) -> Generator[bytes, None, None]:
    """Yield the lines of `path`, with a progress bar unless the output would overwrite it."""
    lines = read_input_lines(path)
    if os.isatty(STDOUT_DESCRIPTOR) or not (sys.stderr and sys.stderr.isatty()):
        yield from lines
        return
    from sametok.cli.output.progress import open_progress_display

    total_bytes, read_bytes, next_update_time = path.stat().st_size if path.is_file() else 0, 0, 0.0
    with open_progress_display() as display:
        for line_number, line in enumerate(lines, 1):
            read_bytes += len(line)
            if (now := time.monotonic()) >= next_update_time:
                next_update_time = now + _PROGRESS_INTERVAL_SECONDS
                if total_bytes:
                    display.show_byte_progress(f"line {line_number:,}", read_bytes, total_bytes)
                else:
                    display.show_step(f"line {line_number:,}")
            yield line


def _generate_training_rows(
    tokenizer: "Tokenizer",
    path: Path,
    command_options: dict[str, Any],
    max_length: int | None,
    summary: DatasetSummary,
) -> Iterator[bytes]:
    """Yield a JSON line for each training example of the conversations in `path`, and update `summary`."""
    import msgspec

    from sametok.chat.jinja.inputs import STANDARD_ROLES
    from sametok.chat.training import IGNORE_INDEX, truncate_example
    from sametok.formats.files import parse_json
    from sametok.tokenizer.batching import select_kept_tokens

    input_name, kept_tokens = get_input_name(path), select_kept_tokens(tokenizer.spec, False, max_length)
    with closing(_read_lines_with_progress(path)) as lines:  # removes the progress bar before an error
        for line_number, line in enumerate(lines, 1):
            if not line.removeprefix(BOM_UTF8).strip():
                continue
            line_name = f"{input_name}, line {line_number}"
            messages, options = _parse_conversation(parse_json(line, line_name), line_name)
            try:
                examples = tokenizer.encode_training_examples(messages, **options | command_options)
            except SametokError as error:
                raise SametokError(f"{line_name}: {error}") from None
            roles = {str(message["role"]) for message in messages} - STANDARD_ROLES
            if roles and not summary.first_unusual_role:
                summary.first_unusual_role = (line_number, min(roles))
            summary.row_count += 1
            summary.unlabeled_row_count += not examples
            for full_example in examples:
                example = truncate_example(full_example, kept_tokens)
                if example is None:
                    summary.removed_example_count += 1
                    continue
                labels = example["labels"]
                summary.add_example(len(labels), len(labels) - labels.count(IGNORE_INDEX))
                summary.truncated_example_count += len(labels) < len(full_example["labels"])
                yield msgspec.json.encode(example) + b"\n"
    if not summary.row_count:
        raise SametokError(f"{input_name}: is empty; write one conversation per line")
    if not summary.example_count:
        remedy = (
            "increase --max-length" if summary.removed_example_count else 'give replies the role "assistant"'
        )
        raise SametokError(f"{input_name}: has no token to train on; {remedy}")
