"""Encoding of conversations as token ids, with the message index and assistant mask of each token."""

from __future__ import annotations

import operator
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, override

from sametok.chat.context import CACHE_SIZE, ChatContext
from sametok.chat.control_token_encoder import ControlTokenEncoder
from sametok.chat.encoding import Encoding
from sametok.chat.formats import select_chat_format
from sametok.chat.formats.jinja import JinjaChatFormat, RenderedChat
from sametok.chat.jinja.render import RenderRequest, RenderResult, select_template
from sametok.chat.messages import copy_conversation
from sametok.chat.protocol import ChatFormat, FormattedChat, MessageField, TokenLabels
from sametok.chat.rollout import Rollout
from sametok.chat.skeleton import InterpolatedChat
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError, TemplateRenderError
from sametok.core.spec import Spec
from sametok.engines.protocol import Engine

# Options of transformers' `apply_chat_template` that a template would silently ignore as variables. Each has
# the values that describe what `encode_chat` does anyway, and the remedy for any other value.
_TRANSFORMERS_OPTIONS: dict[str, tuple[tuple[object, ...], str]] = {
    "tokenize": ((True,), "read the result's text"),
    "padding": ((False, "do_not_pad"), "pad the result's ids"),
    "padding_side": ((), "pad the result's ids"),
    "pad_to_multiple_of": ((), "pad the result's ids"),
    "return_tensors": ((), "convert the result's ids"),
    "return_dict": ((False,), "read the result's attributes"),
    "return_assistant_tokens_mask": ((False,), "read the result's assistant_mask"),
    "add_special_tokens": ((False,), "the chat template emits the special tokens"),
    "tokenizer_kwargs": (({},), "pass truncation and max_length directly"),
    "chat_template_kwargs": (({},), "pass each template variable as a keyword argument"),
}


def convert_to_id_list(ids: Iterable[int]) -> list[int]:
    """Return `ids` as a list of Python integers, or raise `SametokError`."""
    try:
        return list(map(operator.index, ids))
    except TypeError as error:
        raise SametokError(f"ids must be a flat list of integers: {error}") from None


@dataclass(frozen=True)
class ChatOptions:
    """The arguments of `encode_chat` that are not part of the conversation."""

    chat_template: str | None = None
    allowed_tokens: frozenset[str] = frozenset()
    allow_dropped: bool = False


@dataclass(frozen=True)
class ChatSource:
    """The intermediate results behind a `Chat`, which are needed to compute its masks and to extend it.

    Attributes:
        encoder: The encoder of the tokenizer.
        chat_format: The format that produced `formatted`.
        options: The options of the initial `encode_chat` call.
        formatted: The latest output of the format. After `extend_chat` it may cover only the latest turn,
            and lack the tools.
        encoding: The untruncated result of `encode_chat`, or the ids and the text of an extended chat.
        rollout: The history of an extended or unpickled chat.
        kept_tokens: The part of `encoding` that truncation kept, or None if it removed nothing.
    """

    encoder: ChatEncoder
    chat_format: ChatFormat
    options: ChatOptions
    formatted: FormattedChat
    encoding: Encoding
    rollout: Rollout | None = None
    kept_tokens: slice | None = None

    @property
    def conversation(self) -> Conversation:
        """All messages, with the tools and the template variables."""
        return self.rollout.conversation if self.rollout else self.formatted.conversation

    @property
    def rendering(self) -> RenderResult:
        """The latest render of the Jinja template, with the tools of `conversation` in its request."""
        formatted = (
            self.formatted.rendered if isinstance(self.formatted, InterpolatedChat) else self.formatted
        )
        if not isinstance(formatted, RenderedChat):
            raise SametokError(
                f"{self.encoder.spec.name}: this operation requires a Jinja chat template; "
                "pass one with chat_template="
            )
        rendering = formatted.rendering
        if self.rollout and rendering.request.tools is None and self.rollout.conversation.tools is not None:
            return replace(rendering, request=replace(rendering.request, tools=self.conversation.tools))
        return rendering


@dataclass(frozen=True)
class _DetachedSource:
    """The plain data from which an encoder restores the `source` of an unpickled `Chat`."""

    conversation: Conversation
    options: ChatOptions
    sampled_ranges: tuple[range, ...]
    is_truncated: bool
    vocabulary_checksum: int
    base_ids: list[int] | None = None  # set if `Chat.ids` contains the control token of an adapter


