"""Conversion of a `Spec` to a fast tokenizer of the installed transformers."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from sametok.core.errors import SametokError
from sametok.core.spec import Json, Spec
from sametok.engines.huggingface import translate_panics
from sametok.formats.huggingface.tokenizer_json import serialize_spec
from sametok.formats.huggingface.writer import (
    build_tokenizer_config,
    prepare_for_export,
    protect_added_tokens,
)
from sametok.tokenizer.transformers.overrides import apply_overrides
from sametok.tokenizer.transformers.verification import find_mismatch

_logger = logging.getLogger("sametok")


def to_transformers(spec: Spec, **overrides: Any) -> Any:
    """Return a `PreTrainedTokenizerFast` with the ids and settings of `spec`, modified by `overrides`."""
    try:
        from sametok.tokenizer.transformers.masking import AssistantMaskTokenizer
    except ImportError:
        raise SametokError(
            "to_transformers needs transformers: pip install 'sametok[transformers]'"
        ) from None

    exported_spec = apply_overrides(protect_added_tokens(prepare_for_export(spec)), overrides)
    config = build_tokenizer_config(exported_spec)
    del config["tokenizer_class"], config["added_tokens_decoder"]
    # transformers rejects a setting that is named like one of its methods.
    config = {
        key: value
        for key, value in config.items()
        if not callable(getattr(AssistantMaskTokenizer, key, None))
    }
    _log_inherited_settings(spec.name, {key: value for key, value in config.items() if key not in overrides})

    # The pipeline already implements the `add_*` overrides. transformers 5 would use them to rebuild the
    # post-processor, less accurately.
    arguments = config | {key: value for key, value in overrides.items() if not key.startswith("add_")}
    with tempfile.TemporaryDirectory() as directory, translate_panics(spec.name, "load it"):
        # transformers deep-copies a `tokenizer_object`, which takes twice as long as loading a file.
        path = Path(directory, "tokenizer.json")
        path.write_bytes(serialize_spec(exported_spec))
        tokenizer = AssistantMaskTokenizer(tokenizer_file=str(path), **arguments)
    tokenizer.source_name, tokenizer.stop_ids = spec.name, spec.stop_ids
    for flag in config.keys() & {"add_bos_token", "add_eos_token"}:
        if not hasattr(tokenizer, flag):  # transformers 4
            setattr(tokenizer, flag, config[flag])

    may_differ = spec.engine != "tokenizers" and "add_prefix_space" not in overrides
    if may_differ and (mismatch := find_mismatch(spec, tokenizer.backend_tokenizer)):
        _logger.warning(
            "%s: tokenizers cannot express this model exactly: %a encodes to %s in the model and to %s in "
            "transformers. Run `sametok convert` for a thorough comparison",
            spec.name,
            *mismatch,
        )
    return tokenizer


def _log_inherited_settings(spec_name: str, settings: Json) -> None:
    entries = (key if key == "chat_template" else f"{key}={value!r:.80}" for key, value in settings.items())
    _logger.info("%s: inherited %s", spec_name, ", ".join(entries))
