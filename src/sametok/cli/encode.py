"""The `sametok encode` command."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from sametok.cli.parameters import InputFileOption, PatternOption, SourceArgument, load_tokenizer
from sametok.cli.streams import encode_output, read_input, split_lines, write_bytes
from sametok.core.errors import SametokError
from sametok.visible import token_text

if TYPE_CHECKING:
    from sametok.tokenizer import Tokenizer

_LINES_PER_CHUNK = 10_000  # bounds memory use without one write call for each token


def run_encode(
    source: SourceArgument,
    text: Annotated[
        str | None, typer.Argument(help="The text to encode. Default: --file, or standard input.")
    ] = None,
    file: InputFileOption = None,
    as_ids: Annotated[bool, typer.Option("--ids", help="Print a JSON list of token ids.")] = False,
    as_token_strings: Annotated[
        bool, typer.Option("--pieces", help="Print a JSON list of token strings, as in the vocabulary.")
    ] = False,
    as_count: Annotated[bool, typer.Option("--count", help="Print only the number of tokens.")] = False,
    by_line: Annotated[bool, typer.Option("--lines", help="Encode each line separately.")] = False,
    add_special_tokens: Annotated[
        bool, typer.Option(help="Add the model's BOS and EOS tokens, if it uses them.")
    ] = True,
    split_special_tokens: Annotated[
        bool | None,
        typer.Option(
            "--split-special-tokens/--no-split-special-tokens",
            help="Encode special tokens in TEXT as plain text. By default the model's config decides.",
        ),
    ] = None,
    pattern: PatternOption = None,
) -> None:
    """Encode text, and print each token with its id."""
    if [as_ids, as_token_strings, as_count].count(True) > 1:
        raise SametokError("pass at most one of --ids, --pieces and --count")
    tokenizer = load_tokenizer(source, pattern)
    input_text = read_input(text, file)
    texts = split_lines(input_text) if by_line else [input_text]
    batch = tokenizer.encode_batch(texts, add_special_tokens, split_special_tokens)
    if as_count:
        write_bytes(b"%d\n" % len(token_ids) for token_ids in batch)
    elif as_ids:
        write_bytes(_format_json_lines(batch))
    elif as_token_strings:
        token_by_id = {token_id: tokenizer.id_to_token(token_id) for token_id in set().union(*batch)}
        write_bytes(_format_json_lines([*map(token_by_id.__getitem__, token_ids)] for token_ids in batch))
    else:
        write_bytes(_format_token_tables(tokenizer, batch, terminator=b"\n" if by_line else b""))


def _format_json_lines(rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    import msgspec

    return (msgspec.json.format(msgspec.json.encode(row), indent=0) + b"\n" for row in rows)


def _format_token_tables(
    tokenizer: "Tokenizer", batch: list[list[int]], terminator: bytes
) -> Iterator[bytes]:
    """Yield chunks of output with one line for each token, and `terminator` after each row of `batch`."""
    line_by_id = {
        token_id: encode_output(f"{token_id:>7}  {token_text(tokenizer.token_bytes(token_id))}\n")
        for token_id in set().union(*batch)
    }
    for token_ids in batch:
        for start in range(0, len(token_ids), _LINES_PER_CHUNK):
            yield b"".join(map(line_by_id.__getitem__, token_ids[start : start + _LINES_PER_CHUNK]))
        yield terminator
