"""The search for a conversation that two templates render differently."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import sametok
from sametok.checking.fuzzing.chat.search import search_templates
from tests.fixtures import models

TEMPLATE = (
    "{% for tool in tools or [] %}<tool>{{ tool | tojson }}{% endfor %}"
    "{% for message in messages %}<{{ message.role }}>{{ message.reasoning_content }}"
    "{% if message.content is string %}{{ message.content }}"
    "{% else %}{% for part in message.content %}{{ part.text }}{% endfor %}{% endif %}"
    "{% for call in message.tool_calls %}<call>{{ call.function.arguments | tojson }}{% endfor %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% if enable_thinking is false %}<skip>{% endif %}{% endif %}"
)
CONTENT, USER = "{{ message.content }}", {"role": "user", "content": "a"}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    spec = sametok.load(models.write_byte_level(tmp_path_factory.mktemp("search") / "model")).spec

    def search_sources(reference, subject):
        templates = ({"default": side} if isinstance(side, str) else side for side in (reference, subject))
        return search_templates(*(replace(spec, chat_templates=side) for side in templates))

    return search_sources


def edit_template(old, new):
    assert old in TEMPLATE
    return TEMPLATE.replace(old, new, 1)


def test_ignored_variable_gives_the_shortest_conversation(search):
    difference = search(TEMPLATE, edit_template("enable_thinking is false", "false"))
    assert difference.severity == "error"
    assert difference.conversation.to_document() == {"messages": [USER], "enable_thinking": False}


@pytest.mark.parametrize("kept_count", [1, 2, 7])
def test_dropped_tools_and_calls_give_one_more_than_is_kept(search, kept_count):
    tools = search(TEMPLATE, edit_template("tools or []", f"(tools or [])[:{kept_count}]"))
    calls = search(
        TEMPLATE, edit_template("message.tool_calls", f"(message.tool_calls or [])[:{kept_count}]")
    )
    assert (tools.severity, calls.severity) == ("error", "error")
    assert (len(tools.conversation.tools), tools.conversation.messages) == (kept_count + 1, [USER])
    assert len(calls.conversation.messages[1]["tool_calls"]) == kept_count + 1
    assert calls.conversation.tools is None


@pytest.mark.parametrize(
    ("old", "new", "severity", "expected_text"),
    [
        (CONTENT, "{{ message.content[:20000] }}", "error", "after word"),
        (CONTENT, "{{ message.content | replace('[cite]', '') }}", "error", "[cite]"),
        (
            CONTENT,
            "{{ message.content if message.role != 'tool' else message.content | trim }}",
            "error",
            "tool",
        ),
        (CONTENT, "{{ message.content or ('?' if message.role == 'user' else '') }}", "warning", '""'),
        (CONTENT, "{{ message.content if message.role != 'judge' }}", "warning", "judge"),
        (CONTENT, CONTENT + "{% if message.weight == 3 %}!{% endif %}", "warning", '"weight": 3'),
        ("{{ message.reasoning_content }}", "", "error", "reasoning_content"),
        ("in message.content", "in (message.content or [])[:1]", "error", '"text"'),
        ("arguments | tojson", "arguments | tojson(sort_keys=true)", "error", "arguments"),
        ("arguments | tojson", "arguments | tojson | replace('null', 'None')", "error", "null"),
        ("arguments | tojson", "arguments | tojson | replace('e-0', 'e-')", "error", "e-0"),
        ("in messages", "in messages[-40:]", "error", "assistant"),
        ("<assistant>", "<assistant>{% if mode == 'terse' %}!{% endif %}", "warning", '"mode": "terse"'),
    ],
)
def test_edit_is_found_with_the_input_that_it_needs(search, old, new, severity, expected_text):
    difference = search(TEMPLATE, edit_template(old, new))
    assert difference.severity == severity
    assert expected_text in json.dumps(difference.conversation.to_document())


def test_nested_conditions_are_reached_by_coverage(search):
    guard = (
        "{% if style == 'x' %}{% for message in messages %}{% if message.role == 'tool' %}"
        "{% if message.status == 'failed' %}!{% endif %}{% endif %}{% endfor %}{% endif %}"
    )
    conversation = search(guard + TEMPLATE, guard.replace("!", "?") + TEMPLATE).conversation
    assert conversation.variables == {"style": "x"}
    assert any(message.get("status") == "failed" for message in conversation.messages)


def test_conversation_that_one_side_rejects_is_a_difference(search):
    strict = "{% if (tools or []) | length > 1 %}{{ raise_exception('one tool') }}{% endif %}" + TEMPLATE
    by_subject, by_reference = search(TEMPLATE, strict), search(strict, TEMPLATE)
    assert (by_subject.severity, by_reference.severity) == ("error", "warning")
    assert "one tool" in str(by_subject.actual)
    assert "one tool" in str(by_reference.expected)


def test_named_templates_are_searched(search):
    reference = {"default": TEMPLATE, "tool_use": TEMPLATE, "rag": "{{ documents | tojson }}"}
    difference = search(reference, {**reference, "tool_use": edit_template("<tool>", "<function>")})
    assert (difference.severity, len(difference.conversation.tools)) == ("error", 1)
    difference = search(reference, {**reference, "rag": "{{ (documents and documents[:1]) | tojson }}"})
    assert (difference.severity, difference.conversation.variables["chat_template"]) == ("error", "rag")
    assert len(difference.conversation.variables["documents"]) == 2


def test_equivalent_sources_have_no_difference(search):
    rewritten = TEMPLATE.replace("message.role", "message['role']").replace("tool in", "entry in")
    assert search(TEMPLATE, "{% set unused = 1 %}" + rewritten.replace("tool |", "entry |")) is None


def test_digits_are_compared_in_a_template_that_reads_the_clock(search):
    dated = "Cutoff 2024-06, today {{ strftime_now('%Y-%m-%d %H:%M:%S.%f') }}" + TEMPLATE
    assert search(dated, "{# a comment #}" + dated) is None
    assert search(dated, dated.replace("2024", "2025")).severity == "error"


def test_generated_conversations_do_not_depend_on_the_process(tmp_path):
    script = (
        "import sys, sametok, dataclasses\n"
        "from sametok.checking.conversations import render_outcome\n"
        "from sametok.checking.fuzzing.chat.explorer import explore_templates\n"
        "spec = sametok.load(sys.argv[1]).spec\n"
        "spec = dataclasses.replace(spec, chat_templates={'default': sys.argv[2]})\n"
        "print(ascii([trial.conversation for trial in explore_templates([spec], render_outcome, 20_000)]))"
    )
    command = [sys.executable, "-c", script, models.write_byte_level(tmp_path / "model"), TEMPLATE]
    first, second = (
        subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed}) for seed in "12"
    )
    assert first.count(b"Conversation(") > 100
    assert first == second


def test_conversation_that_exceeds_a_limit_does_not_end_the_search(search):
    guard = "{% if (tools or []) | length == 2 %}{{ 'x' * 10**9 }}{% endif %}"
    difference = search(guard + TEMPLATE, guard + edit_template("<skip>", "<none>"))
    assert difference.conversation.variables == {"enable_thinking": False}
