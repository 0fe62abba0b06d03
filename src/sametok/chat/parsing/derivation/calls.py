"""Derivation of how a template spells tool calls."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from sametok.chat.parsing.derivation.arguments import derive_arguments
from sametok.chat.parsing.derivation.probes import (
    CALL_IDS,
    CONTENT,
    KEYS,
    NAMES,
    NEXT_TEXT,
    VALUES,
    CallStyle,
    DerivationError,
    Message,
    ProbeRenderer,
)
from sametok.chat.parsing.derivation.turns import TurnLayout
from sametok.chat.parsing.format import Delimiters, Slot, ToolCallFormat
from sametok.chat.parsing.lexemes import get_common_prefix, split_repetition
from sametok.chat.parsing.marked_text import SLOT_MARKERS, MarkedTextCodec
from sametok.chat.parsing.patterns import SLOT_PATTERN

PROBE_ARGUMENTS = {KEYS[0]: VALUES[0]}
# The convention of the templates that render the id of a call instead of its name.
_ID_TEMPLATE = "functions.{name}:{index}"
_NUMBER_PATTERN = re.compile(r"\d+")


def find_call_style(renderer: ProbeRenderer) -> CallStyle | None:
    """Return the simplest style in which the template renders a call, or None if it renders none."""
    for id_template, has_string_arguments in product((None, _ID_TEMPLATE), (False, True)):
        styles = (CallStyle(content, has_string_arguments, id_template) for content in ("", None))
        texts = {style: renderer.render_reply(style.build_message(PROBE_ARGUMENTS)) for style in styles}
        lengths = {
            style: len(text) for style, text in texts.items() if NAMES[0] in text and VALUES[0] in text
        }
        if lengths:  # the longer text has "None", or the delimiters of an empty content
            return min(lengths, key=lengths.__getitem__)
    return None


class CallDerivation:
    """Derives a `ToolCallFormat` by comparing replies with one call, with two calls, and with content."""

    def __init__(
        self, renderer: ProbeRenderer, layout: TurnLayout, style: CallStyle, codec: MarkedTextCodec
    ) -> None:
        self._renderer, self._layout, self._style, self._codec = renderer, layout, style, codec
        self._arguments, self._arguments_pattern = derive_arguments(self._render_arguments, codec)

    def iterate_formats(self) -> Iterator[ToolCallFormat]:
        """Yield candidate formats, most capable first."""
        single, double = (self._render_slots(self._build_message(count)) for count in (1, 2))
        if indices := set(_NUMBER_PATTERN.findall(double)) - set(_NUMBER_PATTERN.findall(single)):
            second_index = int(min(indices))
            index_pattern = re.compile(rf"(?<!\d)(?:{second_index - 1}|{second_index})(?!\d)")
            single, double = (index_pattern.sub(SLOT_MARKERS[Slot.INDEX], text) for text in (single, double))
        slots = list(SLOT_PATTERN.finditer(single))
        if single.count(SLOT_MARKERS[Slot.ARGUMENTS]) != 1:
            raise DerivationError("does not render the arguments of a call exactly once")
        before, core = single[: slots[0].start()], single[slots[0].start() : slots[-1].end()]
        content = self._derive_content(before)
        candidates = []
        if len(parts := double.split(core)) == 3:
            after, end = self._split_suffix(parts[2], 2)
            opening, closing, separator = split_repetition(before, parts[1], after)
            candidates.append(
                self._build_format(
                    before.removesuffix(opening),
                    opening + core + closing,
                    separator,
                    after[len(closing) :],
                    end,
                )
            )
        after, end = self._split_suffix(single[slots[-1].end() :], 1)
        candidates.append(self._build_format("", before + core + after, None, "", end))
        for candidate in candidates:
            if content:
                yield replace(candidate, content=content)
            yield candidate

    def _build_format(
        self, start: str, call: str, separator: str | None, closing: str, end: str
    ) -> ToolCallFormat:
        split = self._codec.split_delimiter
        if SLOT_PATTERN.search(start + (separator or "") + closing):
            raise DerivationError("renders a part of a call outside of that call")
        return ToolCallFormat(
            section_start=split(start),
            call=self._codec.split_pattern(call),
            arguments=self._arguments,
            separator=None if separator is None else split(separator),
            section_end=split(closing),
            end=split(end),
            id_template=self._style.id_template,
        )

    def _build_message(self, call_count: int, content: str = "") -> Message:
        return self._style.build_message(*[PROBE_ARGUMENTS] * call_count, content=content)

    def _render_arguments(self, arguments: dict[str, Any]) -> str:
        return self._renderer.render_reply(self._style.build_message(arguments))

    def _render_slots(self, message: Message) -> str:
        """Return the text of `message` after the header, with slots in place of the parts of its calls."""
        text = self._layout.remove_header(self._renderer.render_reply(message))
        text = self._arguments_pattern.sub(SLOT_MARKERS[Slot.ARGUMENTS], text)
        text = re.sub("|".join(NAMES), SLOT_MARKERS[Slot.NAME], text)
        return re.sub("|".join(CALL_IDS), SLOT_MARKERS[Slot.ID], text)

    def _split_suffix(self, suffix: str, call_count: int) -> tuple[str, str]:
        message = self._build_message(call_count)
        results = [
            {
                "role": "tool",
                "content": NEXT_TEXT,
                "tool_call_id": call["id"],
                "name": call["function"]["name"],
            }
            for call in message["tool_calls"]
        ]
        text, longer_text = (
            self._renderer.render_reply(message),
            self._renderer.render_reply(message, *results),
        )
        return self._layout.split_call_suffix(
            suffix, longer_text[len(get_common_prefix(text, longer_text)) :]
        )

    def _derive_content(self, before_call: str) -> Delimiters | None:
        """Return the delimiters of content before a call, which starts with `before_call`."""
        start, content, after = self._render_slots(self._build_message(1, CONTENT)).partition(CONTENT)
        if not content or SLOT_PATTERN.search(start) or (offset := after.find(before_call)) < 0:
            return None
        end = after[:offset] if before_call else SLOT_PATTERN.split(after)[0]
        return Delimiters(self._codec.split_delimiter(start), self._codec.split_delimiter(end))
