"""The result of a chat format that produces token ids without rendering a text first."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import override

from sametok.chat.context import ChatContext
from sametok.chat.encoding import Encoding, Span
from sametok.chat.protocol import FormattedChat, MessageField, TokenLabels
from sametok.core.conversation import Conversation


class EncodedChat(FormattedChat):
    """Token ids with their labels. The text is their concatenated bytes, including any prefix spaces.

    Args:
        context: The tokenizer.
        conversation: The input, as returned by `copy_conversation`.
        ids: The prompt.
        labels: The message index and the assistant mask of each of `ids`.
        dropped_fields: The values of `conversation` that `ids` lack.
    """

    def __init__(
        self,
        context: ChatContext,
        conversation: Conversation,
        ids: list[int],
        labels: TokenLabels,
        dropped_fields: Sequence[MessageField] = (),
    ) -> None:
        self._context = context
        self._conversation = conversation
        self._ids = ids
        self._labels = labels
        self._dropped_fields = dropped_fields
        self._text = context.token_bytes.decode_bytes(ids).decode(errors="replace")

    @property
    @override
    def text(self) -> str:
        return self._text

    @property
    @override
    def conversation(self) -> Conversation:
        return self._conversation

    @cached_property
    def _spans(self) -> list[Span]:
        return self._context.token_bytes.compute_spans(self._ids, 0)

    @override
    def encode_text(self) -> Encoding:
        return Encoding(self._text, self._ids, lambda: self._spans)

    @override
    def encode_suffix(self, start: int) -> list[int]:
        # Comparing whole spans skips the empty ones, which are the trailing bytes of an earlier character.
        index = bisect_left(self._spans, (start, start + 1))
        end = self._spans[index][0] if index < len(self._ids) else len(self._text)
        if start >= end:
            return self._ids[index:]
        fragment_ids = self._context.token_bytes.encode_fragment(
            self._text[start:end].encode(), lambda text: self._context.engine.encode(text, True)
        )
        return fragment_ids + self._ids[index:]

    @override
    def compute_labels(self, encoding: Encoding) -> TokenLabels:
        return self._labels

    @override
    def find_dropped_field(self, first_index: int = 0) -> MessageField | None:
        return next((field for field in self._dropped_fields if field.message_index >= first_index), None)

    @override
    def find_reply_span(self, message_index: int) -> Span | None:
        tokens = zip(self._spans, *self._labels, strict=True)
        spans = [span for span, index, is_assistant in tokens if is_assistant and index == message_index]
        return (spans[0][0], spans[-1][1]) if spans else None
