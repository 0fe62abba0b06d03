"""Apply fixes to the tokenizer files of a directory. In config.json, only invalid stop ids are edited."""

from __future__ import annotations

import codecs
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from sametok import checking
from sametok.checking import Finding, Fix, Setting
from sametok.core.cause import Cause
from sametok.core.pipeline import normalize_decoder_steps, normalize_steps
from sametok.core.spec import Component, Json, Model
from sametok.formats.huggingface import post_processor, tokenizer_json
from sametok.formats.huggingface.classes import CLEAN_UP_KEY, get_tokenizer_class
from sametok.formats.huggingface.effective_settings import get_effective_settings
from sametok.formats.huggingface.writer import (
    GENERIC_CLASS,
    build_chat_template_setting,
    build_class_settings,
    prepare_for_export,
)
from sametok.repair.huggingface.declarations import sync_roles, sync_token_declarations
from sametok.repair.huggingface.json_text import REMOVED
from sametok.repair.huggingface.overlay import TOKENIZER_CONFIG, JsonFileOverlay
from sametok.repair.plan import FileRewrite
from sametok.repair.target import RepairTarget
from sametok.repair.verifier import FixVerifier
from sametok.repair.writing.output import get_state_location

type _Operation = Callable[[DirectoryEdits], DirectoryEdits]

_GENERATION_CONFIG = "generation_config.json"
_MODEL_CONFIG = "config.json"
_STOP_IDS_KEY = "eos_token_id"
_SPACING_KEYS = ("legacy", "add_prefix_space")
_EDITABLE_SUFFIXES = (".json", ".jinja")
# Each is stored in tokenizer.json under its own name.
_PIPELINE_COMPONENTS = (Component.NORMALIZER, Component.PRE_TOKENIZER, Component.DECODER)
_MODEL_COMPONENTS = (Component.VOCABULARY, Component.MERGES, Component.SCORES, Component.MODEL_OPTIONS)
# `generate` reads these from config.json only if there is no generation_config.json.
_GENERATION_KEYS = (
    "bos_token_id pad_token_id decoder_start_token_id forced_bos_token_id forced_eos_token_id do_sample "
    "temperature top_k top_p typical_p repetition_penalty length_penalty no_repeat_ngram_size num_beams "
    "early_stopping min_length max_length bad_words_ids suppress_tokens begin_suppress_tokens use_cache"
)


