"""The rule `dropped-message`."""

from collections.abc import Iterator
from dataclasses import replace

from sametok.chat.jinja.render import get_template_literals
from sametok.chat.jinja.tool_support import ToolCallSupport, get_tool_call_support, requires_null_content
from sametok.checking.context import RuleContext
from sametok.checking.conversations import try_render_text
from sametok.checking.findings import Finding, Severity
from sametok.checking.rules.protocol import Rule
from sametok.checking.template_probes import (
    ANSWER,
    ARGUMENT,
    FOLLOW_UP,
    FUNCTION_NAMES,
    PARAMETER_NAME,
    QUESTION,
    RESULT,
    SYSTEM,
    ProbeFormat,
    TemplateFault,
    find_probe_format,
    render_after,
    select_most_severe,
)
from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.core.spec import Component, Spec

_DOCUMENTATION = """
The chat template is empty, or silently omits a message, a tool, a tool call or a tool result.

A template that rejects a conversation with an error is not reported, nor is one without support for tools.
It is a note if the template expects tool calls inside the content, requires their content to be null, or
is written for one call per turn.

**Why is this bad?** The model never sees the omitted input, and no error tells the caller.

**Example.** The template has branches for `user` and `assistant` only, so a system prompt has no effect.

**Fix.** Render the input, or reject it with `raise_exception`.
"""

_ADVICE = "render it in the template, or reject it with raise_exception"
_STANDARD_ROLES = ("system", "developer", "user", "assistant", "model", "tool")
_MAX_TESTED_ROLE_COUNT = 30
_LONG_CHAT_MESSAGE_COUNT = 41
_SECOND_ARGUMENT, _SECOND_RESULT = "22360", "26457"


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    if empty_name := next((name for name, text in spec.chat_templates.items() if not text.strip()), None):
        yield context.create_finding(
            RULE.code,
            "error",
            f"the chat template {empty_name!r} is empty",
            cause=Cause.from_spec(spec, Component.CHAT_TEMPLATES),
            affects="every chat that uses it: the prompt is empty",
            advice="restore the template, or remove it if the model has none",
        )
        return
    probe_format = find_probe_format(spec)
    if probe_format is None:
        groups = [_check_unrendered_question(spec)]
    else:
        checks = (_check_system_message, _check_turns, _check_tools, _check_tool_calls)
        groups = [run_check(spec, probe_format) for run_check in checks]
    for faults in groups:
        if fault := select_most_severe(faults):
            yield fault.to_finding(context, RULE.code)


def _check_marker(
    spec: Spec, conversation: Conversation, marker: str, name: str, affects: str, severity: Severity = "error"
) -> Iterator[TemplateFault]:
    """Yield a fault if `conversation` is rendered without `marker`, which is the text of the input `name`."""
    text = try_render_text(spec, conversation)
    if text is not None and marker not in text:
        advice = None if severity == "note" else _ADVICE
        yield TemplateFault(severity, f"omits {name}", conversation, f"…{marker}…", text, affects, advice)


def _check_unrendered_question(spec: Spec) -> Iterator[TemplateFault]:
    """Report the omitted user message, unless the template has roles of its own, as a reranker's does."""
    question = Conversation(ProbeFormat().build_turns(QUESTION))
    if try_render_text(spec, question) is None:
        return
    literals = dict.fromkeys(get_template_literals(spec, spec.chat_templates["default"]))
    roles = [role for role in literals if role.isidentifier() and role not in _STANDARD_ROLES]
    for role in roles[:_MAX_TESTED_ROLE_COUNT]:
        if render_after(spec, Conversation([{"role": role, "content": QUESTION}]), QUESTION) is not None:
            return
    yield from _check_marker(spec, question, QUESTION, "the user's message", "every chat")


def _check_system_message(spec: Spec, probe_format: ProbeFormat) -> Iterator[TemplateFault]:
    cases: list[tuple[tuple[str, ...], int, str, Severity]] = [
        ((QUESTION,), 0, "chats with a system prompt", "error"),
        ((QUESTION, ANSWER, FOLLOW_UP), 0, "chats of several turns with a system prompt", "error"),
        ((QUESTION,), 1, "chats with tools and a system prompt", "error"),
        ((QUESTION, ANSWER), 0, "finished chats with a system prompt, as in training", "warning"),
    ]
    for texts, tool_count, affects, severity in cases:
        messages = [probe_format.build_message("system", SYSTEM), *probe_format.build_turns(*texts)]
        conversation = probe_format.build_conversation(messages, tool_count=tool_count)
        yield from _check_marker(spec, conversation, SYSTEM, "the system message", affects, severity)


