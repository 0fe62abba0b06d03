"""Replies as models sample them, which templates would not render."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest

import sametok
from sametok import SametokError
from sametok.chat.parsing import get_response_format, get_response_phase
from sametok.chat.parsing.format import Phase, Slot
from tests.fixtures import replies
from tests.fixtures.replies import TOOLS, USER_MESSAGE
from tests.fixtures.reply_templates import TEMPLATES, build_template, build_tokenizer

CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"count": 1}}\n</tool_call>'
PARSED_CALL = {"name": "get_weather", "arguments": {"count": 1}}


def parse_text(name, text, tools=TOOLS):
    tokenizer = build_tokenizer(name)
    prompt = tokenizer.encode_chat([USER_MESSAGE], tools, True)
    response = replies.parse_both_ways(prompt, tokenizer.encode(text, False))
    return (response.status, *replies.summarize_message(response.message))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("json", '<tool_call>{"name":"get_weather","arguments":{"count":1}}</tool_call>\n<|im_end|>'),
        ("json", '\n<tool_call>{"arguments": {"count": 1}, "name": "get_weather"}</tool_call><|im_end|>'),
        ("json", '<tool_call>{"name": "get_weather", "parameters": {"count": 1}}</tool_call><|im_end|>'),
        ("json", '<tool_call>{"name": "get_weather", "arguments": "{\\"count\\": 1}"}</tool_call><|im_end|>'),
        ("json", CALL + "<|im_end|>padding<|im_end|>"),
        (
            "json_array_with_ids",
            '[TOOL_CALLS] [{"name": "get_weather", "arguments": {"count": 1}}]<|im_end|>',
        ),
        ("unmarked_json", '<image>{"name": "get_weather", "parameters": {"count": 1}}<|im_end|>'),
        (
            "unmarked_json",
            '{"type": "function", "name": "get_weather", "parameters": {"count": 1}}<|im_end|>',
        ),
        (
            "xml",
            "</think><tool_call><function=get_weather><parameter=count>1</parameter></function>"
            "</tool_call><|im_end|>",
        ),
        ("unmarked_python", "[get_weather( count = 1 )]<|im_end|>"),
        ("channels", '<|channel|>commentary to=functions.get_weather json<|message|>{"count":1}<|call|>'),
    ],
)
def test_other_spellings_of_a_call_are_accepted(name, text):
    assert parse_text(name, text) == ("complete", "", "", [PARSED_CALL])


def test_a_channel_that_the_template_does_not_render_is_content():
    text = (
        "<|channel|>analysis<|message|>Why<|end|><|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>"
        '<|start|>assistant<|channel|>commentary to=functions.get_weather<|message|>{"count":1}<|call|>'
    )
    assert parse_text("channels", text) == ("complete", "Why", "Wait.", [PARSED_CALL])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("unmarked_json", '{"name": "Bob", "parameters": {}}'),
        ("unmarked_json", '{"name": "Bob", "age": 3}'),
        ("unmarked_python", "See [print(x=1)] and [a](b)."),
        ("json", "  indented, and a line break\n"),
    ],
)
def test_text_that_resembles_a_call_is_content(name, text):
    assert parse_text(name, text + "<|im_end|>") == ("complete", "", text, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("json", 'A\n<tool_call>\n{"name": "get_weather", "arguments": {"count": }}\n</tool_call>\nB'),
        ("json", '<tool_call>{"name": "get_weather", "arguments": {"count": NaN}}</tool_call>'),
        ("json", '<tool_call>{"name": "get_weather", "count": 1}</tool_call>'),
        ("json", '<tool_call>{"arguments": {}}</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": ' + "[" * 3000),
        ("json", "A</think>B"),
        ("python", "<|calls|>[get_weather(1)]<|end_calls|>"),
        ("python", "<|calls|>[get_weather(count=1, count=2)]<|end_calls|>"),
        ("xml_with_keys_as_tags", "<|use|><get_weather></other><|used|>"),
        ("channels", '<|channel|>analysis to=browser.open code<|message|>{"id": 1}'),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_call_is_kept_as_content(name, text):
    assert parse_text(name, text + "<|im_end|>") == ("malformed", "", text, [])


def test_truncated_replies_keep_their_text():
    assert parse_text("json", "") == ("truncated", "", "", [])
    assert parse_text("json", "<think>\nHmm") == ("truncated", "Hmm", "", [])
    assert parse_text("json", f"A\n{CALL}\n{CALL[:30]}") == (
        "truncated",
        "",
        f"A\n{CALL[:30]}",
        [PARSED_CALL],
    )
    assert parse_text("xml", "Hmm<|im_end|>") == ("malformed", "Hmm", "", [])


def test_spelled_out_control_tokens_are_text():
    tokenizer = build_tokenizer("json")
    text = f"<think>a</think>{CALL}<|im_end|>"
    ids = [token_id for character in text for token_id in tokenizer.encode(character, False)]
    prompt = tokenizer.encode_chat([USER_MESSAGE], TOOLS, True)
    response = replies.parse_both_ways(prompt, ids + tokenizer.stop_ids)
    assert (response.status, response.message) == ("complete", {"role": "assistant", "content": text})


def test_a_control_token_in_a_json_string_is_a_part_of_the_value():
    text = '<tool_call>{"name": "f", "arguments": {"a": "</tool_call>"}}</tool_call><|im_end|>'
    assert parse_text("json", text)[3] == [{"name": "f", "arguments": {"a": "</tool_call>"}}]


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ({"type": "string"}, "5", "5"),
        ({"type": "integer"}, "5", 5),
        ({"type": "integer"}, "five", "five"),
        ({"type": "boolean"}, "true", True),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "5", "5"),
        ({"anyOf": [{"type": "string"}, {"type": "number"}]}, "5", 5),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/code"}, "5", "5"),
        ({}, '{"a": [1]}', {"a": [1]}),
        ({}, '"quoted"', '"quoted"'),
    ],
)
def test_the_schema_types_an_untyped_value(schema, text, expected):
    parameters = {"properties": {"a": schema}, "$defs": {"code": {"type": "string"}}}
    reply = (
        f"</think><tool_call>\n<function=f>\n<parameter=a>\n{text}\n</parameter>\n</function>\n</tool_call>"
    )
    (call,) = parse_text("xml", reply, [{"name": "f", "parameters": parameters}])[3]
    assert repr(call["arguments"]["a"]) == repr(expected)


@pytest.mark.parametrize(
    ("name", "prefill", "sampled_text", "phase", "expected"),
    [
        ("json", {"content": "It is"}, " hot.", Phase.CONTENT, ("", "It is hot.", [])),
        ("xml", {"content": "A", "reasoning_content": "B"}, "C", Phase.CONTENT, ("B", "AC", [])),
        ("json", {"content": "<think>\nSo"}, "on\n</think>\n\nA", Phase.REASONING, ("Soon", "A", [])),
        ("json", {"content": CALL[:25]}, CALL[25:], Phase.TOOL_CALLS, ("", "", [PARSED_CALL])),
    ],
)
def test_the_message_includes_the_prefill(name, prefill, sampled_text, phase, expected):
    tokenizer = build_tokenizer(name)
    messages = [USER_MESSAGE, {"role": "assistant", **prefill}]
    prompt = tokenizer.encode_chat(messages, TOOLS, continue_final_message=True)
    response = replies.parse_both_ways(prompt, tokenizer.encode(sampled_text + "<|im_end|>", False))
    assert (response.status, replies.summarize_message(response.message)) == ("complete", expected)
    assert get_response_phase(prompt) is phase


@pytest.mark.parametrize(
    ("generation_prompt", "phase", "expected"),
    [
        ("", Phase.START, ("", "A")),
        ("<think>\n", Phase.REASONING, ("A", "")),
        ("<think>\n\n</think>\n\n", Phase.AFTER_REASONING, ("", "A")),
    ],
)
def test_the_generation_prompt_selects_the_field(generation_prompt, phase, expected):
    tokenizer = replies.build_template_tokenizer(
        build_template("{{ m.content.split('</think>')[-1] }}{{ '<think>'[:0] }}", generation_prompt)
    )
    prompt = tokenizer.encode_chat([USER_MESSAGE], add_generation_prompt=True)
    response = replies.parse_both_ways(prompt, tokenizer.encode("A", False))
    assert (get_response_phase(prompt), replies.summarize_message(response.message)[:2]) == (phase, expected)


def test_deltas_are_not_delayed_and_have_whole_characters():
    tokenizer = build_tokenizer("json")
    parser = tokenizer.create_response_parser(tokenizer.encode_chat([USER_MESSAGE], TOOLS, True))

    def step_text(text):
        return [delta for token_id in tokenizer.encode(text, False) for delta in parser.step(token_id)]

    assert step_text("<think>\n🦜") == [{"reasoning_content": "🦜"}]
    assert step_text("\n</think>\n\nA") == [{"content": "A"}]
    assert step_text("\n" + CALL) == [{"tool_calls": [{"type": "function", "function": PARSED_CALL}]}]
    assert step_text("<|im_end|>") + parser.flush() == []
    with pytest.raises(SametokError, match="after flush"):
        parser.step(5)


@pytest.mark.parametrize("name", TEMPLATES)
def test_mutated_replies_stream_as_they_parse_and_lose_no_text(name):
    tokenizer, generator = build_tokenizer(name), random.Random(1)
    calls = get_response_format(tokenizer.encode_chat([USER_MESSAGE], TOOLS, True)).tool_calls
    (sentinel_id,) = tokenizer.encode("~", False)
    extra_ids = [*tokenizer.encode('\n \n"{[', False), *(token.id for token in tokenizer.spec.added_tokens)]
    for _ in range(40):
        message = replies.generate_message(generator, 1, calls.content, name in ("json", "xml", "channels"))
        if calls.id_template and "tool_calls" in message:
            message["tool_calls"][0]["id"] = "functions.get_weather:0"
        prompt, ids = replies.render_reply(tokenizer, message)
        for _ in range(generator.randrange(3)):
            index = generator.randrange(len(ids))
            ids[index : index + generator.randrange(2)] = generator.sample(ids + extra_ids, 1)
        end_ids = get_response_format(prompt).end_ids
        end = next((index for index, token_id in enumerate(ids) if token_id in end_ids), len(ids))
        ids.insert(generator.randint(0, end), sentinel_id)
        response = replies.parse_both_ways(prompt, ids)
        assert "~" in repr(response.message) or name == "channels"  # its headers are not text


def test_a_parsed_message_renders_again_and_extends_the_chat():
    tokenizer = build_tokenizer("json")
    prompt = pickle.loads(pickle.dumps(tokenizer.encode_chat([USER_MESSAGE], TOOLS, True)))
    ids = tokenizer.encode(f"A\n{CALL}<|im_end|>", False)
    message = tokenizer.parse_response(np.array(ids), prompt).message
    assert ("reasoning_content" in message, message["reasoning_content"]) == (False, "")
    messages = [message, {"role": "tool", "content": "B"}]
    prompt = tokenizer.extend_chat(prompt, ids, messages)
    assert prompt.ids == tokenizer.encode_chat([USER_MESSAGE, *messages], TOOLS, True).ids
    response = tokenizer.parse_response([*tokenizer.encode("C<|im_end|>", False), -100], prompt)
    assert (response.status, response.message) == ("complete", {"role": "assistant", "content": "C"})


def test_the_format_has_control_tokens_as_ids():
    tokenizer = build_tokenizer("json")
    calls = get_response_format(tokenizer.encode_chat([USER_MESSAGE], TOOLS, True)).tool_calls
    opening, closing = map(tokenizer.token_to_id, ("<tool_call>", "</tool_call>"))
    assert calls.call == (
        opening,
        '\n{"name": "',
        Slot.NAME,
        '", "arguments": ',
        Slot.ARGUMENTS,
        "}\n",
        closing,
    )
    assert (calls.separator, calls.end) == (("\n",), tuple(tokenizer.stop_ids))


@pytest.mark.parametrize(
    ("calls", "problem"),
    [
        ("", "does not render tool calls"),
        (
            "<|call|>{{ f.name }} {{ f.arguments.values() | join(' ') }}",
            "does not render the name and the value",
        ),
        ("<|call|>{{ f.name }}{{ f.arguments | tojson | replace('<', '&lt;') }}", "cannot be parsed back"),
    ],
)
def test_an_unsupported_template_raises_if_the_prompt_has_tools(calls, problem):
    reply = (
        "{{ m.content }}{% for c in m.tool_calls or [] %}{% set f = c.function %}" + calls + "{% endfor %}"
    )
    tokenizer = replies.build_template_tokenizer(build_template(reply))
    with pytest.raises(SametokError, match=f"{problem}.*response_template"):
        tokenizer.parse_response([], tokenizer.encode_chat([USER_MESSAGE], TOOLS, True))
    prompt = tokenizer.encode_chat([USER_MESSAGE], add_generation_prompt=True)
    assert tokenizer.parse_response(tokenizer.encode("A<|im_end|>", False), prompt).message["content"] == "A"


def test_invalid_arguments_raise():
    tokenizer = build_tokenizer("json")
    prompt = tokenizer.encode_chat([USER_MESSAGE], add_generation_prompt=True)
    for ids, problem in (
        ("text", "integers"),
        ([[5]], "integers"),
        ([10**6], "id 1000000"),
        (None, "integers"),
    ):
        with pytest.raises(SametokError, match=problem):
            tokenizer.parse_response(ids, prompt)
    with pytest.raises(SametokError, match="prompt"):
        tokenizer.parse_response([5], prompt.ids)
    with pytest.raises(SametokError, match="add_generation_prompt=True"):
        tokenizer.parse_response([5], tokenizer.encode_chat([USER_MESSAGE]))


@pytest.mark.parametrize("model", ["qwen3", "gpt-oss"])
def test_real_tokenizers_round_trip(zoo, templates, model):
    spec = sametok.load(zoo / "models" / model).spec
    name = {"qwen3": "Qwen3-0.6B", "gpt-oss": "gpt-oss"}[model]
    template = next(source for key, source in templates.items() if name in key)
    tokenizer = sametok.Tokenizer(replace(spec, chat_templates={"default": template}), "makers")
    call = replies.build_call("get_weather", {"text": "東京 🦜 </tool_call>", "options": {"a": None}})
    message = {"role": "assistant", "content": "", "tool_calls": [call]}
    response = replies.parse_both_ways(*replies.render_reply(tokenizer, message))
    assert (response.status, *replies.summarize_message(response.message)) == (
        "complete",
        "",
        "",
        [call["function"]],
    )