@dataclass(frozen=True)
class Chat:
    """An encoded conversation.

    `message_index` and `assistant_mask` are computed on first access. A pickled `Chat` includes both, and
    the conversation, but not the tokenizer.

    Attributes:
        text: The rendered conversation.
        ids: The token ids of `text`. Control tokens in the input are encoded as text.
        source: Internal state, which refers to the tokenizer.
    """

    text: str
    ids: list[int]
    source: ChatSource = field(repr=False, compare=False)

    @property
    def message_index(self) -> list[int]:
        """For each token, the index of its message, or -1 for other text, such as the generation prompt.

        Raises:
            SametokError: If the template does not allow an exact attribution.
        """
        return self._require_labels()[0]

    @property
    def assistant_mask(self) -> list[int]:
        """For each token, 1 if the assistant would have generated it, and otherwise 0.

        Messages with `"weight": 0` are excluded. After `extend_chat`, only the sampled ids have a 1.

        Raises:
            SametokError: If the template does not allow an exact attribution.
        """
        return self._require_labels()[1] if self._sampled_mask is None else self._sampled_mask

    def _require_labels(self) -> tuple[list[int], list[int]]:
        if isinstance(self._labels, str):
            raise SametokError(self._labels)
        return self._labels

    @cached_property
    def _sampled_mask(self) -> list[int] | None:
        rollout = self.source.rollout if hasattr(self, "source") else None
        return rollout.build_mask(len(self.ids)) if rollout and rollout.sampled_ranges else None

    @cached_property
    def _labels(self) -> tuple[list[int], list[int]] | str:
        """The message indices and the assistant mask, or an error message. The name is a key in pickles."""
        source = self.source
        try:
            if source.rollout:
                return source.rollout.compute_message_indices(), self._sampled_mask or []
            labels = source.formatted.compute_labels(source.encoding)
            message_indices, mask = apply_weights(labels, source.conversation.messages)
        except SametokError as error:
            return str(error)
        kept_tokens = source.kept_tokens
        return (message_indices[kept_tokens], mask[kept_tokens]) if kept_tokens else (message_indices, mask)

    @override
    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without `source`, which refers to the whole tokenizer."""
        if not hasattr(self, "source"):
            return vars(self)
        source = self.source
        detached_source = _DetachedSource(
            copy_conversation(source.conversation),
            source.options,
            source.rollout.sampled_ranges if source.rollout else (),
            source.kept_tokens is not None,
            source.encoder.vocabulary_checksum,
            None if source.kept_tokens or source.encoding.ids == self.ids else source.encoding.ids,
        )
        state = {name: getattr(self, name) for name in ("text", "ids", "_labels", "_sampled_mask")}
        return state | {"_detached_source": detached_source}


def apply_weights(labels: TokenLabels, messages: Sequence[Mapping[str, Any]]) -> TokenLabels:
    """Return `labels` without the messages that have `"weight": 0` in the mask."""
    excluded_indices = set()
    for index, message in enumerate(messages):
        weight = message.get("weight", 1)
        if weight not in (0, 1):
            raise SametokError(f'message {index}: "weight" must be 0 or 1, got {weight!r}')
        if not weight:
            excluded_indices.add(index)
    if not excluded_indices:
        return labels
    mask = [0 if index in excluded_indices else value for index, value in zip(*labels, strict=True)]
    return labels._replace(assistant_mask=mask)


def truncate_chat(chat: Chat, kept_tokens: slice) -> Chat:
    """Return a result of `encode_chat` with only the ids in `kept_tokens`, and their text."""
    ids = chat.ids[kept_tokens]
    if len(ids) == len(chat.ids):
        return chat
    source = chat.source
    text = source.encoder.token_bytes.decode_bytes(source.encoding.ids[kept_tokens]).decode(errors="replace")
    return Chat(text, ids, replace(source, kept_tokens=kept_tokens))


class ChatEncoder(ChatContext):
    """Encodes conversations for one tokenizer, in any of its chat formats."""

    def __init__(self, spec: Spec, build_engine: Callable[[Spec], Engine]) -> None:
        super().__init__(spec, build_engine)
        self._get_cached_format = lru_cache(CACHE_SIZE)(self._select_format)

    def _select_format(self, chat_template: str | None, with_tools: bool) -> ChatFormat:
        return select_chat_format(self, chat_template, with_tools)

    def get_chat_format(self, chat_template: str | None = None, with_tools: bool = False) -> ChatFormat:
        """Return the cached result of `select_chat_format`."""
        if not isinstance(chat_template, str | None):
            return self._select_format(chat_template, with_tools)  # raises, also for an unhashable value
        return self._get_cached_format(chat_template, with_tools and "tool_use" in self.spec.chat_templates)

    @cached_property
    def vocabulary_checksum(self) -> int:
        """Identifies the added tokens, so that a `Chat` is not continued with an unrelated tokenizer."""
        return zlib.crc32(ascii(sorted(self.added_token_ids.items())).encode())

    @cached_property
    def plain_text_encoder(self) -> ControlTokenEncoder:
        """An encoder whose control tokens are those of all the model's chat formats."""
        tokens = {token for token in self.spec.added_tokens if token.special or token.id in self.stop_ids}
        names: list[str | None] = [*self.spec.chat_templates]
        for name in names or [None]:
            with suppress(SametokError):  # a missing or broken template emits no tokens
                tokens.update(self.get_chat_format(name).control_tokens)
        control_tokens = [token for token in self.spec.added_tokens if token.content and token in tokens]
        return ControlTokenEncoder(self.spec, control_tokens, self.engine, self.build_engine)

    def build_request(
        self,
        tools: Iterable[Any] | None = None,
        add_generation_prompt: bool = False,
        chat_template: str | None = None,
        /,
        **variables: Any,
    ) -> RenderRequest:
        """Select the Jinja template, and return a request that tracks the origin of its control tokens."""
        chat_format = self.get_chat_format(chat_template, tools is not None)
        template = (
            chat_format.template if isinstance(chat_format, JinjaChatFormat) else select_template(self.spec)
        )
        pattern = self.get_control_token_encoder(template).pattern
        return RenderRequest(self.spec, template, tools, add_generation_prompt, variables, pattern)

    def encode_chat(
        self,
        messages: Any,
        tools: Any = None,
        add_generation_prompt: bool = False,
        chat_template: str | None = None,
        *,
        allowed_tokens: Collection[str] = (),
        allow_dropped: bool = False,
        **variables: Any,
    ) -> Chat:
        """Format and encode `messages`. See `Tokenizer.encode_chat` for the arguments."""
        if variables:
            _remove_transformers_options(variables)
        chat_format = self.get_chat_format(chat_template, tools is not None)
        options = ChatOptions(chat_template, self._validate_allowed_tokens(allowed_tokens), allow_dropped)
        conversation = Conversation(messages, tools, add_generation_prompt, variables)
        formatted = chat_format.format_conversation(conversation, options.allowed_tokens)
        if not allow_dropped and (dropped_field := formatted.find_dropped_field()):
            raise self.build_dropped_error(dropped_field, formatted.conversation.messages)
        encoding = formatted.encode_text()
        source = ChatSource(self, chat_format, options, formatted, encoding)
        return Chat(formatted.text, list(encoding.ids), source)

    def build_dropped_error(self, field: MessageField, messages: Sequence[Mapping[str, Any]]) -> SametokError:
        """Return the error for a `field` of `messages` that the chat template omits."""
        role = messages[field.message_index].get("role")
        return TemplateRenderError(
            self.spec.name,
            f'the chat template omits the "{field.name}" of message {field.message_index} (role {role!r}); '
            "change its role, remove it, use another template, or accept the loss with allow_dropped=True "
            "or --allow-dropped",
        )

    def attach_chat(self, chat: Chat, parameter_name: str) -> Chat:
        """Return `chat` as a prompt of this encoder, restoring its `source` if it was pickled or copied.

        Raises:
            SametokError: If `chat` is no `Chat`, is truncated, or was encoded with another vocabulary.
        """
        if not isinstance(chat, Chat):
            raise SametokError(
                f"{parameter_name} must be a Chat from encode_chat or extend_chat, got {type(chat).__name__}"
            )
        if hasattr(chat, "source") and chat.source.encoder is self and not chat.source.kept_tokens:
            return chat
        detached: _DetachedSource | None = chat.__getstate__().get("_detached_source")
        if detached is None:
            problem = "was pickled without its conversation"
        elif detached.is_truncated:
            problem = "is truncated"
        elif detached.vocabulary_checksum != self.vocabulary_checksum:
            problem = f"was encoded by a tokenizer with other added tokens than {self.spec.name}"
        else:
            return self._restore_chat(chat, detached)
        raise SametokError(f"{parameter_name} {problem}; encode the conversation again with encode_chat")

    def _restore_chat(self, chat: Chat, detached: _DetachedSource) -> Chat:
        conversation, options = detached.conversation, detached.options
        chat_format = self.get_chat_format(options.chat_template, conversation.tools is not None)
        rollout = Rollout.from_prompt(
            conversation, chat_format, lambda: chat.message_index, detached.sampled_ranges
        )
        formatted = chat_format.format_conversation(rollout.build_excerpt(), options.allowed_tokens)
        encoding = self.build_encoding(chat.text, detached.base_ids or chat.ids)
        return Chat(chat.text, chat.ids, ChatSource(self, chat_format, options, formatted, encoding, rollout))

    def build_encoding(self, text: str, ids: list[int]) -> Encoding:
        """Return an encoding whose offsets are derived from the bytes of `ids`."""
        return Encoding(text, ids, lambda: self.token_bytes.compute_spans(ids, 0))

    def _validate_allowed_tokens(self, tokens: Collection[str]) -> frozenset[str]:
        allowed_tokens = frozenset([tokens] if isinstance(tokens, str) else map(str, tokens or ()))
        if allowed_tokens and (unknown_tokens := allowed_tokens.difference(self.added_token_ids)):
            names = ", ".join(map(repr, sorted(unknown_tokens)))
            raise SametokError(f"allowed_tokens: {self.spec.name} has no added token {names}")
        return allowed_tokens


def _remove_transformers_options(variables: dict[str, Any]) -> None:
    """Remove the options of transformers that have no effect from `variables`, and reject the others."""
    for name in sorted(variables.keys() & _TRANSFORMERS_OPTIONS.keys()):
        value, (neutral_values, remedy) = variables.pop(name), _TRANSFORMERS_OPTIONS[name]
        if value is not None and value not in neutral_values:
            raise SametokError(f"transformers' option {name}={value!r} is not supported; {remedy}")
