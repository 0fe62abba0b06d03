"""The rule `dropped-message`."""

import pytest

import sametok
from tests.checking.rules.helpers import assert_single_finding, run_file_rules
from tests.checking.rules.template_faults import (
    TEMPLATE,
    check_edited_template,
    summarize_findings,
)

RULE = "dropped-message"


@pytest.mark.parametrize(
    ("old", "new", "omitted"),
    [
        ("in messages", "in messages if message.role != 'system'", "the system message"),
        ("in messages", "in messages if message.role != 'system' or not tools", "the system message"),
        (
            "in messages",
            "in messages if message.role != 'assistant' or message.tool_calls",
            "an assistant message",
        ),
        ("in messages", "in messages if message.role != 'tool'", "a tool result"),
        ("in messages", "in messages[-10:]", "a user message"),
        ("message.content", "message.text", "the user's message"),
        ("in tools", "in tools[:1]", "the tool find_river"),
        ("tool | tojson", "tool.function.name", "a tool's parameters"),
        ("or [])", "or [])[:1]", "one of two tool calls"),
        ("or [])", "or []) if not message.content", "a tool call"),
        ("call.function.arguments | tojson", "call.arguments", "a tool call or its arguments"),
    ],
)
def test_omitted_input_is_an_error(model, old, new, omitted):
    (finding,) = check_edited_template(model, old, new)
    assert (finding.rule, finding.severity) == (RULE, "error")
    assert finding.message == f"the chat template omits {omitted}"


def test_reordered_messages_are_an_error(model):
    findings = check_edited_template(model, "in messages", "in messages | sort(attribute='role')")
    assert (RULE, "error") in summarize_findings(findings)


@pytest.mark.parametrize("calls", ["", "{{ message.tool_calls[0].function | tojson if message.tool_calls }}"])
def test_template_that_is_not_written_for_the_calls_is_a_note(model, calls):
    loop = TEMPLATE[TEMPLATE.index("{% for call") : TEMPLATE.index("{{ '<|im_end|>")]
    assert summarize_findings(check_edited_template(model, loop, calls)) == [(RULE, "note")]


def test_rejected_system_message_is_not_reported(model):
    content = "raise_exception('no') if message.role == 'system' else message.content"
    assert check_edited_template(model, "message.content", content) == []


def test_template_that_requires_content_parts_is_not_reported(model):
    parts = "{% for part in message.content %}{{ part.text }}{% endfor %}"
    assert check_edited_template(model, "{{ message.content }}", parts) == []


def test_template_with_its_own_roles_is_not_reported(model):
    assert check_edited_template(model, "in messages", "in messages if message.role == 'query'") == []


@pytest.mark.parametrize("source", ["", " \n"])
def test_empty_template_file_loads_and_is_an_error(model, source):
    (model / "chat_template.jinja").write_text(source)
    findings = [finding for finding in run_file_rules(model) if finding.rule != "template-copies"]
    assert_single_finding(findings, RULE, "error", "chat_template.jinja", "chat_template")
    tokenizer = sametok.load(model)
    with pytest.raises(sametok.SametokError, match=r"chat_template\.jinja.*is empty"):
        tokenizer.encode_chat([{"role": "user", "content": "Hello"}])
