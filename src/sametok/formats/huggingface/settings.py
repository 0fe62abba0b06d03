"""Application of a model's config files to the Spec of one tokenizer file."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from sametok.core.spec import Component, DeclaredValue, Spec
from sametok.formats.config_files import ConfigFiles, ConfigSection
from sametok.formats.huggingface import post_processor
from sametok.formats.huggingface.added_tokens import apply_declared_tokens
from sametok.formats.huggingface.classes import TokenizerClass, get_tokenizer_class
from sametok.formats.protocol import Format

# The flag in tokenizer_config.json that controls each component, and the role of the token that it adds.
_BOS_EOS_FLAGS = {
    Component.PREFIX: ("add_bos_token", "bos_token"),
    Component.SUFFIX: ("add_eos_token", "eos_token"),
}
# By `TokenizerClass.pair`. The arguments are the ids of the class's prefix and suffix.
_PAIR_TEMPLATE_BUILDERS: dict[str, Callable[..., post_processor.Template]] = {
    "bert": post_processor.build_bert_pair_template,
    "roberta": post_processor.build_roberta_pair_template,
    "whisper": post_processor.build_whisper_pair_template,
    "t5": post_processor.build_t5_pair_template,
}


def apply_config_files(spec: Spec, file_format: Format, config_files: ConfigFiles) -> Spec:
    """Return `spec`, which was read from a `file_format` file, with `config_files` applied."""
    settings = {**spec.settings, **config_files.settings}
    class_settings = {**config_files.tokenizer_config.values, **settings}
    tokenizer_class = get_tokenizer_class(settings)
    if tokenizer_class.name == "PreTrained" and not file_format.supports_generic_class:
        tokenizer_class = get_tokenizer_class({**settings, "tokenizer_class": None})
    spec = file_format.apply_class_settings(spec, tokenizer_class.name, class_settings)
    spec = replace(spec, settings={**spec.settings, **settings})

    spec = apply_declared_tokens(spec, file_format, config_files, tokenizer_class)
    if file_format.uses_class_post_processing:
        spec = _apply_class_post_processing(spec, config_files, tokenizer_class)
    flags_take_effect = tokenizer_class.applies_bos_eos_flags or not file_format.defines_post_processing
    spec = _apply_bos_eos_flags(spec, config_files.tokenizer_config, flags_take_effect)
    spec = _apply_stop_ids(spec, config_files)
    chat_templates = [
        DeclaredValue(Component.CHAT_TEMPLATES, templates, location)
        for templates, location in config_files.chat_templates
    ]
    spec = _apply_declared_values(spec, chat_templates)
    return _apply_declared_values(spec, list(_read_vocab_sizes(config_files)))


def _find_token_ids(spec: Spec, *tokens: str) -> tuple[int, ...]:
    """Return the ids of those `tokens` that exist. Each is a role, such as "bos_token", or a token string."""
    added_ids = {token.content: token.id for token in spec.added_tokens}
    contents = (spec.special_tokens.get(token, "") if token.endswith("_token") else token for token in tokens)
    ids = (
        added_ids[content] if content in added_ids else spec.model.vocabulary.ids.get(content)
        for content in filter(None, contents)
    )
    return tuple(token_id for token_id in ids if token_id is not None)


def _apply_class_post_processing(
    spec: Spec, config_files: ConfigFiles, tokenizer_class: TokenizerClass
) -> Spec:
    if spec.pair or not (tokenizer_class.prefix or tokenizer_class.suffix):
        return spec
    prefix, suffix = (
        _find_token_ids(spec, *tokenizer_class.prefix),
        _find_token_ids(spec, *tokenizer_class.suffix),
    )
    has_all_tokens = len(prefix + suffix) == len(tokenizer_class.prefix + tokenizer_class.suffix)
    build_pair_template = _PAIR_TEMPLATE_BUILDERS.get(tokenizer_class.pair)
    pair = build_pair_template(*prefix, *suffix) if build_pair_template and has_all_tokens else ()
    location = config_files.tokenizer_config.get_location("tokenizer_class")
    if location.is_missing:
        location = config_files.config.get_location("model_type")
    locations = {**spec.locations, Component.PREFIX: location, Component.SUFFIX: location}
    return replace(spec, prefix=prefix, suffix=suffix, pair=pair, locations=locations)


def _apply_bos_eos_flags(spec: Spec, config: ConfigSection, flags_take_effect: bool) -> Spec:
    """Record `add_bos_token` and `add_eos_token` as declared values, and use them if `flags_take_effect`."""
    for component, (flag, role) in _BOS_EOS_FLAGS.items():
        is_enabled: bool | None = config.get_value(flag, bool)
        if is_enabled is None:
            continue
        ids = _find_token_ids(spec, role) if is_enabled else ()
        declared_value = DeclaredValue(component, ids, config.get_location(flag))
        if flags_take_effect and ids != getattr(spec, component):
            spec = _apply_declared_values(replace(spec, pair=()), [declared_value])
        else:
            spec = replace(spec, declared_values=(*spec.declared_values, declared_value))
    return spec


def _apply_stop_ids(spec: Spec, config_files: ConfigFiles) -> Spec:
    """Return `spec` with the union of the stop ids of all files. Those that `generate` reads come first."""
    declarations = [
        (ids, section.get_location("eos_token_id"))
        for section in (config_files.generation_config, *config_files.model_configs)
        if (ids := section.get_eos_token_ids()) is not None
    ]
    eos_location = spec.get_location(Component.SPECIAL_TOKENS)
    if eos_location.field == "eos_token" and (eos_ids := _find_token_ids(spec, "eos_token")):
        declarations.append((eos_ids, eos_location))
    stop_ids = [*(token_id for ids, _ in declarations for token_id in ids), *spec.stop_ids]
    declared_values = [DeclaredValue(Component.STOP_IDS, ids, location) for ids, location in declarations]
    return replace(_apply_declared_values(spec, declared_values), stop_ids=tuple(dict.fromkeys(stop_ids)))


def _read_vocab_sizes(config_files: ConfigFiles) -> Iterator[DeclaredValue]:
    for section in config_files.model_configs:
        for key in ("vocab_size", "padded_vocab_size"):
            size = section.values.get(key)
            if isinstance(size, int) and size > 0:
                yield DeclaredValue(Component.MODEL_VOCAB_SIZE, size, section.get_location(key))


def _apply_declared_values(spec: Spec, declared_values: list[DeclaredValue]) -> Spec:
    """Record `declared_values`, which are all for one component, and set that component to the first."""
    if not declared_values:
        return spec
    first = declared_values[0]
    return replace(
        spec,
        **{first.component: first.value},  # type: ignore[arg-type]
        locations={**spec.locations, first.component: first.location},
        declared_values=(*spec.declared_values, *declared_values),
    )
