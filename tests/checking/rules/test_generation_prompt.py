"""The rule `generation-prompt`."""

import pytest

from tests.checking.rules.template_faults import (
    GENERATION_PROMPT,
    TEMPLATE,
    check_edited_template,
    summarize_findings,
)

RULE = "generation-prompt"


@pytest.mark.parametrize(
    ("prompt", "severity"),
    [
        ("", "error"),
        ("<|im_start|>model\n", "error"),
        ("<|im_start|>user\n", "error"),
        ("<|im_start|>", "error"),
        ("assistant\n", "error"),
        ("<|im_start|>assistant", "error"),
        ("<|im_start|>assistant\n\n", "error"),
        ("<|im_start|> assistant\n", "error"),
        ("<|im_start|>assistant\n<|im_start|>assistant\n", "error"),
        ("<|im_start|>assistant\n<|im_end|>", "error"),
        ("<|im_start|>model\n<think>\n", "error"),
        ("<|im_start|>assistant\nMy steps:", "note"),
    ],
)
def test_prompt_that_differs_from_header_is_reported(model, prompt, severity):
    findings = check_edited_template(model, "<|im_start|>assistant\n", prompt)
    assert summarize_findings(findings) == [(RULE, severity)]


@pytest.mark.parametrize(
    ("condition", "severity", "affects"),
    [
        ("false", "error", "every chat"),
        ("not add_generation_prompt", "error", "every chat"),
        ("add_generation_prompt and messages | length < 3", "error", "chats of several turns"),
        ("add_generation_prompt and not tools", "error", "chats with tools"),
        ("add_generation_prompt and messages[-1].role == 'user'", "error", "chats with tool calls"),
        ("true", "warning", "finished chats, as in training"),
    ],
)
def test_wrong_condition_is_reported(model, condition, severity, affects):
    (finding,) = check_edited_template(model, "add_generation_prompt", condition)
    assert (finding.rule, finding.severity, finding.affects) == (RULE, severity, affects)


@pytest.mark.parametrize("suffix", ["", "<think>\n", "<think>\n\n</think>\n\n"])
def test_reasoning_delimiters_are_not_reported(model, suffix):
    assert check_edited_template(model, "assistant\n", "assistant\n" + suffix) == []


def test_unconditional_prompt_with_reasoning_delimiter_is_a_warning(model):
    findings = check_edited_template(model, GENERATION_PROMPT, "<|im_start|>assistant\n<think>\n")
    assert summarize_findings(findings) == [(RULE, "warning")]


def test_header_at_end_of_user_turn_needs_no_prompt(model):
    template = (
        "{% for m in messages %}{{ m.content + eos_token if m.role == 'assistant'"
        " else '[INST]' + m.content + '[/INST]' }}{% endfor %}"
    )
    assert check_edited_template(model, TEMPLATE, template) == []
