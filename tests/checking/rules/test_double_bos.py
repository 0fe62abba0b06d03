"""The rule `double-bos`."""

from tests.checking.rules.helpers import (
    CHAT_TEMPLATE_FIELD,
    assert_single_finding,
    run_file_rules,
    set_template,
)
from tests.fixtures import models

RULE = "double-bos"


def test_bos_from_both_template_and_post_processor_is_a_note(model):
    findings = run_file_rules(model, include_notes=True)
    finding = assert_single_finding(findings, RULE, "note", *CHAT_TEMPLATE_FIELD)
    assert finding.actual == [0, 0]


def test_template_that_writes_bos_twice_is_an_error(model):
    set_template(model, "{{ bos_token }}" + models.CHAT_TEMPLATE)
    assert_single_finding(run_file_rules(model), RULE, "error", *CHAT_TEMPLATE_FIELD)
