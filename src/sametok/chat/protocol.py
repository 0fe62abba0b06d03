"""The interface between a chat format and the operations that work on any format."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sametok.chat.encoding import Encoding, Span
from sametok.core.conversation import Conversation
from sametok.core.spec import AddedToken


class TokenLabels(NamedTuple):
    """The values of `Chat.message_index` and `Chat.assistant_mask`, before message weights are applied."""

    message_indices: list[int]
    assistant_mask: list[int]


class MessageField(NamedTuple):
    """One value in a conversation. `name` is a key of the message, or a path such as "tool_calls[1]"."""

    message_index: int
    name: str


class FormattedChat(Protocol):
    """One conversation in a chat format. Only `text` has to be computed eagerly."""

    @property
    def text(self) -> str:
        """The prompt as text."""
        ...

    @property
    def conversation(self) -> Conversation:
        """The input, as a copy that the caller of `encode_chat` cannot mutate."""
        ...

    def encode_text(self) -> Encoding:
        """Return the encoding of `text`."""
        ...

    def encode_suffix(self, start: int) -> list[int]:
        """Return ids for `text[start:]` that can follow any tokenization of the preceding text."""
        ...

    def compute_labels(self, encoding: Encoding) -> TokenLabels:
        """Return the labels of `encoding`, an encoding of `text`. Raise `SametokError` if ambiguous."""
        ...

    def find_reply_span(self, message_index: int) -> Span | None:
        """Return the part of `text` that a model generates for this assistant message, if there is one.

        The span includes the terminator of the turn, but not a stop token that starts the next turn.
        """
        ...

    def find_dropped_field(self, first_index: int = 0) -> MessageField | None:
        """Return a value that `text` lacks, in the messages from `first_index` on. Reasoning is exempt."""
        return None


class ChatFormat(Protocol):
    """A way to convert conversations to prompts for one tokenizer. Instances are hashable and reused."""

    @property
    def control_tokens(self) -> Sequence[AddedToken]:
        """The added tokens that structure a conversation, which untrusted text must not produce."""
        ...

    @property
    def directives(self) -> Sequence[str]:
        """Strings such as "/no_think", whose presence in a message may change how other messages render."""
        return ()

    def format_conversation(
        self, conversation: Conversation, allowed_tokens: frozenset[str] = frozenset()
    ) -> FormattedChat:
        """Validate and format `conversation`. `allowed_tokens` get their ids even inside a message.

        Raises:
            SametokError: If the conversation is invalid, or the format cannot express it.
        """
        ...
