"""Tests for `extend_chat`."""

import pickle
from functools import cache
from itertools import compress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sametok
from sametok import SametokError
from sametok.chat.extend import HistoryRewritten
from sametok.chat.jinja.render import RenderRequest
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import (
    CONVERSATIONS,
    TOOLS,
    build_assistant_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
)


def encode_by_character(tokenizer, text):
    """Return a non-canonical tokenization of `text`, with each character encoded separately."""
    encoder = tokenizer.chat_encoder
    return [
        token_id
        for character in text
        for token_id in encoder.token_bytes.encode_fragment(character.encode(), encoder.engine.encode)
    ]


@given(
    response=st.text("Helo wrd.\n你", max_size=8).map("x{}".format),
    has_stop_token=st.booleans(),
    is_response_passed=st.booleans(),
)
def test_extend_chat_keeps_sampled_ids_and_appends_new_turn(
    tokenizer, response, has_stop_token, is_response_passed
):
    prompt = tokenizer.encode_chat([build_user_message("Hi")], add_generation_prompt=True)
    end_id = tokenizer.token_to_id("<|im_end|>")
    sampled_ids = encode_by_character(tokenizer, response) + ([end_id] if has_stop_token else [])
    new_messages = [build_user_message("More <|im_end|>")]
    messages = [build_assistant_message(response), *new_messages] if is_response_passed else new_messages
    chat = tokenizer.extend_chat(prompt, sampled_ids, messages)
    reference_chat = tokenizer.encode_chat(
        [build_user_message("Hi"), build_assistant_message(response), *new_messages],
        add_generation_prompt=True,
    )
    terminator_index = [index for index, token_id in enumerate(reference_chat.ids) if token_id == end_id][1]
    assert chat.text == reference_chat.text
    assert (
        chat.ids
        == prompt.ids + encode_by_character(tokenizer, response) + reference_chat.ids[terminator_index:]
    )
    assert list(compress(chat.ids, chat.assistant_mask)) == sampled_ids


def test_extend_chat_repeated_keeps_masks(tokenizer):
    chat = tokenizer.encode_chat([build_user_message("Hi")], add_generation_prompt=True)
    sampled_ids = [*encode_by_character(tokenizer, "Hello"), tokenizer.token_to_id("<|im_end|>")]
    for _ in range(5):
        chat = tokenizer.extend_chat(chat, sampled_ids, [build_user_message("Again")])
    assert [
        token_id for token_id, mask in zip(chat.ids, chat.assistant_mask, strict=True) if mask
    ] == sampled_ids * 5
    assert max(chat.message_index) == 10


def test_extend_chat_after_partial_token_adds_no_space(tokenizer):
    template = "{% for m in messages %}{{ m.content }}llo {% endfor %}"
    prompt = tokenizer.encode_chat([build_user_message("He")], chat_template=template)
    chat = tokenizer.extend_chat(
        prompt,
        encode_by_character(tokenizer, "He"),
        [build_assistant_message("He"), build_user_message("He")],
    )
    assert tokenizer.decode(chat.ids) == chat.text == "Hello Hello Hello "


def test_extend_chat_completes_continued_message():
    tokenizer = chat_tokenizers.build_tokenizer()
    prompt = tokenizer.encode_chat(
        [build_user_message("Hi"), build_assistant_message("He")], continue_final_message=True
    )
    conversation = [build_user_message("Hi"), build_assistant_message("Hello"), build_user_message("x")]
    for messages in ([build_assistant_message("Hello"), build_user_message("x")], [build_user_message("x")]):
        chat = tokenizer.extend_chat(prompt, encode_by_character(tokenizer, "llo"), messages)
        assert chat.text == tokenizer.encode_chat(conversation, add_generation_prompt=True).text


def test_extend_chat_rejects_mismatched_message_and_invalid_ids():
    tokenizer = chat_tokenizers.build_tokenizer()
    prompt = tokenizer.encode_chat([build_user_message("Hi")], add_generation_prompt=True)
    with pytest.raises(HistoryRewritten, match=r"model had 'Yes'.*now renders 'No"):
        tokenizer.extend_chat(prompt, tokenizer.encode("Yes", False), [build_assistant_message("No")])
    for ids in ([10**6], [-1], ["a"]):
        with pytest.raises(SametokError, match=r"\bids?\b"):
            tokenizer.extend_chat(prompt, ids, [build_user_message("x")])


