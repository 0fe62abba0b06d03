"""Small synthetic conversations, which are rendered to observe the behaviour of a template."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from sametok.chat.jinja.inputs import Message
from sametok.chat.jinja.render import RenderRequest
from sametok.core.errors import TemplateErrorKind, TemplateRenderError

# The contents are digits, because no filter changes those.
USER_CONTENT = "710293"
_ASSISTANT_CONTENT = "710294"
_CONTENT_BY_ROLE = {"user": USER_CONTENT, "assistant": _ASSISTANT_CONTENT, "system": "710295"}

_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "x"}}, "required": []}
PROBE_TOOLS = [{"type": "function", "function": {"name": "f", "description": "f", "parameters": _PARAMETERS}}]


@dataclass(frozen=True)
class ProbeStyle:
    """What a template requires of a conversation: content in parts, a system message, or tools."""

    has_content_parts: bool
    has_system_message: bool
    tools: list[Any] | None

    def build_messages(self, *roles: str) -> list[Message]:
        """Return a message for each of `roles`, after a system message if the template requires one."""
        if self.has_system_message and "system" not in roles:
            roles = ("system", *roles)
        return [{"role": role, "content": self._build_content(role)} for role in roles]

    def _build_content(self, role: str) -> str | list[dict[str, str]]:
        text = _CONTENT_BY_ROLE[role]
        return [{"type": "text", "text": text}] if self.has_content_parts else text


def build_tool_call(arguments: object) -> dict[str, Any]:
    """Return a call of the function in `PROBE_TOOLS`."""
    return {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": arguments}}


def try_render_probe(
    request: RenderRequest, messages: list[Message], tools: Iterable[Any] | None
) -> str | TemplateRenderError:
    """Return the text of `messages`, or the error with which the template rejects them.

    An exceeded limit is raised instead, because every further probe could take as long.
    """
    try:
        return replace(request, tools=tools).render_messages(messages).text
    except TemplateRenderError as error:
        if error.kind is TemplateErrorKind.LIMIT_EXCEEDED:
            raise
        return error


def find_probe_style(request: RenderRequest) -> ProbeStyle:
    """Return the simplest style in which the template renders a user message and an assistant message."""
    last_error = TemplateRenderError(request.spec.name, "the chat template omits messages")
    for has_content_parts, has_system_message, tools in product(
        (False, True), (False, True), (None, PROBE_TOOLS)
    ):
        style = ProbeStyle(has_content_parts, has_system_message, tools)
        result = try_render_probe(request, style.build_messages("user", "assistant"), tools)
        if isinstance(result, TemplateRenderError):
            last_error = result
        elif USER_CONTENT in result and _ASSISTANT_CONTENT in result:
            return style
    raise last_error
