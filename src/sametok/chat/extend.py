"""Extension of an encoded conversation that preserves the ids that the model sampled."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from sametok.chat.bridge import Bridge, Turn
from sametok.chat.encoder import Chat, ChatEncoder, ChatSource, convert_to_id_list
from sametok.chat.jinja.inputs import is_assistant_message
from sametok.chat.jinja.sandbox.taint import NO_MESSAGE
from sametok.chat.messages import TAG_PATTERN, copy_messages, get_reasoning, get_text
from sametok.chat.parsing import parse_response
from sametok.chat.parsing.response import AssistantMessage
from sametok.chat.protocol import MessageField
from sametok.chat.rollout import Messages, Rollout
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError
from sametok.core.sequences import get_common_prefix_length

type RewritePolicy = Literal["raise", "append"]

_EXCERPT_LENGTH = 30  # the characters of a text that an error message quotes
_WORD_PATTERN = re.compile(r"\w+")
_LEXEME_PATTERN = re.compile(rf"{TAG_PATTERN.pattern}|\w+|\S")
_REMEDY = 'encode the whole conversation again with encode_chat, or pass on_rewrite="append" to keep the ids'


class HistoryRewritten(SametokError):
    """The template now omits content that the model saw, so the ids differ from a newly encoded prompt.

    This happens, for example, if it drops the reasoning of earlier turns. Encode the whole conversation
    again with `encode_chat`, or pass `on_rewrite="append"`.
    """


def extend_chat(
    encoder: ChatEncoder,
    chat: Chat,
    sampled_ids: Sequence[int],
    messages: Iterable[Any],
    add_generation_prompt: bool,
    on_rewrite: RewritePolicy,
) -> Chat:
    """Return the ids of `chat`, then `sampled_ids`, then the ids that the new `messages` add.

    See `Tokenizer.extend_chat` for the arguments.
    """
    if on_rewrite not in ("raise", "append"):
        raise SametokError(f"on_rewrite must be 'raise' or 'append', got {on_rewrite!r}")
    chat = encoder.attach_chat(chat, "chat")
    source = chat.source
    rollout = source.rollout or Rollout.from_prompt(
        source.conversation, source.chat_format, lambda: chat.message_index
    )
    sampled_ids = _remove_padding(encoder, convert_to_id_list(sampled_ids))
    sampled_text = encoder.token_bytes.decode_bytes(sampled_ids).decode(errors="replace")
    history, variables = rollout.conversation.messages, dict(rollout.conversation.variables)
    prefill: Mapping[str, Any] = {}
    if variables.pop("continue_final_message", False):
        history, prefill = history[:-1], history[-1]

    reply, new_messages = _split_reply(chat, sampled_ids, sampled_text, prefill, messages, on_rewrite)
    conversation = Conversation(
        [*history, reply, *new_messages], rollout.conversation.tools, add_generation_prompt, variables
    )
    prompt_options = Conversation((), conversation.tools, add_generation_prompt, variables)
    turn = Turn(source.chat_format, rollout, history, reply, new_messages, prompt_options)
    if (
        on_rewrite == "raise"
        and (new_messages or add_generation_prompt)
        and (field := turn.find_omitted_field())
    ):
        raise _build_rewrite_error(field, conversation.messages)

    bridge, reply_end = turn.render_bridge(source.options.allowed_tokens)
    if not source.options.allow_dropped and (
        field := bridge.formatted.find_dropped_field(bridge.reply_index + 1)
    ):
        field = field._replace(message_index=field.message_index - bridge.reply_index + len(history))
        raise encoder.build_dropped_error(field, conversation.messages)
    start = _find_unsampled_offset(encoder, bridge, reply_end, sampled_ids, sampled_text)
    bridge_ids = bridge.formatted.encode_suffix(start)

    ids = chat.ids + (sampled_ids + bridge_ids)
    text = chat.text + (sampled_text + bridge.formatted.text[start:])
    rollout = rollout.add_turn(
        conversation,
        len(history),
        turn.has_directives,
        range(len(chat.ids), len(chat.ids) + len(sampled_ids)),
        _MessageIndexGetter(
            turn, source.options.allowed_tokens, len(history), len(sampled_ids), len(bridge_ids)
        ),
    )
    # `chat.ids` may contain the control token of an adapter, which `source.encoding` does not.
    base_ids = source.encoding.ids
    is_unmodified = base_ids is chat.ids or base_ids == chat.ids
    encoding = encoder.build_encoding(text, ids if is_unmodified else base_ids + ids[len(chat.ids) :])
    return Chat(
        text,
        ids,
        ChatSource(encoder, source.chat_format, source.options, bridge.formatted, encoding, rollout),
    )


def _remove_padding(encoder: ChatEncoder, sampled_ids: list[int]) -> list[int]:
    """Return `sampled_ids` through the first stop id, or else without trailing pad ids."""
    if stop_ids := encoder.stop_ids.intersection(sampled_ids):
        return sampled_ids[: min(map(sampled_ids.index, stop_ids)) + 1]
    pad_id = encoder.added_token_ids.get(encoder.spec.special_tokens.get("pad_token", ""))
    while sampled_ids and sampled_ids[-1] == pad_id:
        sampled_ids.pop()
    return sampled_ids


def _split_reply(
    prompt: Chat,
    sampled_ids: list[int],
    sampled_text: str,
    prefill: Mapping[str, Any],
    messages: Iterable[Any],
    on_rewrite: RewritePolicy,
) -> tuple[Mapping[str, Any], Messages]:
    """Return the assistant message for `sampled_ids`, which may be first in `messages`, and the others."""
    copies = copy_messages(messages) if messages else []
    if not copies or not is_assistant_message(copies[0]):
        return _parse_reply(prompt, sampled_ids, prefill), copies
    reply = copies.pop(0)
    if on_rewrite == "raise":
        _validate_reply(reply, get_text(prefill.get("content")) + sampled_text)
    is_parsed = isinstance(messages, list) and isinstance(messages[0], AssistantMessage)
    # The model saw its reasoning, even if the caller removed it from the message.
    if not (is_parsed or get_reasoning(reply)) and (
        reasoning := get_reasoning(_parse_reply(prompt, sampled_ids, prefill))
    ):
        reply["reasoning_content"] = reasoning
    return reply, copies


def _parse_reply(prompt: Chat, sampled_ids: list[int], prefill: Mapping[str, Any]) -> dict[str, Any]:
    """Return the assistant message for `sampled_ids`, which continue the message `prefill`."""
    with suppress(SametokError):
        return dict(parse_response(prompt, sampled_ids).message)
    # The format of replies is unknown, so the whole reply is content.
    encoder = prompt.source.encoder
    is_stopped = bool(sampled_ids) and sampled_ids[-1] in encoder.stop_ids
    content = encoder.token_bytes.decode_bytes(sampled_ids[:-1] if is_stopped else sampled_ids)
    text = get_text(prefill.get("content")) + content.decode(errors="replace")
    return {**prefill, "role": "assistant", "content": text}


def _validate_reply(reply: Mapping[str, Any], sampled_text: str) -> None:
    """Require the content of the caller's `reply` to be text that the model sampled."""
    content = get_text(reply.get("content"))
    if content not in sampled_text and not all(
        word in sampled_text for word in _WORD_PATTERN.findall(content)
    ):
        raise HistoryRewritten(
            f"the model had {sampled_text[:_EXCERPT_LENGTH]!r}, but the assistant message now renders "
            f"{content[:_EXCERPT_LENGTH]!r}; omit that message, {_REMEDY}"
        )