def _check_turns(spec: Spec, probe_format: ProbeFormat) -> Iterator[TemplateFault]:
    long_chat = [str(70100 + index) for index in range(_LONG_CHAT_MESSAGE_COUNT)]
    for texts, affects in (
        ((QUESTION, ANSWER), "finished chats, as in training"),
        ((QUESTION, ANSWER, FOLLOW_UP), "chats of several turns"),
        (long_chat, "long chats"),
    ):
        conversation = probe_format.build_conversation(probe_format.build_turns(*texts))
        prompt = try_render_text(spec, conversation)
        if prompt is None:
            continue
        if omitted := [index for index, text in enumerate(texts) if text not in prompt]:
            name = "an assistant message" if omitted[0] % 2 else "a user message"
            yield from _check_marker(spec, conversation, texts[omitted[0]], name, affects)
        elif sorted(texts, key=prompt.rindex) != list(texts):
            advice = "render the messages in their order"
            yield TemplateFault(
                "error", "reorders messages", conversation, "…".join(texts), prompt, affects, advice
            )


def _renders_tools(spec: Spec, probe_format: ProbeFormat) -> bool:
    conversation = probe_format.build_conversation(probe_format.build_turns(QUESTION), tool_count=2)
    return any(name in (try_render_text(spec, conversation) or "") for name in FUNCTION_NAMES)


def _check_tools(spec: Spec, probe_format: ProbeFormat) -> Iterator[TemplateFault]:
    if not _renders_tools(spec, probe_format):
        return
    question = probe_format.build_turns(QUESTION)
    for messages in (question, [probe_format.build_message("system", SYSTEM), *question]):
        conversation = probe_format.build_conversation(messages, tool_count=2)
        for name in FUNCTION_NAMES:
            yield from _check_marker(spec, conversation, name, f"the tool {name}", "chats with tools")
        yield from _check_marker(
            spec, conversation, PARAMETER_NAME, "a tool's parameters", "chats with tools"
        )


def _check_tool_calls(spec: Spec, probe_format: ProbeFormat) -> Iterator[TemplateFault]:
    affects, result = "chats with tool calls", probe_format.build_tool_result(RESULT)
    one_call = probe_format.build_call_conversation(result)
    support = get_tool_call_support(spec)
    if support is ToolCallSupport.NONE:
        if _renders_tools(spec, probe_format):
            yield from _check_marker(spec, one_call, RESULT, "a tool result", affects)
            affects = "only tool calls that are not written into the content"
            yield from _check_marker(spec, one_call, ARGUMENT, "tool_calls", affects, "note")
        return
    if requires_null_content(spec) and render_after(spec, one_call, ARGUMENT) is None:
        affects = "tool calls whose content is not null"
        yield from _check_marker(spec, one_call, ARGUMENT, "a tool call", affects, "note")
        return
    yield from _check_marker(spec, one_call, ARGUMENT, "a tool call or its arguments", affects)
    yield from _check_marker(spec, one_call, RESULT, "a tool result", affects)
    calls = probe_format.build_tool_calls({PARAMETER_NAME: ARGUMENT}, {PARAMETER_NAME: _SECOND_ARGUMENT})
    results = [result, probe_format.build_tool_result(_SECOND_RESULT, 1)]
    two_calls = probe_format.build_conversation([*probe_format.build_turns(QUESTION), calls, *results])
    affects = "turns with several tool calls"
    severity: Severity = "note" if support is ToolCallSupport.SINGLE else "error"
    for marker in (_SECOND_ARGUMENT, ARGUMENT):
        yield from _check_marker(spec, two_calls, marker, "one of two tool calls", affects, severity)
    for marker in (_SECOND_RESULT, RESULT):
        yield from _check_marker(spec, two_calls, marker, "one of two tool results", affects, severity)
    with_text = replace(probe_format, call_content=ANSWER).build_call_conversation(result)
    severity = "note" if probe_format.call_content is None else "error"
    yield from _check_marker(
        spec, with_text, ARGUMENT, "a tool call", "tool calls whose content is text", severity
    )


RULE = Rule(code="dropped-message", documentation=_DOCUMENTATION, check_reference=check_reference)
