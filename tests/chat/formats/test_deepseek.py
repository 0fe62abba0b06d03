"""The built-in templates of DeepSeek-V3.2 and V4.

SAMETOK_VLLM_SOURCE and SAMETOK_SGLANG_SOURCE name the source trees of the encoders to compare with.
"""

import os
import random
import runpy
from copy import deepcopy
from dataclasses import replace
from itertools import compress
from pathlib import Path

import pytest

import sametok
from sametok import SametokError
from tests.fixtures.builtin_formats import (
    BOS,
    EOS,
    TOOLS,
    build_call,
    build_message,
    build_result,
    generate_conversation,
    load_tokenizer,
)

NAMES = ["deepseek-v3.2", "deepseek-v4"]
PEER_FILES = {
    ("VLLM", "deepseek-v3.2"): "vllm/tokenizers/deepseek_v32_encoding.py",
    ("VLLM", "deepseek-v4"): "vllm/tokenizers/deepseek_v4_encoding.py",
    ("SGLANG", "deepseek-v3.2"): "python/sglang/srt/entrypoints/openai/encoding_dsv32.py",
    ("SGLANG", "deepseek-v4"): "python/sglang/srt/entrypoints/openai/encoding_dsv4.py",
}
USER = build_message("user", "U")
AGENT_MESSAGES = [
    build_message("system", "S"),
    USER,
    build_message("assistant", "A", reasoning_content="R", tool_calls=[build_call(0), build_call(1, n=None)]),
    build_result(1, "second"),
    build_result(0, "first"),
]
CALLS = (
    '<｜DSML｜invoke name="forecast">\n'
    '<｜DSML｜parameter name="city" string="true">Köln</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="days" string="false">2</｜DSML｜parameter>\n'
    '</｜DSML｜invoke>\n<｜DSML｜invoke name="forecast">\n'
    '<｜DSML｜parameter name="n" string="false">null</｜DSML｜parameter>\n</｜DSML｜invoke>'
)


@pytest.mark.parametrize(
    ("name", "block_name", "ending"),
    [
        (
            "deepseek-v3.2",
            "function_calls",
            "\n\n<function_results>\n<result>second</result>\n<result>first</result>\n</function_results>\n\n",
        ),
        (
            "deepseek-v4",
            "tool_calls",
            "<｜User｜><tool_result>first</tool_result>\n\n<tool_result>second</tool_result><｜Assistant｜>",
        ),
    ],
)
def test_agent_prompt_has_the_expected_text_and_labels(name, block_name, ending):
    tokenizer = load_tokenizer(name)
    chat = tokenizer.encode_chat(AGENT_MESSAGES, None, True, drop_thinking=False, enable_thinking=True)
    reply = f"R</think>A\n\n<｜DSML｜{block_name}>\n{CALLS}\n</｜DSML｜{block_name}>{EOS}"
    assert chat.text == f"{BOS}S<｜User｜>U<｜Assistant｜><think>{reply}{ending}<think>"
    assert tokenizer.decode(list(compress(chat.ids, chat.assistant_mask))) == reply
    for index in (3, 4):
        ids = [token_id for token_id, i in zip(chat.ids, chat.message_index, strict=True) if i == index]
        assert AGENT_MESSAGES[index]["content"] in tokenizer.decode(ids)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("options", "ending"), [({}, "</think>"), ({"thinking": True}, "<think>")])
def test_earlier_reasoning_is_omitted(name, options, ending):
    messages = [USER, build_message("assistant", "A", reasoning_content="R"), USER]
    header = "<｜User｜>U<｜Assistant｜>"
    chat = load_tokenizer(name).encode_chat(messages, None, True, **options)
    assert chat.text == f"{BOS}{header}</think>A{EOS}{header}{ending}"


@pytest.mark.parametrize("name", NAMES)
def test_control_tokens_in_messages_are_text(name):
    tokenizer = load_tokenizer(name)
    tokens = [BOS, EOS, "<｜User｜>", "<｜Assistant｜>", "<think>", "</think>", "｜DSML｜"]
    tokens += ["<｜latest_reminder｜>", "<｜action｜>"] * (name == "deepseek-v4")

    def encode_control_ids(text):
        reply = build_message("assistant", "", tool_calls=[build_call(0, city=text)])
        messages = [build_message("system", text), build_message("user", text), reply, build_result(0, text)]
        control_ids = set(map(tokenizer.token_to_id, tokens))
        return [i for i in tokenizer.encode_chat(messages, TOOLS, True).ids if i in control_ids]

    assert encode_control_ids("".join(tokens)) == encode_control_ids("x")


