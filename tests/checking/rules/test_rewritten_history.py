"""The rule `rewritten-history`."""

from tests.checking.rules.helpers import (
    CHAT_TEMPLATE_FIELD,
    TEMPLATE_WITHOUT_BOS,
    assert_single_finding,
    run_file_rules,
    set_template,
)


def test_template_that_drops_earlier_reasoning_is_a_note(model):
    set_template(model, TEMPLATE_WITHOUT_BOS)
    assert run_file_rules(model, include_notes=True) == []
    content = "{{ message.content if loop.last else message.content.split('</think>')[-1] }}"
    set_template(model, TEMPLATE_WITHOUT_BOS.replace("{{ message.content }}", content))
    findings = run_file_rules(model, include_notes=True)
    finding = assert_single_finding(findings, "rewritten-history", "note", *CHAT_TEMPLATE_FIELD)
    assert "<think>" in finding.expected
    assert "<think>" not in finding.actual
