"""Training examples in which each reply follows the prompt that the model sees when it is served."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

from sametok.chat.encoder import Chat
from sametok.chat.jinja.inputs import is_assistant_message
from sametok.chat.jinja.probes import USER_CONTENT, build_tool_call
from sametok.chat.messages import TAG_PATTERN, get_reasoning, get_text, get_tool_calls
from sametok.chat.protocol import ChatFormat, FormattedChat
from sametok.chat.rollout import find_directives
from sametok.core.errors import SametokError

IGNORE_INDEX = -100  # the label that PyTorch's loss functions skip

_OPEN_REASONING_PATTERN = re.compile(r"<([\w:]*think\w*)>(\s*)\Z")
_MAX_TAG_LENGTH = 64
_deferred_stop_cache: WeakKeyDictionary[ChatFormat, dict[bool, list[int]]] = WeakKeyDictionary()


class TrainingExample(TypedDict):
    """Token ids and their labels, which are not shifted. A label is the id, or -100 to ignore the token."""

    input_ids: list[int]
    labels: list[int]


@dataclass(frozen=True)
class _Reply:
    """The ids of one assistant message, between its prompt and what the format emits after it."""

    prompt_ids: list[int]
    ids: list[int]
    trailing_ids: list[int]


def build_training_examples(chat: Chat) -> list[TrainingExample]:
    """Return examples that together train once on each assistant message of `chat` that has a weight."""
    return _ExampleBuilder(chat).build_examples()


def truncate_example(example: TrainingExample, kept_tokens: slice) -> TrainingExample | None:
    """Return the `kept_tokens` of `example`, or None if none of them has a label."""
    labels = example["labels"][kept_tokens]
    if labels.count(IGNORE_INDEX) == len(labels):
        return None
    return {"input_ids": example["input_ids"][kept_tokens], "labels": labels}


class _ExampleBuilder:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._source = chat.source
        self._conversation = chat.source.conversation
        self._messages = self._conversation.messages
        self._stop_ids = chat.source.encoder.stop_ids
        self._variables = dict(self._conversation.variables)
        self._is_unfinished = bool(self._variables.pop("continue_final_message", False))

    def build_examples(self) -> list[TrainingExample]:
        chat = self._chat
        reply_indices = sorted(set(compress(chat.message_index, chat.assistant_mask)))
        if not reply_indices:
            return []
        if all(map(self._is_rendered_as_served, self._select_distinct_replies(reply_indices))):
            return [self._build_single_example(reply_indices[-1])]
        examples: list[TrainingExample] = []
        ids: list[int] = []
        labels: list[int] = []
        for reply in filter(None, map(self._encode_reply, reply_indices)):
            if ids and reply.prompt_ids[: len(ids)] == ids:
                examples.pop()
            else:
                labels = []
            labels = labels + [IGNORE_INDEX] * (len(reply.prompt_ids) - len(labels)) + reply.ids
            ids = reply.prompt_ids + reply.ids
            trailing_labels = [IGNORE_INDEX] * len(reply.trailing_ids)
            examples.append({"input_ids": ids + reply.trailing_ids, "labels": labels + trailing_labels})
        return examples

    def _build_single_example(self, last_reply_index: int) -> TrainingExample:
        ids, mask = self._chat.ids, self._chat.assistant_mask
        labels = [token_id if value else IGNORE_INDEX for token_id, value in zip(ids, mask, strict=True)]
        end = len(mask) - mask[::-1].index(1)
        if stop_ids := self._find_missing_stop_ids(last_reply_index, ids[end - 1]):
            return {"input_ids": ids[:end] + stop_ids, "labels": labels[:end] + stop_ids}
        return {"input_ids": ids, "labels": labels}

    def _select_distinct_replies(self, reply_indices: list[int]) -> Iterator[int]:
        """Yield the first reply of each shape and the last reply, because each test renders the history."""
        shapes = set()
        for index in reply_indices[:-1]:
            message = self._messages[index]
            text, neighbors = get_text(message.get("content")), self._messages[max(index - 1, 0) : index + 2]
            shape = (
                tuple(str(neighbor.get("role")) for neighbor in neighbors),
                tuple(find_directives(neighbors, self._source.chat_format)),
                bool(message.get("tool_calls")),
                bool(get_reasoning(message)),
                tuple(TAG_PATTERN.findall(text)[:2]),
                text[:1].isalnum() or text[:1],  # the first character may merge with the end of the prompt
            )
            if shape not in shapes:
                shapes.add(shape)
                yield index
        yield reply_indices[-1]

    def _format_prefix(self, message_count: int, add_generation_prompt: bool) -> FormattedChat:
        if message_count == len(self._messages) and not self._conversation.add_generation_prompt:
            return self._source.formatted
        conversation = replace(
            self._conversation,
            messages=self._messages[:message_count],
            add_generation_prompt=add_generation_prompt,
            variables=self._variables,
        )
        return self._source.chat_format.format_conversation(conversation, self._source.options.allowed_tokens)

    def _format_prompt(self, reply_index: int) -> FormattedChat | None:
        """Return the prompt for a reply, or None if a server has none, as for an opening greeting."""
        if not reply_index or is_assistant_message(self._messages[reply_index - 1]):
            return None
        try:
            return self._format_prefix(reply_index, True)
        except SametokError:
            return None

    def _is_rendered_as_served(self, index: int) -> bool:
        """Return whether the chat starts with message `index` as it is prompted for and generated."""
        chat = self._chat
        if not chat.text.startswith(self._format_prefix(index + 1, False).text.rstrip()):
            return False
        prompt = self._format_prompt(index)
        if prompt is None:
            return True
        if not chat.text.startswith(prompt.text):
            return False
        prompt_ids = prompt.encode_text().ids
        return chat.ids[: len(prompt_ids)] == prompt_ids

    def _encode_reply(self, index: int) -> _Reply | None:
        """Return message `index` as the last of its conversation, or None if it has no tokens there."""
        try:
            formatted = self._format_prefix(index + 1, False)
        except SametokError:  # the format rejects a conversation that ends here
            formatted = self._source.formatted
        encoding = formatted.encode_text()
        labels = zip(*formatted.compute_labels(encoding), strict=True)
        positions = [position for position, label in enumerate(labels) if label == (index, 1)]
        span = formatted.find_reply_span(index)
        if not positions or span is None:
            return None
        ids, end = encoding.ids, positions[-1] + 1
        prompt_ids, reply_ids, trailing_ids = ids[: positions[0]], ids[positions[0] : end], ids[end:]
        prompt = self._format_prompt(index)
        if prompt is not None and (served_ids := prompt.encode_text().ids) != prompt_ids:
            start = len(prompt.text) if formatted.text.startswith(prompt.text) else span[0]
            suffix_ids = formatted.encode_suffix(start)
            reply_ids = suffix_ids[: len(suffix_ids) - len(trailing_ids)]
            reply_text = formatted.text[start : span[1]]
            reply_ids[:0] = self._encode_open_reasoning(prompt.text, reply_text, self._messages[index])
            prompt_ids = served_ids
        if stop_ids := self._find_missing_stop_ids(index, ids[end - 1]):
            return _Reply(prompt_ids, reply_ids + stop_ids, [])
        return _Reply(prompt_ids, reply_ids, trailing_ids)

    def _encode_open_reasoning(
        self, prompt_text: str, reply_text: str, message: Mapping[str, Any]
    ) -> list[int]:
        """Return the reasoning and its end tag, if the prompt opens a block that the reply does not close.

        Such templates remove the reasoning from every message, even from the last.
        """
        match = _OPEN_REASONING_PATTERN.search(prompt_text[-_MAX_TAG_LENGTH:])
        if not match or (end_tag := f"</{match[1]}>") in reply_text:
            return []
        inline_reasoning = get_text(message.get("content")).rpartition(end_tag)[0]
        reasoning = (get_reasoning(message) or inline_reasoning).strip().removeprefix(f"<{match[1]}>").strip()
        encoder, separator = self._source.encoder, match[2]

        def encode_fragment(text: str) -> list[int]:
            return (
                encoder.token_bytes.encode_fragment(
                    text.encode(), encoder.plain_text_encoder.encode_untrusted_text
                )
                if text
                else []
            )

        end_id = encoder.added_token_ids.get(end_tag)
        if end_id is None:
            return encode_fragment(reasoning + separator + end_tag + separator * 2)
        return [*encode_fragment(reasoning + separator), end_id, *encode_fragment(separator * 2)]

    def _find_missing_stop_ids(self, index: int, last_id: int) -> list[int]:
        """Return the stop id that the format emits for reply `index` only once another message follows."""
        if last_id in self._stop_ids or (self._is_unfinished and index == len(self._messages) - 1):
            return []
        has_tool_call = bool(get_tool_calls(self._messages[index]))
        cache = _deferred_stop_cache.setdefault(self._source.chat_format, {})
        if has_tool_call not in cache:
            cache[has_tool_call] = self._find_deferred_stop_ids(has_tool_call)
        return cache[has_tool_call]

    def _find_deferred_stop_ids(self, has_tool_call: bool) -> list[int]:
        user_message = {"role": "user", "content": USER_CONTENT}
        turn: list[dict[str, Any]] = [{"role": "assistant", "content": USER_CONTENT}, user_message]
        if has_tool_call:
            call = build_tool_call({})
            result = {"role": "tool", "name": "f", "tool_call_id": call["id"], "content": USER_CONTENT}
            turn = [{"role": "assistant", "content": "", "tool_calls": [call]}, result]
        conversation = replace(
            self._conversation,
            messages=[user_message, *turn],
            add_generation_prompt=False,
            variables=self._variables,
        )
        try:
            formatted = self._source.chat_format.format_conversation(conversation)
            encoding = formatted.encode_text()
            reply_ids = list(compress(encoding.ids, formatted.compute_labels(encoding).assistant_mask))
        except SametokError:
            return []
        return [token_id for token_id in reply_ids[-1:] if token_id in self._stop_ids]
