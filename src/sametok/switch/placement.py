"""Classification of an invocation by the part of a prompt in which it occurs, and location of those parts."""

import re
from bisect import bisect_right
from itertools import product
from typing import Literal
from weakref import WeakKeyDictionary

from sametok.chat.encoder import ChatEncoder
from sametok.chat.encoding import Span
from sametok.chat.jinja.attribution.delimiters import TurnDelimiters
from sametok.chat.jinja.attribution.generation_prompt import find_default_prompt
from sametok.chat.jinja.inputs import ASSISTANT_ROLES, TOOL_ROLES, Message, is_assistant_message
from sametok.chat.jinja.render import RenderRequest, RenderResult
from sametok.chat.jinja.sandbox.taint import NO_MESSAGE, TextOrigin
from sametok.core.errors import SametokError
from sametok.switch.adapters import Adapter

# Where a control token goes: at the first token, in the content of a message, in the opening of the last
# assistant turn, or in the header of another role. A header without turn delimiters is also valid content.
# Saved templates contain these values.
type Placement = Literal["first", "content", "opening", "header", "content_or_header"]

# The content of these roles comes from the model or from a tool, so it never invokes an adapter.
NON_INVOKING_ROLES = sorted({*ASSISTANT_ROLES, *TOOL_ROLES})

_MAX_ROLE_WORD_COUNT = 3  # the words of an invocation that are tried as a role
_placement_cache: WeakKeyDictionary[TurnDelimiters, dict[Adapter, Placement]] = WeakKeyDictionary()


def find_placement(adapter: Adapter, encoder: ChatEncoder, request: RenderRequest) -> Placement:
    """Return where the control token of `adapter` goes in a prompt that is rendered with `request`."""
    if adapter.invocation is None:
        return "first"
    placements = _placement_cache.setdefault(encoder.get_turn_delimiters(request), {})
    if adapter not in placements:
        placements[adapter] = _classify_invocation(adapter, encoder, request)
    return placements[adapter]


def _classify_invocation(adapter: Adapter, encoder: ChatEncoder, request: RenderRequest) -> Placement:
    delimiters = encoder.get_turn_delimiters(request)
    probe = delimiters.render_probe("user", add_generation_prompt=True)
    # Tokenizers add and strip spaces around control tokens, so the comparisons ignore whitespace.
    invocation = _remove_whitespace(adapter.invocation or "")
    if not invocation:
        return "content"
    control_ids = encoder.get_control_token_encoder(request.template).token_ids & {*adapter.invocation_ids}
    template_suffix = _remove_whitespace(probe.text[find_input_end(probe) :])
    if invocation in template_suffix and (
        control_ids
        or template_suffix.endswith(invocation)
        or _remove_whitespace(find_default_prompt(delimiters)[0]).startswith(invocation)
    ):
        return "opening"
    if control_ids:
        turns = delimiters.render_probe("user", "assistant", "user")
        if not control_ids.isdisjoint(encoder.engine.encode(turns.text[slice(*_find_last_opening(turns))])):
            return "header"
    if invocation not in _remove_whitespace(probe.text) and find_header_message(adapter, encoder, request):
        return "content_or_header"
    return "content"


def find_header_message(adapter: Adapter, encoder: ChatEncoder, request: RenderRequest) -> Message | None:
    """Return a message whose header, with the start of its content, is the invocation of `adapter`."""
    invocation = adapter.invocation or ""
    probe = encoder.get_turn_delimiters(request).render_probe("user")
    pieces = encoder.get_control_token_encoder(request.template).pattern.split(invocation)
    texts = [piece.strip() for piece in pieces if piece.strip()]
    words = re.findall(r"\w[\w-]*", " ".join(texts) or invocation)[:_MAX_ROLE_WORD_COUNT]
    roles = dict.fromkeys([*map(str.lower, words), *words, *texts[:1], "system", "user"])
    roles.pop(invocation.strip().lower(), None)  # a bare role name is ordinary text
    contents = dict.fromkeys(["", invocation.partition("\n")[2].lstrip("\n"), pieces[-1]])
    for content, role in product(contents, roles):
        message = {"role": role, "content": content}
        for messages in ([*probe.messages, message], [message, *probe.messages], [message]):
            try:
                if find_header_spans(probe.request.render_messages(messages), invocation):
                    return message
            except SametokError:  # the template rejects this role, or this order
                continue
    return None


def find_header_spans(rendered: RenderResult, invocation: str) -> list[Span]:
    """Return the occurrences of `invocation`, ignoring whitespace, that start in template text."""
    leading_length = len(invocation) - len(invocation.lstrip())
    trailing_length = len(invocation) - len(invocation.rstrip())
    return [
        (max(match.start() - leading_length, 0), min(match.end() + trailing_length, len(rendered.text)))
        for match in re.finditer(r"\s*".join(map(re.escape, _remove_whitespace(invocation))), rendered.text)
        if rendered.runs[bisect_right(rendered.run_ends, match.start())][1] is TextOrigin.TEMPLATE
    ]


def find_content_spans(rendered: RenderResult) -> list[Span]:
    """Return the maximal spans of the messages that may invoke an adapter, in the order of the messages."""
    spans: list[tuple[int, int, int]] = []
    for (length, origin, message_index, _), end in zip(rendered.runs, rendered.run_ends, strict=True):
        if (
            length
            and origin is TextOrigin.INPUT
            and message_index != NO_MESSAGE
            and str(rendered.messages[message_index].get("role")).lower() not in NON_INVOKING_ROLES
        ):
            start = end - length
            if spans and spans[-1][0] == message_index and spans[-1][2] == start:
                start = spans.pop()[1]
            spans.append((message_index, start, end))
    return [(start, end) for _, start, end in sorted(spans)]


def find_reply_opening(rendered: RenderResult) -> Span:
    """Return the template text before a final assistant message, or else the text after the last message."""
    if rendered.request.add_generation_prompt or not is_assistant_message(rendered.messages[-1]):
        return find_input_end(rendered), len(rendered.text)
    return _find_last_opening(rendered)


def _find_last_opening(rendered: RenderResult) -> Span:
    """Return the template text that precedes the content of the last message."""
    start, last_index = 0, len(rendered.messages) - 1
    for (length, origin, message_index, _), end in zip(rendered.runs, rendered.run_ends, strict=True):
        if length and origin is not TextOrigin.TEMPLATE:
            if message_index == last_index:
                return start, end - length
            start = end
    return start, len(rendered.text)


def find_input_end(rendered: RenderResult) -> int:
    """Return the offset after which `rendered` contains only template text."""
    runs = zip(reversed(rendered.runs), reversed(rendered.run_ends), strict=True)
    return next((end for run, end in runs if run[1] is not TextOrigin.TEMPLATE), 0)


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())
