"""Derivation of a `ResponseFormat` from the output of a chat template, verified by round trips."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from sametok.chat.parsing.derivation.calls import PROBE_ARGUMENTS, CallDerivation, find_call_style
from sametok.chat.parsing.derivation.probes import (
    CONTENT,
    NAMES,
    REASONING,
    CallStyle,
    DerivationError,
    Message,
    ProbeRenderer,
    RenderFunction,
    build_tools,
)
from sametok.chat.parsing.derivation.turns import TurnLayout
from sametok.chat.parsing.format import Delimiters, ResponseFormat, ToolCallFormat
from sametok.chat.parsing.format_parser import FormatParser
from sametok.chat.parsing.marked_text import MarkedTextCodec
from sametok.chat.parsing.schemas import ToolSchemas
from sametok.chat.parsing.syntax import ResponseSyntax

_TEST_ARGUMENTS: dict[str, Any] = {
    "array": [1, "b c", {"d": False}, [], -2.5],
    "boolean": False,
    "digits": "12",
    "empty": "",
    "integer": -3,
    "null": None,
    "number": 1e-07,
    "object": {"e": {"f": None}, "g": "h'i"},
    "text": "a \"b\" 'c' <d> & {e}, \\n\n  f",
}


@dataclass(frozen=True)
class DerivedFormat:
    """The result of a derivation.

    Attributes:
        syntax: The verified format.
        header: The marked text between a user message and a reply.
        needs_generation_prompt: Whether `add_generation_prompt` adds text.
        call_problem: Why the format has no calls, as the completion of "the chat template ...".
    """

    syntax: ResponseSyntax
    header: str
    needs_generation_prompt: bool
    call_problem: str = ""


def derive_format(
    render: RenderFunction, codec: MarkedTextCodec, stop_ids: Collection[int], template_text: str
) -> DerivedFormat:
    """Derive the format of the replies that `render` renders.

    Args:
        render: Renders a conversation as marked text.
        codec: The codec of that text.
        stop_ids: The model's stop ids.
        template_text: The text in which to look for reasoning tags if `render` omits reasoning.

    Raises:
        DerivationError: If not even a reply without calls can be parsed.
        SametokError: If the template rejects every conversation.
    """
    stop_markers = [codec.markers[token_id] for token_id in stop_ids]
    renderer = ProbeRenderer(render, stop_markers)
    style = find_call_style(renderer)
    markers = {content: marker for marker, content in codec.contents.items()}
    layout = TurnLayout(
        renderer,
        style.build_message(PROBE_ARGUMENTS) if style else None,
        stop_markers,
        template_text,
        lambda text: markers.get(text, text),
    )
    end = codec.split_delimiter(layout.end)
    text_format = ResponseFormat(
        reasoning=Delimiters(*map(codec.split_delimiter, layout.reasoning)) if layout.reasoning else None,
        content=Delimiters(*map(codec.split_delimiter, layout.content)),
        end=end,
        end_ids=frozenset(stop_ids).union(part for part in end if isinstance(part, int)),
    )
    verifier = _Verifier(renderer, layout)
    needs_generation_prompt = bool(renderer.generation_prompt.strip())
    result = DerivedFormat(ResponseSyntax(text_format, codec), layout.header, needs_generation_prompt)
    if not verifier.verify_text_replies(result.syntax):
        raise DerivationError("renders replies that cannot be parsed back")
    if style is None:
        return replace(result, call_problem="does not render tool calls")
    try:
        for call_format in CallDerivation(renderer, layout, style, codec).iterate_formats():
            end_ids = text_format.end_ids.union(part for part in call_format.end if isinstance(part, int))
            syntax = ResponseSyntax(replace(text_format, tool_calls=call_format, end_ids=end_ids), codec)
            if verifier.verify_text_replies(syntax) and verifier.verify_calls(syntax, call_format, style):
                return replace(result, syntax=syntax)
    except DerivationError as error:
        return replace(result, call_problem=str(error))
    return replace(result, call_problem="renders tool calls that cannot be parsed back")


class _Verifier:
    """Checks that parsing what the template renders returns the message."""

    def __init__(self, renderer: ProbeRenderer, layout: TurnLayout) -> None:
        self._renderer, self._layout = renderer, layout

    def verify_text_replies(self, syntax: ResponseSyntax) -> bool:
        replies = ({"content": CONTENT}, {"content": CONTENT, "reasoning_content": REASONING})
        return all(self._verify_reply(syntax, reply, []) for reply in replies)

    def verify_calls(self, syntax: ResponseSyntax, call_format: ToolCallFormat, style: CallStyle) -> bool:
        return all(
            self._verify_reply(syntax, style.build_message(*arguments, content=content) | extra, arguments)
            for arguments, content, extra in self._iterate_call_tests(call_format)
        )

    def _iterate_call_tests(
        self, call_format: ToolCallFormat
    ) -> Iterator[tuple[list[dict[str, Any]], str, Message]]:
        yield [PROBE_ARGUMENTS], "", {}
        yield [_TEST_ARGUMENTS], "", {}
        yield [{}], "", {"reasoning_content": REASONING}
        if call_format.content:
            yield [PROBE_ARGUMENTS], CONTENT, {}
        if call_format.separator is not None:
            yield [PROBE_ARGUMENTS, _TEST_ARGUMENTS], "", {}

    def _verify_reply(self, syntax: ResponseSyntax, reply: Message, arguments: list[dict[str, Any]]) -> bool:
        text = self._renderer.render_reply(reply)
        if not text and reply.get("reasoning_content"):  # the template rejects reasoning
            reply = reply | {"reasoning_content": None}
            text = self._renderer.render_reply(reply)
        if not text:  # the model was not trained on a reply that the template rejects
            return arguments != [PROBE_ARGUMENTS]
        parser = FormatParser(syntax, ToolSchemas(build_tools(*arguments)))
        parser.feed_text(self._layout.get_sampled_text(text), is_final=True)
        response = parser.builder.build_response()
        message = response.message
        expected_calls = [
            {"name": name, "arguments": item} for name, item in zip(NAMES, arguments, strict=False)
        ]
        return (
            response.status != "malformed"
            and message["content"] == (reply["content"] or "")
            and message["reasoning_content"] == (REASONING if REASONING in text else "")
            and [call["function"] for call in message["tool_calls"]] == expected_calls
        )
