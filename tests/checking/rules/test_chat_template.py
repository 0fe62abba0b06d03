"""The rule `chat-template`."""

import json
from dataclasses import replace

import pytest

import sametok
from sametok.checking.conversations import FIRST_TURN
from tests.checking.rules.helpers import (
    CHAT_TEMPLATE_FIELD,
    MODIFIED_TEMPLATE,
    TEMPLATE_WITHOUT_BOS,
    assert_single_finding,
    exclude_notes,
    get_gguf_field,
    open_runtime_subject,
    run_file_rules,
    run_subject_rules,
    set_template,
)
from tests.fixtures import models

RULE = "chat-template"
GGUF_TEMPLATE_KEY = "tokenizer.chat_template"
GGUF_TEMPLATE_FIELD = ("model.gguf", GGUF_TEMPLATE_KEY)
TEMPLATE_WITH_TOOLS = models.CHAT_TEMPLATE + "{% if tools %}{{ tools[0].function.description }}{% endif %}"


@pytest.mark.parametrize(
    ("template", "severity"),
    [("{% if %}", "error"), ("{{ raise_exception('no') }}", "error"), ("{{ persona.name }}", "warning")],
)
def test_template_that_renders_no_conversation_is_reported(model, copy, template, severity):
    set_template(copy, template)
    assert_single_finding(run_file_rules(copy), RULE, severity, *CHAT_TEMPLATE_FIELD)
    assert_single_finding(run_subject_rules(model, copy), RULE, "error", *CHAT_TEMPLATE_FIELD)


def test_template_that_rejects_system_prompt_is_not_reported(model, copy):
    role_check = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}"
    set_template(model, role_check + models.CHAT_TEMPLATE)
    set_template(copy, "{# a comment #}" + role_check + models.CHAT_TEMPLATE)
    assert run_file_rules(model) + run_subject_rules(model, copy) == []


def test_copy_that_differs_only_with_tools_is_an_error(model, copy):
    set_template(model, TEMPLATE_WITH_TOOLS)
    finding = assert_single_finding(run_subject_rules(model, copy), RULE, "error", *CHAT_TEMPLATE_FIELD)
    assert finding.affects == "chats with tools"


@pytest.mark.parametrize("template", [MODIFIED_TEMPLATE, None], ids=["stale", "missing"])
def test_gguf_with_stale_or_missing_template_is_an_error(model, convert_to_gguf, template):
    findings = run_subject_rules(model, convert_to_gguf(model, **{GGUF_TEMPLATE_KEY: template}))
    finding = assert_single_finding(findings, RULE, "error", *GGUF_TEMPLATE_FIELD)
    assert finding.fix.startswith("sametok fix")


def test_gguf_with_different_eos_token_variable_names_that_key(model, convert_to_gguf):
    set_template(model, models.CHAT_TEMPLATE.replace("<|im_end|>", "{{ eos_token }}"))
    findings = run_subject_rules(model, convert_to_gguf(model, eos_token_id=1))
    assert_single_finding(findings, RULE, "error", *get_gguf_field("eos_token_id"))


def test_wrong_pre_tokenizer_is_not_reported_again_for_chats(model, convert_to_gguf, llama_server):
    with open_runtime_subject(convert_to_gguf(model, pre="smollm"), "llama.cpp") as subject:
        assert run_subject_rules(model, subject) == []


def test_bos_that_only_llama_cpp_adds_to_chats_is_an_error(model, convert_to_gguf, llama_server):
    set_template(model, TEMPLATE_WITHOUT_BOS)
    gguf_path = convert_to_gguf(model)
    with open_runtime_subject(gguf_path, "llama.cpp") as runtime_subject:
        assert run_subject_rules(gguf_path, runtime_subject) == []
        for subject in (runtime_subject, gguf_path):
            findings = run_subject_rules(model, subject)
            finding = assert_single_finding(findings, RULE, "error", *get_gguf_field("add_bos_token"))
            assert finding.actual.startswith("<|begin|><|im_start|>")


def test_template_that_llama_cpp_evaluates_differently_is_an_error(model, convert_to_gguf, llama_server):
    # Jinja escapes a string that is concatenated with a safe string, and llama.cpp does not.
    set_template(model, TEMPLATE_WITH_TOOLS.replace("tools[0]", "(''|safe) + tools[0]"))
    with open_runtime_subject(convert_to_gguf(model), "llama.cpp") as subject:
        findings = run_subject_rules(model, subject)
    finding = assert_single_finding(findings, RULE, "error", *GGUF_TEMPLATE_FIELD)
    assert "&#39;" in finding.expected
    assert finding.actual.endswith("'")