def _build_rewrite_error(field: MessageField, messages: Messages) -> HistoryRewritten:
    message = messages[field.message_index]
    text = get_reasoning(message) if field.name == "reasoning" else get_text(message.get("content"))
    return HistoryRewritten(
        f"the chat template rewrites earlier turns: it now omits {field.name} of message "
        f"{field.message_index}, where the model had {text[:_EXCERPT_LENGTH]!r}; {_REMEDY}"
    )


def _find_unsampled_offset(
    encoder: ChatEncoder, bridge: Bridge, reply_end: int, sampled_ids: list[int], sampled_text: str
) -> int:
    """Return the offset in the text of `bridge` from which the model did not sample it."""
    text = bridge.formatted.text
    if sampled_ids and sampled_ids[-1] in encoder.stop_ids:
        # Any stop token ends the turn. It may also be the token with which the next turn starts.
        stop_token = encoder.token_bytes[sampled_ids[-1]].decode(errors="replace")
        if not text.endswith(stop_token, 0, reply_end) and text[reply_end:].lstrip().startswith(stop_token):
            return text.index(stop_token, reply_end) + len(stop_token)
        return reply_end
    lexemes = list(_LEXEME_PATTERN.finditer(text, bridge.marker_end, reply_end))
    offset, stripped_text = bridge.marker_end, sampled_text.rstrip()
    if bridge.has_tool_call:  # the model writes the syntax of its call, so only the terminator can be missing
        lexemes = [match for match in lexemes[-1:] if match[1]]
        offset = lexemes[0].start() if lexemes else len(text[:reply_end].rstrip())
    for match in reversed(lexemes):
        token_id = encoder.added_token_ids.get(match[0])  # spelled out, a control token ends nothing
        if stripped_text.endswith(text[offset : match.end()].lstrip()) and (
            token_id is None or token_id in sampled_ids[-3:]
        ):
            offset = match.end()
            break
    return offset + get_common_prefix_length(sampled_text[len(stripped_text) :], text[offset:])


@dataclass
class _MessageIndexGetter:
    """Lazily computes the message indices of the sampled ids and the bridge ids of one turn."""

    turn: Turn
    allowed_tokens: frozenset[str]
    reply_index: int
    sampled_count: int
    bridge_count: int
    indices: list[int] | None = None

    def __call__(self) -> list[int]:
        if self.indices is None:
            bridge, _ = self.turn.render_bridge(self.allowed_tokens)
            indices = bridge.formatted.compute_labels(bridge.formatted.encode_text()).message_indices
            # Text that a template repeats from an earlier message belongs to no message here.
            self.indices = [self.reply_index] * self.sampled_count + [
                index - bridge.reply_index + self.reply_index if index >= bridge.reply_index else NO_MESSAGE
                for index in indices[len(indices) - self.bridge_count :]
            ]
        return self.indices
