"""The history of a chat that is extended with sampled ids."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from sametok.chat.jinja.inputs import SYSTEM_ROLES, TOOL_ROLES, is_assistant_message
from sametok.chat.messages import TAG_PATTERN, get_reasoning, get_text
from sametok.chat.protocol import ChatFormat
from sametok.core.conversation import Conversation

type Messages = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Rollout:
    """A conversation, and the excerpt of it that stands for the whole when a turn is added.

    Attributes:
        conversation: All messages, and the options of the latest prompt.
        head_length: The number of messages through the first user message, or 0 if no excerpt can be used.
        recent_turn: The indices of an assistant message and of the messages that answer it. This is the
            latest turn, or the latest one with reasoning if only tool calls and results follow it.
        sampled_ranges: The token indices that the model sampled in each turn.
        index_getters: Each returns the message indices of consecutive tokens, first those of the prompt.
    """

    conversation: Conversation
    head_length: int
    recent_turn: range
    sampled_ranges: tuple[range, ...]
    index_getters: tuple[Callable[[], list[int]], ...]

    @classmethod
    def from_prompt(
        cls,
        conversation: Conversation,
        chat_format: ChatFormat,
        get_message_indices: Callable[[], list[int]],
        sampled_ranges: tuple[range, ...] = (),
    ) -> Rollout:
        """Return the rollout that starts with a prompt for `conversation`."""
        messages = conversation.messages
        if conversation.variables.get("continue_final_message"):
            messages = messages[:-1]
        starts = [index for index, message in enumerate(messages) if is_assistant_message(message)]
        recent_turn = range(0)
        for start, stop in zip(starts, [*starts[1:], len(messages)], strict=False):
            recent_turn = _select_recent_turn(messages, recent_turn, range(start, stop))
        head_length = starts[0] if starts else len(messages)
        if all(message.get("role") in SYSTEM_ROLES for message in messages[:head_length]) or find_directives(
            messages[head_length:], chat_format
        ):
            head_length = 0
        return cls(conversation, head_length, recent_turn, sampled_ranges, (get_message_indices,))

    def add_turn(
        self,
        conversation: Conversation,
        reply_index: int,
        has_directives: bool,
        sampled_range: range,
        get_message_indices: Callable[[], list[int]],
    ) -> Rollout:
        """Return the rollout for `conversation`, whose new messages start at `reply_index`."""
        messages = conversation.messages
        return Rollout(
            conversation,
            0 if has_directives else self.head_length,
            _select_recent_turn(messages, self.recent_turn, range(reply_index, len(messages))),
            (*self.sampled_ranges, sampled_range),
            (*self.index_getters, get_message_indices),
        )

    def build_excerpt(self) -> Conversation:
        """Return a conversation that every format accepts, with the options of the latest prompt.

        A format may reject the messages that were derived from sampled ids, so these are left out.
        """
        if not self.sampled_ranges or not self.head_length:
            return self.conversation
        return replace(self.conversation, messages=self.conversation.messages[: self.head_length])

    def build_mask(self, token_count: int) -> list[int]:
        """Return 1 for each sampled token, and 0 for the others."""
        mask = [0] * token_count
        for indices in self.sampled_ranges:
            mask[indices.start : indices.stop] = [1] * len(indices)
        return mask

    def compute_message_indices(self) -> list[int]:
        """Return the message index of each token."""
        return list(chain.from_iterable(get_indices() for get_indices in self.index_getters))


def find_directives(messages: Messages, chat_format: ChatFormat) -> list[str]:
    """Return the directives of `chat_format` in the `messages` that are not the assistant's."""
    directives = chat_format.directives
    if not directives:
        return []
    texts = [get_text(message.get("content")) for message in messages if not is_assistant_message(message)]
    return [directive for text in texts for directive in directives if directive in text]


def _has_reasoning(message: Mapping[str, Any]) -> bool:
    return bool(get_reasoning(message).strip() or TAG_PATTERN.search(get_text(message.get("content"))))


def _select_recent_turn(messages: Messages, previous_turn: range, turn: range) -> range:
    if (
        previous_turn
        and not _has_reasoning(messages[turn.start])
        and _has_reasoning(messages[previous_turn.start])
        and all(messages[index].get("role") in TOOL_ROLES for index in turn[1:])
    ):
        return previous_turn
    return turn
