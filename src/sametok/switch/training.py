"""Training examples in which each reply follows its prompt with the control token of an adapter."""

from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from typing import Any

from sametok.chat.encoder import Chat
from sametok.chat.jinja.inputs import STANDARD_ROLES, is_assistant_message
from sametok.chat.messages import copy_conversation
from sametok.chat.training import IGNORE_INDEX, TrainingExample, build_training_examples
from sametok.switch.adapters import Adapter
from sametok.switch.invocation import MissingInvocationError
from sametok.switch.placement import find_placement


def build_adapter_examples(
    chat: Chat, adapter: Adapter, insert_control_token: Callable[[Chat], Chat]
) -> list[TrainingExample]:
    """Return examples for the replies of `chat`. Replies whose prompts extend each other share an example.

    Raises:
        MissingInvocationError: If the prompt of no reply contains the invocation.
    """
    encoder = _ReplyEncoder(chat, adapter, insert_control_token)
    examples: list[TrainingExample] = []
    for prompt_ids, reply_ids in [*encoder.encode_custom_replies()] or encoder.encode_assistant_replies():
        labels: list[int] = []
        if examples and prompt_ids[: len(examples[-1]["input_ids"])] == examples[-1]["input_ids"]:
            labels = examples.pop()["labels"]
        labels += [IGNORE_INDEX] * (len(prompt_ids) - len(labels)) + reply_ids
        examples.append({"input_ids": prompt_ids + reply_ids, "labels": labels})
    return examples


class _ReplyEncoder:
    """Encodes each reply of a chat as the ids of its prompt, with the control token, and its own ids."""

    def __init__(self, chat: Chat, adapter: Adapter, insert_control_token: Callable[[Chat], Chat]) -> None:
        self._chat = chat
        self._adapter = adapter
        self._placement = find_placement(adapter, chat.source.encoder, chat.source.rendering.request)
        self._insert_control_token = insert_control_token
        self._conversation = copy_conversation(chat.source.conversation)
        self._messages = self._conversation.messages

    def _encode_prefix(self, index: int, message: Mapping[str, Any] | None = None) -> Chat:
        """Encode the messages before `index` without weight, then `message` or else a generation prompt."""
        source = self._chat.source
        messages = [{**earlier_message, "weight": 0} for earlier_message in self._messages[:index]]
        variables = dict(self._conversation.variables)
        is_unfinished = variables.pop("continue_final_message", False) and index == len(self._messages) - 1
        if message and is_unfinished:
            variables["continue_final_message"] = True
        return source.encoder.encode_chat(
            [*messages, message] if message else messages,
            self._conversation.tools,
            message is None,
            source.options.chat_template,
            allowed_tokens=source.options.allowed_tokens,
            allow_dropped=True,  # the whole chat has been validated
            **variables,
        )

    def encode_assistant_replies(self) -> Iterator[tuple[list[int], list[int]]]:
        """Yield the assistant messages whose prompts contain the invocation."""
        error, has_invocation = None, False
        # A reply that starts the conversation has no prompt.
        for index in sorted(set(compress(self._chat.message_index, self._chat.assistant_mask)) - {0}):
            base_prompt = self._encode_prefix(index)
            try:
                prompt = self._insert_control_token(base_prompt)
            except MissingInvocationError as missing_error:
                error = missing_error
                continue
            has_invocation = True
            is_final = index == len(self._messages) - 1 and not self._conversation.add_generation_prompt
            if prompt.text != base_prompt.text and not is_final:
                continue  # only the final message is a reply in the adapter's own role
            for example in build_training_examples(self._encode_prefix(index, self._messages[index])):
                yield prompt.ids, [label for label in example["labels"] if label != IGNORE_INDEX]
        if error and not has_invocation:
            raise error

    def encode_custom_replies(self) -> Iterator[tuple[list[int], list[int]]]:
        """Yield the messages whose role header is the invocation, unless the assistant answers them."""
        stop_ids, token_bytes = self._chat.source.encoder.stop_ids, self._chat.source.encoder.token_bytes
        for index, message in enumerate(self._messages):
            if (
                str(message.get("role")).lower() in STANDARD_ROLES
                or not message.get("weight", 1)
                or any(map(is_assistant_message, self._messages[index + 1 : index + 2]))
            ):
                continue
            try:
                chat = self._insert_control_token(self._encode_prefix(index, message))
            except MissingInvocationError:
                continue
            control_index = chat.ids.index(self._adapter.id)
            if (
                self._placement in ("header", "content_or_header")
                and chat.message_index[control_index] == index
            ):
                start = control_index + len(self._adapter.invocation_ids)
                while start < len(chat.ids) and token_bytes[chat.ids[start]].isspace():
                    start += 1
                ids = chat.ids[start:]
                stop_index = min(map(ids.index, stop_ids.intersection(ids)), default=len(ids))
                yield chat.ids[:start], ids[: stop_index + 1]
