"""Reading an in-memory tokenizer object of transformers or tokenizers."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sametok import formats
from sametok.core.errors import SametokError
from sametok.core.spec import Spec
from sametok.formats.huggingface import tokenizer_json
from sametok.formats.source_files import Source

# The attributes of a transformers tokenizer that are copied to `Spec.settings`.
_SETTING_ATTRIBUTES = (
    "model_max_length",
    "padding_side",
    "truncation_side",
    "model_input_names",
    "clean_up_tokenization_spaces",
)


def read_tokenizer_object(tokenizer: Any) -> Spec:
    """Return the Spec of the current state of `tokenizer`, a transformers or tokenizers object."""
    # The subclass that `to_transformers` returns is not part of the model.
    tokenizer = getattr(tokenizer, "generic_view", tokenizer)
    name = str(getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if hasattr(backend, "to_str"):
        spec = tokenizer_json.parse_spec(backend.to_str().encode(), name)
        return spec if backend is tokenizer else _apply_transformers_attributes(spec, tokenizer)
    if hasattr(tokenizer, "save_pretrained") and hasattr(tokenizer, "get_vocab"):
        with TemporaryDirectory() as directory:  # a slow tokenizer exposes its state only by saving it
            tokenizer.save_pretrained(directory)
            return formats.read_spec(Source(name, name, Path(directory)))
    raise SametokError(
        f"cannot load a {type(tokenizer).__name__}; pass a path, a Hub id or a Hugging Face tokenizer"
    )


def _apply_transformers_attributes(spec: Spec, tokenizer: Any) -> Spec:
    roles = {role: token for role, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    templates = tokenizer.chat_template or {}
    settings = {key: getattr(tokenizer, key) for key in _SETTING_ATTRIBUTES if hasattr(tokenizer, key)}
    return replace(
        spec,
        special_tokens=roles,
        stop_ids=() if tokenizer.eos_token_id is None else (tokenizer.eos_token_id,),
        chat_templates={"default": templates} if isinstance(templates, str) else dict(templates),
        settings={**spec.settings, **settings, "tokenizer_class": type(tokenizer).__name__},
    )