def test_extend_chat_keeps_reasoning_after_tool_result_and_raises_after_user_message(zoo):
    tokenizer = load_zoo_tokenizer(zoo, "qwen3")
    prompt = tokenizer.encode_chat([build_user_message("Oslo?")], TOOLS, add_generation_prompt=True)
    generated_text = "<think>\nR\n</think>\n\n"
    generated_text += '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
    sampled_ids = tokenizer.encode(generated_text + "<|im_end|>")
    response = build_assistant_message("", reasoning_content="R", tool_calls=[build_tool_call("Oslo")])
    chat = tokenizer.extend_chat(prompt, sampled_ids, [response, build_tool_result("Rain")])
    conversation = [build_user_message("Oslo?"), response, build_tool_result("Rain")]
    assert chat.ids == tokenizer.encode_chat(conversation, TOOLS, add_generation_prompt=True).ids
    with pytest.raises(HistoryRewritten, match="omits reasoning of message 1, where the model had 'R'"):
        tokenizer.extend_chat(prompt, sampled_ids, [response, build_user_message("And Lima?")])


def test_pickled_chat_keeps_masks_and_can_be_extended(tokenizer):
    chat = tokenizer.encode_chat([build_user_message("Hi"), build_assistant_message("Hello")])
    pickled = pickle.dumps(chat)
    unpickled_chat = pickle.loads(pickled)
    assert (unpickled_chat, unpickled_chat.assistant_mask, unpickled_chat.message_index) == (
        chat,
        chat.assistant_mask,
        chat.message_index,
    )
    assert len(pickled) < 2000
    chat = tokenizer.encode_chat([build_user_message("Hi")], TOOLS, add_generation_prompt=True)
    unpickled_chat, sampled_ids = chat, encode_by_character(tokenizer, "Hello")
    for _ in range(3):
        unpickled_chat = pickle.loads(pickle.dumps(unpickled_chat))
        chat, unpickled_chat = (
            tokenizer.extend_chat(prompt, sampled_ids, [build_user_message("Bye")])
            for prompt in (chat, unpickled_chat)
        )
    assert (unpickled_chat, unpickled_chat.assistant_mask, unpickled_chat.message_index) == (
        chat,
        chat.assistant_mask,
        chat.message_index,
    )


def decode_sampled_tokens(tokenizer, chat):
    return tokenizer.decode(compress(chat.ids, chat.assistant_mask))


def test_mask_excludes_earlier_replies_prefill_padding_and_unsampled_terminator():
    tokenizer = chat_tokenizers.build_tokenizer()
    prompt = tokenizer.encode_chat(CONVERSATIONS["turns"], continue_final_message=True)
    for sampled_text, expected in (("!", "!"), ("!<|im_end|><image><|im_end|>", "!<|im_end|>")):
        chat = tokenizer.extend_chat(prompt, tokenizer.encode(sampled_text, False), [])
        assert decode_sampled_tokens(tokenizer, chat) == expected
        assert chat.text == tokenizer.decode(chat.ids) == f"{prompt.text}!<|im_end|>\n<|im_start|>assistant\n"


def test_adapter_token_is_kept_and_does_not_prevent_parsing():
    tokenizer = chat_tokenizers.build_tokenizer()
    switch = sametok.Switch(tokenizer, {"judge": "<|im_start|>assistant\n"})
    chat = switch.encode_chat([build_user_message("Hi")], add_generation_prompt=True, adapter="judge")
    sampled_ids = tokenizer.encode("Hello<|im_end|>", False)
    for _ in range(2):
        assert tokenizer.parse_response(sampled_ids, chat).message["content"] == "Hello"
        chat = tokenizer.extend_chat(chat, sampled_ids, [build_user_message("More")])
    assert chat.ids.count(switch.adapters["judge"].id) == 1
    assert tokenizer.decode(switch.exchange(chat.ids)) == chat.text