@dataclass(frozen=True, kw_only=True)
class DirectoryEdits(JsonFileOverlay):
    """The `PendingEdits` of a directory, or of a standalone tokenizer file."""

    verifier: FixVerifier
    target: RepairTarget

    @classmethod
    def from_verifier(cls, verifier: FixVerifier, target: RepairTarget) -> DirectoryEdits:
        return cls(verifier.source, get_state_location(verifier.source)[0], verifier=verifier, target=target)

    @property
    def irreplaceable_class_reason(self) -> str | None:
        return get_tokenizer_class(self.target.original.settings).irreplaceable_reason

    @property
    def tokenizer_file(self) -> str:
        """The name of the tokenizer.json, which may not exist yet."""
        file = self.source.file
        return file.name if file and self.target.original.format == "tokenizer.json" else "tokenizer.json"

    def select_operations(self, finding: Finding) -> Sequence[_Operation]:
        if self.read_json(self.tokenizer_file).get("version", "1.0") != "1.0":  # a different schema
            return ()
        return [operation for fix in finding.fixes if (operation := self._select_operation(fix))]

    def list_trial_files(self) -> list[FileRewrite]:
        return self.list_rewrites()

    def explain_unfixable(self, cause: Cause) -> str | None:
        convert_command, target = checking.format_convert_command(self.source), self.target
        if cause.file_name == _MODEL_CONFIG:
            workaround = (
                f"load the tokenizer from a separate directory ({convert_command}), or with sametok.load"
            )
            return f"config.json belongs to the model, and is not edited: {workaround}"
        if self.irreplaceable_class_reason:
            return self.irreplaceable_class_reason
        if self.source.directory is None:
            return f"a standalone file cannot store this: convert it to a directory with {convert_command}"
        if cause.component in (Component.ADDED_TOKENS, Component.VOCABULARY, Component.SCORES):
            reference_ids = target.declared_reference.get_texts_by_id().keys()
            if target.original.get_texts_by_id().keys() - reference_ids:
                return "tokens that the reference lacks are kept, since a fine-tune may have trained them"
            if reference_ids - target.exported_spec.get_texts_by_id().keys():
                return "tokens that exceed the embedding size are not added: resize the embedding first"
        if not cause.file.endswith(_EDITABLE_SUFFIXES) and self.has_file(self.tokenizer_file):
            return f"{cause.file} is not edited: load {self.tokenizer_file}"
        return None

    def _select_operation(self, fix: Fix) -> _Operation | None:
        match fix:
            case checking.UseGenericClass():
                return _use_generic_class
            case checking.RemoveByteOrderMark():
                return _remove_byte_order_marks
            case checking.ClearSetting(setting):
                return _CLEAR_OPERATIONS[setting]
            case checking.CopySetting(name):
                return _create_setting_operation(name)
            case checking.CopySpecialFlags(cause):
                return self._select_copy_operation(Component.ADDED_TOKENS, cause)
            case checking.CopyComponent(component, cause):
                return self._select_copy_operation(component, cause)
        return None

    def _select_copy_operation(self, component: Component, cause: Cause | None) -> _Operation | None:
        # Config files override these, whichever file they were read from.
        if component is Component.STOP_IDS:
            return _copy_stop_ids
        if component is Component.SPECIAL_TOKENS:
            return _create_role_operation(checking.find_role(self.verifier.subjects[0], cause))
        if component in _PIPELINE_COMPONENTS and self._is_caused_by_spacing_settings(cause):
            return _copy_spacing_settings
        is_in_read_only_file = cause is not None and not self._is_editable(cause.file)
        needs_tokenizer_json = component in (*_PIPELINE_COMPONENTS, *_MODEL_COMPONENTS)
        if not self.has_file(self.tokenizer_file) and (is_in_read_only_file or needs_tokenizer_json):
            return _use_generic_class  # which writes a tokenizer.json
        return None if is_in_read_only_file else _COPY_OPERATIONS.get(component)

    def _is_caused_by_spacing_settings(self, cause: Cause | None) -> bool:
        files = [
            subject.label
            for subject in self.verifier.subjects
            if subject.declared_spec.engine == "sentencepiece"
        ]
        if cause is None or not (files and (cause.file in files or cause.field in _SPACING_KEYS)):
            return False
        return _copy_spacing_settings(self) is not self

    def _is_editable(self, file: str) -> bool:
        """A tekken.json is not, and mistral-common would ignore a config file that overrides it."""
        original = self.target.original
        is_tekken_file = original.format == "tekken" and file == original.name
        return file.endswith(_EDITABLE_SUFFIXES) and not is_tekken_file


def _use_generic_class(edits: DirectoryEdits) -> DirectoryEdits:
    """Make every release load tokenizer.json unchanged, and write out what the old class supplied."""
    target, config = edits.target, edits.read_json(TOKENIZER_CONFIG)
    if edits.irreplaceable_class_reason:
        return edits
    if not edits.has_file(edits.tokenizer_file):
        edits = edits.replace_file(edits.tokenizer_file, tokenizer_json.serialize_spec(target.exported_spec))
    settings = {"tokenizer_class": GENERIC_CLASS} | _get_mirrored_flags(edits)
    if target.original.settings.get("tokenizer_class") != GENERIC_CLASS:
        settings |= _get_class_defaults(edits)
    if isinstance(extra_tokens := config.get("extra_special_tokens"), list):  # 4.x accepts only a mapping
        additional_tokens = [*(config.get("additional_special_tokens") or ()), *extra_tokens]
        settings |= {"extra_special_tokens": {}, "additional_special_tokens": additional_tokens}
    edits = _copy_affixes(_copy_pipeline_steps(edits.set_keys(TOKENIZER_CONFIG, settings)))
    if config.get(CLEAN_UP_KEY) and not checking.collapses_whitespace(edits.verifier.reference):
        edits = _disable_clean_up(edits)
    return edits


