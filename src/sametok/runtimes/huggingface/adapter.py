"""Calls transformers or tokenizers inside a worker. sametok itself never imports this file.

It must stay valid Python 3.8 and use only the standard library. `worker/script.py` describes how return
values and exceptions reach the client.
"""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

AUTO_TOKENIZER_MODULE = "transformers.models.auto.tokenization_auto"
# These take seconds to import, and no tokenizer needs them.
ML_FRAMEWORKS = ("torch", "torchvision", "torchaudio", "tensorflow", "jax", "flax", "sklearn")
# Every method between `tokenizer(text)` and the Rust backend, in any release.
ENCODING_METHODS = (
    "__call__",
    "_call_one",
    "encode",
    "encode_plus",
    "_encode_plus",
    "_batch_encode_plus",
    "_convert_encoding",
)
# The names that an override uses if it only validates its arguments and delegates to its base class.
VALIDATION_NAMES = {
    "super",
    "get",
    "add_prefix_space",
    "__class__",
    "__name__",
    "AssertionError",
    "Exception",
}
REPORTED_SETTINGS = ("clean_up_tokenization_spaces", "padding_side", "model_input_names", "model_max_length")


class RemoteCodeError(Exception):
    """The model loads only with `trust_remote_code=True`."""

    worker_error_kind = "remote_code"


def is_validation_only(name: str, method: Any) -> bool:
    """Return whether the override `method` can only reject a call or forward it unchanged."""
    code = inspect.unwrap(method).__code__
    has_generic_signature = code.co_varnames[:3] == ("self", "args", "kwargs")
    return has_generic_signature and set(code.co_names) <= {name, *VALIDATION_NAMES}


def delegates_encoding_to_backend(tokenizer: Any) -> bool:
    """Return whether no model-specific class of `tokenizer` changes how it encodes."""
    return all(
        cls.__module__.startswith("transformers.tokenization_utils")
        or is_validation_only(name, vars(cls)[name])
        for cls in type(tokenizer).__mro__
        for name in ENCODING_METHODS
        if name in vars(cls)
    )


class TransformersAdapter:
    """A directory or Hub id loaded with `AutoTokenizer`."""

    def __init__(self, library: Any, name_or_path: str) -> None:
        try:
            self.tokenizer = library.AutoTokenizer.from_pretrained(name_or_path, trust_remote_code=False)
        except ValueError as error:
            if "trust_remote_code" in str(error):  # transformers has no exception type for this
                raise RemoteCodeError(name_or_path) from None
            raise
        if not callable(self.tokenizer):  # some releases return False if they cannot find the files
            raise ValueError("AutoTokenizer returned no tokenizer")
        self.class_name = type(self.tokenizer).__name__
        self.backend: Any = getattr(self.tokenizer, "backend_tokenizer", None)
        self.can_call_backend = self.backend is not None and delegates_encoding_to_backend(self.tokenizer)

    def encode_text(self, text: str, add_special_tokens: bool) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=add_special_tokens)["input_ids"])

    def encode(self, texts: list[str], add_special_tokens: bool) -> Iterator[list[int]]:
        if not self.can_call_backend:
            return (self.encode_text(text, add_special_tokens) for text in texts)
        # One regular call configures the backend's padding, truncation and language. After that,
        # transformers would only make the following call, with much more overhead per text.
        self.encode_text("", add_special_tokens)
        encodings = self.backend.encode_batch(texts, add_special_tokens=add_special_tokens)
        return (encoding.ids for encoding in encodings)

    def decode(self, batch: list[list[int]], skip_special_tokens: bool) -> list[str]:
        return [self.tokenizer.decode(ids, skip_special_tokens=skip_special_tokens) for ids in batch]

    def render_prompt(
        self,
        messages: list[Any],
        tools: list[Any] | None,
        add_generation_prompt: bool,
        variables: dict[str, Any],
    ) -> Any:
        """Return the text and the ids of the conversation, or None if there is no chat format."""
        apply_template = getattr(self.tokenizer, "apply_chat_template", None)
        has_built_in_format = "MistralCommon" in self.class_name  # its chat format is code, not a template
        has_template = bool(getattr(self.tokenizer, "chat_template", None))
        if apply_template is None or not (has_template or has_built_in_format):
            return None
        options: dict[str, Any] = {**variables, "tools": tools} if tools else dict(variables)
        if "add_generation_prompt" in inspect.signature(apply_template).parameters:
            options["add_generation_prompt"] = add_generation_prompt
        return [
            apply_template(messages, tokenize=tokenize, return_dict=False, **options)
            for tokenize in (False, True)
        ]

    def serialize_pipeline(self) -> bytes:
        """Return the backend as tokenizer.json, or no bytes if the class has no Rust backend."""
        if self.backend is None:
            return b""
        self.encode_text("", False)  # configures the backend, as in `encode`
        return str(self.backend.to_str()).encode()

    def is_loaded_class(self, class_name: str) -> bool | None:
        """Return whether `class_name` or its Fast variant was loaded, or None if there is no such class."""
        find_class = import_module(AUTO_TOKENIZER_MODULE).tokenizer_class_from_name
        base_name = class_name[: -len("Fast")] if class_name.endswith("Fast") else class_name
        classes = {find_class(base_name), find_class(base_name + "Fast")} - {None}
        return type(self.tokenizer) in classes if classes else None

    def is_class_of_model_type(self, model_type: str | None) -> bool:
        """Return whether the loaded class is the one that is registered for `model_type`."""
        entry = import_module(AUTO_TOKENIZER_MODULE).TOKENIZER_MAPPING_NAMES.get(model_type)
        class_names = entry if isinstance(entry, tuple) else [entry]
        return any(self.is_loaded_class(name) for name in class_names if name)

    def get_spec_fields(self) -> dict[str, Any]:
        """Return the fields of a `Spec` that transformers keeps outside the backend."""
        tokenizer = self.tokenizer
        settings = {name: getattr(tokenizer, name) for name in REPORTED_SETTINGS if hasattr(tokenizer, name)}
        tokens_by_role = getattr(tokenizer, "special_tokens_map", {})
        templates = getattr(tokenizer, "chat_template", None) or {}
        return {
            "settings": {**settings, "tokenizer_class": self.class_name},
            "special_tokens": {
                role: token for role, token in tokens_by_role.items() if isinstance(token, str)
            },
            "chat_templates": {"default": templates} if isinstance(templates, str) else templates,
        }

    def save_tokenizer(self, directory: str) -> None:
        # transformers uses each template name as a file name, without validation.
        for name in self.get_spec_fields()["chat_templates"]:
            if set(str(name)) & set("/\\:"):
                raise ValueError(f"the chat template named {name!r} would be written outside the directory")
        self.tokenizer.save_pretrained(directory)

    def encode_padded(self, texts: list[str]) -> dict[str, Any]:
        return dict(self.tokenizer(texts, padding=True))

    def encode_pair(self, first_text: str, second_text: str) -> dict[str, Any]:
        return dict(self.tokenizer(first_text, second_text))

    def encode_truncated(self, text: str, max_length: int) -> Any:
        inputs = self.tokenizer(text, add_special_tokens=False, truncation=True, max_length=max_length)
        return inputs["input_ids"]


