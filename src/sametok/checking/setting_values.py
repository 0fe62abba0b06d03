"""The values of a tokenizer that its pipeline does not contain. Locks store them, under these keys."""

from typing import Any

from sametok.checking.subject import Subject
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Component, FieldLocation, Json, Spec
from sametok.formats.config_files import read_config_files
from sametok.formats.huggingface.classes import GENERIC_CLASS_NAMES, OPTION_DEFAULTS, get_tokenizer_class
from sametok.formats.huggingface.effective_settings import get_effective_settings

CLASS_KEY = "tokenizer_class"
STOP_IDS_KEY = "eos_token_id"
GENERIC_CLASS_NAME = GENERIC_CLASS_NAMES[0]
BOS_EOS_FLAGS = ("add_bos_token", "add_eos_token")
SAVED_STATE_KEYS = ("truncation", "padding")  # in tokenizer.json

_EXCLUDED_KEYS = {
    # How, and from where, a release of transformers loaded the tokenizer before it saved it.
    *("name_or_path", "backend", "is_local", "local_files_only", "from_slow", "use_fast"),
    *("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id"),
    # Compared under another name: as the class, as `model_max_length`, or as roles and added tokens.
    *("model_type", "max_len", "additional_special_tokens", "extra_special_tokens"),
    "model_specific_special_tokens",
    # Derived from the tokenizer file by its reader.
    *("offset_trimming", "fairseq_ids"),
}


def list_setting_values(subject: Subject) -> dict[str, Any]:
    """Return the special-token roles, stop ids and settings of the files of `subject`, as JSON values.

    A known default is included as if a file declared it. Only a model directory has settings, so `CLASS_KEY`
    is absent for any other source.
    """
    spec = subject.declared_spec
    values = {key: spec.settings.get(key) for key in SAVED_STATE_KEYS} | dict(spec.special_tokens)
    values[STOP_IDS_KEY] = sorted(set(subject.format.get_effective_stop_ids(spec)))
    if _has_config_directory(subject):
        values = _list_config_values(spec) | values
    return dict(sorted(values.items()))


def is_role(key: str) -> bool:
    """Return whether `key` assigns a token to a role, as "pad_token" does."""
    return key.endswith("_token") and not key.startswith("add_")


def are_comparable(expected: Json, expected_engine: str, subject: Subject) -> bool:
    """Return whether `expected`, the values of a file for `expected_engine`, mean the same in `subject`.

    Two model directories are comparable, and so are two standalone files for the same engine.
    """
    if CLASS_KEY in expected:
        return _has_config_directory(subject)
    return not _has_config_directory(subject) and expected_engine == subject.declared_spec.engine


def locate_setting(subject: Subject, key: str) -> FieldLocation:
    """Return the field from which `subject` takes the role or setting `key`, or would take it."""
    spec, source = subject.declared_spec, subject.source
    if not _has_config_directory(subject):
        return subject.format.locate_special_token(spec, key)
    for declared in spec.get_declared_values(Component.SPECIAL_TOKENS):
        if declared.value == {key: spec.special_tokens.get(key)}:
            return declared.location
    files = read_config_files(source)
    is_in_model_config = key == CLASS_KEY and key not in files.tokenizer_config.values
    section = files.config if is_in_model_config and key in files.config.values else files.tokenizer_config
    return section.get_location(key)


def list_differing_keys(expected: Json, actual: Json) -> list[str]:
    """Return the keys whose values are known on both sides, and differ. An absent role has no token."""
    return [
        key
        for key in sorted({*expected, *actual})
        if (is_role(key) or (key in expected and key in actual)) and expected.get(key) != actual.get(key)
    ]


def get_pipeline_prefix_space(spec: Spec) -> bool | None:
    """Return `add_prefix_space` of the pre-tokenizer of `spec`, or None if no step has that option."""
    steps = flatten_steps(spec.pre_tokenizer)
    return next((step["add_prefix_space"] for step in steps if "add_prefix_space" in step), None)


def _has_config_directory(subject: Subject) -> bool:
    return subject.format.uses_config_files and subject.source.directory is not None


def _list_config_values(spec: Spec) -> dict[str, Any]:
    class_name = get_tokenizer_class(spec.settings).name
    defaults = {
        **OPTION_DEFAULTS.get(class_name, {}),
        **dict(zip(BOS_EOS_FLAGS, (bool(spec.prefix), bool(spec.suffix)), strict=True)),
        "add_prefix_space": get_pipeline_prefix_space(spec),
    }
    options = {
        key: value
        for key, value in (*defaults.items(), *spec.settings.items())
        if value not in (None, [], {}) and key not in _EXCLUDED_KEYS and not is_role(key)
    }
    values = options | get_effective_settings(spec)
    if isinstance(input_names := values["model_input_names"], list):
        # transformers pads the first input. The order of the others has no effect.
        values["model_input_names"] = [*input_names[:1], *sorted(input_names[1:], key=str)]
    values[CLASS_KEY] = GENERIC_CLASS_NAME if class_name in ("", *GENERIC_CLASS_NAMES) else class_name
    return values
