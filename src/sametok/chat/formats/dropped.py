"""Detection of messages and tool calls that a Jinja template silently omits."""

from collections.abc import Collection

from sametok.chat.jinja.inputs import STANDARD_ROLES, Message, is_assistant_message
from sametok.chat.jinja.render import RenderResult
from sametok.chat.jinja.sandbox.taint import TextOrigin
from sametok.chat.messages import MarkedMessages, get_text, get_tool_calls
from sametok.chat.protocol import MessageField
from sametok.core.errors import TemplateRenderError

_MAX_SHAPE_COUNT = 1024


class DroppedFieldDetector:
    """Finds what one template omits. Taint selects the candidates, and a render with markers confirms them.

    Taint alone is not enough: an opaque filter may lose it, and it does not distinguish the tool calls of
    one message.
    """

    def __init__(self) -> None:
        self._verified_shapes: set[tuple[object, ...]] = set()

    def find_field(self, rendered: RenderResult, first_index: int) -> MessageField | None:
        """Return the first value that `rendered` lacks, in the messages from `first_index` on."""
        template_origin, assistant_origin = TextOrigin.TEMPLATE, TextOrigin.ASSISTANT
        located_indices = {run[2] for run in rendered.runs if run[1] is not template_origin and run[0]}
        content_indices: set[int] | None = None
        candidates, shapes = set(), set()
        for index, message in enumerate(rendered.messages[first_index:], first_index):
            if index not in located_indices:
                if _has_text(message) or message.get("tool_calls") or message.get("function_call"):
                    candidates.add(index)
            elif len(message) > 2 or str(message.get("role")) not in STANDARD_ROLES:
                # What was located may be another field than the content, or only one of the tool calls.
                call_count, has_tools = len(get_tool_calls(message)), bool(rendered.request.tools)
                shape = (str(message.get("role")), call_count, _has_text(message), has_tools, *message)
                if shape not in self._verified_shapes:
                    shapes.add(shape)
                    candidates.add(index)
                if is_assistant_message(message) and _has_text(message):
                    if content_indices is None:
                        content_indices = {run[2] for run in rendered.runs if run[1] is assistant_origin}
                    if index not in content_indices:
                        candidates.add(index)
        field = _confirm_candidates(rendered, candidates) if candidates else None
        if field is None and len(self._verified_shapes) < _MAX_SHAPE_COUNT:
            self._verified_shapes |= shapes
        return field


def _has_text(message: Message) -> bool:
    text = get_text(message.get("content"))
    return bool(text) and not text.isspace()


def _has_call_id(rendered: RenderResult, field: MessageField) -> bool:
    """Return whether the id of the tool call `field` is rendered. Some templates omit the name instead."""
    calls = get_tool_calls(rendered.messages[field.message_index])
    call_id = {f"tool_calls[{index}]": call.get("id") for index, call in enumerate(calls)}.get(field.name)
    runs = zip(rendered.runs, rendered.run_ends, strict=True)
    texts = (rendered.text[end - run[0] : end] for run, end in runs if run[2] == field.message_index)
    return bool(call_id) and any(str(call_id) in text for text in texts)


def _confirm_candidates(rendered: RenderResult, candidates: Collection[int]) -> MessageField | None:
    marked = MarkedMessages(rendered.messages, marks_tool_calls=True)
    request = rendered.request.replace_generation_prompt(rendered.request.add_generation_prompt)
    try:
        rendered_fields = set(marked.find_fields(request.render_messages(marked.messages).text).values())
        has_transient_content = False
        for field in marked.fields.values():
            if field.message_index not in candidates or field in rendered_fields or field.name == "reasoning":
                continue
            if field.name != "content" and _has_call_id(rendered, field):
                continue
            if field.name != "content" or not is_assistant_message(rendered.messages[field.message_index]):
                return field
            # Content that is rendered only while its turn is the latest is reasoning to this template.
            if not has_transient_content:
                prefix = marked.messages[: field.message_index + 1]
                text = request.replace_generation_prompt(False).render_messages(prefix).text
                if field not in marked.find_fields(text).values():
                    return field
                has_transient_content = True
    except TemplateRenderError:  # the template validates the values, so it reads them
        pass
    return None
