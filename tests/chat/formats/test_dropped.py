"""Tests for the detection of messages that a template omits."""

import pytest

from sametok import SametokError
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import (
    build_assistant_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
)

USER = build_user_message("U1")
CALLS = [build_tool_call("Oslo"), build_tool_call("Lima", 2)]
TURN = "<{{ m.role }}>{{ m.content }}"


def encode_chat(messages, body, **options):
    template = f"{{% for m in messages %}}{body}{{% endfor %}}"
    return chat_tokenizers.build_tokenizer().encode_chat(messages, chat_template=template, **options)


@pytest.mark.parametrize(
    ("body", "message", "field"),
    [
        ("{% if m.role == 'user' %}" + TURN + "{% endif %}", {"role": "human", "content": "U1"}, "content"),
        ("<{{ m.role }}>{{ m.content if m.role == 'user' }}", build_tool_result("T1"), "content"),
        ("<{{ m.role }}>{{ m.content if m.role == 'user' }}", {"role": "human", "content": "x"}, "content"),
        (TURN, build_assistant_message("A1", tool_calls=CALLS), r"tool_calls\[0\]"),
        (TURN, build_assistant_message(None, function_call=CALLS[0]["function"]), "function_call"),
        (
            TURN + "{{ m.tool_calls[0] | tojson if m.tool_calls }}",
            build_assistant_message("", tool_calls=CALLS),
            r"tool_calls\[1\]",
        ),
        (
            "{{ m.tool_calls | tojson if m.tool_calls else m.content }}",
            build_assistant_message("A1", tool_calls=CALLS),
            "content",
        ),
    ],
)
def test_dropped_value_is_an_error_unless_allowed(body, message, field):
    for _ in range(2):
        with pytest.raises(SametokError, match=f'omits the "{field}" of message 1'):
            encode_chat([USER, message], body)
    assert "U1" in encode_chat([USER, message], body, allow_dropped=True).text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (TURN, build_assistant_message("A1", reasoning_content="R1")),
        ("{{ m.content if m.role == 'user' or loop.last }}", build_assistant_message("R1")),
        ("{{ messages | tojson if loop.first }}", build_assistant_message("A1", tool_calls=CALLS)),
        (
            TURN + "{% for c in m.tool_calls %}{{ c.id }}{% endfor %}",
            build_assistant_message("", tool_calls=CALLS),
        ),
        ("{{ m.content if m.role == 'user' }}", {"role": "system", "content": " "}),
    ],
)
def test_old_reasoning_blank_content_and_opaque_filters_are_no_error(body, message):
    assert "U1" in encode_chat([USER, message, USER], body).text


def test_extend_chat_names_dropped_message_by_its_index_in_the_conversation():
    tokenizer = chat_tokenizers.build_tokenizer()
    chat = encode_chat([USER], "{% if m.role != 'human' %}" + TURN + "<|im_end|>{% endif %}")
    for _ in range(3):
        chat = tokenizer.extend_chat(chat, tokenizer.encode("A", False), [USER])
    with pytest.raises(SametokError, match=r"message 8 \(role 'human'\)"):
        tokenizer.extend_chat(chat, tokenizer.encode("A", False), [{"role": "human", "content": "U1"}])
