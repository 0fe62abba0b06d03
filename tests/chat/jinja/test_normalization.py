"""Tests for the conversion of OpenAI-format messages."""

import json

import pytest

from sametok import SametokError
from sametok.chat.jinja.render import render_chat
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import (
    TEMPLATE_VARIABLES,
    TOOLS,
    build_assistant_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
)

CALL_TEMPLATE = (
    "{%% for m in messages %%}{{ m.content }}"
    "{%% for call in m.tool_calls %%}{%% set f = call.function %%}{{ f.name }}%s{%% endfor %%}{%% endfor %%}"
)


def build_conversation(arguments, build_content=str):
    call = build_tool_call("")
    call["function"]["arguments"] = arguments
    return [
        build_user_message(build_content("U1")),
        build_assistant_message("", tool_calls=[call]),
        build_tool_result(build_content("T1")),
        build_assistant_message(build_content("A1"), tool_calls=[]),
    ]


def build_parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def render_text(messages, template, tools=None):
    tokenizer = chat_tokenizers.build_bytewise_tokenizer()
    return tokenizer.encode_chat(messages, tools, chat_template=template, **TEMPLATE_VARIABLES).text


@pytest.mark.parametrize(
    ("expression", "arguments", "expected"),
    [
        ("{{ f.arguments | tojson }}", '{"a":"\\u00e9"}', '{"a": "é"}'),
        ("{{ f.arguments | tojson }}", "", "{}"),
        ("{% for k, v in f.arguments.items() %}{{ k }}={{ v }}{% endfor %}", '{"a": 1}', "a=1"),
        ("{{ f.arguments }}", '{"a":1}', '{"a":1}'),
        ("{{ '' + f.arguments }}", '{"a":1}', '{"a":1}'),
        ("{{ '' + f.arguments }}", {"a": "é"}, '{"a": "é"}'),
        ("{{ f.arguments if f.arguments is string else f.arguments | tojson }}", "print(1)", "print(1)"),
    ],
)
def test_arguments_get_the_type_that_the_template_expects(expression, arguments, expected):
    messages = build_conversation(arguments)
    assert render_text(messages, CALL_TEMPLATE % expression) == f"U1weather{expected}T1A1"
    assert messages == build_conversation(arguments)


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]"])
def test_arguments_that_are_no_json_object_are_rejected(arguments):
    with pytest.raises(SametokError, match='message 1: the "arguments"'):
        render_text(build_conversation(arguments), CALL_TEMPLATE % "{{ f.arguments | tojson }}")


def test_text_parts_are_joined_only_for_a_template_that_expects_a_string():
    messages, template = [build_user_message(build_parts("a", "b"))], "{{ messages[0].content | trim }}"
    assert render_text(messages, template) == "a\nb"
    assert "user\nab<" in render_text(messages, chat_tokenizers.TEMPLATE)
    spec = chat_tokenizers.build_bytewise_tokenizer().spec
    assert render_chat(spec, messages, chat_template=template) == str(build_parts("a", "b"))
    with pytest.raises(SametokError, match="message 0 has a content part of type 'image_url'"):
        render_text([build_user_message([{"type": "image_url", "image_url": {"url": "x"}}])], template)


def test_string_is_wrapped_for_a_template_that_renders_only_parts():
    template = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}|{% endfor %}"
    assert render_text([build_user_message("U1"), build_assistant_message("A1")], template) == "U1|A1|"


def test_zoo_templates_render_openai_format_as_plain_format(templates):
    compared_count = 0
    for name, template in templates.items():
        try:
            expected = render_text(build_conversation({"city": "Oslo"}), template, TOOLS)
        except SametokError:
            continue
        actual = render_text(build_conversation(json.dumps({"city": "Oslo"}), build_parts), template, TOOLS)
        assert actual == expected, name
        compared_count += 1
    assert compared_count >= 28


@pytest.mark.parametrize("condition", ["true", "loop.last", "not loop.last"])
@pytest.mark.parametrize("fields", [{}, {"content": None}])
@pytest.mark.parametrize("suffix", [[], [build_tool_result("T")]])
def test_missing_content_becomes_empty_if_the_template_requires_it(condition, fields, suffix):
    template = (
        "{% for m in messages %}{{ m.content.strip() if " + condition + " else m.content }}"
        "{% for call in m.tool_calls %}{{ call.function.name }}{% endfor %};{% endfor %}"
    )
    call = {"type": "function", "function": {"name": "f", "arguments": {}}}
    messages = [build_user_message("U"), {"role": "assistant", "tool_calls": [call], **fields}, *suffix]
    assert render_text(messages, template) == "U;f;" + "T;" * len(suffix)


def test_missing_content_stays_undefined_if_the_template_accepts_that():
    template = "{% for m in messages %}{{ m.content | default('-') }}{% endfor %}"
    messages = [build_user_message("U"), {"role": "assistant", "content": None}]
    assert render_text(messages, template) == "U-"
