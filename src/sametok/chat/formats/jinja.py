"""The chat format that a Jinja template defines."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import override

from sametok.chat.context import ChatContext
from sametok.chat.control_token_encoder import ControlTokenSpan
from sametok.chat.encoding import Encoding, Span
from sametok.chat.formats.dropped import DroppedFieldDetector
from sametok.chat.jinja.attribution.layout import MessageLayout
from sametok.chat.jinja.normalization import MessageNormalizer
from sametok.chat.jinja.render import RenderRequest, RenderResult
from sametok.chat.jinja.sandbox.environment import compile_template
from sametok.chat.jinja.sandbox.taint import NO_MESSAGE
from sametok.chat.protocol import ChatFormat, FormattedChat, MessageField, TokenLabels
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError, TokenizerFileError
from sametok.core.spec import AddedToken

_PUNCTUATION_PATTERN = re.compile(r"[^\w\s]")


class JinjaChatFormat(ChatFormat):
    """Renders conversations with `template`, the source of a Jinja template, and encodes the text."""

    def __init__(self, context: ChatContext, template: str) -> None:
        self.context = context
        self.template = template
        self.encoder = context.get_control_token_encoder(template)
        self.dropped_field_detector = DroppedFieldDetector()
        self._normalizer = MessageNormalizer()

    @property
    @override
    def control_tokens(self) -> Sequence[AddedToken]:
        return self.encoder.tokens

    @cached_property
    @override
    def directives(self) -> Sequence[str]:
        # Templates also search dicts for keys such as "content", which would match ordinary prose.
        literals = compile_template(self.template).searched_literals
        return [literal for literal in literals if _PUNCTUATION_PATTERN.search(literal)]

    def build_request(self, conversation: Conversation) -> RenderRequest:
        """Return a request for the options of `conversation` that tracks the origin of control tokens."""
        return RenderRequest(
            self.context.spec,
            self.template,
            conversation.tools,
            conversation.add_generation_prompt,
            conversation.variables,
            self.encoder.pattern,
        )

    @override
    def format_conversation(
        self, conversation: Conversation, allowed_tokens: frozenset[str] = frozenset()
    ) -> "RenderedChat":
        request = self.build_request(conversation)
        messages = self._normalizer.normalize_messages(conversation.messages, request)
        return RenderedChat(self, request.render_messages(messages), allowed_tokens)


class RenderedChat(FormattedChat):
    """A conversation that a template has rendered. `rendering` has the origin of each character."""

    def __init__(
        self, chat_format: JinjaChatFormat, rendering: RenderResult, allowed_tokens: frozenset[str]
    ) -> None:
        self.rendering = rendering
        self._format = chat_format
        self._context = chat_format.context
        self._allowed_tokens = allowed_tokens

    @property
    @override
    def text(self) -> str:
        return self.rendering.text

    @property
    @override
    def conversation(self) -> Conversation:
        request = self.rendering.request
        tools = None if request.tools is None else list(request.tools)
        return Conversation(self.rendering.messages, tools, request.add_generation_prompt, request.variables)

    @override
    def find_dropped_field(self, first_index: int = 0) -> MessageField | None:
        return self._format.dropped_field_detector.find_field(self.rendering, first_index)

    def _find_trusted_spans(self) -> tuple[list[ControlTokenSpan], bool]:
        return self._format.encoder.find_trusted_spans(
            self.rendering,
            self._allowed_tokens,
            lambda: self._context.get_turn_delimiters(self.rendering.request).assistant_content_tokens,
        )

    @override
    def encode_text(self) -> Encoding:
        return self._format.encoder.encode_text(self.text, *self._find_trusted_spans())

    @override
    def encode_suffix(self, start: int) -> list[int]:
        # Encoding starts at the preceding control token, so that the suffix is tokenized in its context.
        encoder, (spans, all_trusted) = self._format.encoder, self._find_trusted_spans()
        span_index = bisect_right(spans, start - 1, key=lambda span: span.start) - 1
        context_start = spans[span_index].start if span_index >= 0 else 0
        text, start = self.text[context_start:], start - context_start
        spans = [
            ControlTokenSpan(span.start - context_start, span.end - context_start, span.token)
            for span in spans[max(span_index, 0) :]
        ]
        encoding = encoder.encode_text(
            text, spans, all_trusted or len(encoder.pattern.findall(text)) == len(spans)
        )
        if span_index >= 0 and spans[0].end == start and encoding.ids[0] == spans[0].token.id:
            return encoding.ids[1:]
        offsets = encoding.get_offsets()
        index = next((index for index, span in enumerate(offsets) if span[0] >= start), len(offsets))
        fragment_ids: list[int] = []
        if index and offsets[index - 1][1] > start:
            # `start` is inside a token, so the rest of that token is encoded separately. Whitespace that a
            # control token strips needs no ids.
            fragment = text[start : offsets[index - 1][1]]
            if encoding.ids[index - 1] not in encoder.token_ids or fragment.strip():
                token_bytes = self._context.token_bytes
                fragment_ids = token_bytes.encode_fragment(fragment.encode(), encoder.encode_untrusted_text)
        return fragment_ids + encoding.ids[index:]

    @cached_property
    def _layout(self) -> MessageLayout:
        try:
            return MessageLayout(self.rendering, self._context.get_turn_delimiters(self.rendering.request))
        except SametokError as error:
            reason = error.reason if isinstance(error, TokenizerFileError) else str(error)
            raise SametokError(
                f"{self._context.spec.name}: cannot tell exactly which message each token belongs to: "
                f"{reason}; use only the ids, or a template that emits each message in its own loop iteration"
            ) from None

    @override
    def find_reply_span(self, message_index: int) -> Span | None:
        spans = [span for span in self._layout.assistant_spans if span.message_index == message_index]
        if not spans:
            return None
        # A turn may enclose tool results, and the model stops before the first of them.
        end = spans[0].end
        for span in spans[1:]:
            if span.start != end:
                break
            end = span.end
        return spans[0].start, end

    @override
    def compute_labels(self, encoding: Encoding) -> TokenLabels:
        layout, ids = self._layout, encoding.ids
        spans = layout.message_spans + layout.assistant_spans
        offsets = sorted({0, len(self.text)}.union(*(span[:2] for span in spans)))
        floor_indices, ceiling_indices = self._context.token_bytes.locate_offsets(encoding, offsets)
        message_indices, mask = [NO_MESSAGE] * len(ids), [0] * len(ids)
        for start, end, message_index in layout.message_spans:
            first, stop = floor_indices[start], floor_indices[end]
            message_indices[first:stop] = [message_index] * (stop - first)
        # A token that overlaps an assistant span only partly belongs to that span.
        for start, end, message_index in layout.assistant_spans:
            first, stop = floor_indices[start], self._include_stop_token(ids, ceiling_indices[end])
            message_indices[first:stop] = [message_index] * (stop - first)
            mask[first:stop] = [1] * (stop - first)
        return TokenLabels(message_indices, mask)

    def _include_stop_token(self, ids: list[int], stop: int) -> int:
        """Return the end of a reply that ends at index `stop`, including a stop token that follows it.

        Some models have no terminator, and stop by generating the header of the next turn.
        """
        stop_ids = self._context.stop_ids
        return stop + (0 < stop < len(ids) and ids[stop] in stop_ids and ids[stop - 1] not in stop_ids)
