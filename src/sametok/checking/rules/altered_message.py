"""The rule `altered-message`."""

import json
import re
from collections.abc import Callable, Iterator

from sametok.checking.context import RuleContext
from sametok.checking.conversations import get_text_after_reply, try_render_text
from sametok.checking.findings import Finding, Severity
from sametok.checking.rules.protocol import Rule
from sametok.checking.template_probes import (
    ANSWER,
    ARGUMENT,
    FOLLOW_UP,
    FUNCTION_NAMES,
    PARAMETER_NAME,
    QUESTION,
    ProbeFormat,
    TemplateFault,
    find_probe_format,
    render_after,
    select_most_severe,
)
from sametok.core.conversation import Conversation
from sametok.core.spec import Spec

_DOCUMENTATION = """
The chat template alters, escapes or truncates the content of a message or a tool call.

Trimmed whitespace around the content, removed reasoning, and arguments or tool results that are written as
JSON strings are not reported. Arguments with `\\u` escapes, or in Python's notation, are a warning.

**Why is this bad?** The model reads text that nobody sent, and imitates the altered form in its own
responses and tool calls.

**Example.** The template concatenates the content with a string that is marked `safe`, so `a < b` becomes
`a &lt; b`.

**Fix.** Write the content without filters, and the arguments with one `tojson`.
"""

# Each probe is enclosed in these markers, so that trimming does not change it.
_START, _END = "57721", "66902"
_PROBES = {
    "markup characters": "<b> & </b>",
    "quotes": "\"a\" 'b' `c`",
    "backslashes": "a\\b",
    "line breaks": "a\nb",
    "blank lines": "a\n\nb",
    "repeated spaces or tabs": "a    b\tc",
    "letters": "Ab cD",
    "punctuation": "{a} [b] (c) *#_-+=/|%$@!?.,:;~^",
    "non-ASCII characters": "é東🦙",
    "more than 20,000 characters": "word " * 4000,
}
_NUMBERS = {"count": 86421, "ratio": 0.5625, "items": [75319, 64208], "offset": 0}
_ADVICE = "remove the filter or replacement that changes it"

type _ConversationBuilder = Callable[[str], Conversation]


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    if probe_format := find_probe_format(spec):
        for run_check in (_check_contents, _check_tool_call):
            if fault := select_most_severe(run_check(spec, probe_format)):
                yield fault.to_finding(context, RULE.code)


def _check_contents(spec: Spec, probe_format: ProbeFormat) -> Iterator[TemplateFault]:
    def build_chat(*texts: str) -> Conversation:
        return probe_format.build_conversation(probe_format.build_turns(*texts))

    def build_system_chat(text: str) -> Conversation:
        system_message = probe_format.build_message("system", text)
        return probe_format.build_conversation([system_message, *probe_format.build_turns(QUESTION)])

    def build_result_chat(text: str) -> Conversation:
        return probe_format.build_call_conversation(probe_format.build_tool_result(text))

    yield from _check_text(spec, "a user message", build_chat)
    yield from _check_text(spec, "a system message", build_system_chat)
    yield from _check_text(spec, "an assistant message", lambda text: build_chat(QUESTION, text))
    yield from _check_text(spec, "an assistant message", lambda text: build_chat(QUESTION, text, FOLLOW_UP))
    yield from _check_text(spec, "an earlier user message", lambda text: build_chat(text, ANSWER, FOLLOW_UP))
    yield from _check_text(spec, "a tool result", build_result_chat, allows_json=True)


def _check_text(
    spec: Spec, name: str, build_conversation: _ConversationBuilder, allows_json: bool = False
) -> Iterator[TemplateFault]:
    """Yield a fault for each probe that is changed as the text of the input `name`."""

    def find_change(probe: str) -> str | None:
        text = _START + probe + _END
        prompt = try_render_text(spec, build_conversation(text)) or ""
        spellings = [text, json.dumps(text, ensure_ascii=False)] if allows_json else [text]
        # The rule dropped-message reports an input that is missing entirely.
        if any(spelling in prompt for spelling in spellings) or (_START not in prompt and _END not in prompt):
            return None
        start, end = prompt.find(_START), prompt.rfind(_END)
        return prompt[max(start, 0) : end + len(_END) if end >= 0 else None]

    if find_change(" ".join(_PROBES.values())) is None:
        return
    for feature, probe in _PROBES.items():
        if (actual := find_change(probe)) is None:
            continue
        expected = _START + probe + _END
        severity: Severity = "error"
        if "\n" in probe and get_text_after_reply(spec) == "\n\n" and "\n" in actual:
            severity = "note"  # a blank line ends a turn, so the content must not contain one
        elif allows_json and json.dumps(expected) in f'"{actual}"':
            severity = "warning"  # equal as JSON, but other tokens
        advice = None if severity == "note" else _ADVICE
        affects = f"{name} with {feature}"
        yield TemplateFault(
            severity, f"alters {name}", build_conversation(expected), expected, actual, affects, advice
        )


def _check_tool_call(spec: Spec, probe_format: ProbeFormat) -> Iterator[TemplateFault]:
    def build_call(**arguments: object) -> Conversation:
        call = probe_format.build_tool_calls(arguments)
        return probe_format.build_conversation([*probe_format.build_turns(QUESTION), call])

    def create_fault(severity: Severity, message: str, expected: str, actual: str) -> TemplateFault:
        advice = "write the name unchanged, and the arguments with one tojson"
        return TemplateFault(
            severity, message, conversation, expected, actual, "chats with tool calls", advice
        )

    conversation = probe_format.build_call_conversation()
    call_text = render_after(spec, conversation, QUESTION) or ""
    if ARGUMENT not in call_text:
        return
    arguments_json = json.dumps({PARAMETER_NAME: ARGUMENT})
    if FUNCTION_NAMES[0] not in call_text:
        yield create_fault("error", "alters the name of a tool call", FUNCTION_NAMES[0], call_text)
    if PARAMETER_NAME not in call_text:
        yield create_fault("error", "alters the name of an argument", arguments_json, call_text)
    if f'\\"{PARAMETER_NAME}\\"' in call_text:
        yield create_fault("error", "encodes the arguments as JSON twice", arguments_json, call_text)
    if f"{PARAMETER_NAME!r}: {ARGUMENT!r}" in call_text:
        yield create_fault("warning", "writes the arguments as a Python dict", arguments_json, call_text)
        return  # the template expects a JSON string, and Python's escapes follow from that
    yield from _check_text(
        spec, "a tool call", lambda text: build_call(**{PARAMETER_NAME: text}), allows_json=True
    )
    conversation = build_call(**_NUMBERS)
    call_text = render_after(spec, conversation, QUESTION) or ""
    parts = re.findall(r"[\w.]+", json.dumps(_NUMBERS))
    if call_text and not all(part in call_text for part in parts):
        yield create_fault("error", "alters or omits an argument", json.dumps(_NUMBERS), call_text)


RULE = Rule(code="altered-message", documentation=_DOCUMENTATION, check_reference=check_reference)
