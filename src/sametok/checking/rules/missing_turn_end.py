"""The rule `missing-turn-end`."""

from collections.abc import Iterator

from sametok.checking.context import RuleContext
from sametok.checking.conversations import try_render_text
from sametok.checking.findings import Finding, Severity
from sametok.checking.rules.protocol import Rule
from sametok.checking.template_probes import (
    ANSWER,
    ARGUMENT,
    FOLLOW_UP,
    QUESTION,
    TAG,
    ProbeFormat,
    TemplateFault,
    find_probe_format,
    list_stop_texts,
    render_after,
    select_most_severe,
)
from sametok.checking.tokens import find_template_turn_end_ids, is_plausible_stop_id, is_text_id
from sametok.core.spec import Spec

_DOCUMENTATION = """
The chat template ends an assistant turn, or a tool call, without an end-of-turn token.

It is an error if the template uses control tokens, and a warning if it is plain text or omits the token only
in earlier turns. It is a note if the token is written with the next turn, or if a blank line ends every turn.

**Why is this bad?** A model that is fine-tuned with the template never learns to stop, and a model that was
trained with the token receives a history in another format.

**Example.** The template writes `<|im_start|>assistant`, the content, and no `<|im_end|>`.

**Fix.** Write the token after each assistant message. If the template writes `eos_token`, define that
token. If the model ends its turn with the next turn's header, add that token to the stop ids.
"""

_ADVICE = "write the end-of-turn token after each assistant message"


def check_reference(context: RuleContext) -> Iterator[Finding]:
    spec = context.subject.declared_spec
    probe_format = find_probe_format(spec)
    if probe_format and (fault := select_most_severe(_find_faults(spec, probe_format))):
        yield fault.to_finding(context, RULE.code)


def _find_faults(spec: Spec, probe_format: ProbeFormat) -> Iterator[TemplateFault]:
    finished, continued = (
        probe_format.build_conversation(probe_format.build_turns(*texts))
        for texts in ((QUESTION, ANSWER), (QUESTION, ANSWER, FOLLOW_UP))
    )
    ending, separator = render_after(spec, finished, ANSWER), render_after(spec, continued, ANSWER, FOLLOW_UP)
    if ending is None:
        return
    stop_texts = list_stop_texts(spec)
    stop_text = next((text for text in stop_texts if text in ending), None)
    if stop_text:
        yield from _check_tool_call(spec, probe_format, stop_text)
        if separator is not None and _is_only_header(spec, probe_format, separator, ending):
            message = f"writes {stop_text} after the last assistant turn only"
            expected, actual = ANSWER + stop_text + separator, ANSWER + separator
            yield TemplateFault(
                "warning", message, continued, expected, actual, "chats of several turns", _ADVICE
            )
    elif TAG.search(ending) or _has_text_terminator(spec):
        return  # the rules stop-tokens and split-marker test such a token
    elif find_template_turn_end_ids(spec) or any(text in (separator or "") for text in stop_texts):
        message = "writes the end of an assistant turn only when another turn follows"
        affects = "only fine-tuning, which must append the token to each example"
        yield TemplateFault("note", message, finished, None, ANSWER + ending, affects)
    else:
        header = render_after(spec, finished, QUESTION, ANSWER) or ""
        severity: Severity = "note" if ending == "\n\n" else "warning"
        advice = f"{_ADVICE}, or pass the text that follows a turn as a stop string"
        if TAG.search(header + (separator or "")):
            severity, advice = (
                "error",
                f"{_ADVICE}, or add the token that the model stops with to the stop ids",
            )
        eos_token = spec.special_tokens.get("eos_token")
        yield TemplateFault(
            severity,
            "writes no end-of-turn token after an assistant message",
            finished,
            eos_token and ANSWER + eos_token + ending,
            ANSWER + ending,
            "chats of several turns, and fine-tuning: nothing marks the end of a response",
            advice,
        )


def _has_text_terminator(spec: Spec) -> bool:
    """Return whether a stop id is the ordinary text that ends a turn, such as a blank line."""
    return any(
        is_text_id(spec, token_id) and is_plausible_stop_id(spec, token_id) for token_id in spec.stop_ids
    )


def _is_only_header(spec: Spec, probe_format: ProbeFormat, separator: str, ending: str) -> bool:
    """Return whether `separator`, between an answer and the next question, has no tag that ends a turn."""
    question = probe_format.build_conversation(
        probe_format.build_turns(QUESTION), add_generation_prompt=False
    )
    header, _, question_ending = (try_render_text(spec, question) or "").rpartition(QUESTION)
    terminators = [*list_stop_texts(spec), *TAG.findall(ending + question_ending)]
    return header.rstrip().endswith(separator.strip()) and not any(tag in separator for tag in terminators)


def _check_tool_call(spec: Spec, probe_format: ProbeFormat, stop_text: str) -> Iterator[TemplateFault]:
    conversation = probe_format.build_call_conversation()
    ending = render_after(spec, conversation, ARGUMENT)
    if ending is None:
        return
    # A model may end a tool call with a token of its own.
    terminators = [*list_stop_texts(spec), *(token.content for token in spec.added_tokens if token.special)]
    if not any(terminator in ending for terminator in terminators):
        message = "writes no end-of-turn token after a tool call"
        expected, actual = ARGUMENT + ending.rstrip() + stop_text, ARGUMENT + ending
        yield TemplateFault(
            "error", message, conversation, expected, actual, "chats with tool calls", _ADVICE
        )


RULE = Rule(code="missing-turn-end", documentation=_DOCUMENTATION, check_reference=check_reference)
