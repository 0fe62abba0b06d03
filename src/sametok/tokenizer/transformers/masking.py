"""The class that `to_transformers` returns. Importing this module imports transformers."""

import inspect
from dataclasses import replace
from functools import wraps
from typing import Any

from jinja2 import TemplateError
from transformers import BatchEncoding, PreTrainedTokenizerFast

from sametok import engines
from sametok.chat.encoder import Chat, ChatEncoder
from sametok.core.errors import SametokError
from sametok.formats.huggingface.objects import read_tokenizer_object
from sametok.tokenizer.batching import select_kept_tokens
from sametok.tokenizer.transformers.trl_marker import add_marker, remove_marker

# The order and the defaults of the parameters depend on the release of transformers.
_CHAT_SIGNATURE = inspect.signature(PreTrainedTokenizerFast.apply_chat_template)
_SUPPORTED_TOKENIZER_KWARGS = (
    "pad_to_multiple_of",
    "padding_side",
    "return_attention_mask",
    "return_token_type_ids",
)
_ENCODER_CACHE_KEY = "_sametok_encoder_cache"


class AssistantMaskError(SametokError, TemplateError):
    """A failure to compute masks. TRL probes templates and expects the exception type of transformers."""


class AssistantMaskTokenizer(PreTrainedTokenizerFast):  # type: ignore[misc]
    """A generic fast tokenizer whose `apply_chat_template` returns assistant masks for any template.

    Attributes:
        source_name: The name of the model in error messages.
        stop_ids: The ids that end generation according to the model's files.
    """

    source_name = "tokenizer"
    stop_ids: tuple[int, ...] = ()

    @property
    def chat_template(self) -> Any:
        """The model's template, with a comment at its end if TRL is imported and would reject it."""
        return add_marker(vars(self).get("chat_template"))

    @chat_template.setter
    def chat_template(self, template: Any) -> None:
        self.__dict__["chat_template"] = remove_marker(template)

    def get_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        """Return the template that transformers selects, without the comment for TRL."""
        return remove_marker(super().get_chat_template(*args, **kwargs))

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        """Save the files of the generic class, which load without sametok."""
        return self.generic_view.save_pretrained(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the encoder, so that a dataset's fingerprint does not depend on usage."""
        return {name: value for name, value in vars(self).items() if name != _ENCODER_CACHE_KEY}

    @wraps(PreTrainedTokenizerFast.apply_chat_template)  # servers read the options from the signature
    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        bound_arguments = _CHAT_SIGNATURE.bind(self, *args, **kwargs)
        bound_arguments.apply_defaults()
        options = bound_arguments.arguments
        required_options = ("return_assistant_tokens_mask", "tokenize", "return_dict", "conversation")
        if not all(options[name] for name in required_options) or options["continue_final_message"]:
            # No mask is requested, or transformers rejects this combination of options.
            return super().apply_chat_template(*args, **kwargs)

        conversation = options["conversation"]
        is_batched = isinstance(conversation, list | tuple) and (
            isinstance(conversation[0], list | tuple) or hasattr(conversation[0], "messages")
        )
        try:
            chats = self._encode_chats(conversation if is_batched else [conversation], options)
            batch = self._build_batch(chats, options)
        except SametokError as error:
            raise AssistantMaskError(str(error)) from error
        if not is_batched and not options["return_tensors"]:
            return BatchEncoding({name: rows[0] for name, rows in batch.items()})
        return BatchEncoding(batch, tensor_type=options["return_tensors"])

    @property
    def generic_view(self) -> Any:
        """An instance of the base class that shares its attributes with this tokenizer."""
        view = object.__new__(PreTrainedTokenizerFast)
        object.__setattr__(view, "__dict__", vars(self))
        return view

    def _get_chat_encoder(self) -> ChatEncoder:
        """Return an encoder for the current tokens. Trainers add tokens and change `eos_token`."""
        state = repr((self.added_tokens_decoder, self.special_tokens_map, self.stop_ids))
        cached_state, encoder = vars(self).get(_ENCODER_CACHE_KEY, (None, None))
        if cached_state != state:
            spec = read_tokenizer_object(self)
            stop_ids = tuple(dict.fromkeys((*self.stop_ids, *spec.stop_ids)))
            spec = replace(spec, name=self.source_name, stop_ids=stop_ids)
            encoder = ChatEncoder(spec, engines.build_engine)
            self.__dict__[_ENCODER_CACHE_KEY] = state, encoder
        return encoder  # type: ignore[no-any-return]

    def _encode_chats(self, conversations: Any, options: dict[str, Any]) -> list[Chat]:
        """Encode `conversations` with the `options` of `apply_chat_template`."""
        template = self.get_chat_template(options["chat_template"], options["tools"])
        encoder = self._get_chat_encoder()
        variables = dict(options["kwargs"])
        if options["documents"] is not None:
            variables["documents"] = options["documents"]
        # In older releases of transformers, this option is not a named parameter.
        if variables.pop("sanitize_control_tokens", options.get("sanitize_control_tokens")) is False:
            variables["allowed_tokens"] = encoder.added_token_ids
        return [
            encoder.encode_chat(
                getattr(messages, "messages", messages),
                options["tools"],
                options["add_generation_prompt"],
                template,
                **variables,
            )
            for messages in conversations
        ]

    def _build_batch(self, chats: list[Chat], options: dict[str, Any]) -> dict[str, list[list[int]]]:
        """Return the model inputs and "assistant_masks" of `chats`, truncated and padded by `options`."""
        tokenizer_kwargs = options["tokenizer_kwargs"] or {}
        if unsupported_names := sorted(tokenizer_kwargs.keys() - _SUPPORTED_TOKENIZER_KWARGS):
            raise SametokError(
                "with return_assistant_tokens_mask=True, tokenizer_kwargs may contain only "
                f"{', '.join(_SUPPORTED_TOKENIZER_KWARGS)}; remove {', '.join(unsupported_names)}"
            )
        kept_tokens = self._select_kept_tokens(options["truncation"], options["max_length"])
        padded = self.pad(
            {"input_ids": [chat.ids[kept_tokens] for chat in chats]},
            padding=options["padding"],
            max_length=options["max_length"] if options["padding"] == "max_length" else None,
            pad_to_multiple_of=tokenizer_kwargs.get("pad_to_multiple_of"),
            padding_side=tokenizer_kwargs.get("padding_side"),
            return_attention_mask=True,
        )
        attention_masks = padded["attention_mask"]
        batch = {"input_ids": padded["input_ids"]}
        optional_inputs = {
            "token_type_ids": [
                [0 if is_token else self.pad_token_type_id for is_token in row] for row in attention_masks
            ],
            "attention_mask": attention_masks,
        }
        for name, rows in optional_inputs.items():
            is_requested = tokenizer_kwargs.get(f"return_{name}")
            if is_requested or (is_requested is None and name in self.model_input_names):
                batch[name] = rows
        batch["assistant_masks"] = [
            _pad_mask(chat.assistant_mask[kept_tokens], attention_mask)
            for chat, attention_mask in zip(chats, attention_masks, strict=True)
        ]
        return batch

    def _select_kept_tokens(self, truncation: Any, max_length: int | None) -> slice:
        # Unlike in `encode_chat`, `max_length` does not enable truncation unless `truncation` is None.
        if not truncation and (truncation is not None or max_length is None):
            return slice(None)
        spec = replace(self._get_chat_encoder().spec, settings={"truncation_side": self.truncation_side})
        return select_kept_tokens(
            spec, truncation, int(self.model_max_length) if max_length is None else max_length
        )


def _pad_mask(mask: list[int], attention_mask: list[int]) -> list[int]:
    """Return `mask` with a 0 inserted at each index where `attention_mask` is 0."""
    values = iter(mask)
    return [next(values) if is_token else 0 for is_token in attention_mask]
