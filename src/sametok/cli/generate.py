"""The `sametok generate` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sametok.cli.exit_codes import ExitCode
from sametok.cli.parameters import StartRuleOption, read_grammar
from sametok.cli.streams import decode_argument, write_bytes, write_text
from sametok.core.errors import SametokError
from sametok.core.escape import escape_lines


def run_generate(
    model: Annotated[str, typer.Argument(help="A model directory or a Hugging Face Hub id.")],
    prompt: Annotated[str, typer.Argument(help="The user message.")],
    gbnf_path: Annotated[
        Path | None, typer.Option("--grammar", metavar="FILE", help="Constrain the output to a GBNF grammar.")
    ] = None,
    schema_path: Annotated[
        Path | None, typer.Option("--schema", metavar="FILE", help="Constrain the output to a JSON Schema.")
    ] = None,
    regex: Annotated[str | None, typer.Option(help="Constrain the whole output to a regex.")] = None,
    start_rule: StartRuleOption = "root",
    system_message: Annotated[str | None, typer.Option("--system", help="The system message.")] = None,
    use_chat_template: Annotated[
        bool, typer.Option("--chat/--no-chat", help="Apply the model's chat template, if it has one.")
    ] = True,
    max_new_tokens: Annotated[
        int, typer.Option(min=1, help="The maximum number of tokens to generate.")
    ] = 256,
    temperature: Annotated[float, typer.Option(min=0, help="The sampling temperature; 0 is greedy.")] = 0.0,
    top_p: Annotated[float, typer.Option(min=0, max=1, help="The nucleus sampling threshold.")] = 1.0,
    top_k: Annotated[int, typer.Option(min=0, help="Sample from the k most likely tokens; 0 is all.")] = 0,
    seed: Annotated[int | None, typer.Option(min=0, max=2**32 - 1, help="The random seed.")] = None,
    device: Annotated[
        str | None, typer.Option(help="A torch device, such as cpu, cuda:1 or mps. Default: a GPU, if any.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Also print the unconstrained output.")] = False,
) -> None:
    """Generate text that matches a grammar, JSON Schema or regex.

    Requires torch and transformers.

    \b
    Exit codes:
      0  The output is a complete match.
      1  The output was truncated at the token limit.
      2  Generation could not run.
    """
    from sametok.grammar import Grammar
    from sametok.grammar.generate import Generator, SamplingOptions

    if sum(constraint is not None for constraint in (gbnf_path, schema_path, regex)) != 1:
        raise SametokError("pass exactly one of --grammar, --schema and --regex")
    if path := gbnf_path or schema_path:
        grammar = read_grammar(path, start_rule, is_schema=schema_path is not None)
    else:
        grammar = Grammar.from_regex(decode_argument(regex or ""))
    generator = Generator(model, device)
    prompt_ids = generator.encode_prompt(
        decode_argument(prompt), system_message and decode_argument(system_message), use_chat_template
    )
    sampling = SamplingOptions(max_new_tokens, temperature, top_p, top_k, seed)
    if compare:
        write_text("unconstrained:\n")
        generator.stream_output(prompt_ids, None, sampling, _write_generated_text)
        write_text("\n\nconstrained:\n")
    is_complete = generator.stream_output(prompt_ids, grammar, sampling, _write_generated_text)
    write_text("\n")
    if not is_complete:
        message = f"the output was truncated at {max_new_tokens} tokens; increase --max-new-tokens"
        print(message, file=sys.stderr)
        raise typer.Exit(ExitCode.NEGATIVE_RESULT)


def _write_generated_text(text: str) -> None:
    """Write `text` unchanged to a pipe, or with control characters escaped to a terminal."""
    if sys.stdout.isatty():
        write_text(escape_lines(text))
    else:
        write_bytes([text.encode()])
