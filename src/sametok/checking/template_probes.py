"""Conversations with a unique marker in each message, which show what a chat template does with its input."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any
from weakref import WeakKeyDictionary

from sametok.checking import conversations
from sametok.checking.context import RuleContext
from sametok.checking.evidence import Evidence
from sametok.checking.findings import Finding, Severity
from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.core.spec import Component, Spec

type Message = Mapping[str, Any]

# The markers are digits, because no filter changes those.
SYSTEM, QUESTION, ANSWER, FOLLOW_UP, RESULT, ARGUMENT = "90210", "31415", "27182", "16180", "14142", "17320"
FUNCTION_NAMES = ("find_city", "find_river")
PARAMETER_NAME = "search_text"

# Text that looks like a control token. Whether it is one is the subject of the rule split-marker.
TAG = re.compile(r"<[^<>\s]{1,40}>|\[[^\[\]\s]{1,40}\]")

_PARAMETERS = {
    "type": "object",
    "properties": {PARAMETER_NAME: {"type": "string", "description": "A name"}},
    "required": [PARAMETER_NAME],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Search", "parameters": _PARAMETERS}}
    for name in FUNCTION_NAMES
]
_EXCERPT_LENGTH = 120


@dataclass(frozen=True)
class TemplateFault:
    """A defect of a chat template, with the conversation that shows it."""

    severity: Severity
    message: str
    conversation: Conversation
    expected: str | None
    actual: str
    affects: str
    advice: str | None = None

    def to_finding(self, context: RuleContext, rule: str) -> Finding:
        """Return this fault as a finding of `rule` on the subject's template."""
        evidence = Evidence(
            input=conversations.format_input(self.conversation),
            expected=self.expected and _cut_excerpt(self.expected),
            actual=_cut_excerpt(self.actual),
        )
        cause = Cause.from_spec(context.subject.declared_spec, Component.CHAT_TEMPLATES)
        return context.create_finding(
            rule,
            self.severity,
            f"the chat template {self.message}",
            cause=cause,
            affects=self.affects,
            fixes=(),
            advice=self.advice,
            **evidence,
        )


@dataclass(frozen=True)
class ProbeFormat:
    """The form in which a template accepts conversations. Its methods build them in that form."""

    has_content_parts: bool = False
    requires_system_message: bool = False
    requires_tools: bool = False
    has_string_arguments: bool = False
    call_content: str | None = ""  # of a message with tool calls

    def build_message(self, role: str, text: str) -> Message:
        """Return a message of `role` with the content `text`."""
        return {"role": role, "content": [{"type": "text", "text": text}] if self.has_content_parts else text}

    def build_turns(self, *texts: str) -> list[Message]:
        """Return a message for each of `texts`, alternating between the user and the assistant."""
        return [
            self.build_message(("user", "assistant")[index % 2], text) for index, text in enumerate(texts)
        ]

    def build_tool_calls(self, *arguments: Mapping[str, Any]) -> Message:
        """Return an assistant message that calls each function of `TOOLS` with its item of `arguments`."""
        tool_calls = [
            {
                "id": _format_call_id(index),
                "type": "function",
                "function": {
                    "name": FUNCTION_NAMES[index],
                    "arguments": json.dumps(values, ensure_ascii=False)
                    if self.has_string_arguments
                    else values,
                },
            }
            for index, values in enumerate(arguments)
        ]
        message = self.build_message("assistant", self.call_content or "")
        content = None if self.call_content is None else message["content"]
        return {**message, "content": content, "tool_calls": tool_calls}

    def build_tool_result(self, text: str, index: int = 0) -> Message:
        """Return the result of the call at `index` of `build_tool_calls`."""
        identity = {"tool_call_id": _format_call_id(index), "name": FUNCTION_NAMES[index]}
        return {**self.build_message("tool", text), **identity}

    def build_conversation(
        self, messages: Sequence[Message], *, tool_count: int = 0, add_generation_prompt: bool | None = None
    ) -> Conversation:
        """Return `messages` as a conversation. By default, a final assistant message gets no prompt."""
        if add_generation_prompt is None:
            add_generation_prompt = messages[-1]["role"] != "assistant"
        if self.requires_system_message and messages[0]["role"] != "system":
            messages = [self.build_message("system", SYSTEM), *messages]
        tool_count = max(tool_count, self.requires_tools, *(len(m.get("tool_calls", ())) for m in messages))
        return Conversation(messages, TOOLS[:tool_count] or None, add_generation_prompt)

    def build_call_conversation(self, *later_messages: Message) -> Conversation:
        """Return a question, a call of one tool, and `later_messages`."""
        call = self.build_tool_calls({PARAMETER_NAME: ARGUMENT})
        return self.build_conversation([*self.build_turns(QUESTION), call, *later_messages])


