"""A cache of rendered bridges, into which the content of new messages is inserted without running Jinja.

A *skeleton* is the text of a bridge without that content. It is used only if probes show that the template
copies such content unchanged, and that neither the content nor the ids of tool calls affect the other text.
"""

import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

from sametok.chat.encoding import Encoding, Span
from sametok.chat.formats.jinja import JinjaChatFormat
from sametok.chat.jinja.render import get_template_literals
from sametok.chat.messages import MARKER, get_function, get_tool_calls, replace_call_ids
from sametok.chat.protocol import FormattedChat, TokenLabels
from sametok.chat.rollout import Messages
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError

# A probe has this length, so a template that limits or tests the length is detected. For longer content,
# encoding takes longer than rendering anyway.
_MAX_CONTENT_LENGTH = 8192
_MAX_SKELETON_COUNT = 64
_PROBE_CHARACTERS = f"{string.printable} \r\n\n\n  é你🦜\u2028\0"
_SLOT_MARKER = f"{MARKER}0{MARKER}"

# Takes a reply and the messages after it. Returns the text after the reply's marker.
type TailRenderer = Callable[[Mapping[str, Any], Messages], str]


@dataclass(frozen=True)
class _Skeleton:
    """`pieces` surround the contents, and have the control tokens `control_tokens`."""

    pieces: list[str]
    control_tokens: list[str]

    def insert_contents(self, contents: Sequence[str]) -> str:
        return self.pieces[0] + "".join(map(str.__add__, contents, self.pieces[1:]))


class SkeletonCache:
    """The skeletons of the turns that have one shape, for a bridge that does not depend on the history."""

    def __init__(self, chat_format: JinjaChatFormat) -> None:
        self._pattern = chat_format.encoder.pattern
        self._literals = tuple(
            filter(None, get_template_literals(chat_format.context.spec, chat_format.template))
        )
        self._is_time_dependent = "strftime_now" in chat_format.template
        self._skeletons: dict[object, _Skeleton | None] = {}

    def build_tail(
        self, reply: Mapping[str, Any], messages: Messages, render_tail: TailRenderer
    ) -> str | None:
        """Return the result of `render_tail` from a skeleton, if all its control tokens are trusted."""
        contents: list[Any] = [message.get("content") for message in messages]
        if self._is_time_dependent or not all(
            type(content) is str and 0 < len(content) <= _MAX_CONTENT_LENGTH for content in contents
        ):
            return None
        calls = get_tool_calls(reply)
        call_ids = [call.get("id") for call in calls]
        key = (
            *(str(get_function(call).get("name")) for call in calls),
            *(self._describe_message(message, call_ids) for message in messages),
        )
        if key not in self._skeletons:
            if len(self._skeletons) >= _MAX_SKELETON_COUNT:
                return None
            # Probes cost several renders, so they wait for the second turn of a kind.
            self._skeletons[key] = _PENDING
            return None
        if (skeleton := self._skeletons[key]) is _PENDING:
            skeleton = self._skeletons[key] = self._create_skeleton(reply, messages, render_tail)
        if skeleton is None:
            return None
        tail = skeleton.insert_contents(contents)
        return tail if self._pattern.findall(tail) == skeleton.control_tokens else None

    def _describe_message(self, message: Mapping[str, Any], call_ids: list[Any]) -> tuple[object, ...]:
        """Return everything about `message` that the probes do not vary."""
        content, literals, call_id = message["content"], self._literals, message.get("tool_call_id")
        return (
            content[0].isspace(),
            content[-1].isspace(),
            content.startswith(literals) and tuple(filter(content.startswith, literals)),
            content.endswith(literals) and tuple(filter(content.endswith, literals)),
            call_ids.index(call_id) if call_id in call_ids else repr(call_id),
            *(
                (name, repr(value))
                for name, value in message.items()
                if name not in ("content", "tool_call_id")
            ),
        )

    def _create_skeleton(
        self, reply: Mapping[str, Any], messages: Messages, render_tail: TailRenderer
    ) -> _Skeleton | None:
        def render_contents(contents: Sequence[str]) -> str:
            pairs = zip(messages, contents, strict=True)
            return render_tail(reply, [{**message, "content": content} for message, content in pairs])

        contents = [message["content"] for message in messages]
        filler = (_PROBE_CHARACTERS + " ".join(self._literals)).ljust(_MAX_CONTENT_LENGTH, "x")
        long_contents = [f"{content}{index}{filler}{content}" for index, content in enumerate(contents)]
        try:
            pieces = render_contents([_SLOT_MARKER] * len(messages)).split(_SLOT_MARKER)
            skeleton = _Skeleton(
                pieces, [token for piece in pieces for token in self._pattern.findall(piece)]
            )
            other_reply, *other_messages = replace_call_ids(reply, messages, 0)
            if len(pieces) != len(messages) + 1 or render_tail(other_reply, other_messages) != (
                skeleton.insert_contents(contents)
            ):
                return None
            for probe in (contents, long_contents, ["x"] * len(messages)):
                if render_contents(probe) != skeleton.insert_contents(probe):
                    return None
        except SametokError:
            return None
        # A control token in a field such as "name" is untrusted, but would be a part of the skeleton.
        fields = [[value for name, value in message.items() if name != "content"] for message in messages]
        names = [get_function(call).get("name") for call in get_tool_calls(reply)]
        return None if self._pattern.search(repr([fields, names])) else skeleton


_PENDING = _Skeleton([], [])


class InterpolatedChat(FormattedChat):
    """The tail of a bridge, from a skeleton. Only its labels require a call of `render_bridge`."""

    def __init__(
        self, chat_format: JinjaChatFormat, tail: str, render_bridge: Callable[[], FormattedChat]
    ) -> None:
        self._encoder = chat_format.encoder
        self._tail = tail
        self._render_bridge = render_bridge

    @cached_property
    def rendered(self) -> FormattedChat:
        """The whole bridge, whose text ends with `text`."""
        return self._render_bridge()

    @property
    @override
    def text(self) -> str:
        return self._tail

    @property
    @override
    def conversation(self) -> Conversation:
        return self.rendered.conversation

    @override
    def encode_text(self) -> Encoding:
        return self.rendered.encode_text()

    @override
    def encode_suffix(self, start: int) -> list[int]:
        ids = self._encoder.encode_trusted_suffix(self._tail, start)
        if ids is None:
            return self.rendered.encode_suffix(start + len(self.rendered.text) - len(self._tail))
        return ids

    @override
    def compute_labels(self, encoding: Encoding) -> TokenLabels:
        return self.rendered.compute_labels(encoding)

    @override
    def find_reply_span(self, message_index: int) -> Span | None:
        span, shift = self.rendered.find_reply_span(message_index), len(self._tail) - len(self.rendered.text)
        return span and (span[0] + shift, span[1] + shift)
