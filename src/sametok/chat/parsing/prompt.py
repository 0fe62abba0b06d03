"""What a prompt determines about its reply: the format, the tools, and the part that it already has."""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from sametok.chat.encoder import Chat, ChatEncoder
from sametok.chat.formats.jinja import JinjaChatFormat
from sametok.chat.jinja.render import get_template_literals
from sametok.chat.parsing.derivation import DerivedFormat, derive_format
from sametok.chat.parsing.derivation.probes import DerivationError, Message
from sametok.chat.parsing.marked_text import MARKER_PATTERN, MarkedTextCodec
from sametok.chat.parsing.response_template.definition import ResponseTemplate
from sametok.chat.parsing.schemas import ToolSchemas
from sametok.chat.protocol import ChatFormat
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError

_CACHE_SIZE = 16  # templates and variable sets per tokenizer
_SUFFIX_TOKEN_COUNT = 48  # more than the reasoning and content delimiters of any generation prompt have
# These variables apply to one prompt, and do not change the format of a reply.
_PROMPT_VARIABLES = ("continue_final_message", "documents")


class _TemplateState:
    """What is known about one template with one set of variables. It does not refer to the encoder."""

    def __init__(self, encoder: ChatEncoder, chat_format: ChatFormat) -> None:
        spec = encoder.spec
        self.stop_ids = [token_id for token_id in spec.stop_ids if _has_token(encoder, token_id)]
        self.template = template = chat_format.template if isinstance(chat_format, JinjaChatFormat) else ""
        tokens = sorted(chat_format.control_tokens, key=lambda token: token.content not in template)
        marked_ids = list(dict.fromkeys([*self.stop_ids, *(token.id for token in tokens)]))
        self.codec = MarkedTextCodec(encoder.token_bytes, marked_ids)
        self.derivation: DerivedFormat | None = None
        self.last_suffix: tuple[list[int] | None, str] = (None, "")  # the ids, and their reply prefix
        self.response_template: ResponseTemplate | None = None
        # A response template describes the model's own chat templates, not one that the caller passes.
        is_own_template = not template or not spec.chat_templates or template in spec.chat_templates.values()
        self.response_definition = spec.settings.get("response_template") if is_own_template else None


_STATES: WeakKeyDictionary[ChatFormat, dict[str, _TemplateState]] = WeakKeyDictionary()


def _has_token(encoder: ChatEncoder, token_id: int) -> bool:
    try:
        return encoder.token_bytes[token_id] is not None
    except SametokError:
        return False


class PromptContext:
    """The inputs of a parser for the reply to one prompt.

    Raises:
        SametokError: If `prompt` is not a `Chat`.
    """

    def __init__(self, prompt: Chat) -> None:
        if not isinstance(prompt, Chat) or not hasattr(prompt, "source"):
            raise SametokError(
                f"prompt must be a Chat from encode_chat or extend_chat, got {type(prompt).__name__}"
            )
        self._prompt = prompt
        encoder = prompt.source.encoder
        self._conversation = conversation = prompt.source.conversation
        self._variables = {
            name: value for name, value in conversation.variables.items() if name not in _PROMPT_VARIABLES
        }
        states = _STATES.setdefault(prompt.source.chat_format, {})
        key = repr(self._variables)
        if (state := states.get(key)) is None:
            if len(states) >= _CACHE_SIZE:
                states.clear()
            state = states[key] = _TemplateState(encoder, prompt.source.chat_format)
        self._state = state
        self.ids = prompt.source.encoding.ids  # without the control token of an adapter
        self.spec = encoder.spec
        self.codec = state.codec
        self.tools = ToolSchemas(conversation.tools)

    def get_response_template(self) -> ResponseTemplate | None:
        """Return the model's response template, if it has one.

        Raises:
            SametokError: If it is invalid.
        """
        state = self._state
        if state.response_definition and state.response_template is None:
            state.response_template = ResponseTemplate(
                self.spec.name, state.response_definition, self.codec, state.stop_ids
            )
        return state.response_template

    def get_derived_format(self) -> DerivedFormat:
        """Return the format of the template.

        Raises:
            SametokError: If there is none, or if the prompt has tools and the format has no calls.
        """
        state, problem = self._state, ""
        if state.derivation is None:
            literals = get_template_literals(self.spec, state.template) or self.codec.contents.values()
            template_text = "\0".join(literals)
            try:
                state.derivation = derive_format(
                    self._render_probe, self.codec, state.stop_ids, template_text
                )
            except DerivationError as error:
                problem = str(error)
        if state.derivation and not (self._conversation.tools and (problem := state.derivation.call_problem)):
            return state.derivation
        raise SametokError(
            f"{self.spec.name}: cannot parse replies to this prompt, because the chat template {problem}; "
            "add a response_template to tokenizer_config.json, or decode the ids and parse the text"
        )

    def _render_probe(self, messages: list[Message], tools: Any, add_generation_prompt: bool) -> str:
        return self._render_messages(messages, tools, add_generation_prompt, self._variables)

    def _render_messages(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Any,
        add_generation_prompt: bool,
        variables: Mapping[str, Any],
    ) -> str:
        conversation = Conversation(messages, tools, add_generation_prompt, variables)
        formatted = self._prompt.source.chat_format.format_conversation(conversation)
        return self.codec.decode_ids(formatted.encode_text().ids)

    def get_reply_prefix(self, derivation: DerivedFormat) -> str:
        """Return the marked text of the part of the reply that the prompt already has.

        Raises:
            SametokError: If the prompt does not end in a reply or its header.
        """
        if self._conversation.variables.get("continue_final_message"):
            return self._get_prefill(derivation)
        if derivation.needs_generation_prompt and not self._conversation.add_generation_prompt:
            raise SametokError(
                "prompt does not start a reply; encode it with add_generation_prompt=True, "
                "or with continue_final_message=True"
            )
        suffix_ids, (last_ids, prefix) = self.ids[-_SUFFIX_TOKEN_COUNT:], self._state.last_suffix
        if suffix_ids != last_ids:  # several replies are often sampled for one prompt
            text = self.codec.decode_ids(suffix_ids)
            prefix = text[_find_reply_start(text, derivation) :]
            self._state.last_suffix = suffix_ids, prefix
        return prefix

    def _get_prefill(self, derivation: DerivedFormat) -> str:
        text, history = self.codec.decode_ids(self.ids), self._conversation.messages[:-1]
        variables = {**self._conversation.variables, "continue_final_message": False}
        header = self._render_messages(history, self._conversation.tools, True, variables)
        header = header[: _find_reply_start(header, derivation)]
        if not text.startswith(header):  # the history is rendered differently once the reply follows it
            marker_offsets = [match.start() for match in MARKER_PATTERN.finditer(header)]
            header = header[marker_offsets[-1] :] if marker_offsets else derivation.header
            if header not in text:
                raise SametokError(
                    f"{self.spec.name}: cannot find the start of the final message in the prompt; "
                    "encode it with add_generation_prompt=True instead of continue_final_message"
                )
            return text.rpartition(header)[2]
        return text[len(header) :]


def _find_reply_start(generation_prompt: str, derivation: DerivedFormat) -> int:
    """Return the offset of the delimiters that `generation_prompt` has after the header of the reply."""
    is_header_only = derivation.header and generation_prompt.endswith(derivation.header)
    match = None if is_header_only else derivation.syntax.prompt_suffix.search(generation_prompt)
    return match.start() if match else len(generation_prompt)
