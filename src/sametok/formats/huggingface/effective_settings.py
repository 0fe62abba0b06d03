"""The settings that shape a model's input, from its files and the class table, and never from a runtime."""

from typing import Any

from sametok.core.spec import Spec
from sametok.formats.huggingface.classes import UNLIMITED_LENGTH
from sametok.formats.huggingface.writer import build_class_settings


def get_effective_settings(spec: Spec) -> dict[str, Any]:
    """Return the value of each setting that all tokenizer classes have, by its key in tokenizer_config.json.

    A setting that no file declares has the default of the model's class in transformers 4. Writing the
    result to tokenizer_config.json therefore gives those model inputs in every release. The value of
    `model_max_length` is None if there is no limit.
    """
    settings, class_settings = spec.settings, build_class_settings(spec)
    saved_truncation = settings.get("truncation")
    saved_side = saved_truncation.get("direction") if isinstance(saved_truncation, dict) else None
    return {
        "padding_side": class_settings["padding_side"],
        "truncation_side": settings.get("truncation_side") or str(saved_side or "right").lower(),
        "model_max_length": normalize_max_length(settings.get("model_max_length", settings.get("max_len"))),
        "model_input_names": class_settings["model_input_names"],
        "split_special_tokens": bool(settings.get("split_special_tokens")),
        "clean_up_tokenization_spaces": bool(settings.get("clean_up_tokenization_spaces")),
    }


def normalize_max_length(model_max_length: object) -> object:
    """Return None if `model_max_length` means that there is no limit, and otherwise its value."""
    is_unlimited = isinstance(model_max_length, int | float) and not model_max_length < UNLIMITED_LENGTH
    return None if is_unlimited else model_max_length