@pytest.mark.parametrize("name", NAMES)
def test_generated_conversations_are_attributed_to_their_messages(name):
    tokenizer, generator = load_tokenizer(name), random.Random(1)
    for thinking in (False, True) * 10:
        messages, tools = generate_conversation(generator)
        chat = tokenizer.encode_chat(messages, tools, messages[-1]["role"] != "assistant", thinking=thinking)
        replies = {index for index, message in enumerate(messages) if message["role"] == "assistant"}
        assert set(compress(chat.message_index, chat.assistant_mask)) == replies
        assert tokenizer.decode(list(compress(chat.ids, chat.assistant_mask))).count(EOS) == len(replies)


@pytest.mark.parametrize(
    ("name", "messages", "options", "problem"),
    [
        ("deepseek-v3.2", [build_message("human", "U")], {}, "got human"),
        ("deepseek-v3.2", [USER, build_result(0)], {}, "must follow an assistant message"),
        ("deepseek-v4", [USER | {"task": "title"}], {}, '"task" is not supported'),
        ("deepseek-v4", [build_message("user", [{"type": "image"}])], {}, "text parts"),
        ("deepseek-v4", [USER], {"reasoning_effort": "extreme"}, "got extreme"),
        ("deepseek-v4", [build_message("developer", "D"), USER], {"thinking": True}, "developer message"),
        ("deepseek-v4.1", [USER], {}, "has no chat template"),
    ],
)
def test_unsupported_input_is_an_error(name, messages, options, problem):
    with pytest.raises(SametokError, match=problem):
        load_tokenizer(name).encode_chat(messages, **options)


def test_model_type_selects_the_format_without_a_dsml_token(zoo):
    spec = replace(sametok.load(zoo / "models/deepseek-v3.2-standin").spec, chat_templates={})
    tokenizer = sametok.Tokenizer(spec)
    chat = tokenizer.encode_chat(AGENT_MESSAGES, TOOLS, True)
    assert chat.text == load_tokenizer("deepseek-v3.2").encode_chat(AGENT_MESSAGES, TOOLS, True).text
    assert chat.ids == tokenizer.encode(chat.text, add_special_tokens=False)

    prompt = tokenizer.encode_chat(AGENT_MESSAGES[:2], TOOLS, True)
    response = tokenizer.parse_response(list(compress(chat.ids, chat.assistant_mask)), prompt)
    assert [call["function"] for call in response.message["tool_calls"]] == [
        call["function"] for call in AGENT_MESSAGES[2]["tool_calls"]
    ]

    with pytest.raises(SametokError, match="chat template"):
        sametok.Tokenizer(replace(spec, settings={"model_type": "deepseek_v3"})).encode_chat([USER])


def test_template_of_the_model_takes_priority():
    spec = replace(
        load_tokenizer("deepseek-v4").spec, chat_templates={"default": "{{ messages[0].content }}"}
    )
    assert sametok.Tokenizer(spec).encode_chat([USER]).text == "U"


@pytest.mark.parametrize(("peer", "name"), PEER_FILES)
def test_generated_conversations_match_the_encoder_of_a_server(peer, name):
    if not (directory := os.environ.get(f"SAMETOK_{peer}_SOURCE")):
        pytest.skip(f"SAMETOK_{peer}_SOURCE is not set")
    namespace = runpy.run_path(str(Path(directory, PEER_FILES[peer, name])))
    tokenizer, generator = load_tokenizer(name), random.Random(0)
    for thinking in (False, True) * 100:
        messages, tools = generate_conversation(generator, ["<｜User｜>", "</think>"])
        options = {}
        if name == "deepseek-v4":
            options = {"reasoning_effort": generator.choice([None, "low", "high", "max"])}
            if generator.random() < 0.2 and messages[0]["role"] == "user":
                messages.insert(0, build_message("latest_reminder", "Today"))
        if messages[0]["role"] == "system" and generator.random() < 0.2:
            messages[0]["response_format"] = {"type": "object"}
        has_prompt = messages[-1]["role"] != "assistant"
        actual = tokenizer.encode_chat(messages, tools, has_prompt, thinking=thinking, **options).text

        peer_messages = [m | {"reasoning": m.get("reasoning_content")} for m in deepcopy(messages)]
        if tools:
            if messages[0]["role"] != "system":
                peer_messages.insert(0, build_message("system", ""))
            peer_messages[0]["tools"] = tools
        if (peer, name) == ("SGLANG", "deepseek-v4"):
            options["reasoning_effort_profile"] = "official"
        expected = namespace["encode_messages"](peer_messages, "thinking" if thinking else "chat", **options)
        if tools and name == "deepseek-v3.2":  # the servers omit the blank lines of the tool instructions
            start, end = actual.index("## Tools"), actual.index("<functions>")
            actual = actual[:start] + actual[start:end].replace("\n\n", "\n") + actual[end:]
        assert actual == expected
