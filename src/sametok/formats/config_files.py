"""The config files in a model directory, read as plain data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from sametok.core.errors import TokenizerFileError
from sametok.core.spec import FieldLocation, Json
from sametok.formats import files
from sametok.formats.source_files import Source

# Keys of tokenizer_config.json that become components of the Spec, or are paths on the author's machine.
_NON_SETTING_KEYS = {"added_tokens_decoder", "chat_template", "tokenizer_file", "special_tokens_map_file"}
_JSON_FILE_STEMS = ("tokenizer_config", "special_tokens_map", "added_tokens", "config", "generation_config")
_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
# The names of transformers' model classes that have no `generate`.
_ENCODER_CLASS = re.compile(
    r"\w*((?<!Head)(?<!LM)Model(WithProjection)?|MaskedLM|Classification|CTC|PreTraining)"
)
_EMBEDDING_SIZE_KEY = re.compile(r"\w+_vocab_size|vocab_size_\w+|(num_)?embeddings?(_size)?")


@dataclass(frozen=True)
class ConfigSection:
    """A JSON object in a config file, with its location. A missing file is an empty section."""

    file: str = ""  # the display name
    values: Json = field(default_factory=dict)
    key_prefix: str = ""  # the path of a nested object, such as "text_config."

    def get_location(self, key: str, default_file: str = "") -> FieldLocation:
        """Return the location of `key`. It is in `default_file` if the source has no model directory."""
        return FieldLocation(
            self.file or default_file, self.key_prefix + key, is_missing=key not in self.values
        )

    def get_value[Value](self, key: str, value_type: type[Value] | Any) -> Value | None:
        """Return the value of `key` as a `value_type`, or None if it is missing or null."""
        value = self.values.get(key)
        return None if value is None else self.convert_value(value, value_type, key)

    def convert_value[Value](self, value: object, value_type: type[Value] | Any, key: str) -> Value:
        """Return `value` as a `value_type`, or raise a `TokenizerFileError` that names `key`."""
        try:
            converted: Value = msgspec.convert(value, value_type, str_keys=True)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise TokenizerFileError(self.file, f"{self.key_prefix}{key} is malformed: {error}") from None
        return converted

    def get_eos_token_ids(self) -> tuple[int, ...] | None:
        """Return `eos_token_id` as a tuple without negative ids, or None if it is missing."""
        value: int | list[int] | None = self.get_value("eos_token_id", int | list[int])
        if value is None:
            return None
        return tuple(token_id for token_id in ([value] if isinstance(value, int) else value) if token_id >= 0)

    def get_section(self, key: str) -> "ConfigSection":
        """Return the object at `key`, or an empty section if the value is not an object."""
        value = self.values.get(key)
        return ConfigSection(self.file, value if isinstance(value, dict) else {}, f"{self.key_prefix}{key}.")


@dataclass(frozen=True)
class ConfigFiles:
    """The config files of one model directory. Each section is named after its JSON file."""

    tokenizer_config: ConfigSection = ConfigSection()
    special_tokens_map: ConfigSection = ConfigSection()
    added_tokens: ConfigSection = ConfigSection()
    config: ConfigSection = ConfigSection()
    generation_config: ConfigSection = ConfigSection()
    # The templates that each file declares, by name, in transformers' order of precedence.
    chat_templates: tuple[tuple[Mapping[str, str], FieldLocation], ...] = ()

    @property
    def model_configs(self) -> tuple[ConfigSection, ...]:
        """The sections of config.json for the text model of a multimodal model, and then the top level."""
        return self.config.get_section("text_config"), self.config.get_section("llm_config"), self.config

    @property
    def settings(self) -> Json:
        """tokenizer_config.json, with `model_type` and `tokenizer_class` from config.json as defaults."""
        defaults = {key: self.config.get_value(key, str) for key in ("model_type", "tokenizer_class")}
        settings = {
            key: value for key, value in self.tokenizer_config.values.items() if key not in _NON_SETTING_KEYS
        }
        return settings | {key: value for key, value in defaults.items() if value and not settings.get(key)}

    @property
    def is_encoder_only(self) -> bool:
        """Whether config.json names only model classes that cannot generate, and nothing says otherwise."""
        classes = self.config.values.get("architectures")
        if self.generation_config.values or self.config.values.get("is_encoder_decoder"):
            return False
        is_declared = isinstance(classes, list) and len(classes) > 0
        return is_declared and all(_ENCODER_CLASS.fullmatch(str(name)) for name in classes or ())

    def list_embedding_sizes(self, vocab_size: int) -> set[int]:
        """Return the embedding sizes that keys other than `vocab_size` declare, such as a padded size."""
        sizes = set()
        for section in self.model_configs:
            for key, value in section.values.items():
                if type(value) is not int or value <= 0:
                    continue
                if _EMBEDDING_SIZE_KEY.fullmatch(key):
                    sizes |= {value, vocab_size + value}
                elif "vocab" in key and re.search("multiple|divisible", key):
                    sizes.add(-(-vocab_size // value) * value)
        return sizes

    def get_generation_stop_ids(self) -> tuple[int, ...] | None:
        """Return the ids at which transformers' `generate` stops, or None if the model class decides.

        If generation_config.json exists, `generate` reads no other file, even if it lacks `eos_token_id`.
        """
        if self.generation_config.values:
            return self.generation_config.get_eos_token_ids() or ()
        declared_ids = (section.get_eos_token_ids() for section in reversed(self.model_configs))
        return next((ids for ids in declared_ids if ids is not None), None)


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


def read_config_files(source: Source) -> ConfigFiles:
    """Return the config files of `source`. They are all empty if it has no model directory."""
    directory = source.directory
    if directory is None:
        return ConfigFiles()
    sections = {stem: _read_section(source, directory / f"{stem}.json") for stem in _JSON_FILE_STEMS}
    chat_templates = tuple(_read_chat_templates(source, directory, sections["tokenizer_config"]))
    return ConfigFiles(**sections, chat_templates=chat_templates)


def read_processor_configs(source: Source) -> list[ConfigSection]:
    """Return the configs of a multimodal processor, in order of precedence. They affect no token ids."""
    directory = source.directory
    return [_read_section(source, directory / name) for name in _PROCESSOR_FILES] if directory else []


def _read_section(source: Source, path: Path) -> ConfigSection:
    name = source.get_display_name(path)
    return ConfigSection(name, files.read_json_object(path, name) if path.is_file() else {})


def _read_chat_templates(
    source: Source, directory: Path, tokenizer_config: ConfigSection
) -> Iterator[tuple[Mapping[str, str], FieldLocation]]:
    paths = {"default": directory / "chat_template.jinja"}
    paths |= {path.stem: path for path in sorted(directory.glob("additional_chat_templates/*.jinja"))}
    paths = {name: path for name, path in paths.items() if path.is_file()}
    if paths:
        templates = {
            name: files.read_text(path, source.get_display_name(path)) for name, path in paths.items()
        }
        yield templates, FieldLocation(source.get_display_name(next(iter(paths.values()))), "chat_template")
    # Only a multimodal processor reads chat_template.json, so it has the lowest precedence.
    for section in (tokenizer_config, _read_section(source, directory / "chat_template.json")):
        if templates := _parse_chat_template_setting(section):
            yield templates, section.get_location("chat_template")


def _parse_chat_template_setting(section: ConfigSection) -> dict[str, str]:
    value: str | list[_NamedTemplate] | dict[str, str] | None
    value = section.get_value("chat_template", str | list[_NamedTemplate] | dict[str, str])
    if not value:
        return {}
    if isinstance(value, list):
        return {entry.name: entry.template for entry in value}
    return {"default": value} if isinstance(value, str) else value
