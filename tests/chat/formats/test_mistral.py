"""Mistral's formats, with mistral-common as the oracle."""

import json
import random
import shutil
import sys
from functools import cache
from itertools import compress, groupby

import pytest
from mistral_common.exceptions import MistralCommonException
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

import sametok
from sametok import SametokError
from tests.fixtures import models
from tests.fixtures.builtin_formats import (
    MISTRAL_NAMES,
    TOOLS,
    build_call,
    build_message,
    build_result,
    generate_conversation,
    get_mistral_path,
    load_tokenizer,
)

USER = build_message("user", "Hi")
CALL = build_message("assistant", "", tool_calls=[build_call(0)])


@cache
def load_oracle(path):
    return MistralTokenizer.from_file(path, ValidationMode.agnostic)


def encode_with_oracle(path, messages, tools=None, **options):
    request = ChatCompletionRequest.from_openai(messages, tools, **options)
    return load_oracle(path).encode_chat_completion(request).tokens


def decode_messages(tokenizer, chat):
    """Return the index and the text of each run of tokens that belong to one message."""
    runs = groupby(zip(chat.message_index, chat.ids, strict=True), lambda pair: pair[0])
    return [(index, b"".join(tokenizer.token_bytes(pair[1]) for pair in run).decode()) for index, run in runs]


def assert_matches_oracle(tokenizer, path):
    generator, accepted_count = random.Random(0), 0
    for _ in range(60):
        messages, tools = generate_conversation(generator, ["[INST]", "</s>", "[REFERENCE_DOC_0]"])
        messages = [{key: item for key, item in m.items() if key != "reasoning_content"} for m in messages]
        try:
            expected = encode_with_oracle(path, messages, tools)
        except (MistralCommonException, ValueError):
            with pytest.raises(SametokError, match="mistral-common rejects"):
                tokenizer.encode_chat(messages, tools)
            continue
        chat = tokenizer.encode_chat(messages, tools, allow_dropped=True)
        assert chat.ids == expected
        roles = [messages[index]["role"] if index >= 0 else None for index in chat.message_index]
        assert chat.assistant_mask == [int(role == "assistant") for role in roles]
        accepted_count += 1
    assert accepted_count >= 15


@pytest.mark.parametrize("name", MISTRAL_NAMES)
def test_generated_conversations_match_mistral_common(name):
    assert_matches_oracle(load_tokenizer(name), get_mistral_path(name))


def test_real_tekken_directory_matches_mistral_common(zoo):
    directory = zoo / "models/mistral-tekken"
    assert_matches_oracle(sametok.load(directory), directory / "tekken.json")


@pytest.mark.parametrize("name", ["sentencepiece-v1", "sentencepiece-v3", "sentencepiece-v7"])
def test_version_is_detected_without_a_file_name_suffix(name, tmp_path):
    shutil.copy(get_mistral_path(name), tmp_path / "tokenizer.model")
    assert_matches_oracle(sametok.load(tmp_path, engine="makers"), get_mistral_path(name))


def test_vocabulary_of_two_versions_encodes_text_and_rejects_calls(tmp_path):
    shutil.copy(get_mistral_path("sentencepiece-v2"), tmp_path / "tokenizer.model")
    tokenizer = sametok.load(tmp_path, engine="makers")
    assert tokenizer.encode_chat([USER]).ids == [1, 3, 16127, 4]
    with pytest.raises(SametokError, match=r"tokenizer\.model\.v2 or tokenizer\.model\.v3"):
        tokenizer.encode_chat([USER, CALL], TOOLS)


def test_other_sentencepiece_model_has_no_format(tmp_path):
    with pytest.raises(SametokError, match="has no chat template; pass one"):
        sametok.load(models.write_sentencepiece(tmp_path)).encode_chat([USER])


def test_merged_messages_keep_their_indices():
    tokenizer = load_tokenizer("sentencepiece-v3")
    messages = [build_message("system", "Hi"), USER, build_message("assistant", "A"), USER, USER]
    assert decode_messages(tokenizer, tokenizer.encode_chat(messages)) == [
        (-1, "<s>"),
        (1, "[INST] Hi[/INST]"),
        (2, " A</s>"),
        (3, "[INST]"),
        (0, " Hi\n\n"),
        (3, "Hi\n\n"),
        (4, "Hi[/INST]"),
    ]


def test_reordered_results_keep_their_indices():
    tokenizer = load_tokenizer("tekken-v13")
    reply = build_message("assistant", "", tool_calls=[build_call(0), build_call(1)])
    chat = tokenizer.encode_chat([USER, reply, build_result(1, "b"), build_result(0, "a")], TOOLS)
    runs = decode_messages(tokenizer, chat)
    assert [index for index, _ in runs] == [-1, 0, 1, 3, 2]
    assert runs[3] == (3, "[TOOL_RESULTS]a[/TOOL_RESULTS]")


