"""The interface of a tokenizer file format: how to detect it, how to read it, and how it behaves."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import BinaryIO

from sametok.core.spec import Component, FieldLocation, Json, Spec
from sametok.formats.config_files import ConfigFiles
from sametok.formats.source_files import Source


@dataclass(frozen=True)
class TokenizerFile:
    """A file to detect or to read."""

    source: Source
    path: Path
    name: str  # the display name
    header: bytes  # the first `files.FILE_HEADER_BYTES` bytes


@dataclass(frozen=True)
class ReadOptions:
    """What a reader may need besides the file."""

    config_files: ConfigFiles  # empty unless the format has `uses_config_files`
    pattern: str | None = None  # the user's pre-tokenizer regex


class Format(ABC):
    """A tokenizer file format. The defaults describe a file that transformers loads from a directory.

    A subclass is registered, with its file patterns, in `sametok.formats.registry.FORMATS`.
    """

    # Behavior that checks and repairs depend on.

    default_runtime = "transformers"
    # The format has no definition apart from what `default_runtime` computes.
    is_defined_by_runtime = False
    # Special tokens, stop ids, chat templates and the embedding size are in config files beside it.
    uses_config_files = True
    # The file lists its added tokens, and they are matched in the text before the model runs.
    matches_added_tokens = True
    # Text that equals a special token is encoded as that token.
    parses_special_tokens = True
    # The file stores `lstrip`, `rstrip`, `single_word` and `normalized`, or a config file does.
    stores_token_flags = True
    # A rendered chat gets the BOS and EOS tokens, unless the template has already written them.
    adds_bos_eos_to_chats = False
    # `default_runtime` does not load a vocabulary in which two ids have the same text.
    rejects_duplicate_tokens = False

    # Reading.

    # The file has no pre-tokenizer regex, so `ReadOptions.pattern` may supply one.
    accepts_pattern = False
    # A file with this name in the same directory is the reference instead, if its vocabulary is the same.
    preferred_sibling: str | None = None

    # How config files apply, if `uses_config_files` is set.

    # If False, the generic `tokenizer_class` cannot load the file, so the model type selects the class.
    supports_generic_class = True
    # The tokenizer class supplies the prefix, the suffix and the pair template.
    uses_class_post_processing = False
    # The file defines its prefix and suffix, so only some classes apply `add_bos_token` and `add_eos_token`.
    defines_post_processing = False
    # The added tokens are defaults from a table in sametok, so a config file may replace them.
    has_default_added_tokens = False
    # The file is the location of the added tokens, even if `added_tokens_decoder` lists them too.
    defines_added_tokens = False
    # The tokenizer class may append `<extra_id_N>` tokens to the vocabulary.
    supports_extra_ids = False

    def matches_header(self, header: bytes) -> bool:
        """Return whether a file that starts with `header` has this format."""
        return False

    def matches_file(self, file: TokenizerFile) -> bool:
        """Return whether `file` has this format. Override it if `matches_header` cannot decide alone."""
        return self.matches_header(file.header)

    def matches_as_fallback(self, file: TokenizerFile) -> bool:
        """Return whether to read `file`, which no `matches_file` accepted. The test may be slow or weak."""
        return False

    @abstractmethod
    def read_spec(self, file: TokenizerFile, options: ReadOptions) -> Spec:
        """Return the Spec of `file`. The caller then applies the config files.

        Raises:
            SametokError: If the file is unreadable, invalid or unsupported.
        """

    def read_spec_without_file(self, source: Source, config_files: ConfigFiles) -> Spec | None:
        """Return the Spec of a `source` that has no tokenizer file, or None if this format does not apply.

        Raises:
            SametokError: If `source` has an incomplete set of this format's files.
        """
        return None

    def apply_class_settings(self, spec: Spec, class_name: str, settings: Json) -> Spec:
        """Return `spec` with the format-specific effects of the tokenizer class and its `settings`.

        `class_name` lacks "Tokenizer" and "Fast", and is empty if the class is not known.
        """
        return spec

    def complete_from_reference(self, spec: Spec, reference: Spec) -> Spec:
        """Return `spec` with the components that its file lacks taken from the directory's `reference`."""
        return spec

    def get_effective_stop_ids(self, spec: Spec) -> tuple[int, ...]:
        """Return the ids that end generation. `spec.stop_ids` is the union over all files.

        `generate` reads the first config file that has `eos_token_id`, and no other.
        """
        for declared in spec.get_declared_values(Component.STOP_IDS):
            if declared.location.field.endswith("eos_token_id") and isinstance(declared.value, tuple):
                return declared.value
        return spec.stop_ids

    def locate_special_token(self, spec: Spec, role: str) -> FieldLocation:
        """Return the field that assigns a token to `role`, such as "bos_token"."""
        file = spec.get_location(Component.SPECIAL_TOKENS).file
        return FieldLocation(file, role, is_missing=role not in spec.special_tokens)

    def is_padding_token(self, token_id: int, text: str) -> bool:
        """Return whether a converter generated the token `text` to fill an unused embedding row."""
        return False

    def list_parts(self, path: Path) -> list[Path]:
        """Return the files of the model at `path`, whether or not they exist. The first has the tokenizer."""
        return [path]

    def has_tokenizer(self, path: PurePath) -> bool:
        """Return whether, judging by its name, the weights file at `path` embeds the tokenizer."""
        return True

    def measure_header_size(self, stream: BinaryIO, name: str) -> int:
        """Return how many leading bytes of `stream`, the weights file `name`, `read_spec` needs.

        Only a format with a `weights_suffix` implements this.
        """
        raise NotImplementedError
