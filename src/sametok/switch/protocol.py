"""The interface of `Switch` that saving depends on, declared separately to avoid an import cycle."""

from collections.abc import Iterable
from typing import Any, Protocol

from sametok.chat.encoder import Chat
from sametok.switch.adapters import Adapter
from sametok.tokenizer import Tokenizer


class SwitchProtocol(Protocol):
    """The members of `Switch` that are needed to export and verify it. `Switch` documents them."""

    tokenizer: Tokenizer
    adapters: dict[str, Adapter]

    @property
    def exchange_table(self) -> dict[int, int]: ...

    def exchange(self, ids: list[int]) -> list[int]: ...

    def encode_chat(self, messages: Iterable[Any], *, adapter: str | None = None, **options: Any) -> Chat: ...