def _get_mirrored_flags(edits: DirectoryEdits) -> dict[str, Any]:
    """Return the config flags that repeat tokenizer.json, for 4.x and for readers of tokenizer.model."""
    target, config = edits.target, edits.read_json(TOKENIZER_CONFIG)
    flags = ["add_prefix_space"]
    if len(edits.verifier.subjects) > 1 or target.original.format != "tokenizer.json":
        flags += "add_bos_token", "add_eos_token"
    settings = build_class_settings(target.exported_spec)
    return {flag: settings[flag] for flag in flags if flag in settings and (settings[flag] or flag in config)}


def _get_class_defaults(edits: DirectoryEdits) -> dict[str, Any]:
    """Return the settings and special tokens that the original class supplies and no file declares."""
    original, config = edits.target.original, edits.read_json(TOKENIZER_CONFIG)
    padding = edits.verifier.expected_padding
    defaults = {"padding_side": padding.side, "model_input_names": list(padding.input_names)}
    declared = {**edits.read_json("special_tokens_map.json"), **config}
    special_tokens = {role: text for role, text in original.special_tokens.items() if role not in declared}
    return {
        key: config.get(key) or defaults[key] for key in ("padding_side", "model_input_names")
    } | special_tokens


def _copy_pipeline_steps(edits: DirectoryEdits) -> DirectoryEdits:
    document, values = edits.read_json(edits.tokenizer_file), {}
    for component in _PIPELINE_COMPONENTS:
        normalize = normalize_decoder_steps if component is Component.DECODER else normalize_steps
        target_value = getattr(edits.target.exported_spec, component)
        if normalize(document.get(component)) != normalize(target_value):
            values[component.value] = target_value
    return edits.set_keys(edits.tokenizer_file, values)


def _copy_pipeline(edits: DirectoryEdits) -> DirectoryEdits:
    """A model-specific class would build its own steps, so it must be replaced for the edit to apply.

    If the files are ambiguous the class stays, because a runtime may follow the other file through it.
    """
    edited = _copy_pipeline_steps(edits)
    return edited if edited is edits or edits.verifier.ambiguous_texts else _use_generic_class(edited)


def _copy_model(edits: DirectoryEdits) -> DirectoryEdits:
    original = edits.target.original
    if original.format == "tokenizer.json" and edits.target.effective_reference is original:
        return edits  # tokenizer.json is the reference, so another file differs from it
    return _set_model(edits, edits.target.exported_spec.model)


def _set_model(edits: DirectoryEdits, model: Model) -> DirectoryEdits:
    old, new = (
        edits.read_json(edits.tokenizer_file)["model"],
        json.loads(tokenizer_json.serialize_model(model)),
    )
    return edits.set_keys(
        edits.tokenizer_file, {"model": old | new if old.get("type") == new.get("type") else new}
    )


def _copy_affixes(edits: DirectoryEdits, copies_pair: bool = False) -> DirectoryEdits:
    """Write the BOS and EOS tokens into the post-processor, and make the config flags agree."""
    spec, config = edits.target.exported_spec, edits.read_json(TOKENIZER_CONFIG)
    has_tokenizer_file = edits.has_file(edits.tokenizer_file)
    prefix, suffix, pair = post_processor.parse_post_processor(
        edits.read_json(edits.tokenizer_file).get("post_processor")
    )
    if has_tokenizer_file and (
        (prefix, suffix) != (spec.prefix, spec.suffix) or (copies_pair and pair != spec.pair)
    ):
        processor = post_processor.build_post_processor(spec, spec.get_texts_by_id().__getitem__)
        edits = edits.set_keys(edits.tokenizer_file, {"post_processor": processor})
    flags = {"add_bos_token": bool(spec.prefix), "add_eos_token": bool(spec.suffix)}
    if has_tokenizer_file:
        flags = {flag: value for flag, value in flags.items() if config.get(flag) is not None}
    return edits.set_keys(TOKENIZER_CONFIG, flags)


def _copy_post_processor(edits: DirectoryEdits) -> DirectoryEdits:
    """Copy the affixes, and the pair template if the reference's format stores one."""
    return _copy_affixes(edits, copies_pair=edits.verifier.reference.format.uses_config_files)