def test_spelled_out_terminator_does_not_end_the_turn():
    tokenizer = chat_tokenizers.build_tokenizer()
    prompt = tokenizer.encode_chat([build_user_message("Hi")], add_generation_prompt=True)
    sampled_ids = tokenizer.encode("x<|im_end|>", False, True)
    chat = tokenizer.extend_chat(prompt, sampled_ids, [])
    assert chat.ids[len(prompt.ids) + len(sampled_ids)] == tokenizer.token_to_id("<|im_end|>")


def build_template(turn, messages="messages"):
    return (
        f"{{% for m in {messages} %}}<|im_start|>{{{{ m.role }}}}\n{{% if m.role == 'assistant' %}}"
        f"{{{{ m.content }}}}{{% else %}}{turn}{{% endif %}}<|im_end|>{{% endfor %}}<|im_start|>assistant\n\n"
    )


@pytest.mark.parametrize(
    "turn",
    [
        "{{ m.content }}",
        "{{ m.content | trim }}",
        "{{ m.content | tojson }}",
        "{{ m.content[:30] }}",
        "{{ m.content.replace('cat', 'dog') }}",
        "{{ loop.index }}:{{ m.content }}",
        "{{ m.tool_call_id }}:{{ m.content }}",
        "{{ messages[0].content }}:{{ m.content }}",
        "{{ 'json' if m.content[0] == '{' }}{{ m.content }}",
        "{{ m.content }}{{ '!' if '/loud' in messages[:loop.index] | map(attribute='content') | join }}",
    ],
)
def test_rollout_equals_whole_conversation_whatever_the_template_does_with_content(turn):
    tokenizer, template = chat_tokenizers.build_tokenizer(), build_template(turn)
    messages, sampled_ids = [build_user_message("Hi")], tokenizer.encode("Hello<|im_end|>", False)
    chat = tokenizer.encode_chat(messages, chat_template=template)
    contents = ["a", "b", "c", " a\n", 'a"b', "a cat", "{a}", "long " * 20, "a<|im_end|>b", "", "/loud", "a"]
    for number, content in enumerate(contents):
        new_message = build_user_message(content) | {"tool_call_id": "1" if number < 9 else "2"}
        messages += [build_assistant_message("Hello"), new_message]
        chat = tokenizer.extend_chat(chat, sampled_ids, [new_message])
    expected = tokenizer.encode_chat(messages, chat_template=template)
    assert chat == expected
    assert max(chat.message_index) == len(messages) - 1


def test_turn_renders_no_more_messages_as_the_history_grows(monkeypatch):
    tokenizer, message_counts = chat_tokenizers.build_tokenizer(), []
    chat = tokenizer.encode_chat([build_user_message("Hi")], TOOLS, add_generation_prompt=True)
    render_messages = RenderRequest.render_messages

    def count_messages(request, messages):
        message_counts.append(len(messages))
        return render_messages(request, messages)

    for number in range(40):
        if number == 10:
            monkeypatch.setattr(RenderRequest, "render_messages", count_messages)
        chat = tokenizer.extend_chat(chat, tokenizer.encode("Hello", False), [build_user_message("<image>")])
    assert set(message_counts) == {3}


def test_sliding_window_is_a_rewrite_unless_appended():
    tokenizer = chat_tokenizers.build_tokenizer()
    chat = tokenizer.encode_chat(
        [build_user_message("Hi")], chat_template=build_template("{{ m.content }}", "messages[-7:]")
    )
    arguments = (tokenizer.encode("Hello", False), [build_user_message("More")])
    for _ in range(3):
        chat = tokenizer.extend_chat(chat, *arguments)
    with pytest.raises(HistoryRewritten, match="omits content of message 0"):
        tokenizer.extend_chat(chat, *arguments)
    assert tokenizer.extend_chat(chat, *arguments, on_rewrite="append").ids[: len(chat.ids)] == chat.ids


@cache
def load_zoo_tokenizer(zoo, name):
    return sametok.load(zoo / "models" / name, engine="makers")


