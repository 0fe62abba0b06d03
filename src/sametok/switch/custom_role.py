"""Replacement of the role in the last assistant header, for an adapter that replies in its own role.

Many templates omit a message with an unknown role, and none has a generation prompt for such a role.
"""

import re
from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple, cast, override

from sametok.chat.encoder import Chat, ChatEncoder
from sametok.chat.encoding import Encoding
from sametok.chat.formats.jinja import JinjaChatFormat, RenderedChat
from sametok.chat.jinja.attribution.generation_prompt import find_default_prompt
from sametok.chat.jinja.inputs import ASSISTANT_ROLES, STANDARD_ROLES, is_assistant_message
from sametok.chat.jinja.render import RenderRequest, RenderResult
from sametok.chat.protocol import TokenLabels
from sametok.core.errors import SametokError
from sametok.core.sequences import get_common_prefix_length
from sametok.switch.adapters import Adapter
from sametok.switch.placement import find_header_spans, find_reply_opening

_ASSISTANT_ROLE_PATTERN = re.compile("|".join(sorted(ASSISTANT_ROLES)))


class HeaderReplacement(NamedTuple):
    """The header of an assistant turn, and the same header with the role of an adapter."""

    assistant_header: str
    custom_header: str


def find_header_replacement(
    adapter: Adapter, encoder: ChatEncoder, request: RenderRequest
) -> HeaderReplacement | None:
    """Return the replacement if the invocation is the assistant header with a nonstandard role."""
    try:
        prompt, header_length = find_default_prompt(encoder.get_turn_delimiters(request))
    except SametokError:  # the template has no assistant header
        return None
    header, invocation = prompt.lstrip()[:header_length], (adapter.invocation or "").strip()
    # The last match is the role, because an earlier one may be part of a control token.
    match = next(reversed([*_ASSISTANT_ROLE_PATTERN.finditer(header)]), None)
    if not match or not match.start() or not invocation.startswith(header[: match.start()].rstrip()):
        return None
    prefix, suffix = header[: match.start()], header[match.end() :]
    role = invocation.removeprefix(prefix.rstrip()).removesuffix(suffix.strip()).strip()
    pattern = encoder.get_control_token_encoder(request.template).pattern
    if not role or role.lower() in STANDARD_ROLES or pattern.search(role) or "\n" in role:
        return None
    return HeaderReplacement(header, prefix + role + suffix)


def apply_custom_role(chat: Chat, adapter: Adapter) -> Chat:
    """Return `chat` with the role of `adapter` in its last assistant header, or unchanged.

    It is unchanged if a message has that role, unless a generation prompt follows an assistant message.
    """
    source, rendered = chat.source, chat.source.rendering
    is_second_reply = rendered.request.add_generation_prompt and is_assistant_message(rendered.messages[-1])
    if not is_second_reply and find_header_spans(rendered, adapter.invocation or ""):
        return chat
    replacement = find_header_replacement(adapter, source.encoder, rendered.request)
    if replacement is None:
        return chat
    start = chat.text.rfind(replacement.assistant_header, *find_reply_opening(rendered))
    if start < 0:
        return chat
    formatted = _CustomRoleChat(chat, _replace_header(rendered, start, replacement))
    encoding = formatted.encode_text()
    return Chat(formatted.text, list(encoding.ids), replace(source, formatted=formatted, encoding=encoding))


def _replace_header(rendered: RenderResult, start: int, replacement: HeaderReplacement) -> RenderResult:
    """Return `rendered` with the custom header, as template text, instead of the header at `start`."""
    end = start + len(replacement.assistant_header)
    first, last = bisect_right(rendered.run_ends, start), bisect_right(rendered.run_ends, end - 1)
    length = sum(run[0] for run in rendered.runs[first : last + 1]) + len(replacement.custom_header)
    merged_run = (length - (end - start), *rendered.runs[first][1:])
    return replace(
        rendered,
        text=rendered.text[:start] + replacement.custom_header + rendered.text[end:],
        runs=[*rendered.runs[:first], merged_run, *rendered.runs[last + 1 :]],
    )


class _CustomRoleChat(RenderedChat):
    """A chat that differs from `original` only in one header, and takes its labels from `original`."""

    def __init__(self, original: Chat, rendering: RenderResult) -> None:
        source = original.source
        super().__init__(cast(JinjaChatFormat, source.chat_format), rendering, source.options.allowed_tokens)
        self._original_source = source

    @override
    def compute_labels(self, encoding: Encoding) -> TokenLabels:
        original = self._original_source.encoding
        labels = self._original_source.formatted.compute_labels(original)
        start = get_common_prefix_length(original.ids, encoding.ids)
        suffix_length = get_common_prefix_length(original.ids[start:][::-1], encoding.ids[start:][::-1])
        end, new_length = len(original.ids) - suffix_length, len(encoding.ids) - suffix_length - start
        # The last differing token may overlap the reply, so it keeps its own label.
        new_indices = [start] * (new_length - 1) + [end - 1] * bool(new_length)
        indices = [*range(start), *new_indices, *range(end, len(original.ids))]
        return TokenLabels(*([values[index] for index in indices] for values in labels))
