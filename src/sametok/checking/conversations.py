"""The built-in conversations, and their rendering with a spec's chat template."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any
from weakref import WeakKeyDictionary

from sametok.chat.jinja.render import find_date_formats, render_chat, uses_current_date
from sametok.checking.evidence import Evidence
from sametok.core.conversation import MULTI_TURN_CONVERSATION, Conversation
from sametok.core.errors import SametokError, TemplateErrorKind, TemplateRenderError
from sametok.core.sequences import get_common_prefix_length
from sametok.core.spec import Spec

type Outcome = str | SametokError  # a prompt, or the error with which the conversation was rejected

_EXCERPT_CONTEXT_LENGTH = 40  # characters on each side of the first difference

_CITY_SCHEMA = {"type": "string", "description": "A city, such as Zürich or 東京"}
_WEATHER_FUNCTION = {
    "name": "get_weather",
    "description": "Tell today's weather in a <city>",
    "parameters": {"type": "object", "properties": {"city": _CITY_SCHEMA}, "required": ["city"]},
}
_TOOLS = [{"type": "function", "function": _WEATHER_FUNCTION}]
_TOOL_CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "get_weather", "arguments": {"city": "Zürich"}},
}
_TOOL_RESULT = {"role": "tool", "tool_call_id": _TOOL_CALL["id"], "name": "get_weather", "content": "Sunny"}

_QUESTION, _ANSWER, _FOLLOW_UP = MULTI_TURN_CONVERSATION.messages
ASSISTANT_CONTENT: str = _ANSWER["content"]
_ANSWER_WITH_REASONING = {
    "role": "assistant",
    "content": f"<think>\nI know this.\n</think>\n\n{ASSISTANT_CONTENT}",
}

FIRST_TURN = Conversation([_QUESTION])

# A name says which chats its conversation represents. Locks store the names, and findings show them.
FIRST_TURN_NAME = "every chat"
TOOLS_NAME = "chats with tools"
_COMPLETED_NAME = "finished chats, as in training"

# Both mappings are ordered from the simplest conversation.
PLAIN_CONVERSATIONS: Mapping[str, Conversation] = {
    FIRST_TURN_NAME: FIRST_TURN,
    "chats with a system prompt": Conversation([{"role": "system", "content": "Be brief."}, _QUESTION]),
    "chats of several turns": MULTI_TURN_CONVERSATION,
    _COMPLETED_NAME: Conversation([_QUESTION, _ANSWER], add_generation_prompt=False),
    "messages with space around them": Conversation([{"role": "user", "content": "  x = 1\n\ny = 'é'\n"}]),
}
CONVERSATIONS: Mapping[str, Conversation] = {
    **PLAIN_CONVERSATIONS,
    "chats with reasoning": Conversation([_QUESTION, _ANSWER_WITH_REASONING, _FOLLOW_UP]),
    TOOLS_NAME: Conversation([_QUESTION], _TOOLS),
    "chats with tool calls": Conversation(
        [_QUESTION, {"role": "assistant", "content": "", "tool_calls": [_TOOL_CALL]}, _TOOL_RESULT], _TOOLS
    ),
}

_rendered_texts: WeakKeyDictionary[Spec, dict[str, str]] = WeakKeyDictionary()
# A template that has exceeded a sandbox limit is not rendered again, since each attempt takes seconds.
_limit_violations: WeakKeyDictionary[Spec, str] = WeakKeyDictionary()


def render_text(spec: Spec, conversation: Conversation, **variables: Any) -> str:
    """Return `conversation` rendered with the template of `spec`, or raise `SametokError`."""
    if spec in _limit_violations:
        raise TemplateRenderError(spec.name, _limit_violations[spec], TemplateErrorKind.LIMIT_EXCEEDED)
    try:
        return render_chat(
            spec,
            conversation.messages,
            tools=conversation.tools,
            add_generation_prompt=conversation.add_generation_prompt,
            **{**conversation.variables, **variables},
        )
    except TemplateRenderError as error:
        if error.kind is TemplateErrorKind.LIMIT_EXCEEDED:
            _limit_violations[spec] = error.reason
        raise


def try_render_text(spec: Spec, conversation: Conversation, **variables: Any) -> str | None:
    """Return `render_text`, or None if there is no template or it fails."""
    with suppress(SametokError):
        return render_text(spec, conversation, **variables)
    return None


def render_outcome(spec: Spec, conversation: Conversation) -> Outcome:
    """Return `render_text`, or the error that it raises."""
    had_exceeded_limit = spec in _limit_violations
    try:
        return render_text(spec, conversation)
    except SametokError as error:
        # A generated conversation that exceeds a limit must not disable the template for all others.
        if not had_exceeded_limit and conversation not in CONVERSATIONS.values():
            _limit_violations.pop(spec, None)
        return error


def render_conversations(spec: Spec) -> Mapping[str, str]:
    """Return the text of each built-in conversation that the template accepts, by name."""
    if spec not in _rendered_texts:
        texts = {name: try_render_text(spec, conversation) for name, conversation in CONVERSATIONS.items()}
        _rendered_texts[spec] = {name: text for name, text in texts.items() if text is not None}
    return _rendered_texts[spec]


def exceeds_render_limit(spec: Spec) -> bool:
    """Return whether the template exceeds a sandbox limit before it renders any conversation."""
    return not render_conversations(spec) and spec in _limit_violations


def get_text_after_reply(spec: Spec) -> str:
    """Return what the template writes after the content of a final assistant message."""
    return render_conversations(spec).get(_COMPLETED_NAME, "").partition(ASSISTANT_CONTENT)[2]


def format_input(conversation: Conversation) -> str:
    """Return `conversation` as the `input` of a finding: its messages, or an object if it has more fields."""
    document = conversation.to_document()
    return json.dumps(document if len(document) > 1 else document["messages"], ensure_ascii=False)


def is_same_text(spec: Spec, first: str, second: str) -> bool:
    """Return whether two renderings are equal, except for what the template reads from the clock."""
    if first == second or not uses_current_date(spec):
        return first == second
    # If the formats are not literals, any digit may be from the clock.
    pattern = "|".join(map(_build_date_pattern, find_date_formats(spec))) or r"\d"
    return re.sub(pattern, "0", first) == re.sub(pattern, "0", second)


def _build_date_pattern(date_format: str) -> str:
    """Return a regex for the current time in `date_format`, a moment ago or in another time zone."""
    now = datetime.now()
    dates = (re.escape((now + timedelta(days=offset)).strftime(date_format)) for offset in (0, -1, 1))
    has_time = now.replace(hour=1, minute=1, second=1, microsecond=1).strftime(date_format) != (
        now.replace(hour=2, minute=2, second=2, microsecond=2).strftime(date_format)
    )
    return re.sub(r"\d", r"\\d", "|".join(dates)) if has_time else "|".join(dates)


def build_evidence(conversation: Conversation, expected: str, actual: str) -> Evidence:
    """Return `conversation` and the excerpts of two renderings around their first difference."""
    index = get_common_prefix_length(expected, actual)
    start, end = max(index - _EXCERPT_CONTEXT_LENGTH, 0), index + _EXCERPT_CONTEXT_LENGTH

    def cut_excerpt(text: str) -> str:
        return ("…" if start else "") + text[start:end] + ("…" if len(text) > end else "")

    return Evidence(
        input=format_input(conversation), expected=cut_excerpt(expected), actual=cut_excerpt(actual)
    )