def test_date_that_llama_cpp_sets_is_a_note(model, convert_to_gguf, llama_server):
    date_and_time = "{{ date_string | default('26 Jul 2024') }}{{ strftime_now('%H:%M:%S') }}"
    set_template(model, models.CHAT_TEMPLATE + date_and_time)
    with open_runtime_subject(convert_to_gguf(model), "llama.cpp") as subject:
        assert_single_finding(run_subject_rules(model, subject), RULE, "note", *CHAT_TEMPLATE_FIELD)


@pytest.mark.parametrize("drops_system_prompt", [True, False])
def test_system_prompt_that_llama_cpp_moves_is_a_note(
    model, convert_to_gguf, llama_server, drops_system_prompt
):
    if drops_system_prompt:
        filtered_loop = "in messages if message.role != 'system'"
        set_template(model, models.CHAT_TEMPLATE.replace("in messages", filtered_loop))
    with open_runtime_subject(convert_to_gguf(model), "llama.cpp") as subject:
        findings = run_subject_rules(model, subject)
    actual = [(finding.severity, "system prompt" in finding.message) for finding in findings]
    assert actual == ([("note", True)] if drops_system_prompt else [])


THINKING_TEMPLATE = models.CHAT_TEMPLATE + "{% if enable_thinking is false %} Answer now.{% endif %}"


def test_finding_has_the_whole_conversation_and_the_first_differing_tokens(model, copy):
    set_template(model, THINKING_TEMPLATE)
    finding = assert_single_finding(run_subject_rules(model, copy), RULE, "error", *CHAT_TEMPLATE_FIELD)
    assert json.loads(finding.input) == {
        "messages": [{"role": "user", "content": "a"}],
        "enable_thinking": False,
    }
    assert finding.affects == finding.conversation_name == "chats with enable_thinking set"
    assert finding.expected_tokens[:2] == finding.actual_tokens
    assert len(finding.expected_tokens) > 2


def test_conversation_that_only_the_reference_rejects_is_a_warning(model, copy):
    role_check = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}"
    set_template(model, role_check + models.CHAT_TEMPLATE)
    finding = assert_single_finding(run_subject_rules(model, copy), RULE, "warning", *CHAT_TEMPLATE_FIELD)
    assert "no system" in finding.message


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("enable_thinking is false", "false"),
        ("tool in tools", "tool in tools[:1]"),
        ("tool_call in message.tool_calls", "tool_call in message.tool_calls[:1]"),
    ],
)
def test_edited_copy_of_real_template_is_an_error(zoo, model, copy, old, new):
    template = (zoo / "templates" / "Qwen-Qwen3-0.6B.jinja").read_text(encoding="utf-8")
    set_template(model, template)
    set_template(copy, template.replace(old, new))
    finding = assert_single_finding(run_subject_rules(model, copy), RULE, "error", *CHAT_TEMPLATE_FIELD)
    assert finding.input.count('"role"') <= 3


def test_unchanged_model_matches_its_lock_in_a_runtime_without_templates(model, tmp_path):
    report = sametok.check(sametok.lock(model, tmp_path / "model.lock"), model, runtimes=["tokenizers"])
    assert any(comparison.runtime for comparison in report.comparisons)
    assert report.exit_status() == 0


def test_llama_cpp_receives_template_variables(model, convert_to_gguf, llama_server):
    set_template(model, THINKING_TEMPLATE)
    with open_runtime_subject(convert_to_gguf(model), "llama.cpp") as subject:
        prompts = [
            subject.session.render_prompt(replace(FIRST_TURN, variables={"enable_thinking": is_enabled})).text
            for is_enabled in (False, True)
        ]
        assert exclude_notes(run_subject_rules(model, subject)) == []
    assert prompts[0] == prompts[1] + " Answer now."


def test_gguf_template_that_ignores_a_variable_is_an_error_in_llama_cpp(model, convert_to_gguf, llama_server):
    gguf_path = convert_to_gguf(model)
    set_template(model, THINKING_TEMPLATE)
    with open_runtime_subject(gguf_path, "llama.cpp") as subject:
        assert_single_finding(run_subject_rules(model, subject), RULE, "error", *GGUF_TEMPLATE_FIELD)


@pytest.mark.parametrize(
    ("suffix", "severity", "expected_text"),
    [
        ("{% if tools and tools[1:] %}{{ (''|safe) + '<' }}{% endif %}", "error", "search"),
        (
            "{% for message in messages %}{% for call in message.tool_calls or [] %}"
            "{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}",
            "warning",
            "1.0",
        ),
        ("{% if messages[0].role == 'developer' %}!{% endif %}", "note", "developer"),
    ],
)
def test_severity_in_llama_cpp_depends_on_the_conversation(
    model, convert_to_gguf, llama_server, suffix, severity, expected_text
):
    set_template(model, models.CHAT_TEMPLATE + suffix)
    with open_runtime_subject(convert_to_gguf(model), "llama.cpp") as subject:
        (finding,) = run_subject_rules(model, subject)
    assert finding.severity == severity
    assert expected_text in finding.input
