"""Encoding with `split_special_tokens`, in which no control token comes from the text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sametok.core.spec import Spec
from sametok.engines.protocol import Engine, Span

if TYPE_CHECKING:
    from sametok.chat.control_token_encoder import ControlTokenEncoder


class PlainTextEncoder:
    """Encodes control tokens as text.

    An engine splits only the tokens that are flagged `special`, and its model vocabulary may still produce
    those. So a text that yields a control token is encoded again by the result of `get_control_encoder`,
    which is slow to build, and is not needed until a text yields an added token.
    """

    def __init__(
        self, spec: Spec, engine: Engine, get_control_encoder: Callable[[], ControlTokenEncoder]
    ) -> None:
        self._engine = engine
        self._get_control_encoder = get_control_encoder
        unknown_token = spec.special_tokens.get("unk_token")  # any text may legitimately produce it
        self._candidate_ids = {token.id for token in spec.added_tokens if token.content != unknown_token}

    def encode(self, text: str) -> list[int]:
        """Return the ids of `text`."""
        return self._replace_control_ids(text, self._engine.encode(text, True))

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of each of `texts`."""
        return list(map(self._replace_control_ids, texts, self._engine.encode_batch(texts, True)))

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[Span]]:
        """Return the ids of `text`, and the span of characters that each token covers."""
        ids, offsets = self._engine.encode_with_offsets(text, True)
        if not self._has_control_id(ids):
            return ids, offsets
        encoding = self._get_control_encoder().encode_text(text, [], all_trusted=False)
        return encoding.ids, encoding.get_offsets()

    def _replace_control_ids(self, text: str, ids: list[int]) -> list[int]:
        if self._has_control_id(ids):
            return self._get_control_encoder().encode_text(text, [], all_trusted=False).ids
        return ids

    def _has_control_id(self, ids: list[int]) -> bool:
        added_ids = self._candidate_ids.intersection(ids)
        return bool(added_ids) and not added_ids.isdisjoint(self._get_control_encoder().token_ids)