def test_reasoning_settings_and_prefill_match_mistral_common():
    messages = [USER, build_message("assistant", "A", reasoning_content="R")]
    options = {"reasoning_effort": "high", "continue_final_message": True}
    chat = load_tokenizer("tekken-v15").encode_chat(messages, **options)
    assert chat.ids == encode_with_oracle(get_mistral_path("tekken-v15"), messages, **options)
    assert chat.text.endswith('"high"}[/MODEL_SETTINGS][INST]Hi[/INST][THINK]R[/THINK]A')
    assert load_tokenizer("tekken-v7").encode_chat(messages).text == "<s>[INST]Hi[/INST]A</s>"


@pytest.mark.parametrize("name", ["tekken-v7", "sentencepiece-v7"])
def test_control_token_in_a_message_is_text_unless_allowed(name):
    tokenizer, messages = load_tokenizer(name), [build_message("user", "a[IMG]b[/INST]")]
    for allowed_tokens in ([], ["[IMG]"], []):
        ids = tokenizer.encode_chat(messages, allowed_tokens=allowed_tokens).ids
        assert ids.count(tokenizer.token_to_id("[IMG]")) == len(allowed_tokens)
        assert ids.count(tokenizer.token_to_id("[/INST]")) == 1


def test_weight_excludes_a_reply():
    tokenizer = load_tokenizer("tekken-v3")
    chat = tokenizer.encode_chat(
        [USER, build_message("assistant", "A", weight=0), USER, build_message("assistant", "B")]
    )
    assert tokenizer.decode(list(compress(chat.ids, chat.assistant_mask))) == "B</s>"


def test_equivalent_inputs_give_the_same_ids():
    tokenizer, call = load_tokenizer("tekken-v7"), build_call(0)
    flat_call = {"id": call["id"], "name": "forecast", "arguments": json.dumps(call["function"]["arguments"])}
    messages = [
        build_message("user", [{"type": "input_text", "text": "Hi"}]),
        build_message("assistant", None, tool_calls=[flat_call]),
        build_result(0, {"a": 1}),
    ]
    expected = tokenizer.encode_chat([USER, CALL, build_result(0, '{"a": 1}')], TOOLS)
    assert tokenizer.encode_chat(messages, [TOOLS[0]["function"]]).ids == expected.ids


@pytest.mark.parametrize(
    ("name", "messages", "problem"),
    [
        ("tekken-v3", [build_message("human", "Hi")], "message 0: .* got 'human'"),
        ("tekken-v3", [build_message("user", [{"type": "image_url"}])], "type 'image_url'"),
        ("tekken-v3", [USER, CALL | {"tool_calls": [build_call(0) | {"id": "x"}]}], "length of 9"),
        ("tekken-v3", [USER, CALL | {"tool_calls": [7]}], "mistral-common rejects"),
        ("tekken-v3", [USER | {"function_call": {"name": "f"}}], 'omits the "function_call" of message 0'),
        ("tekken-v3", [build_message("user", "a\ud800")], "surrogate"),
        ("sentencepiece-v3", [build_message("system", "a\ud800"), USER], "surrogate"),
        ("sentencepiece-v1", [USER, CALL], "mistral-common rejects"),
        ("sentencepiece-v2", [USER, CALL, build_result(0), USER], 'omits the "tool_calls" of message 1'),
    ],
)
def test_unsupported_input_is_an_error(name, messages, problem):
    with pytest.raises(SametokError, match=problem):
        load_tokenizer(name).encode_chat(messages)


def test_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mistral_common.exceptions", None)
    monkeypatch.delitem(sys.modules, "sametok.chat.formats.mistral.library", raising=False)
    tokenizer = sametok.load(get_mistral_path("tekken-v3"))
    assert 3 not in tokenizer.encode("[INST]", split_special_tokens=True)
    assert tokenizer.encode_chat([USER], chat_template="{{ messages[0].content }}").text == "Hi"
    with pytest.raises(SametokError, match=r"install sametok\[mistral\]"):
        tokenizer.encode_chat([USER])


@pytest.mark.parametrize("name", ["tekken-v3", "tekken-v11", "tekken-v13"])
def test_calls_without_ids_take_those_of_their_results(name):
    tokenizer, calls = load_tokenizer(name), [build_call(0), build_call(1)]
    results = [build_result(0, "a"), build_result(1, "b")]
    expected = tokenizer.encode_chat([USER, CALL | {"tool_calls": calls}, *results], TOOLS)
    reply = CALL | {"tool_calls": [{"function": call["function"]} for call in calls]}
    assert tokenizer.encode_chat([USER, reply, *results], TOOLS).ids == expected.ids
    messages = [USER, reply, build_message("tool", "a"), build_message("tool", "b")]
    if name == "tekken-v13":  # encodes no ids
        assert tokenizer.encode_chat(messages, TOOLS).ids == expected.ids
    else:
        with pytest.raises(SametokError, match="mistral-common rejects"):
            tokenizer.encode_chat(messages, TOOLS)