def _copy_added_tokens(edits: DirectoryEdits) -> DirectoryEdits:
    original, spec = edits.target.original, edits.target.exported_spec
    if original.format == "tokenizer.json" and "model" not in edits.changed_keys.get(
        edits.tokenizer_file, {}
    ):
        # tokenizers takes the ids from the vocabulary, which may have another text for one, or a gap.
        model = prepare_for_export(replace(original, added_tokens=spec.added_tokens)).model
        edits = edits if model is original.model else _set_model(edits, model)
    return sync_token_declarations(edits, edits.tokenizer_file, edits.target)


def _clear_truncation_and_padding(edits: DirectoryEdits) -> DirectoryEdits:
    """transformers takes its defaults from the saved values, so those move to its config."""
    document, config = edits.read_json(edits.tokenizer_file), edits.read_json(TOKENIZER_CONFIG)
    truncation, padding = document.get("truncation") or {}, document.get("padding") or {}
    defaults = {
        "truncation_side": "left" if truncation.get("direction") == "Left" else None,
        "padding_side": "left" if padding.get("direction") == "Left" else None,
        "pad_token": None
        if "pad_token" in edits.target.original.special_tokens
        else padding.get("pad_token"),
    }
    edits = edits.set_keys(
        TOKENIZER_CONFIG, {key: value for key, value in defaults.items() if value and key not in config}
    )
    return edits.set_keys(edits.tokenizer_file, {"truncation": None, "padding": None})


def _disable_clean_up(edits: DirectoryEdits) -> DirectoryEdits:
    return edits.set_keys(TOKENIZER_CONFIG, {CLEAN_UP_KEY: False})


def _copy_stop_ids(edits: DirectoryEdits) -> DirectoryEdits:
    target, config = edits.target, edits.read_json(_MODEL_CONFIG)
    if not target.stop_ids:
        return edits
    edits = edits.set_keys(_MODEL_CONFIG, _replace_implausible_stop_ids(config, target))
    if edits.has_file(_GENERATION_CONFIG):
        settings, inherited = edits.read_json(_GENERATION_CONFIG), {}
    else:
        config = edits.read_json(_MODEL_CONFIG)
        settings = {**(config.get("text_config") or {}), **config}
        inherited = {key: settings.get(key) for key in _GENERATION_KEYS.split()}
    old_ids = _list_stop_ids(settings)
    # The kept ids stay first, because `generate` also pads with the first one.
    new_ids = list(dict.fromkeys([*filter(target.allows_stop_id, old_ids), *target.stop_ids]))
    if new_ids == old_ids and not (inherited and _MODEL_CONFIG in edits.changed_keys):
        return edits
    return edits.set_keys(_GENERATION_CONFIG, inherited | {_STOP_IDS_KEY: new_ids})


def _list_stop_ids(section: Json) -> list[Any]:
    declared = section.get(_STOP_IDS_KEY)
    return declared if isinstance(declared, list) else [declared]


def _replace_implausible_stop_ids(section: Json, target: RepairTarget) -> dict[str, Any]:
    """Return `section` of config.json without stop ids that are text. Converters and servers read them."""
    values = dict(section)
    for key in ("text_config", "llm_config"):
        if isinstance(section.get(key), dict):
            values[key] = _replace_implausible_stop_ids(section[key], target)
    old_ids = [
        token_id for token_id in _list_stop_ids(section) if isinstance(token_id, int) and token_id >= 0
    ]
    kept_ids = [token_id for token_id in old_ids if checking.is_plausible_stop_id(target.original, token_id)]
    if kept_ids != old_ids:
        new_ids = kept_ids or target.stop_ids[:1]
        values[_STOP_IDS_KEY] = new_ids if isinstance(section[_STOP_IDS_KEY], list) else new_ids[0]
    return values


