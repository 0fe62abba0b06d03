"""The result of parsing a reply, and its construction from deltas."""

from dataclasses import dataclass
from typing import Any, Literal

type ResponseStatus = Literal["complete", "truncated", "malformed"]
type TextField = Literal["content", "reasoning_content"]
type ToolCall = dict[str, Any]
# One of {"content": text}, {"reasoning_content": text} and {"tool_calls": [call]}.
type Delta = dict[str, Any]


class AssistantMessage(dict[str, Any]):
    """A message in which an absent "reasoning_content" reads as "", and absent "tool_calls" as [].

    The keys themselves are omitted, because templates test for their presence.
    """

    def __missing__(self, key: str) -> str | list[ToolCall]:
        if key not in ("reasoning_content", "tool_calls"):
            raise KeyError(key)
        return [] if key == "tool_calls" else ""


@dataclass(frozen=True)
class Response:
    """A parsed reply.

    Attributes:
        message: The assistant message, including any prefill. Text that is not a valid call is content.
        status: "truncated" if the reply has no end token, "malformed" if it has one but violates the model's
            format, and otherwise "complete".
    """

    message: dict[str, Any]
    status: ResponseStatus


def build_tool_call(name: str, arguments: dict[str, Any], call_id: str | None = None) -> ToolCall:
    """Return a call in the format of chat templates."""
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"id": call_id, **call} if call_id else call


class ResponseBuilder:
    """Collects the deltas of a reply.

    Attributes:
        deltas: All deltas so far.
        extra_fields: Fields of the message that no delta has.
        is_ended: Whether the reply's end token was read.
        is_malformed: Whether the reply violates the format.
    """

    def __init__(self) -> None:
        self.deltas: list[Delta] = []
        self.extra_fields: dict[str, Any] = {}
        self.is_ended = False
        self.is_malformed = False

    def add_text(self, field: TextField, text: str) -> None:
        """Append `text` to `field`."""
        if text:
            self.deltas.append({field: text})

    def add_tool_call(self, call: ToolCall) -> None:
        """Append `call` to the message's calls."""
        self.deltas.append({"tool_calls": [call]})

    def build_response(self) -> Response:
        """Return the concatenation of the deltas, with the status."""
        message = AssistantMessage(role="assistant", content="")
        for delta in self.deltas:
            for field, value in delta.items():
                message[field] += value
        message.update(self.extra_fields)
        if not self.is_ended:
            return Response(message, "truncated")
        return Response(message, "malformed" if self.is_malformed else "complete")
