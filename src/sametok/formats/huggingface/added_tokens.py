"""Merging of the added and special tokens in the config files with those of the tokenizer file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from sametok.core.errors import TokenizerFileError
from sametok.core.spec import AddedToken, Component, DeclaredValue, FieldLocation, Spec
from sametok.formats.config_files import ConfigFiles, ConfigSection
from sametok.formats.huggingface.classes import TokenizerClass
from sametok.formats.protocol import Format
from sametok.formats.vocabulary import TokenId

# A token is created for each sentinel, so `extra_ids` must be bounded. T5 has 100.
MAX_EXTRA_ID_COUNT = 100_000
_SPECIAL_TOKEN_LIST_KEYS = ("additional_special_tokens", "extra_special_tokens")


class _TokenEntry(msgspec.Struct, gc=False):
    """An added token in a config file, without its id."""

    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool | None = None

    def __post_init__(self) -> None:
        self.content.encode()  # rejects a lone surrogate, which a JSON escape can produce

    def to_added_token(self, token_id: int, location: FieldLocation) -> AddedToken:
        normalized = not self.special if self.normalized is None else self.normalized
        flags = self.special, self.lstrip, self.rstrip, self.single_word, normalized
        return AddedToken(token_id, self.content, *flags, location)


@dataclass(frozen=True)
class _SpecialToken:
    """A token that a config file or the tokenizer class declares as special."""

    role: str | None  # None for an item of a list such as `additional_special_tokens`
    entry: _TokenEntry
    location: FieldLocation


def apply_declared_tokens(
    spec: Spec, file_format: Format, config_files: ConfigFiles, tokenizer_class: TokenizerClass
) -> Spec:
    """Return `spec` with the added tokens and the special token roles that `config_files` declare."""
    config = config_files.tokenizer_config
    special_tokens = list(_read_special_tokens(config_files))
    decoder_tokens = _read_added_tokens_decoder(config)
    special_contents = {special.entry.content for special in special_tokens}
    legacy_tokens = list(_read_added_tokens_json(config_files.added_tokens, special_contents))

    tokens = _merge_added_tokens(spec, file_format, decoder_tokens, legacy_tokens)
    if file_format.supports_extra_ids and tokenizer_class.extra_ids:
        for token in _generate_sentinels(spec, config, tokenizer_class.extra_ids):
            tokens.setdefault(token.content, token)
    effective_tokens = _apply_precedence(special_tokens, config)
    roles = {special.role: special for special in effective_tokens if special.role}
    roles |= _find_default_roles(spec, config, tokenizer_class, roles, tokens)
    _add_missing_special_tokens(tokens, [*roles.values(), *effective_tokens], spec)

    declared_values = [
        DeclaredValue(Component.ADDED_TOKENS, token, token.location)
        for token in (*decoder_tokens, *legacy_tokens)
        if token.location
    ]
    declared_values += [
        DeclaredValue(Component.SPECIAL_TOKENS, {special.role: special.entry.content}, special.location)
        for special in special_tokens
        if special.role
    ]
    locations = dict(spec.locations)
    if roles:
        locations[Component.SPECIAL_TOKENS] = roles.get("eos_token", next(iter(roles.values()))).location
    if decoder_tokens and not file_format.defines_added_tokens:
        locations[Component.ADDED_TOKENS] = config.get_location("added_tokens_decoder")
    role_contents = {role: special.entry.content for role, special in roles.items()}
    return replace(
        spec,
        added_tokens=tuple(tokens.values()),
        special_tokens={**spec.special_tokens, **role_contents},
        locations=locations,
        declared_values=(*spec.declared_values, *declared_values),
    )


def _read_added_tokens_decoder(config: ConfigSection) -> list[AddedToken]:
    location = config.get_location("added_tokens_decoder")
    entries: dict[int, _TokenEntry] = (
        config.get_value("added_tokens_decoder", dict[TokenId, _TokenEntry]) or {}
    )
    return [entry.to_added_token(token_id, location) for token_id, entry in entries.items() if entry.content]


def _read_added_tokens_json(section: ConfigSection, special_contents: set[str]) -> Iterator[AddedToken]:
    """Yield the tokens of the legacy added_tokens.json, which maps each token string to its id."""
    for content in filter(None, section.values):
        token_id: int = section.convert_value(section.values[content], TokenId, content)
        fields = {"content": content, "special": content in special_contents}
        entry: _TokenEntry = section.convert_value(fields, _TokenEntry, content)
        yield entry.to_added_token(token_id, section.get_location(content))


def _read_special_tokens(config_files: ConfigFiles) -> Iterator[_SpecialToken]:
    for file in (config_files.tokenizer_config, config_files.special_tokens_map):
        for section in (file, file.get_section("extra_special_tokens")):
            for key, value in section.values.items():
                if key.endswith("_token") and isinstance(value, str | dict):
                    yield from _parse_special_tokens(key, [value], section, key)
                elif key in _SPECIAL_TOKEN_LIST_KEYS and isinstance(value, list):
                    yield from _parse_special_tokens(None, value, section, key)


def _parse_special_tokens(
    role: str | None, values: Sequence[object], section: ConfigSection, key: str
) -> Iterator[_SpecialToken]:
    """Yield the non-empty tokens among `values`, each a token string or an object with `content`."""
    for value in values:
        fields = {"content": value} if isinstance(value, str) else value
        entry: _TokenEntry = section.convert_value(fields, _TokenEntry, key)
        entry.special = True
        if entry.content:
            yield _SpecialToken(role, entry, section.get_location(key))


def _merge_added_tokens(
    spec: Spec, file_format: Format, decoder_tokens: list[AddedToken], legacy_tokens: list[AddedToken]
) -> dict[str, AddedToken]:
    """Return the added tokens of `spec`, `added_tokens_decoder` and added_tokens.json, by content."""
    file_tokens = spec.added_tokens
    if file_format.has_default_added_tokens:  # models that share the file differ in these tokens
        declared_keys = {
            key for token in (*decoder_tokens, *legacy_tokens) for key in (token.id, token.content)
        }
        file_tokens = tuple(
            token for token in file_tokens if declared_keys.isdisjoint((token.id, token.content))
        )
    tokens = {token.content: token for token in file_tokens}
    # As in transformers, the id comes from the tokenizer file, and the flags from `added_tokens_decoder`.
    for token in decoder_tokens:
        existing = tokens.get(token.content, token)
        merged = token if token.id == existing.id else replace(token, id=existing.id)
        tokens[token.content] = existing if existing == merged else merged  # if equal, keep its location
    for token in legacy_tokens:
        tokens.setdefault(token.content, token)
    return tokens


def _generate_sentinels(spec: Spec, config: ConfigSection, default_count: int) -> Iterator[AddedToken]:
    """Yield the `<extra_id_N>` tokens that follow the vocabulary. `<extra_id_0>` has the highest id."""
    location = config.get_location("extra_ids")
    declared_count: int | None = config.get_value("extra_ids", TokenId)
    count = default_count if declared_count is None else declared_count
    if count > MAX_EXTRA_ID_COUNT:
        raise TokenizerFileError(
            location.file, f"extra_ids is {count:,}, above the limit of {MAX_EXTRA_ID_COUNT:,}"
        )
    last_id = len(spec.model.vocabulary.tokens) + count - 1
    for index in reversed(range(count)):
        yield AddedToken(last_id - index, f"<extra_id_{index}>", special=True, location=location)


def _apply_precedence(special_tokens: list[_SpecialToken], config: ConfigSection) -> list[_SpecialToken]:
    """Return `special_tokens` with one token for each role, followed by the tokens without a role.

    special_tokens_map.json overrides tokenizer_config.json, unless that has `added_tokens_decoder`. In that
    case the map only supplies missing roles.
    """
    if "added_tokens_decoder" in config.values:
        special_tokens = [
            special
            for special in special_tokens
            if special.location.file == config.file or special.role not in config.values
        ]
    roles = {special.role: special for special in special_tokens if special.role}
    return [*roles.values(), *(special for special in special_tokens if not special.role)]


def _find_default_roles(
    spec: Spec,
    config: ConfigSection,
    tokenizer_class: TokenizerClass,
    declared_roles: Mapping[str, _SpecialToken],
    added_tokens: Mapping[str, AddedToken],
) -> dict[str, _SpecialToken]:
    """Return the defaults of `tokenizer_class` for the roles that no file declares, if those tokens exist."""
    default_roles = {}
    for role, content in tokenizer_class.special_tokens.items():
        is_declared = role in declared_roles or role in config.values or role in spec.special_tokens
        if not is_declared and (content in added_tokens or content in spec.model.vocabulary.ids):
            note = "is missing, so the default of the tokenizer class applies"
            location = FieldLocation(config.file or spec.name, role, note, is_missing=True)
            default_roles[role] = _SpecialToken(role, _TokenEntry(content, special=True), location)
    return default_roles


def _add_missing_special_tokens(
    added_tokens: dict[str, AddedToken], special_tokens: list[_SpecialToken], spec: Spec
) -> None:
    """Add each of `special_tokens` to `added_tokens`. One with no id in any file takes the next free id."""
    next_id = None
    for special in special_tokens:
        content = special.entry.content
        if content in added_tokens:
            continue
        vocabulary = spec.model.vocabulary  # read only if needed, because the first access is slow
        token_id = vocabulary.ids.get(content)
        if token_id is None:
            token_id = next_id or max(
                [len(vocabulary.tokens), *(token.id + 1 for token in added_tokens.values())]
            )
            next_id = token_id + 1
        added_tokens[content] = special.entry.to_added_token(token_id, special.location)
