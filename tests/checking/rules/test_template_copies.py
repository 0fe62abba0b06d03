"""The rule `template-copies`."""

from sametok.checking import check
from tests.checking.rules.helpers import (
    CHAT_TEMPLATE_FIELD,
    MODIFIED_TEMPLATE,
    assert_single_finding,
    run_file_rules,
    select_errors,
)
from tests.fixtures import models

RULE = "template-copies"


def test_copies_are_an_error_only_if_they_render_differently(model):
    (model / "chat_template.jinja").write_text("{# a comment #}" + models.CHAT_TEMPLATE, newline="\r\n")
    assert run_file_rules(model) == []
    (model / "chat_template.jinja").write_text(MODIFIED_TEMPLATE)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *CHAT_TEMPLATE_FIELD)
    assert finding.expected.endswith("model\n")
    assert finding.actual.endswith("assistant\n")


def test_processor_template_that_requires_content_parts_is_not_reported(model):
    template = "{{ messages[0].content[0].text.strip() }}"
    models.write_json(model / "chat_template.json", {"chat_template": template})
    assert run_file_rules(model) == []


def test_differing_processor_template_is_a_warning(model):
    models.write_json(model / "chat_template.json", {"chat_template": MODIFIED_TEMPLATE})
    assert_single_finding(run_file_rules(model), RULE, "warning", "chat_template.json", "chat_template")


def test_stale_copy_is_reported_in_directory_and_in_gguf(model, convert_to_gguf):
    gguf_path = convert_to_gguf(model)
    (model / "chat_template.jinja").write_text(MODIFIED_TEMPLATE)
    errors = select_errors(check(model, gguf_path, files_only=True).findings)
    assert sorted(finding.cause.file for finding in errors) == ["model.gguf", "model/tokenizer_config.json"]


def test_copies_are_searched_with_generated_conversations(model):
    suffix = "{% if reasoning_effort == 'low' %}Be quick.{% endif %}"
    (model / "chat_template.jinja").write_text(models.CHAT_TEMPLATE + suffix)
    finding = assert_single_finding(run_file_rules(model), RULE, "error", *CHAT_TEMPLATE_FIELD)
    assert finding.input == '{"messages": [{"role": "user", "content": "a"}], "reasoning_effort": "low"}'
