"""Attribution of the turns that mistral-common encodes to the messages that it merged into them."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sametok.chat.jinja.sandbox.taint import NO_MESSAGE
from sametok.chat.messages import get_text
from sametok.chat.protocol import MessageField, TokenLabels
from sametok.chat.token_bytes import TokenBytesCache

type _Messages = Sequence[Mapping[str, Any]]

_USER_HEADER = b"[INST]"


class EncodedTurn(NamedTuple):
    """The ids of one turn, and the indices of the messages in it, in the order of their text."""

    ids: list[int]
    message_indices: Sequence[int] = ()


def compute_turn_labels(
    turns: Sequence[EncodedTurn], messages: _Messages, token_bytes: TokenBytesCache
) -> TokenLabels:
    """Return the labels of the concatenated `turns`. A reply has no header, so all of it is in the mask."""
    labels = TokenLabels([], [])
    for turn in turns:
        indices = turn.message_indices or [NO_MESSAGE]
        is_reply = bool(turn.message_indices) and messages[indices[0]]["role"] == "assistant"
        labels.assistant_mask.extend([int(is_reply)] * len(turn.ids))
        labels.message_indices.extend(
            _split_turn(turn, messages, token_bytes) if len(indices) > 1 else [indices[0]] * len(turn.ids)
        )
    return labels


def _split_turn(turn: EncodedTurn, messages: _Messages, token_bytes: TokenBytesCache) -> list[int]:
    """Return the message index of each token in a `turn` that has the text of several messages."""
    data = token_bytes.decode_bytes(turn.ids)
    ends = list(accumulate(len(token_bytes[token_id]) for token_id in turn.ids))
    # The header belongs to the user, even if the system prompt is the first text after it.
    first_index = next((i for i in turn.message_indices if messages[i]["role"] != "system"), NO_MESSAGE)
    offset = 0
    if first_index == NO_MESSAGE or messages[first_index]["role"] == "user":
        offset = data.find(_USER_HEADER) + len(_USER_HEADER)
    result = [first_index] * len(ends)
    for index in turn.message_indices:
        for text in _iterate_texts(messages[index]):
            if (start := data.find(text, offset)) >= 0:
                first_token = bisect_right(ends, start)
                result[first_token:] = [index] * (len(ends) - first_token)
                offset = start + len(text)
    return result


def _iterate_texts(message: Mapping[str, Any]) -> Iterator[bytes]:
    content = message.get("content")
    for part in content if isinstance(content, list | tuple) else [content]:
        if text := get_text([part]).strip():
            yield text.encode(errors="replace")


def find_dropped_fields(turns: Sequence[EncodedTurn], messages: _Messages) -> list[MessageField]:
    """Return the values of `messages` that `turns` lack. Version 2 omits the tool use of earlier turns."""
    encoded_indices = {index for turn in turns if turn.ids for index in turn.message_indices}
    fields = []
    for index, message in enumerate(messages):
        if index not in encoded_indices:
            names = ["content", "tool_calls", "function_call"]
        else:
            names = ["function_call"] if message["role"] == "assistant" else ["tool_calls", "function_call"]
        fields += [MessageField(index, name) for name in names if message.get(name)]
    return fields
