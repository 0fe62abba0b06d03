"""Parsing under a model's `response_template`, with transformers as the reference."""

from dataclasses import replace

import pytest

import sametok
from sametok import SametokError
from tests.fixtures import replies, reply_templates

XML_OPTIONS = {"tag_pattern": r"<(?P<key>\w+)>(?P<value>.*?)</\1>"}
CALL_TRANSFORM = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
NAMED_CALL = {"open_pattern": r"<tool_call>(?P<name>[\w.]+):", "transform": CALL_TRANSFORM}
ARGUMENTS = {"text": "5", "count": 5}
CALL_FIELDS = {
    '<tool_call>{"name": "get_weather", "arguments": {"text": "5", "count": "5"}}': {
        "open": "<tool_call>",
        "content": "json",
        "transform": {"type": "function", "function": "{content}"},
    },
    "<tool_call>get_weather:{text:«5»,count:5}": NAMED_CALL
    | {"content": "json", "content_args": {"unquoted_keys": True, "string_delims": [["«", "»"]]}},
    "<tool_call>get_weather:<text>5</text><count>5</count>": NAMED_CALL
    | {"content": "xml-inline", "content_args": XML_OPTIONS},
    "<tool_call>get_weather:\ntext: 5\ncount: 5\n": NAMED_CALL | {"content": "kv-lines"},
    "<tool_call>[get_weather(text='5', count=5)]": {
        "open": ["<tool_call>"],
        "content": "python-call-list",
        "repeats": False,
        "transform_each": True,
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}},
    },
}
JSON_CALL, JSON_FIELD = next(iter(CALL_FIELDS.items()))


def build_response_template(call_field=JSON_FIELD, **fields):
    return {
        "defaults": {"role": "assistant"},
        "start_anchor": "<|im_start|>assistant\n",
        "fields": {
            "thinking": {"open": "<think>", "close": "</think>"},
            "tool_calls": {"close": "</tool_call>", "repeats": True, **call_field},
            "content": {"close_pattern": r"\s*<\|im_end\|>"},
            **fields,
        },
    }


def build_prompt(response_template):
    """Return a tokenizer and a prompt that ends in `<think>`. The derived format has another call syntax."""
    spec = reply_templates.build_tokenizer("xml").spec
    tokenizer = sametok.Tokenizer(replace(spec, settings={"response_template": response_template}), "makers")
    return tokenizer, tokenizer.encode_chat([replies.USER_MESSAGE], replies.TOOLS, True)


def parse_text(response_template, text):
    tokenizer, prompt = build_prompt(response_template)
    response = replies.parse_both_ways(prompt, tokenizer.encode(text, False))
    return (response.status, *replies.summarize_message(response.message))


@pytest.mark.parametrize("call", CALL_FIELDS)
def test_each_content_parser_agrees_with_transformers(call):
    template = build_response_template(CALL_FIELDS[call])
    text = f"Why 🦜\n</think>\n\nA  b\n{call}</tool_call><|im_end|>"
    expected = ("Why 🦜", "A  b", [{"name": "get_weather", "arguments": ARGUMENTS}])
    assert parse_text(template, text) == ("complete", *expected)
    reference = pytest.importorskip("transformers.utils.chat_parsing")
    message = reference.parse_response(
        text, template, prefix=build_prompt(template)[1].text, tools=replies.TOOLS
    )
    assert replies.summarize_message(message | {"reasoning_content": message["thinking"]}) == expected


def test_malformed_and_truncated_replies_keep_their_text():
    template = build_response_template()
    assert parse_text(template, "A") == ("truncated", "A", "", [])
    assert parse_text(template, "A<|im_end|>") == ("malformed", "A", "", [])
    assert parse_text(template, "</think><tool_call>{") == ("truncated", "", "<tool_call>{", [])
    call = "<tool_call>{]</tool_call>"
    assert parse_text(template, f"</think>{call}<|im_end|>") == ("malformed", "", call, [])


def test_spelled_out_control_tokens_are_text():
    tokenizer, prompt = build_prompt(build_response_template())
    text = f"{JSON_CALL}</tool_call><|im_end|>"
    ids = [token_id for character in text for token_id in tokenizer.encode(character, False)]
    response = replies.parse_both_ways(prompt, [tokenizer.token_to_id("</think>"), *ids, *tokenizer.stop_ids])
    assert response.message == {"role": "assistant", "content": text}


def test_other_fields_are_in_the_message_and_may_be_required():
    score = {"open": "<score>", "close": "</score>", "content": "int", "optional": False}
    template = build_response_template(score=score)
    tokenizer, prompt = build_prompt(template)
    response = replies.parse_both_ways(prompt, tokenizer.encode("</think>A<score>3</score><|im_end|>", False))
    assert (response.status, response.message["score"]) == ("complete", 3)
    assert parse_text(template, "</think>A<|im_end|>")[0] == "malformed"


@pytest.mark.parametrize(
    "template",
    [
        "text",
        {"fields": {"content": {}}},
        build_response_template(extra={}),
        build_response_template(extra={"open_pattern": "("}),
        build_response_template(extra={"open": "A", "content": "yaml"}),
        build_response_template(extra={"open": "A", "content": "xml-inline"}),
    ],
)
def test_an_invalid_template_raises(template):
    with pytest.raises(SametokError, match=r"response_template .*tokenizer_config\.json"):
        parse_text(template, "</think>AB<|im_end|>")
