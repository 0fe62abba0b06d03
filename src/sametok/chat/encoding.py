"""The result of encoding a rendered conversation."""

from collections.abc import Callable
from dataclasses import dataclass

type Span = tuple[int, int]  # start and end, as character offsets


@dataclass(frozen=True)
class Encoding:
    """A text with its token ids.

    Attributes:
        get_offsets: Returns the span of each token. It is lazy, because offsets cost many times more to
            compute than ids.
    """

    text: str
    ids: list[int]
    get_offsets: Callable[[], list[Span]]