_probe_formats: WeakKeyDictionary[Spec, ProbeFormat | None] = WeakKeyDictionary()


def find_probe_format(spec: Spec) -> ProbeFormat | None:
    """Return the simplest format in which the template of `spec` renders a user's message, or None."""
    if spec not in _probe_formats:
        _probe_formats[spec] = _search_probe_formats(spec) if spec.chat_templates else None
    return _probe_formats[spec]


def render_after(spec: Spec, conversation: Conversation, start: str, end: str | None = None) -> str | None:
    """Return the rendered text after the marker `start`, up to the marker `end` if it is given.

    The result is None if the template rejects `conversation` or omits one of the markers.
    """
    _, found, text = (conversations.try_render_text(spec, conversation) or "").rpartition(start)
    if not found or (end and end not in text):
        return None
    return text.partition(end)[0] if end else text


def select_most_severe(faults: Iterable[TemplateFault]) -> TemplateFault | None:
    """Return the first of the most severe `faults`, or None. Those after an error are not computed."""
    lesser_faults = []
    for fault in faults:
        if fault.severity == "error":
            return fault
        lesser_faults.append(fault)
    return min(lesser_faults, key=lambda fault: fault.severity == "note", default=None)


def list_stop_texts(spec: Spec) -> list[str]:
    """Return the text of each token that some file declares as the end of generation."""
    return list(filter(None, map(spec.get_token_text, spec.stop_ids)))


def _search_probe_formats(spec: Spec) -> ProbeFormat | None:
    for requires_tools, requires_system_message, has_content_parts in product((False, True), repeat=3):
        probe_format = ProbeFormat(has_content_parts, requires_system_message, requires_tools)
        question = probe_format.build_conversation(probe_format.build_turns(QUESTION))
        text = conversations.try_render_text(spec, question) or ""
        # A template that prints the list of parts with `str` does not accept parts.
        if QUESTION in text and f"'text': '{QUESTION}'" not in text:
            return _select_call_format(spec, probe_format)
    return None


def _select_call_format(spec: Spec, probe_format: ProbeFormat) -> ProbeFormat:
    """Return `probe_format` with the form of tool calls that the template renders, or else accepts."""
    # Older templates concatenate `arguments`, which must then be a JSON string, or require null content.
    accepted = []
    for has_string_arguments, call_content in product((False, True), ("", None)):
        candidate = replace(
            probe_format, has_string_arguments=has_string_arguments, call_content=call_content
        )
        text = conversations.try_render_text(spec, candidate.build_call_conversation())
        if text is not None:
            if ARGUMENT in text:
                return candidate
            accepted.append(candidate)
    return accepted[0] if accepted else probe_format


def _format_call_id(index: int) -> str:
    return f"call0000{index}"  # some templates require nine alphanumeric characters


def _cut_excerpt(text: str) -> str:
    half = _EXCERPT_LENGTH // 2
    return text if len(text) <= _EXCERPT_LENGTH else f"{text[:half]}…{text[-half:]}"
