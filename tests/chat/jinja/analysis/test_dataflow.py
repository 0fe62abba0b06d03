"""The static analysis of what a template reads from its input."""

from sametok.chat.jinja.analysis.dataflow import analyze_templates
from sametok.chat.jinja.analysis.usage import ROOT_SLOT, Slot


def test_inputs_are_followed_through_macros_assignments_and_loops():
    usage = analyze_templates(
        "{% macro show(item) %}{% if item.role in roles and item.get('prefix') %}"
        "{{ item['content'].split(marker)[-1][:500] }}{% endif %}{% endmacro %}"
        "{% set roles = ['critic', 'user'] %}"
        "{% set marker = '</plan>' %}{% set rest = messages[1:] %}"
        "{% for message in rest %}{{ show(message) }}{% endfor %}"
    )
    assert usage.slots[Slot("", "messages[]")].keys == ["role", "prefix", "content"]
    assert usage.slots[Slot("messages[]", "role")].values == ["critic", "user"]
    assert usage.markers == ["</plan>"]
    assert 500 in usage.limits


def test_variables_exclude_locals_special_tokens_and_parameters_of_transformers():
    usage = analyze_templates(
        "{% set local = 1 %}{% if effort is not defined %}{% set effort = 'low' %}{% endif %}"
        "{{ bos_token }}{{ local }}{{ max_length }}{{ range(2) }}{% if effort == 'high' %}!{% endif %}"
    )
    assert usage.slots[ROOT_SLOT].keys == ["effort"]
    assert usage.slots[ROOT_SLOT.get_child("effort")].values == ["high"]


def test_invalid_template_is_left_out():
    assert analyze_templates("{% if %}", "{{ mood }}").slots[ROOT_SLOT].keys == ["mood"]
