"""Arguments and options that several commands share, and the loading of what they name."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sametok.core.errors import SametokError

if TYPE_CHECKING:
    from sametok.grammar import Grammar
    from sametok.tokenizer import Tokenizer

# These are plain aliases, because typer does not resolve `type` statements.
SourceArgument = Annotated[
    str, typer.Argument(help="A model directory, a tokenizer file, a GGUF file or a Hugging Face Hub id.")
]
InputFileOption = Annotated[
    Path | None,
    typer.Option("--file", "-f", metavar="FILE", help="Read the input from FILE, or standard input if -."),
]
OutputDirectoryOption = Annotated[
    Path, typer.Option("-o", "--output", metavar="DIR", help="The output directory. It must be new or empty.")
]
PatternOption = Annotated[
    str | None,
    typer.Option(
        "--pattern", metavar="REGEX", help="The pre-tokenizer regex, for a tiktoken rank file without one."
    ),
]
StartRuleOption = Annotated[
    str, typer.Option("--start", metavar="RULE", help="The start rule of a GBNF grammar.")
]
StrictOption = Annotated[
    bool, typer.Option("--strict", help="Exit with code 1 on warnings as well as errors.")
]
TemplateOption = Annotated[
    str | None,
    typer.Option(
        "--template",
        metavar="FILE|NAME",
        help="The chat template: a Jinja file, or the name of one of the model's templates.",
    ),
]


def load_tokenizer(source: str, pattern: str | None) -> "Tokenizer":
    """Return the tokenizer for the SOURCE argument and the --pattern option."""
    from sametok.tokenizer import load

    return load(source, pattern=pattern)


def read_template(template: str | None) -> str | None:
    """Return the contents of the file `template`, or `template` itself if it is not a file."""
    from sametok.formats.files import read_text

    if template and os.path.isfile(template):  # noqa: PTH113 (Path.is_file raises on a very long string)
        return read_text(Path(template), template)
    return template


def read_grammar(path: Path, start_rule: str, *, is_schema: bool = False) -> "Grammar":
    """Compile the GBNF grammar or JSON Schema in `path`. Unless `is_schema`, the format is detected."""
    from sametok.formats import files
    from sametok.grammar import Grammar

    text = files.read_text(path, str(path))
    files.validate_file_header(text[: files.FILE_HEADER_BYTES].encode(), str(path))
    try:
        if is_schema or path.suffix == ".json" or text.lstrip().startswith("{"):  # "{" cannot start GBNF
            return Grammar.from_json_schema(text)
        return Grammar.from_gbnf(text, start_rule)
    except SametokError as error:
        raise SametokError(f"{path}: {error}") from None