HARMONY_CALL = (
    "<|channel|>analysis<|message|>R<|end|><|start|>assistant<|channel|>commentary to=functions.weather "
    '<|constrain|>json<|message|>{"city":"Oslo"}<|call|>'
)
QWEN_CALL = (
    "<think>\nR\n</think>\n\n"
    '<tool_call>\n{"name":"weather","arguments":{"city":"Oslo"}}\n</tool_call><|im_end|>'
)
QWEN_PROMPT = "<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize(
    ("model", "variables", "sampled_text", "role", "expected"),
    [
        (
            "qwen3",
            {},
            QWEN_CALL,
            "tool",
            f"\n<|im_start|>user\n<tool_response>\nM\n</tool_response>{QWEN_PROMPT}",
        ),
        ("qwen3", {}, "<think>\n\n</think>\n\nHi<|im_end|>", "user", f"\n<|im_start|>user\nM{QWEN_PROMPT}"),
        (
            "qwen3",
            {"enable_thinking": False},
            "Hi<|im_end|>",
            "user",
            f"\n<|im_start|>user\nM{QWEN_PROMPT}<think>\n\n</think>\n\n",
        ),
        (
            "gemma-2",
            {},
            "Hi\n<end_of_turn>",
            "user",
            "\n<start_of_turn>user\nM<end_of_turn>\n<start_of_turn>model\n",
        ),
        (
            "gpt-oss",
            {},
            HARMONY_CALL,
            "tool",
            '<|start|>functions.weather to=assistant<|channel|>commentary<|message|>"M"<|end|>'
            "<|start|>assistant",
        ),
        (
            "gpt-oss",
            {},
            "<|channel|>final<|message|>Hi<|return|>",
            "user",
            "<|start|>user<|message|>M<|end|><|start|>assistant",
        ),
    ],
)
def test_spelling_of_the_sampled_turn_is_no_rewrite(
    zoo, templates, model, variables, sampled_text, role, expected
):
    tokenizer = load_zoo_tokenizer(zoo, model)
    template = templates["openai-gpt-oss-120b"] if model == "gpt-oss" else None
    prompt = tokenizer.encode_chat([build_user_message("Hi")], TOOLS, True, template, **variables)
    sampled_ids = tokenizer.encode(sampled_text, False)
    chat = tokenizer.extend_chat(prompt, sampled_ids, [{"role": role, "content": "M"}])
    assert chat.ids == prompt.ids + sampled_ids + tokenizer.encode(expected, False)


@pytest.mark.parametrize(
    "sampled_text", [HARMONY_CALL.replace('"Oslo"}', ""), "<|channel|>analysis<|message|>truncated"]
)
def test_malformed_call_can_be_answered_by_a_tool_result(zoo, templates, sampled_text):
    tokenizer = load_zoo_tokenizer(zoo, "gpt-oss")
    chat = tokenizer.encode_chat([build_user_message("Hi")], TOOLS, True, templates["openai-gpt-oss-120b"])
    expected = chat.text + 3 * (
        sampled_text.removesuffix("<|call|>")
        + '<|call|><|start|>functions.weather to=assistant<|channel|>commentary<|message|>"Error"<|end|>'
        + "<|start|>assistant"
    )
    for _ in range(3):
        chat = tokenizer.extend_chat(chat, tokenizer.encode(sampled_text), [build_tool_result("Error")])
    assert (chat.text, max(chat.message_index)) == (expected, 6)


def test_reasoning_of_an_earlier_tool_call_is_a_rewrite_once_a_user_message_follows(zoo):
    tokenizer = load_zoo_tokenizer(zoo, "qwen3")
    chat = tokenizer.encode_chat([build_user_message("Hi")], TOOLS, True)
    for sampled_text in (QWEN_CALL, *[QWEN_CALL.partition("</think>\n\n")[2]] * 3):
        chat = tokenizer.extend_chat(chat, tokenizer.encode(sampled_text), [build_tool_result("Rain")])
    arguments = (tokenizer.encode("Rain<|im_end|>"), [build_user_message("Thanks")])
    for prompt in (chat, pickle.loads(pickle.dumps(chat))):
        with pytest.raises(HistoryRewritten, match="omits reasoning of message 1"):
            tokenizer.extend_chat(prompt, *arguments)
    appended_chat = tokenizer.extend_chat(chat, *arguments, on_rewrite="append")
    assert tokenizer.extend_chat(appended_chat, *arguments).ids[: len(chat.ids)] == chat.ids
