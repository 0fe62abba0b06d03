"""The operations that work on any chat format, on the formats of models without a template."""

import pickle
import random
from itertools import compress, islice

import pytest

import sametok
from tests.fixtures.builtin_formats import (
    MISTRAL_NAMES,
    PARAMETERS,
    TOOLS,
    build_call,
    build_message,
    build_result,
    load_tokenizer,
)
from tests.grammar.chat.walks import assert_valid_reply, list_phrases, sample_reply

CASES = [
    *(pytest.param(name, {}, id=name) for name in (*MISTRAL_NAMES, "deepseek-v3.2", "deepseek-v4")),
    *(
        pytest.param(name, {"thinking": True}, id=f"{name}-thinking")
        for name in ("deepseek-v3.2", "deepseek-v4", "tekken-v13")
    ),
]
TOOL_CASES = [case for case in CASES if case.id != "sentencepiece-v1"]
QUESTION = build_message("user", "Weather?")


def build_reply(options, content="", **fields):
    reasoning = {"reasoning_content": "Let me see."} if options else {}
    return build_message("assistant", content, **reasoning, **fields)


def encode_reply(tokenizer, reply, tools, options):
    """Return the prompt for `QUESTION`, and the ids that follow it in the encoding of `reply`."""
    prompt = tokenizer.encode_chat([QUESTION], tools, True, **options)
    chat = tokenizer.encode_chat([QUESTION, reply], tools, **options)
    sampled_ids = list(compress(chat.ids, chat.assistant_mask))
    assert prompt.ids + sampled_ids == chat.ids
    return prompt, sampled_ids


@pytest.mark.parametrize(("name", "options"), CASES)
def test_text_reply_is_parsed_and_extended(name, options):
    tokenizer, reply = load_tokenizer(name), build_reply(options, "Rain </s> in Köln.")
    prompt, sampled_ids = encode_reply(tokenizer, reply, None, options)
    message = tokenizer.parse_response(sampled_ids, prompt).message
    assert message["content"] == reply["content"]
    assert message.get("reasoning_content", "") == reply.get("reasoning_content", "")

    follow_up = build_message("user", "[INST]<｜User｜> Why?")
    prompt = pickle.loads(pickle.dumps(prompt))
    expected = tokenizer.encode_chat([QUESTION, reply, follow_up], None, True, **options)
    if options and name.startswith("deepseek"):  # a new user message removes the reasoning
        with pytest.raises(sametok.HistoryRewritten):
            tokenizer.extend_chat(prompt, sampled_ids, [follow_up])
        return
    for ids in (sampled_ids, sampled_ids[:-1]):
        actual = tokenizer.extend_chat(prompt, ids, [follow_up])
        assert actual.ids == expected.ids
        assert list(compress(actual.ids, actual.assistant_mask)) == ids


@pytest.mark.parametrize(("name", "options"), TOOL_CASES)
def test_tool_calls_are_parsed_and_extended(name, options):
    tokenizer, call_count = load_tokenizer(name), 1 if name.endswith("v2") else 2
    reply = build_reply(options, tool_calls=[build_call(index) for index in range(call_count)])
    prompt, sampled_ids = encode_reply(tokenizer, reply, TOOLS, options)
    calls = tokenizer.parse_response(sampled_ids, prompt).message["tool_calls"]
    assert [call["function"] for call in calls] == [call["function"] for call in reply["tool_calls"]]

    results = [build_result(index, f"result {index}") for index in range(call_count)]
    expected = tokenizer.encode_chat([QUESTION, reply, *results], TOOLS, True, **options)
    assert tokenizer.extend_chat(prompt, sampled_ids, results).ids == expected.ids
    parsed_messages = [QUESTION, reply | {"tool_calls": calls}, *results]
    assert tokenizer.encode_chat(parsed_messages, TOOLS, True, **options).ids == expected.ids


@pytest.mark.parametrize(("name", "options"), CASES)
def test_each_reply_is_trained_once_after_its_served_prompt(name, options):
    tokenizer = load_tokenizer(name)
    has_tools = name not in ("sentencepiece-v1", "sentencepiece-v2")
    tool_turn = [build_reply(options, tool_calls=[build_call(0)]), build_result(0)] * has_tools
    messages = [build_message("system", "Be brief."), QUESTION, *tool_turn, build_reply(options, "Rain.")]
    messages += [build_message("user", "Sure?"), build_reply(options, "Yes.")]
    tools, expected, actual = TOOLS if has_tools else None, [], []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            prompt_ids = tokenizer.encode_chat(messages[:index], tools, True, **options).ids
            ids = tokenizer.encode_chat(messages[: index + 1], tools, **options).ids
            expected += [ids[:end] for end in range(len(prompt_ids) + 1, len(ids) + 1)]
    for example in tokenizer.encode_training_examples(messages, tools, **options):
        ids = example["input_ids"]
        actual += [ids[:end] for end, label in enumerate(example["labels"], 1) if label != -100]
    assert sorted(actual) == sorted(expected)


@pytest.mark.parametrize(("name", "options"), TOOL_CASES)
def test_grammar_accepts_the_encoded_call_and_generates_valid_calls(name, options):
    tokenizer = load_tokenizer(name)
    reply = build_reply(options, tool_calls=[build_call(0)])
    prompt, sampled_ids = encode_reply(tokenizer, reply, TOOLS, options)
    grammar = sametok.Grammar.from_chat(tokenizer, prompt, tool_choice="required")
    assert all(map(grammar.matcher(tokenizer).try_advance, sampled_ids))
    generator, phrases = random.Random(0), list_phrases(tokenizer, prompt)
    walks = (sample_reply(grammar.matcher(tokenizer), phrases, generator) for _ in range(40))
    replies = list(islice(filter(None, walks), 3))
    assert replies
    for ids in replies:
        calls = assert_valid_reply(tokenizer, prompt, ids, {"forecast": PARAMETERS})["tool_calls"]
        assert calls
