"""Response parsing: the ids that a model sampled back to a message."""

import operator
from collections.abc import Iterable
from typing import Any

from sametok.chat.encoder import Chat, convert_to_id_list
from sametok.chat.parsing.format import Phase, ResponseFormat
from sametok.chat.parsing.format_parser import FormatParser
from sametok.chat.parsing.marked_text import MarkedTextDecoder
from sametok.chat.parsing.prompt import PromptContext
from sametok.chat.parsing.response import Delta, Response
from sametok.chat.parsing.response_template.parser import RegionParser
from sametok.core.errors import SametokError

__all__ = [
    "Response",
    "ResponseParser",
    "create_response_parser",
    "get_response_format",
    "get_response_phase",
    "get_tool_schemas",
    "parse_response",
]


class ResponseParser:
    """Parses a reply one id at a time. Create one with `Tokenizer.create_response_parser`.

    A delta is `{"reasoning_content": text}`, `{"content": text}` or `{"tool_calls": [call]}`. The deltas
    concatenate to the message. None has a part of a delimiter, of a character or of a call.
    """

    def __init__(self, prompt: Chat) -> None:
        context = PromptContext(prompt)
        self._parser, prefix = _create_text_parser(context)
        self._parser.feed_text(prefix)
        self._decoder = MarkedTextDecoder(context.codec)
        self._delta_count = 0
        self._is_flushed = False

    def step(self, id: int) -> list[Delta]:
        """Parse the next sampled id. Ids after the reply's end token are ignored.

        Args:
            id: The token id.

        Returns:
            The deltas that the id completes. The first ones include the prefill of the prompt.

        Raises:
            SametokError: `id` is not the id of a token, or `flush` was called.
        """
        if self._is_flushed:
            raise SametokError("step was called after flush; create a new parser for each reply")
        try:
            token_id = operator.index(id)
        except TypeError:
            raise SametokError(f"id must be one integer, got {type(id).__name__}") from None
        if not self._parser.builder.is_ended:
            self._parser.feed_text(self._decoder.decode_id(token_id))
        return self._take_deltas()

    def flush(self) -> list[Delta]:
        """End the reply.

        Returns:
            The deltas for the text that was still buffered.
        """
        self._is_flushed = True
        self._parser.feed_text(self._decoder.flush(), is_final=True)
        return self._take_deltas()

    @property
    def response(self) -> Response:
        """The concatenation of the deltas so far. It is final after the end token, or after `flush`."""
        return self._parser.builder.build_response()

    def _take_deltas(self) -> list[Delta]:
        deltas = self._parser.builder.deltas[self._delta_count :]
        self._delta_count += len(deltas)
        return deltas


def _create_text_parser(context: PromptContext) -> tuple[FormatParser | RegionParser, str]:
    """Return a parser of marked text, and the part of the reply that the prompt already has."""
    if template := context.get_response_template():
        return RegionParser(template, context.tools), template.find_reply_prefix(context.ids)
    derivation = context.get_derived_format()
    return FormatParser(derivation.syntax, context.tools), context.get_reply_prefix(derivation)


def create_response_parser(prompt: Chat) -> ResponseParser:
    """Create a streaming parser for the reply to `prompt`.

    Raises:
        SametokError: As for `parse_response`.
    """
    return ResponseParser(prompt)


def parse_response(prompt: Chat, sampled_ids: Iterable[int]) -> Response:
    """Parse the ids that the model sampled after `prompt`.

    Args:
        prompt: The prompt, whose template, tools and ending determine how the reply is read.
        sampled_ids: The reply, including its end token. Ids after that token are ignored.

    Returns:
        The message and the status.

    Raises:
        SametokError: An argument is invalid, or the format of the reply cannot be determined.
    """
    context = PromptContext(prompt)
    parser, prefix = _create_text_parser(context)
    ids = sampled_ids if type(sampled_ids) is list else convert_to_id_list(sampled_ids)
    try:
        text = context.codec.decode_ids(ids)
    except (SametokError, TypeError):  # an invalid id is an error only before the end token
        stream = ResponseParser(prompt)
        for token_id in convert_to_id_list(ids):
            stream.step(token_id)
        stream.flush()
        return stream.response
    parser.feed_text(prefix + text, is_final=True)
    return parser.builder.build_response()


def get_response_format(prompt: Chat) -> ResponseFormat:
    """Return the format of replies to `prompt`, as derived from its chat template.

    Raises:
        SametokError: There is none, or `prompt` has tools and no format of calls can be derived.
    """
    return PromptContext(prompt).get_derived_format().syntax.format


def get_response_phase(prompt: Chat) -> Phase:
    """Return the position in the reply at which `prompt` ends.

    Raises:
        SametokError: As for `get_response_format`, or `prompt` does not start a reply.
    """
    context = PromptContext(prompt)
    derivation = context.get_derived_format()
    return FormatParser(derivation.syntax, context.tools).find_phase(context.get_reply_prefix(derivation))


def get_tool_schemas(prompt: Chat) -> dict[str, Any]:
    """Return the JSON Schema of the parameters of each tool of `prompt`, by name."""
    return PromptContext(prompt).tools.parameters
