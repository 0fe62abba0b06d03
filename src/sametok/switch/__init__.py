"""Selection of a model's adapter by a control token in its prompt."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, overload

from sametok.chat.encoder import Chat, truncate_chat
from sametok.chat.jinja.render import RenderRequest
from sametok.chat.training import TrainingExample, truncate_example
from sametok.core.errors import SametokError
from sametok.switch.adapters import Adapter, encode_invocation, find_first_token_id
from sametok.switch.decoding import SwitchTokenizer
from sametok.switch.exchange import IdExchanger
from sametok.switch.invocation import align_invocation
from sametok.switch.training import build_adapter_examples
from sametok.tokenizer import Tokenizer, load
from sametok.tokenizer.batching import Truncation, select_kept_tokens


class Switch:
    """Gives each adapter a control token, which replaces one token of the prompt.

    Args:
        tokenizer: A `Tokenizer`, or any source that `sametok.load` accepts.
        adapters: The invocation of each adapter, by name. An invocation is text, the ids that the adapter
            was trained with, or None to replace the first token of the prompt.

    Attributes:
        tokenizer: The loaded tokenizer, whose decoding methods also accept the ids of the control tokens.
        adapters: Each `Adapter`, by name. Their ids follow the last id of `tokenizer`.

    Raises:
        SametokError: If a name or an invocation is invalid, or `tokenizer` already has a control token.
    """

    def __init__(self, tokenizer: object, adapters: Mapping[str, str | Sequence[int] | None]) -> None:
        if not isinstance(adapters, Mapping):
            raise SametokError(
                'adapters must map each name to its invocation, as in {"a": "<context>", "b": None}, '
                f"got {type(adapters).__name__}"
            )
        self.tokenizer: Tokenizer = load(tokenizer)
        self.adapters = {
            name: self._build_adapter(name, token_id, invocation)
            for token_id, (name, invocation) in enumerate(adapters.items(), len(self.tokenizer))
        }
        if self.adapters:
            self.tokenizer = SwitchTokenizer(self.tokenizer, self.adapters.values())
        self._first_token_id: int | None = None

    def _build_adapter(self, name: str, token_id: int, invocation: str | Sequence[int] | None) -> Adapter:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.\-/]+", name):
            raise SametokError(f"adapter {name!r}: the name must consist of letters, digits and . _ - /")
        token = f"<|{name}|>"
        if self.tokenizer.token_to_id(token) is not None:
            raise SametokError(
                f"adapter {name}: the tokenizer already has the token {token}; "
                "choose another name, or open a saved switch with Switch.load"
            )
        if invocation is None:
            return Adapter(name, token, token_id)
        encoder = self.tokenizer.chat_encoder
        try:
            if isinstance(invocation, str):
                text, ids = invocation, tuple(encode_invocation(encoder, invocation))
            else:
                ids = tuple(map(operator.index, invocation))
                text = encoder.token_bytes.decode_bytes(ids).decode()
        except (TypeError, UnicodeError):
            raise SametokError(
                f"adapter {name}: the invocation must be text, ids that decode to valid UTF-8, or None, "
                f"got {invocation!r}"
            ) from None
        if not ids:
            raise SametokError(f"adapter {name}: the invocation is empty; pass None if there is none")
        return Adapter(name, token, token_id, text, ids)

    def _get_replaced_id(self, adapter: Adapter, request: RenderRequest | None = None) -> int:
        """Return the id that the control token of `adapter` replaces.

        Without an invocation, that is the first token of a prompt. The first call that needs it determines
        it, from `request` or else from the default template.
        """
        if adapter.invocation_ids:
            return adapter.invocation_ids[0]
        if self._first_token_id is None:
            encoder = self.tokenizer.chat_encoder
            self._first_token_id = find_first_token_id(encoder, request or encoder.build_request())
        return self._first_token_id

    @property
    def exchange_table(self) -> dict[int, int]:
        """For the id of each control token, the id that the model embeds instead."""
        return {adapter.id: self._get_replaced_id(adapter) for adapter in self.adapters.values()}

    @overload
    def exchange(self, ids: list[int]) -> list[int]: ...
    @overload
    def exchange(self, ids: Any) -> Any: ...
    def exchange(self, ids: Any) -> Any:
        """Apply `exchange_table` to `ids`, without modifying them.

        Args:
            ids: Token ids, which may include the control tokens of adapters: a list or a tuple, which may
                be nested, or a NumPy array or a tensor of any shape.

        Returns:
            The ids that the model embeds, with the type, shape, dtype and device of `ids`. Another iterable
            gives a list.

        Raises:
            SametokError: If `ids` contains a value that is not an integer.
        """
        adapters_by_id = {adapter.id: adapter for adapter in self.adapters.values()}
        exchanger = IdExchanger(
            adapters_by_id, lambda token_id: self._get_replaced_id(adapters_by_id[token_id])
        )
        return exchanger.exchange_ids(ids)

    def decode(self, ids: Iterable[int] | int, skip_special_tokens: bool = False) -> str:
        """Decode token ids to text, in which a control token appears as `<|NAME|>`.

        Args:
            ids: As for `Tokenizer.decode`.
            skip_special_tokens: Whether to omit special tokens, including the control tokens.

        Returns:
            The text. It lacks each replaced token; decode the result of `exchange` to get the prompt.

        Raises:
            SametokError: As for `Tokenizer.decode`.
        """
        return self.tokenizer.decode(ids, skip_special_tokens)

    def _select_adapter(self, name: str | None, options: Mapping[str, Any]) -> Adapter | None:
        # The saved template uses this name. Here it would be an unused variable, and select no adapter.
        if "adapter_name" in options:
            raise SametokError("pass the name of the adapter as adapter=, not adapter_name=")
        if name is not None and name not in list(self.adapters):  # a list accepts an unhashable value
            raise SametokError(f"there is no adapter {name!r}; choose one of: {', '.join(self.adapters)}")
        return None if name is None else self.adapters[name]

    def encode_chat(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        add_generation_prompt: bool = False,
        chat_template: str | None = None,
        *,
        adapter: str | None = None,
        truncation: Truncation = False,
        max_length: int | None = None,
        **options: Any,
    ) -> Chat:
        """Encode a conversation with the control token of `adapter`.

        Args:
            messages: The conversation.
            tools: JSON Schemas or Python functions.
            add_generation_prompt: Whether to append the start of an assistant turn.
            chat_template: The name or the source of a template, or None for the default.
            adapter: The name of the adapter, or None for the base model.
            truncation: As for `Tokenizer.encode_chat`.
            max_length: As for `Tokenizer.encode_chat`.
            **options: Further arguments of `Tokenizer.encode_chat`.

        Returns:
            A `Chat` whose `ids` contain the control token. Its `text` is the text of the exchanged ids.

        Raises:
            SametokError: If `adapter` is unknown, the chat format is not a Jinja template, the prompt lacks
                the invocation or the first token, or truncation would remove any of it.
        """
        selected_adapter = self._select_adapter(adapter, options)
        kept_tokens = select_kept_tokens(self.tokenizer.spec, truncation, max_length)
        chat = self.tokenizer.encode_chat(messages, tools, add_generation_prompt, chat_template, **options)
        if selected_adapter:
            chat = self._insert_control_token(chat, selected_adapter)
            _require_invocation(chat.ids, kept_tokens, selected_adapter)
        return truncate_chat(chat, kept_tokens)

    def _insert_control_token(self, chat: Chat, adapter: Adapter) -> Chat:
        token_index = 0
        if adapter.invocation_ids:
            chat, token_index = align_invocation(chat, adapter)
        replaced_id = self._get_replaced_id(adapter, chat.source.rendering.request)
        if chat.ids[token_index : token_index + 1] != [replaced_id]:
            raise SametokError(
                f"adapter {adapter.name} replaces the token {self.tokenizer.id_to_token(replaced_id)!r}, but "
                "this prompt does not start with it; give the adapter an invocation, or use a template whose "
                "first token is constant"
            )
        chat.ids[token_index] = adapter.id
        return chat

    def encode_training_examples(
        self,
        messages: Iterable[Any],
        tools: Iterable[Any] | None = None,
        max_length: int | None = None,
        *,
        adapter: str | None = None,
        **options: Any,
    ) -> list[TrainingExample]:
        """Encode a conversation for supervised fine-tuning of `adapter`.

        Each reply follows the ids that `encode_chat` gives for its prompt. A reply that precedes the first
        invocation is not trained on.

        Args:
            messages: As for `Tokenizer.encode_training_examples`.
            tools: As for `encode_chat`.
            max_length: The maximum number of ids in an example. None means no limit.
            adapter: The name of the adapter, or None for the base model.
            **options: Further arguments of `encode_chat`.

        Returns:
            A dict with "input_ids" and "labels" for each example that has at least one label.

        Raises:
            SametokError: As for `encode_chat`, or the tokens cannot be attributed to messages.
        """
        selected_adapter = self._select_adapter(adapter, options)
        if selected_adapter is None:
            return self.tokenizer.encode_training_examples(messages, tools, max_length, **options)
        kept_tokens = select_kept_tokens(self.tokenizer.spec, options.pop("truncation", False), max_length)
        chat = self.tokenizer.encode_chat(messages, tools, **options)
        examples = []
        for example in build_adapter_examples(
            chat, selected_adapter, partial(self._insert_control_token, adapter=selected_adapter)
        ):
            if truncated_example := truncate_example(example, kept_tokens):
                _require_invocation(example["input_ids"], kept_tokens, selected_adapter)
                examples.append(truncated_example)
        return examples

    def save(self, folder: str | os.PathLike[str], *, chat_template: str | None = None) -> list[str]:
        """Verify and write a tokenizer directory whose chat template accepts `adapter_name`.

        Args:
            folder: A new or empty directory.
            chat_template: The name or the source of the only template to save. By default, all templates
                of the model are saved.

        Returns:
            A description of each context in which the saved template gives other ids than `encode_chat`.

        Raises:
            SametokError: If `folder` is not empty, there is no adapter, or the saved template would change
                the text of a prompt. Nothing is written in these cases.
        """
        from sametok.switch.directory import write_switch

        request = self.tokenizer.chat_encoder.build_request(None, True, chat_template)
        for adapter in self.adapters.values():  # determine the first token from the template that is saved
            self._get_replaced_id(adapter, request)
        return write_switch(self, Path(folder), chat_template)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Switch:
        """Load a saved switch.

        Args:
            folder: A local directory that `save` wrote.

        Returns:
            A switch with the saved adapters and the model's original templates.

        Raises:
            SametokError: If switch.json is missing, is invalid, or does not match the tokenizer.
        """
        from sametok.switch.directory import read_switch

        tokenizer, adapters, first_token_id = read_switch(Path(folder))
        switch = cls(tokenizer, {})
        switch.adapters, switch._first_token_id = adapters, first_token_id
        return switch


def _require_invocation(ids: list[int], kept_tokens: slice, adapter: Adapter) -> None:
    """Raise `SametokError` unless `kept_tokens` includes the control token and the whole invocation."""
    kept_indices = range(len(ids))[kept_tokens]
    start = ids.index(adapter.id)
    end = start + max(len(adapter.invocation_ids), 1)
    if start < kept_indices.start or end > kept_indices.stop:
        required_length = len(ids) - start if kept_indices.start else end
        raise SametokError(
            f"adapter {adapter.name}: truncation to {len(kept_indices)} ids would remove its control token "
            f"or invocation; pass max_length={required_length} or more, or shorten the conversation"
        )