def _copy_chat_templates(edits: DirectoryEdits) -> DirectoryEdits:
    """Update every existing copy. A directory with none gets the copy that every release reads."""
    original, templates = edits.target.original, edits.target.chat_templates
    paths = {name: f"additional_chat_templates/{name}.jinja" for name in original.chat_templates}
    for name, path in (paths | {"default": "chat_template.jinja"}).items():
        if edits.has_file(path) and templates[name] != original.chat_templates.get(name):
            edits = edits.replace_file(path, templates[name].encode(errors="backslashreplace"))
    setting = build_chat_template_setting(templates)
    kept_files = {
        declared.location.file.rpartition("/")[2]
        for declared in original.get_declared_values(Component.CHAT_TEMPLATES)
        if isinstance(declared.value, Mapping)
        and checking.has_newer_tokens(original, declared.value)
        and not edits.target.overwrites
    }
    for name in (TOKENIZER_CONFIG, "chat_template.json"):
        is_only_copy = name == TOKENIZER_CONFIG and not original.chat_templates
        if name not in kept_files and (is_only_copy or edits.read_json(name).get("chat_template")):
            edits = edits.set_keys(name, {"chat_template": setting or None})
    return edits


# The planner identifies an operation by its hash, so each argument must give the same function every time.
@cache
def _create_role_operation(role: str | None) -> _Operation:
    """Return the operation that copies the token of `role`. With None, it makes the config files agree."""

    def copy_role(edits: DirectoryEdits) -> DirectoryEdits:
        target = edits.target
        roles = target.reference.special_tokens
        if role is None:
            roles = {name: roles.get(name, text) for name, text in _find_conflicting_roles(target).items()}
        elif role in roles:
            roles = {role: roles[role]}
        else:
            for name in (TOKENIZER_CONFIG, "special_tokens_map.json"):
                edits = edits.set_keys(name, {role: REMOVED})
            return edits
        return sync_roles(edits, roles, target)

    return copy_role


def _find_conflicting_roles(target: RepairTarget) -> dict[str, str]:
    """Return the effective token of each role for which a file declares another."""
    effective = target.original.special_tokens
    return {
        role: effective[role]
        for declared in target.original.get_declared_values(Component.SPECIAL_TOKENS)
        if isinstance(declared.value, Mapping)
        for role, text in declared.value.items()
        if effective.get(role, text) != text
    }


@cache
def _create_setting_operation(name: str) -> _Operation:
    """Return the operation that copies the key `name` of tokenizer_config.json. No runtime supplies it."""

    def copy_setting(edits: DirectoryEdits) -> DirectoryEdits:
        has_settings = edits.verifier.reference.format.uses_config_files
        spec = edits.target.declared_reference if has_settings else edits.target.original
        value = {**spec.settings, **get_effective_settings(spec)}.get(name)
        return edits.set_keys(TOKENIZER_CONFIG, {name: REMOVED if value is None else value})

    return copy_setting


def _copy_spacing_settings(edits: DirectoryEdits) -> DirectoryEdits:
    """Copy the settings that determine where a SentencePiece model gets a prefix space."""
    config, settings = edits.read_json(TOKENIZER_CONFIG), edits.target.declared_reference.settings
    differing_keys = (
        key for key in _SPACING_KEYS if (config.get(key) is False) != (settings.get(key) is False)
    )
    return edits.set_keys(TOKENIZER_CONFIG, {key: settings.get(key, REMOVED) for key in differing_keys})


def _remove_byte_order_marks(edits: DirectoryEdits) -> DirectoryEdits:
    for name in (edits.tokenizer_file, TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json"):
        if data := edits.read_stored(name):
            edits = edits.replace_file(name, data.removeprefix(codecs.BOM_UTF8))
    return edits


_CLEAR_OPERATIONS: Mapping[Setting, _Operation] = {
    Setting.CLEAN_UP_TOKENIZATION_SPACES: _disable_clean_up,
    Setting.TRUNCATION_AND_PADDING: _clear_truncation_and_padding,
}
_COPY_OPERATIONS: Mapping[Component, _Operation] = {
    **dict.fromkeys(_PIPELINE_COMPONENTS, _copy_pipeline),
    **dict.fromkeys(_MODEL_COMPONENTS, _copy_model),
    Component.PREFIX: _copy_post_processor,
    Component.SUFFIX: _copy_post_processor,
    Component.PAIR: _copy_post_processor,
    Component.ADDED_TOKENS: _copy_added_tokens,
    Component.CHAT_TEMPLATES: _copy_chat_templates,
}