class TokenizersAdapter:
    """A tokenizer.json loaded with `Tokenizer.from_file`."""

    def __init__(self, library: Any, path: str) -> None:
        self.definition = library.Tokenizer.from_file(path)
        # From 1.0 on, a tokenizer must be compiled before it encodes.
        self.is_compiled = hasattr(self.definition, "compile")
        self.tokenizer = self.definition.compile() if self.is_compiled else self.definition

    def encode(self, texts: list[str], add_special_tokens: bool) -> Iterator[list[int]]:
        if self.definition.padding:  # a batch would be padded to its longest text
            return (self.tokenizer.encode(text, add_special_tokens=add_special_tokens).ids for text in texts)
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=add_special_tokens)
        return (encoding.ids for encoding in encodings)

    def decode(self, batch: list[list[int]], skip_special_tokens: bool) -> list[str]:
        return [self.tokenizer.decode(ids, skip_special_tokens=skip_special_tokens) for ids in batch]

    def serialize_pipeline(self) -> bytes:
        """Return the pipeline as tokenizer.json, or no bytes from 1.0 on, which writes another notation."""
        return b"" if self.is_compiled else str(self.definition.to_str()).encode()

    def save_tokenizer(self, directory: str) -> None:
        self.definition.save(str(Path(directory) / "tokenizer.json"))

    def encode_padded(self, texts: list[str]) -> dict[str, Any]:
        encodings = self.tokenizer.encode_batch(texts)
        return {
            "input_ids": [encoding.ids for encoding in encodings],
            "attention_mask": [encoding.attention_mask for encoding in encodings],
        }

    def encode_pair(self, first_text: str, second_text: str) -> dict[str, Any]:
        (encoding,) = self.tokenizer.encode_batch([(first_text, second_text)])
        return {"input_ids": encoding.ids, "token_type_ids": encoding.type_ids}


ADAPTER_CLASSES = {"transformers": TransformersAdapter, "tokenizers": TokenizersAdapter}


class RequestHandler:
    """Holds loaded tokenizers by handle. Each method is a request."""

    def import_library(self, library_name: str, hide_frameworks: bool) -> bool:
        """Import the library, and return whether an installed ML framework was hidden from it."""
        hidden_modules = [
            name for name in ML_FRAMEWORKS if hide_frameworks and importlib.util.find_spec(name)
        ]
        sys.modules.update(dict.fromkeys(hidden_modules))  # type: ignore[arg-type]
        self.library = import_module(library_name)
        self.adapter_class = ADAPTER_CLASSES[library_name]
        self.adapters: dict[str, Any] = {}
        return bool(hidden_modules)

    def load_tokenizer(self, handle: str, name_or_path: str) -> None:
        self.adapters[handle] = self.adapter_class(self.library, name_or_path)

    def call_tokenizer(self, handle: str, method: str, *arguments: Any) -> Any:
        return getattr(self.adapters[handle], method)(*arguments)
