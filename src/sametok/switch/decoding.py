"""The tokenizer of a switch, which also decodes the control tokens of its adapters."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, override

from sametok.chat.encoder import ChatEncoder
from sametok.core.spec import AddedToken, Spec
from sametok.engines.decoding import Decoder
from sametok.engines.token_bytes import TokenBytesTable
from sametok.switch.adapters import Adapter
from sametok.tokenizer import Tokenizer


class SwitchTokenizer(Tokenizer):
    """Encodes as `base` does, and decodes the id of each of `adapters` as a special token.

    The engine and the chat encoder are those of `base`, so either tokenizer accepts the other's chats.
    """

    def __init__(self, base: Tokenizer, adapters: Iterable[Adapter]) -> None:
        # Cached properties are not copied, because the decoders must be built with the control tokens.
        attributes = {name: value for name, value in vars(base).items() if not hasattr(Tokenizer, name)}
        vars(self).update(attributes, _base=base, _adapters=tuple(adapters))

    _base: Tokenizer
    _adapters: tuple[Adapter, ...]

    @override
    def __reduce__(self) -> tuple[Any, Any]:
        return type(self), (self._base, self._adapters)

    @override
    def __len__(self) -> int:
        return len(self._base)

    @cached_property
    @override
    def chat_encoder(self) -> ChatEncoder:
        return self._base.chat_encoder

    @cached_property
    def _decoding_spec(self) -> Spec:
        tokens = (AddedToken(adapter.id, adapter.token, True) for adapter in self._adapters)
        return replace(self.spec, added_tokens=(*self.spec.added_tokens, *tokens))

    @cached_property
    @override
    def _token_table(self) -> TokenBytesTable:
        return TokenBytesTable(self._decoding_spec)

    @cached_property
    @override
    def _skipping_decoder(self) -> Decoder:
        adapter_ids = [adapter.id for adapter in self._adapters]
        return Decoder(self.spec, self._token_table, self.all_special_ids + adapter_ids)
