"""Parsing what a template renders returns the message."""

import json
import random

import pytest

from sametok import SametokError
from sametok.chat.parsing import get_response_format
from tests.fixtures import replies, reply_templates

# Templates that require variables of their own.
VARIABLES = {"functions": "[]", "datetime": "now"}


def assert_round_trips(tokenizer, message_count):
    prompt = tokenizer.encode_chat([replies.USER_MESSAGE], replies.TOOLS, True, **VARIABLES)
    response_format = get_response_format(prompt)
    calls, generator = response_format.tool_calls, random.Random(0)
    for _ in range(message_count):
        max_call_count = 1 if calls.separator is None else 3
        message = replies.generate_message(
            generator, max_call_count, calls.content, response_format.reasoning
        )
        for index, call in enumerate(message.get("tool_calls", ()) if calls.id_template else ()):
            call["id"] = calls.id_template.format(name=call["function"]["name"], index=index)
        prompt, ids = replies.render_reply(tokenizer, message, **VARIABLES)
        if "Reasoning:" not in tokenizer.decode(ids):  # the template omits it
            message.pop("reasoning_content", None)
        response = replies.parse_both_ways(prompt, ids)
        # JSON text tells 2 from 2.0, and 0 from False.
        actual, expected = (
            json.dumps(replies.summarize_message(item), sort_keys=True)
            for item in (response.message, message)
        )
        assert actual == expected, tokenizer.decode(ids)
        assert response.status != "malformed"


@pytest.mark.parametrize("name", reply_templates.TEMPLATES)
def test_each_syntax_round_trips(name):
    assert_round_trips(reply_templates.build_tokenizer(name), 25)


@pytest.mark.parametrize("kind", ["ranks", "metaspace", "sentencepiece"])
def test_each_kind_of_tokenizer_round_trips(kind):
    assert_round_trips(replies.build_template_tokenizer(reply_templates.TEMPLATES["json"], kind), 10)


def test_zoo_templates_that_render_calls_round_trip_and_the_others_raise(templates):
    message = {
        "role": "assistant",
        "content": "",
        "tool_calls": [replies.build_call("get_weather", {"text": "Oslo"})],
    }
    parsed_count = 0
    for template in templates.values():
        tokenizer = replies.build_template_tokenizer(template)
        try:
            chat = tokenizer.encode_chat([replies.USER_MESSAGE, message], replies.TOOLS, **VARIABLES)
        except SametokError:
            chat = None
        if chat and "Oslo" in chat.text:
            assert_round_trips(tokenizer, 5)
            parsed_count += 1
        else:
            with pytest.raises(SametokError):
                assert_round_trips(tokenizer, 0)
    assert parsed_count >= 29
