"""Control tokens: the added tokens that structure a conversation, which input must not forge."""

from collections.abc import Iterator
from functools import cache

from sametok.chat.jinja.inputs import STANDARD_ROLES, SYSTEM_ROLES, Message
from sametok.chat.jinja.probes import PROBE_TOOLS, build_tool_call, try_render_probe
from sametok.chat.jinja.render import RenderRequest, get_template_literals, select_template
from sametok.core.spec import AddedToken, Spec


def find_control_tokens(spec: Spec, template: str) -> tuple[AddedToken, ...]:
    """Return the added tokens of `spec` that are special, are stop tokens, or are emitted by `template`."""
    literals = get_template_literals(spec, template)
    stop_ids = set(spec.stop_ids)

    @cache
    def collect_template_text() -> str:
        return "\0".join([*literals, *_render_role_probes(spec, template)])

    def is_emitted_by_template(content: str) -> bool:
        # Whitespace and single ASCII characters are normal text, which has no other tokenization.
        if content.isspace() or (len(content) == 1 and content.isascii()):
            return False
        return content in collect_template_text()

    return tuple(
        token
        for token in spec.added_tokens
        if token.content and (token.special or token.id in stop_ids or is_emitted_by_template(token.content))
    )


def _render_role_probes(spec: Spec, template: str) -> Iterator[str]:
    """Yield the output of `template` for each standard role, and for a tool call.

    The literals alone are not enough, because a template may assemble a token, as in `'<|' + role + '|>'`.
    """
    messages: dict[str, Message] = {role: {"role": role, "content": "0"} for role in STANDARD_ROLES}
    user_message = messages["user"]
    tool_call = build_tool_call({})
    tool_conversation = [
        user_message,
        messages["assistant"] | {"reasoning_content": "0", "tool_calls": [tool_call]},
        messages["tool"] | {"tool_call_id": tool_call["id"]},
    ]
    role_probes = [
        ([message, user_message] if role in SYSTEM_ROLES else [user_message, message], None)
        for role, message in messages.items()
    ]
    request = RenderRequest(spec, select_template(spec, template), add_generation_prompt=True)
    for conversation, tools in [*role_probes, (tool_conversation, PROBE_TOOLS)]:
        text = try_render_probe(request, conversation, tools)
        if isinstance(text, str):
            yield text
