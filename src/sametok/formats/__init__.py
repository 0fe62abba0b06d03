"""Reading a `Source` as a `Spec`. File names select the candidates, and file contents decide the format."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sametok.core.errors import SametokError, TokenizerFileError
from sametok.core.spec import Spec
from sametok.formats import files
from sametok.formats.config_files import ConfigFiles, read_config_files
from sametok.formats.huggingface.settings import apply_config_files
from sametok.formats.protocol import Format, ReadOptions, TokenizerFile
from sametok.formats.registry import FILE_PATTERNS, FORMATS, FilePattern, has_embedded_tokenizer
from sametok.formats.source_files import Source

__all__ = ["FORMATS", "Format", "UnreadableFile", "get_format", "read_all_specs", "read_spec"]

_MAX_LISTED_FILE_COUNT = 4  # keeps an error message on one line


@dataclass(frozen=True)
class UnreadableFile:
    """A tokenizer file, other than the reference, that could not be read."""

    name: str
    reason: str  # one line that starts with the name of the file that caused the error


def get_format(spec: Spec) -> Format:
    """Return the format of the file that `spec` was read from."""
    return FORMATS[spec.format].format


def read_spec(source: Source, *, pattern: str | None = None) -> Spec:
    """Return the Spec of the reference file of `source`, with the config files applied.

    Args:
        source: The files to read.
        pattern: The pre-tokenizer regex, for a format that does not store one.

    Raises:
        SametokError: If `source` has no tokenizer file, or the reference cannot be read.
    """
    return _SourceReader(source).read_reference(pattern)


def read_all_specs(source: Source, *, pattern: str | None = None) -> list[Spec | UnreadableFile]:
    """Return the result of reading each tokenizer file of `source`, the reference first.

    Args:
        source: The files to read.
        pattern: The pre-tokenizer regex of the reference, for a format that does not store one.

    Raises:
        SametokError: If `source` has no tokenizer file, or the reference cannot be read.
    """
    reader = _SourceReader(source)
    reference = reader.read_reference(pattern)
    results: list[Spec | UnreadableFile] = [reference]
    for path in reader.paths:
        if source.get_display_name(path) == reference.name:
            continue
        result = reader.try_read_file(path)
        if isinstance(result, Spec):
            result = get_format(result).complete_from_reference(result, reference)
        results.append(result)
    return results


class _SourceReader:
    """Reads the tokenizer files of one source. The config files are read once, and only if needed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.paths = _find_tokenizer_files(source)

    @cached_property
    def config_files(self) -> ConfigFiles:
        return read_config_files(self.source)

    def read_reference(self, pattern: str | None) -> Spec:
        if not self.paths:
            return self._read_without_file()
        first_path, *other_paths = self.paths
        spec = self._read_file(first_path, pattern)
        sibling_name = get_format(spec).preferred_sibling
        if sibling_name and first_path.with_name(sibling_name) in other_paths:
            sibling = self.try_read_file(first_path.with_name(sibling_name))
            if isinstance(sibling, Spec) and _has_same_vocabulary(sibling, spec):
                return sibling
        return spec

    def try_read_file(self, path: Path) -> Spec | UnreadableFile:
        try:
            return self._read_file(path)
        except SametokError as error:
            return UnreadableFile(self.source.get_display_name(path), str(error))

    def _read_file(self, path: Path, pattern: str | None = None) -> Spec:
        name = self.source.get_display_name(path)
        file = TokenizerFile(self.source, path, name, files.read_file_header(path, name))
        file_format = _detect_format(file)
        config_files = self.config_files if file_format.uses_config_files else ConfigFiles()
        spec = file_format.read_spec(file, ReadOptions(config_files, pattern))
        if pattern is not None and not file_format.accepts_pattern:
            raise SametokError(f"{name}: defines its own pre-tokenizer; pattern= is only for rank files")
        return apply_config_files(spec, file_format, config_files) if file_format.uses_config_files else spec

    def _read_without_file(self) -> Spec:
        # The formats that need no file are the last rows, so reverse order imports the fewest modules.
        for entry in reversed(list(FORMATS.values())):
            if spec := entry.format.read_spec_without_file(self.source, self.config_files):
                return apply_config_files(spec, entry.format, self.config_files)
        raise SametokError(
            f"{self.source.name}: contains no tokenizer file, such as tokenizer.json; specify the file itself"
        )


def _find_tokenizer_files(source: Source) -> list[Path]:
    """Return the candidate tokenizer files of `source`, in order of priority."""
    if source.file is not None:
        return [source.file]
    if source.directory is None:
        return []
    groups = [paths for pattern in FILE_PATTERNS if (paths := _match_pattern(source.directory, pattern))]
    if not groups:
        groups = [sorted(filter(has_embedded_tokenizer, source.directory.glob("*")))]
    if len(groups[0]) > 1:
        names = ", ".join(path.name for path in groups[0][:_MAX_LISTED_FILE_COUNT])
        raise SametokError(f"{source.name}: contains several tokenizers ({names}); specify one of the files")
    return list(dict.fromkeys(path for paths in groups for path in paths))


def _match_pattern(directory: Path, pattern: FilePattern) -> list[Path]:
    paths = sorted(filter(Path.is_file, directory.glob(pattern.glob)))
    sibling_name = pattern.required_sibling
    return [path for path in paths if sibling_name is None or path.with_name(sibling_name).is_file()]


def _detect_format(file: TokenizerFile) -> Format:
    files.validate_file_header(file.header, file.name)
    entries = [entry for entry in FORMATS.values() if file.header.startswith(entry.magic)]
    for entry in entries:
        if entry.format.matches_file(file):
            return entry.format
    for entry in entries:
        if entry.format.matches_as_fallback(file):
            return entry.format
    raise TokenizerFileError(
        file.name, "is not a tokenizer.json, SentencePiece model, rank file, tekken.json, vocabulary or GGUF"
    )


def _has_same_vocabulary(first: Spec, second: Spec) -> bool:
    """Return whether the non-added tokens are equal. Converters often rename the special tokens."""
    added_ids = {token.id for spec in (first, second) for token in spec.added_tokens}

    def get_non_added_tokens(spec: Spec) -> dict[int, str]:
        tokens = enumerate(spec.model.vocabulary.tokens)
        return {token_id: token for token_id, token in tokens if token and token_id not in added_ids}

    return get_non_added_tokens(first) == get_non_added_tokens(second)
