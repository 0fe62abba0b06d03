"""The grammar of one reply: reasoning, and then content or tool calls."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import takewhile
from typing import Any

from sametok.chat.encoder import Chat
from sametok.chat.parsing import get_response_format, get_response_phase, get_tool_schemas
from sametok.chat.parsing.format import (
    Delimiter,
    Notation,
    Pattern,
    Phase,
    ResponseFormat,
    Slot,
    ToolCallFormat,
)
from sametok.chat.parsing.lexemes import TAG_PATTERN
from sametok.core.errors import SametokError
from sametok.grammar.chat.arguments import write_arguments
from sametok.grammar.chat.lark import (
    ANY_TEXT,
    CHARACTER_PATTERN,
    LarkBuilder,
    Part,
    Symbols,
    build_free_text,
    get_marker_text,
)
from sametok.grammar.matcher.language import Language, TokenOptions

type ToolChoice = str | Mapping[str, Any]

_TOOL_CHOICE_MODES = ("auto", "required", "none")
# For each slot, what the model may write, and the constant for a slot that a call has twice.
_SLOT_VALUES = {Slot.ID: ("/[A-Za-z0-9]{9}/", "call00000"), Slot.INDEX: ("/0|[1-9][0-9]{0,5}/", "0")}
_WHOLE_TEXT = re.compile(r".+", re.DOTALL)
# The lexemes of `%json`. A call that is split in the same way can start like content under a JSON Schema.
_JSON_LEXEME = re.compile(r'"[^"]*"|.', re.DOTALL)


def build_reply_language(prompt: Chat, content: Language | None, tool_choice: ToolChoice) -> Language:
    """Return the language of the replies to `prompt`, as `Grammar.from_chat` describes it."""
    response_format, phase, tools = (
        get_response_format(prompt),
        get_response_phase(prompt),
        get_tool_schemas(prompt),
    )
    if phase is Phase.TOOL_CALLS:
        raise SametokError(
            "prompt ends inside a tool call; remove the prefill, and pass a name as tool_choice"
        )
    mode, names = _resolve_tool_choice(tool_choice, list(tools))
    writer = _ReplyWriter(response_format, phase, list(tools), content)
    replies = [writer.write_text_reply()] if mode in ("auto", "none") else []
    if names:
        replies += writer.write_call_replies({name: tools[name] for name in names}, mode)
    if not replies:
        raise SametokError(
            f"tool_choice is {tool_choice!r}, but no call can follow the prefill of prompt; remove it"
        )
    lark = writer.builder.write_grammar(f"{writer.write_reasoning()} {writer.builder.add_rule(*replies)}")
    reserved_ids = frozenset(_collect_token_ids(response_format))
    options = TokenOptions(reserved_ids, keeps_prefix_space=True, has_text_tags=writer.builder.has_text_tags)
    return Language(lark, options=options)


def _resolve_tool_choice(tool_choice: ToolChoice, names: list[str]) -> tuple[str, list[str]]:
    """Return one of `_TOOL_CHOICE_MODES` or "named", and the names of the tools that may be called."""
    if tool_choice == "required" and not names:
        raise SametokError("tool_choice is 'required', but prompt has no tools; pass tools to encode_chat")
    if tool_choice in _TOOL_CHOICE_MODES:
        return str(tool_choice), [] if tool_choice == "none" else names
    match tool_choice:
        case str(name) | {"function": {"name": name}} | {"name": name} if name in names:
            return "named", [name]
    raise SametokError(
        f"tool_choice must be 'auto', 'required', 'none' or one of the prompt's tools {names!r:.200}, "
        f"got {tool_choice!r:.80}"
    )


def _collect_token_ids(value: Any) -> set[int]:
    """Return the token ids in `value`, which is a format or a part of one."""
    if is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in fields(value))
    elif isinstance(value, Mapping):
        value = tuple(value.values())
    if isinstance(value, tuple | frozenset):
        return set().union(*map(_collect_token_ids, value))
    return {value} if isinstance(value, int) else set()


class _ReplyWriter:
    """Writes the parts of a reply that starts in `phase`. `tool_names` are all the tools of the prompt."""

    def __init__(
        self, response_format: ResponseFormat, phase: Phase, tool_names: list[str], content: Language | None
    ) -> None:
        self.builder = LarkBuilder()
        self._format = response_format
        self._phase = phase
        self._content = content
        delimiters = [response_format.content.end, response_format.end]
        if reasoning := response_format.reasoning:
            delimiters += [reasoning.start, reasoning.end]
        if calls := response_format.tool_calls:
            delimiters += [calls.end, calls.content.end if calls.content else ()]
            delimiters += [_find_marker(calls) or (), *(_get_opening(calls, name) for name in tool_names)]
        self._free_text = build_free_text(map(_get_marker_prefix, delimiters))

    def write_reasoning(self) -> str:
        reasoning = self._format.reasoning
        if reasoning and self._phase is Phase.REASONING:
            return self._join_parts([self._free_text, *reasoning.end])
        if reasoning and self._phase is Phase.START:
            return f"({self._join_parts([*reasoning.start, self._free_text, *reasoning.end])})?"
        return ""

    def write_text_reply(self) -> str:
        delimiters = self._format.content
        start = () if self._phase is Phase.CONTENT else delimiters.start
        text = (
            Symbols(self.builder.add_rule(f"%lark {{\n{self._content.lark}\n}}"))
            if self._content
            else self._free_text
        )
        return self._join_parts([*start, text, *delimiters.end, *self._format.end])

    def write_call_replies(self, tools: Mapping[str, Any], mode: str) -> Iterator[str]:
        """Yield the replies that call `tools`. Only the mode "auto" allows free text before the calls."""
        calls = self._format.tool_calls
        if calls is None:
            raise SametokError(
                "the chat template renders no tool calls; remove the tools, or pass tool_choice='none'"
            )
        parts_by_name = {name: self._fill_call(calls, name, schema) for name, schema in tools.items()}
        ending = self.builder.join_parts([*calls.section_end, *calls.end])
        if calls.separator is not None and mode != "named":
            further_call = self.builder.add_rule(*map(self.builder.join_parts, parts_by_name.values()))
            ending = f"({self.builder.join_parts(calls.separator)} {further_call})* {ending}"
        has_free_text = mode == "auto" and self._content is None
        # Until its opening is complete, a call is a prefix of free text or of the reasoning.
        remainders: defaultdict[Delimiter, list[str]] = defaultdict(list)
        for name, parts in parts_by_name.items():
            opening = _get_opening(calls, name)
            remainder = _remove_prefix([*calls.section_start, *parts], opening)
            remainders[opening].append(
                self.builder.join_parts(
                    remainder, _JSON_LEXEME if calls.arguments is Notation.JSON else CHARACTER_PATTERN
                )
            )
        for opening, alternatives in remainders.items():
            rest = f"{self.builder.add_rule(*alternatives)} {ending}"
            pattern = (
                _JSON_LEXEME
                if self._content and str(opening[0]).lstrip().startswith(("{", "["))
                else _WHOLE_TEXT
            )
            for preamble in self._list_preambles(calls, has_free_text):
                yield f"{self._join_parts([*preamble, *opening], pattern)} {rest}"

    def _list_preambles(self, calls: ToolCallFormat, has_free_text: bool) -> list[list[Part]]:
        """Return what may precede the section of calls."""
        text: list[Part] = [self._free_text] if has_free_text else []
        if self._phase is not Phase.CONTENT:
            preamble = [*calls.content.start, *text, *calls.content.end] if calls.content else []
            # A template may emit the whitespace between content and calls even if there is no content.
            is_whitespace = bool(preamble) and all(type(part) is str and part.isspace() for part in preamble)
            return [[], preamble] if (calls.content and text) or is_whitespace else [[]]
        preambles: list[list[Part]] = [] if self._format.content.start else [[]]
        if calls.content and calls.content.start == self._format.content.start:
            preambles.append([*text, *calls.content.end])
        return preambles

    def _fill_call(self, calls: ToolCallFormat, name: str, parameters: Any) -> list[Part]:
        """Return the pattern of a call of the tool `name`, with a part in place of each slot."""
        footer = _fill_name(calls.call[calls.call.index(Slot.ARGUMENTS) + 1 :] + calls.section_end, name)
        end_markers = [get_marker_text(self._format.end), get_marker_text(calls.end)]
        try:
            arguments = write_arguments(self.builder, parameters, calls.arguments, footer, end_markers)
        except SametokError as error:
            raise SametokError(f"the tool {name!r}: {error}") from None
        values: dict[Slot, Part] = {Slot.NAME: name, Slot.ARGUMENTS: Symbols(arguments)}
        for slot, (expression, constant) in _SLOT_VALUES.items():
            values[slot] = constant if calls.call.count(slot) > 1 else Symbols(expression)
        return [values[part] if isinstance(part, Slot) else part for part in calls.call]

    def _join_parts(self, parts: list[Part], lexeme_pattern: re.Pattern[str] = _WHOLE_TEXT) -> str:
        return self.builder.join_parts(_remove_optional_whitespace(parts), lexeme_pattern)


def _fill_name(pattern: Pattern, name: str) -> Delimiter:
    """Return `pattern` up to its first slot other than NAME, with `name` for that slot."""
    parts = takewhile(lambda part: part is Slot.NAME or not isinstance(part, Slot), pattern)
    return tuple(name if isinstance(part, Slot) else part for part in parts)


def _get_leading_text(pattern: Pattern) -> str:
    return "".join(map(str, takewhile(lambda part: isinstance(part, str), pattern)))


def _find_marker(calls: ToolCallFormat) -> Delimiter | None:
    """Return the start of a section of calls through its first token, tag or word, if it has one."""
    pattern = calls.section_start + calls.call
    text = _get_leading_text(pattern)
    following = next(part for part in pattern if not isinstance(part, str))
    if isinstance(following, int):
        return (text, following) if text else (following,)
    before_object = text.partition("{")[0]
    if tag := TAG_PATTERN.search(before_object):
        return (text[: tag.end()],)
    return (before_object,) if any(map(str.isalpha, before_object)) else None


def _get_opening(calls: ToolCallFormat, name: str) -> Delimiter:
    """Return the prefix that tells a section of calls from content, if it starts with the tool `name`."""
    if marker := _find_marker(calls):
        return marker
    # Ordinary text can start with `{"name": "` or `[`, so only the name of a tool marks a call.
    pattern = calls.section_start + calls.call
    return (_get_leading_text(_fill_name(pattern, name))[: len(_get_leading_text(pattern)) + len(name) + 1],)


def _remove_prefix(parts: list[Part], prefix: Delimiter) -> list[Part]:
    """Return `parts` without their first characters and tokens, which spell `prefix`."""
    atoms: list[Part] = [atom for part in parts for atom in (list(part) if isinstance(part, str) else [part])]
    return atoms[sum(len(part) if isinstance(part, str) else 1 for part in prefix) :]


def _get_marker_prefix(delimiter: Delimiter) -> str:
    """Return the text that free text must not contain, so that a parser does not take it for `delimiter`."""
    text = get_marker_text(delimiter).strip()
    tag = TAG_PATTERN.match(text)
    return tag[0] if tag else text


def _remove_optional_whitespace(parts: list[Part]) -> list[Part]:
    """Return `parts` without whitespace between `ANY_TEXT` and a token, which would slow masks down."""
    if ANY_TEXT in parts:
        start = parts.index(ANY_TEXT) + 1
        end = start + len(
            list(takewhile(lambda part: isinstance(part, str) and part.isspace(), parts[start:]))
        )
        if end < len(parts) and isinstance(parts[end], int):
            return parts[:start] + parts[end:]
    return parts
