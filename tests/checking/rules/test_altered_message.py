"""The rule `altered-message`."""

import pytest

from tests.checking.rules.template_faults import (
    check_edited_template,
    summarize_findings,
)

RULE = "altered-message"


@pytest.mark.parametrize(
    "content",
    [
        "message.content | e",
        "'' | safe + message.content",
        "message.content | lower",
        "message.content | capitalize",
        "message.content | tojson",
        "message.content | striptags",
        "message.content | truncate(2000)",
        "message.content[:8000]",
        "message.content | replace('\\n', ' ')",
        "message.content | replace('  ', ' ')",
        "message.content | replace('*', '')",
        "message.content | upper if message.role == 'system' else message.content",
        "message.content | e if message.role == 'assistant' else message.content",
        "message.content | e if message.role == 'tool' else message.content",
    ],
)
def test_altered_content_is_an_error(model, content):
    findings = check_edited_template(model, "message.content", content)
    finding = next(finding for finding in findings if finding.rule == RULE)
    assert finding.severity == "error"
    assert finding.expected != finding.actual


@pytest.mark.parametrize(
    ("old", "new", "severity"),
    [
        ("arguments | tojson", "arguments | tojson | tojson", "error"),
        ("arguments | tojson", "arguments | tojson | forceescape", "error"),
        ("arguments | tojson", "arguments | tojson | lower", "error"),
        ("arguments | tojson", "arguments | tojson | truncate(200)", "error"),
        ("arguments | tojson", "arguments | items | selectattr('1') | map('join', '=') | join", "error"),
        ("call.function.name", "call.name", "error"),
        ("arguments | tojson", "arguments | tojson(ensure_ascii=true)", "warning"),
        ("arguments | tojson", "arguments", "warning"),
    ],
)
def test_altered_tool_call_is_reported(model, old, new, severity):
    assert summarize_findings(check_edited_template(model, old, new)) == [(RULE, severity)]


@pytest.mark.parametrize(
    "content",
    [
        "message.content | trim",
        "message.content.split('</think>')[-1]",
        "message.content | tojson if message.role == 'tool' else message.content",
    ],
)
def test_deliberate_change_is_not_reported(model, content):
    assert check_edited_template(model, "message.content", content) == []
