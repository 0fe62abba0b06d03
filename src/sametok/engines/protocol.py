"""The interface that every engine implements."""

from collections.abc import Callable, Sequence
from typing import Protocol

from sametok.core.spec import Spec

type Span = tuple[int, int]  # start offset and exclusive end offset


class Engine(Protocol):
    """A thread-safe encoder and decoder for one `Spec`. Callers add `spec.prefix` and `spec.suffix`.

    An engine matches exactly `spec.added_tokens`, each under its declared id, so callers may remove,
    add or alias them with `dataclasses.replace`. With `split_special_tokens`, the added tokens that are
    flagged `special` are encoded as plain text.
    """

    def encode(self, text: str, split_special_tokens: bool = False) -> list[int]:
        """Return the token ids of `text`."""
        ...

    def encode_batch(self, texts: Sequence[str], split_special_tokens: bool = False) -> list[list[int]]:
        """Return the token ids of each of `texts`."""
        ...

    def encode_with_offsets(
        self, text: str, split_special_tokens: bool = False
    ) -> tuple[list[int], list[Span]]:
        """Return the token ids of `text`, and the span of characters that each token covers."""
        ...

    def decode_batch(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        """Return the text of each id sequence in `batch`, as the native library decodes it."""
        ...


type EngineFactory = Callable[[Spec], Engine]
