"""The rule `missing-turn-end`."""

import pytest

from tests.checking.rules.template_faults import (
    TEMPLATE,
    check_edited_template,
    summarize_findings,
)

RULE = "missing-turn-end"
TURN_END = "{{ '<|im_end|>' }}"
PLAIN_TEMPLATE = (
    "{%% for message in messages %%}{{ message.role }}: {{ message.content + '%s' }}{%% endfor %%}"
)


@pytest.mark.parametrize(
    ("replacement", "severity"),
    [
        ("", "error"),
        ("{{ undefined_token }}", "error"),
        ("{{ '<|im_end|>' if message.role != 'assistant' }}", "error"),
        ("{{ '<|im_end|>' if not message.tool_calls }}", "error"),
        ("{{ '<|im_end|>' if message.role != 'assistant' or loop.last }}", "warning"),
        ("{{ '<|im_end|>' if message.role != 'assistant' or not loop.last }}", "note"),
    ],
)
def test_missing_token_is_reported(model, replacement, severity):
    assert summarize_findings(check_edited_template(model, TURN_END, replacement)) == [(RULE, severity)]


@pytest.mark.parametrize(("separator", "severity"), [("\\n", "warning"), ("\\n\\n", "note")])
def test_plain_text_template_is_no_error(model, separator, severity):
    template = PLAIN_TEMPLATE % separator + "{{ 'assistant:' if add_generation_prompt }}"
    assert summarize_findings(check_edited_template(model, TEMPLATE, template)) == [(RULE, severity)]


def test_eos_token_variable_is_accepted(model):
    assert check_edited_template(model, TURN_END, "{{ eos_token }}") == []
