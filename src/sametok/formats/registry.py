"""The table of tokenizer formats. To add a format, write a `Format` subclass and add its row to `FORMATS`.

A row holds only what is needed before the format's module is imported, so that reading one format does not
pay for importing the others.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import PurePath

from sametok.formats.protocol import Format


@dataclass(frozen=True)
class FilePattern:
    """A conventional file name of a format. It selects candidate files; their contents decide the format."""

    glob: str  # relative to the model directory
    priority: int  # among the files of one directory, the lowest value is the reference
    required_sibling: str | None = None  # a match is ignored unless this file is in the same directory


@dataclass(frozen=True)
class FormatEntry:
    """A row of `FORMATS`.

    Attributes:
        class_path: The `Format` subclass, as "module:Class" relative to `sametok.formats`.
        file_patterns: Where a model directory keeps files of this format.
        magic: The bytes that every file starts with. Other files are rejected without importing the module.
        weights_suffix: The file suffix, if the format embeds the tokenizer in the header of a weights file.
            Such a file is a candidate only in a directory with no other tokenizer file, takes no config
            files, and only its header is downloaded.
    """

    class_path: str
    file_patterns: tuple[FilePattern, ...] = ()
    magic: bytes = b""
    weights_suffix: str | None = None

    @cached_property
    def format(self) -> Format:
        """The format. The first access imports its module."""
        module_name, _, class_name = self.class_path.partition(":")
        instance: Format = getattr(import_module(f"sametok.formats.{module_name}"), class_name)()
        return instance


# By `Spec.format`, in detection order.
FORMATS: Mapping[str, FormatEntry] = {
    "tokenizer.json": FormatEntry(
        "huggingface.tokenizer_json:TokenizerJsonFormat", (FilePattern("tokenizer.json", 10),)
    ),
    "gguf": FormatEntry("gguf:GgufFormat", magic=b"GGUF", weights_suffix=".gguf"),
    "tekken": FormatEntry("tiktoken.tekken:TekkenFormat", (FilePattern("tekken.json", 20),)),
    "ranks": FormatEntry(
        "tiktoken.ranks:RanksFormat",
        (
            FilePattern("tiktoken.model", 40),
            FilePattern("*.tiktoken", 60),
            FilePattern("original/tokenizer.model", 80),
        ),
    ),
    "sentencepiece": FormatEntry(
        "sentencepiece.reader:SentencePieceFormat",
        (
            FilePattern("tokenizer.model", 30),
            FilePattern("spiece.model", 31),
            FilePattern("sentencepiece*.model", 32),
            FilePattern("spm*.model", 33),
            FilePattern("tokenizer.model.v*", 50),
        ),
    ),
    "vocab": FormatEntry(
        "huggingface.vocab:VocabFormat",
        (FilePattern("vocab.json", 70, required_sibling="merges.txt"), FilePattern("vocab.txt", 71)),
    ),
    "bytes": FormatEntry("huggingface.vocab:BytesFormat"),
}

FILE_PATTERNS = sorted(
    (pattern for entry in FORMATS.values() for pattern in entry.file_patterns),
    key=lambda pattern: pattern.priority,
)
TOKENIZER_FILE_PATTERNS = tuple(pattern.glob for pattern in FILE_PATTERNS)
# The files that configure a tokenizer file in the same directory.
CONFIG_FILE_PATTERNS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "config.json",
    "generation_config.json",
    "processor_config.json",
    "preprocessor_config.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
)


def find_weights_format(path: PurePath) -> Format | None:
    """Return the format whose `weights_suffix` is the suffix of `path`, or None."""
    return next((entry.format for entry in FORMATS.values() if entry.weights_suffix == path.suffix), None)


def has_embedded_tokenizer(path: PurePath) -> bool:
    """Return whether, judging by its name, `path` is a weights file that embeds a tokenizer."""
    weights_format = find_weights_format(path)
    return weights_format is not None and weights_format.has_tokenizer(path)
