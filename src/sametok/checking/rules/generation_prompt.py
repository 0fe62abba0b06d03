"""The rule `generation-prompt`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sametok.checking.context import RuleContext
from sametok.checking.findings import Finding, Severity
from sametok.checking.rules.protocol import Rule
from sametok.checking.template_probes import (
    ANSWER,
    ARGUMENT,
    FOLLOW_UP,
    PARAMETER_NAME,
    QUESTION,
    RESULT,
    SYSTEM,
    TAG,
    Message,
    ProbeFormat,
    TemplateFault,
    find_probe_format,
    render_after,
    select_most_severe,
)
from sametok.core.conversation import Conversation
from sametok.core.sequences import get_common_prefix_length
from sametok.core.spec import Spec

_DOCUMENTATION = """
The chat template ignores `add_generation_prompt`, or its generation prompt is not how it opens an assistant
turn.

The prompt is compared with the text that the template writes before an assistant message in the same
conversation. Reasoning delimiters, and text that the model chooses, such as a channel, are not compared. It
is a warning if the prompt is also written when it is not requested, and a note if it starts the response.

**Why is this bad?** Without the header that it was trained on, the model continues the user's message or
answers in another role. An unrequested header ends every training example with an empty turn.

**Example.** Assistant turns start with `<|im_start|>assistant`, and the generation prompt is
`<|im_start|>model`.

**Fix.** Write the header of an assistant turn inside `{% if add_generation_prompt %}`.
"""

_LEXEME = re.compile(rf"{TAG.pattern}|\w+|.", re.DOTALL)
# From the first reasoning delimiter to the end. Templates deliberately render these differently in history.
_REASONING = re.compile(
    r"(<[^<>\s]*(think|thought|reason|channel)[^<>\s]*>|\[/?(think|reason)\w*\]).*", re.DOTALL | re.IGNORECASE
)
_ADVICE = "write the header of an assistant turn if, and only if, add_generation_prompt is true"


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    probe_format = find_probe_format(spec)
    if probe_format is None:
        return
    faults = (_check_history(spec, probe_format, *history) for history in _list_histories(probe_format))
    if fault := select_most_severe(filter(None, faults)):
        yield fault.to_finding(context, RULE.code)


def _list_histories(probe_format: ProbeFormat) -> Iterator[tuple[str, Conversation, str]]:
    """Yield the chats that a conversation represents, the conversation, and its last message's marker."""
    build_conversation, question = probe_format.build_conversation, probe_format.build_turns(QUESTION)
    yield "every chat", build_conversation(question), QUESTION
    system_message = probe_format.build_message("system", SYSTEM)
    yield "chats with a system prompt", build_conversation([system_message, *question]), QUESTION
    turns = probe_format.build_turns(QUESTION, "0", FOLLOW_UP)
    yield "chats of several turns", build_conversation(turns), FOLLOW_UP
    yield "chats with tools", build_conversation(question, tool_count=1), QUESTION
    result = probe_format.build_tool_result(RESULT)
    yield "chats with tool calls", probe_format.build_call_conversation(result), RESULT


def _check_history(
    spec: Spec, probe_format: ProbeFormat, affects: str, history: Conversation, marker: str
) -> TemplateFault | None:
    def render_continuation(messages: Sequence[Message], end: str | None = None) -> str | None:
        conversation = replace(history, messages=[*history.messages, *messages], add_generation_prompt=False)
        return render_after(spec, conversation, marker, end)

    answer = probe_format.build_message("assistant", ANSWER)
    prompted, unprompted = render_after(spec, history, marker), render_continuation([])
    opening = render_continuation([answer], ANSWER)
    if prompted is None or unprompted is None or opening is None:
        return None
    call_opening = render_continuation([probe_format.build_tool_calls({PARAMETER_NAME: ARGUMENT})], ARGUMENT)
    prompt, header = _REASONING.sub("", prompted), _REASONING.sub("", opening)
    # Where a tool call and an answer start differently, the model chooses, so a prompt may end there.
    required = _get_common_prefix(header, call_opening or header)

    def create_fault(severity: Severity, message: str) -> TemplateFault:
        advice = None if severity == "note" else _ADVICE
        return TemplateFault(severity, message, history, marker + header, marker + prompted, affects, advice)

    if prompted == unprompted and required.startswith(prompt) and required.removeprefix(prompt).strip():
        return create_fault("error", "ignores add_generation_prompt, and never opens the assistant's turn")
    addition = _REASONING.sub("", prompted.removeprefix(unprompted))
    if addition.strip() and header.endswith(addition) and not header.startswith(unprompted):
        return None  # the headers agree, and only the previous message is rendered differently
    if severity := _rate_difference(prompt, header, required, has_reasoning=opening != header):
        is_prefill = severity == "note"
        message = "continues after the header" if is_prefill else "is not how it opens an assistant turn"
        return create_fault(severity, f"has a generation prompt that {message}")
    ending = render_after(spec, _append_message(history, answer), ANSWER) or ""
    last_lexemes = "".join(_LEXEME.findall(prompted.rstrip())[-2:])
    if prompted == unprompted and last_lexemes and ending.rstrip().endswith(last_lexemes):
        return TemplateFault(
            "warning",
            "ignores add_generation_prompt, and always opens another assistant turn",
            _append_message(history, answer),
            None,
            ANSWER + ending,
            "finished chats, as in training",
            _ADVICE,
        )
    return None


def _rate_difference(prompt: str, header: str, required: str, has_reasoning: bool) -> Severity | None:
    """Return how serious it is to generate after `prompt` if turns start with `header`, or None if harmless.

    Both texts start after the previous message's content. `required` is the part of `header` that every
    assistant turn has, and `has_reasoning` is whether a reasoning delimiter follows `header`.
    """
    common = _get_common_prefix(prompt, header)
    surplus, missing = prompt.removeprefix(common), required[len(common) :]
    if not surplus:
        if not missing.strip(" "):  # a space is encoded with the first word of the response
            return None
        if missing.isspace() and common.endswith((">", "]")):  # the model can generate it after a tag
            return None if has_reasoning else "warning"
        return "error"
    if common == header:
        repeats_header = any(tag in header for tag in TAG.findall(surplus))
        return "error" if surplus.isspace() or repeats_header else "note"
    # The template may insert a turn with instructions before the header.
    return None if TAG.search(header[len(common) :]) and prompt.endswith(header[len(common) :]) else "error"


def _get_common_prefix(first: str, second: str) -> str:
    """Return the longest common prefix that splits no tag and no word."""
    lexemes = _LEXEME.findall(first)
    return "".join(lexemes[: get_common_prefix_length(lexemes, _LEXEME.findall(second))])


def _append_message(history: Conversation, message: Message) -> Conversation:
    return replace(history, messages=[*history.messages, message], add_generation_prompt=False)


RULE = Rule(code="generation-prompt", documentation=_DOCUMENTATION, check_reference=check_reference)
