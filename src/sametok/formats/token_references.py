"""The fields of a model's configuration that refer to a token of its tokenizer."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sametok.core.spec import FieldLocation, Spec
from sametok.formats import get_format
from sametok.formats.config_files import ConfigSection, read_config_files, read_processor_configs
from sametok.formats.source_files import Source

_ID_KEY = re.compile(r"(\w+?)_token_(id|index)s?")
# Sub-configs, and keys, of components that have their own vocabulary, such as an audio codec.
_OTHER_COMPONENT = re.compile(r"vision|visual|image|audio|speech|codec|talker|vq|encoder|depth|t2u|vocoder")
_OTHER_VOCABULARY_ROLE = re.compile(r"codec|codebook|t2u|blank")
_MAX_SECTION_DEPTH = 4
# GGUF's names for the roles that transformers names differently.
_GGUF_ROLES = {"unknown": "unk", "padding": "pad", "seperator": "sep"}


@dataclass(frozen=True)
class TokenIdReference:
    """A field such as `image_token_index`. Its `role` is the key without the suffix, such as "image"."""

    role: str
    token_id: int
    location: FieldLocation


def list_token_id_references(source: Source, spec: Spec) -> list[TokenIdReference]:
    """Return the fields that hold an id of `spec`, which was read from `source`.

    Null and negative values mean that a token is unused, so they are omitted.
    """
    if not get_format(spec).uses_config_files:
        return list(_read_file_references(spec))
    config_files = read_config_files(source)
    roots = (config_files.generation_config, config_files.config, *read_processor_configs(source))
    return [
        reference
        for root in roots
        for section in _list_text_sections(root, spec)
        for reference in _read_section_references(section)
    ]


def list_processor_tokens(source: Source) -> dict[str, tuple[str, FieldLocation]]:
    """Return the text and the location of each token that a processor config names, by role."""
    tokens = {}
    for section in reversed(read_processor_configs(source)):
        for key, value in section.values.items():
            text = value.get("content") if isinstance(value, dict) else value
            if key.endswith("_token") and isinstance(text, str) and text:
                tokens[key.removesuffix("_token")] = text, section.get_location(key)
    return tokens


def _list_text_sections(section: ConfigSection, spec: Spec, depth: int = 0) -> Iterator[ConfigSection]:
    """Yield `section`, and each nested section that uses the tokenizer's vocabulary."""
    yield section
    for key, value in section.values.items():
        if not isinstance(value, dict) or depth == _MAX_SECTION_DEPTH:
            continue
        size = value.get("vocab_size")
        if isinstance(size, int) and size != spec.model_vocab_size:
            # Padding and added tokens change the size slightly, and another vocabulary changes it greatly.
            is_text = 0.9 < size / (len(spec.model.vocabulary.tokens) or 1) < 1.1
        else:
            is_text = not _OTHER_COMPONENT.search(key)
        if is_text:
            yield from _list_text_sections(section.get_section(key), spec, depth + 1)


def _read_section_references(section: ConfigSection) -> Iterator[TokenIdReference]:
    for key, value in section.values.items():
        match = _ID_KEY.fullmatch(key)
        if match is None or _has_own_vocabulary(section, match[1]):
            continue
        for token_id in value if isinstance(value, list) else [value]:
            if type(token_id) is int and token_id >= 0:
                yield TokenIdReference(match[1], token_id, section.get_location(key))


def _has_own_vocabulary(section: ConfigSection, role: str) -> bool:
    """Return whether `role` indexes another vocabulary, as `audio_pad` does beside `audio_vocab_size`."""
    modality, _, rest = role.partition("_")
    has_size = f"{modality}_vocab_size" in section.values or (
        modality == "audio" and "codebook_vocab_size" in section.values
    )
    return bool(_OTHER_VOCABULARY_ROLE.search(role) or (rest and has_size))


def _read_file_references(spec: Spec) -> Iterator[TokenIdReference]:
    for key, token_id in spec.token_id_keys.items():
        match = _ID_KEY.fullmatch(key.rpartition(".")[2])
        # GGUF's keys are unsigned, so converters write an unused id as the 32-bit pattern of -1.
        if match and type(token_id) is int and 0 <= token_id < 0xFFFFFFFF:
            role = _GGUF_ROLES.get(match[1], match[1])
            yield TokenIdReference(role, token_id, FieldLocation(spec.name, key))
