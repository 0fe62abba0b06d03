"""A conversation in the message format of transformers and the OpenAI API."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Conversation:
    """The input of a chat template."""

    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any]] | None = None
    add_generation_prompt: bool = True
    variables: Mapping[str, Any] = field(default_factory=dict)  # such as enable_thinking

    def to_document(self) -> dict[str, Any]:
        """Return the messages, the variables, and the other fields that do not have their default value."""
        document: dict[str, Any] = {"messages": list(self.messages)}
        if self.tools is not None:
            document["tools"] = list(self.tools)
        if not self.add_generation_prompt:
            document["add_generation_prompt"] = False
        return {**document, **self.variables}

    def to_request(self) -> dict[str, Any]:
        """Return the fields that a chat request to an OpenAI-compatible server has for this conversation."""
        optional_fields = {"tools": self.tools, "chat_template_kwargs": self.variables}
        return {
            "messages": self.messages,
            "add_generation_prompt": self.add_generation_prompt,
            **{name: value for name, value in optional_fields.items() if value},
        }


def convert_arguments(conversation: Conversation, convert: Callable[[Any], Any]) -> Conversation:
    """Return `conversation` with `convert` applied to the arguments of each tool call."""

    def convert_call(call: Mapping[str, Any]) -> dict[str, Any]:
        return {**call, "function": {**call["function"], "arguments": convert(call["function"]["arguments"])}}

    messages = [
        {**message, "tool_calls": list(map(convert_call, calls))}
        if (calls := message.get("tool_calls"))
        else message
        for message in conversation.messages
    ]
    return replace(conversation, messages=messages)


MULTI_TURN_CONVERSATION = Conversation(
    [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "Paris."},
        {"role": "user", "content": "And of Japan?"},
    ]
)
