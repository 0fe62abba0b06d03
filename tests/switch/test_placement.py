"""Tests for invocations in system messages, role headers and final replies, also in saved templates."""

from dataclasses import replace
from functools import cache
from itertools import compress

import pytest

import sametok
from sametok import SametokError, Switch
from sametok.chat.jinja.render import render_chat
from sametok.core.errors import TemplateRenderError
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import build_assistant_message, build_user_message

ADAPTERS = {
    "rag": "<context>",
    "style": None,
    "judge": "<|im_start|>assistant\n",
    "certainty": "<|im_start|>certainty\n",
    "guard": "<|im_start|>system\n<guard>",
}
USER, REPLY, SCORE = build_user_message("Hi"), build_assistant_message("Yes"), build_assistant_message("85")
CUSTOM_SCORE = {"role": "certainty", "content": "85"}
# The adapter, the messages, add_generation_prompt, and the text after the control token without whitespace.
CASES = [
    ("judge", [USER, REPLY, USER, SCORE], False, "assistant85<|im_end|>"),
    ("judge", [USER, build_assistant_message("")], False, "assistant<|im_end|>"),
    (
        "rag",
        [build_user_message("<context>"), {"role": "system", "content": "<context> a"}],
        False,
        "a<|im_end|>",
    ),
    (
        "guard",
        [{"role": "system", "content": "<guard> a"}],
        True,
        "system<guard>a<|im_end|><|im_start|>assistant",
    ),
    ("certainty", [USER, REPLY], True, "certainty"),
    ("certainty", [USER, CUSTOM_SCORE, USER, REPLY], True, "certainty"),
    ("certainty", [USER, REPLY, SCORE], False, "certainty85<|im_end|>"),
    ("certainty", [USER, REPLY, CUSTOM_SCORE], False, "certainty85<|im_end|>"),
    ("certainty", [USER, CUSTOM_SCORE], True, "certainty85<|im_end|><|im_start|>assistant"),
]


@cache
def build_switch(kind="byte_level"):
    return Switch(chat_tokenizers.build_tokenizer(kind), ADAPTERS)


def decode_labels(switch, example):
    return switch.decode([label for label in example["labels"] if label != -100])


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_control_token_marks_last_invocation_also_in_saved_template(kind, tmp_path):
    switch = build_switch(kind)
    switch.save(tmp_path)
    exported = sametok.load(tmp_path)
    for name, messages, is_prompt, expected_suffix in CASES:
        adapter = switch.adapters[name]
        ids = switch.encode_chat(messages, None, is_prompt, adapter=name).ids
        index = ids.index(adapter.id)
        assert (
            tuple(switch.exchange(ids)[index : index + len(adapter.invocation_ids)]) == adapter.invocation_ids
        )
        suffix = "".join(switch.decode(ids[index + 1 :]).split())
        assert suffix.endswith(expected_suffix) if name == "rag" else suffix == expected_suffix
        text = render_chat(exported.spec, messages, add_generation_prompt=is_prompt, adapter_name=name)
        assert exported.encode(text, add_special_tokens=False) == ids
    for name in ("judge", "certainty", "guard"):  # the template cannot tell a typed header from its own
        with pytest.raises(TemplateRenderError):
            render_chat(exported.spec, [USER, build_assistant_message(ADAPTERS[name])], adapter_name=name)


@pytest.mark.parametrize("adapter", ["judge", "certainty"])
@pytest.mark.parametrize("content", ["85", "\n\n85", "<|im_start|>assistant\n<|im_start|>certainty\n"])
def test_mask_covers_replies_after_header_invocation(adapter, content):
    switch = build_switch()
    chat = switch.encode_chat([USER, REPLY, USER, build_assistant_message(content)], adapter=adapter)
    index = chat.ids.index(switch.adapters[adapter].id)
    assert chat.message_index[index] == 3
    assert switch.decode(compress(chat.ids, chat.assistant_mask)) == f"Yes<|im_end|>{content}<|im_end|>"
    assert switch.decode(switch.exchange(chat.ids)[index:]) == f"{ADAPTERS[adapter]}{content}<|im_end|>\n"


def test_header_in_content_is_no_invocation():
    with pytest.raises(SametokError, match="not in any role header"):
        build_switch().encode_chat([build_user_message(ADAPTERS["guard"])], None, True, adapter="guard")


def test_header_without_control_token_is_found_in_header_or_content(tmp_path):
    template = "{% for m in messages %}### {{ m.role }}:\n{{ m.content }}<|im_end|>{% endfor %}"
    template += "{% if add_generation_prompt %}### assistant:\n{% endif %}"
    spec = replace(chat_tokenizers.build_tokenizer().spec, chat_templates={"default": template})
    switch = Switch(sametok.Tokenizer(spec, "makers"), {"certainty": "### certainty:"})
    switch.save(tmp_path)
    exported_spec = sametok.load(tmp_path).spec
    for message in (CUSTOM_SCORE, build_user_message("### certainty:")):
        text = switch.decode(switch.encode_chat([USER, message], adapter="certainty").ids)
        assert "<|certainty|>" in text
        assert render_chat(exported_spec, [USER, message], adapter_name="certainty") == text


@pytest.mark.parametrize(
    ("adapter", "messages", "expected_labels"),
    [
        ("judge", [USER, REPLY, USER, SCORE], ["Yes", "85"]),
        ("judge", [USER, REPLY | {"weight": 0}, USER, SCORE], ["85"]),
        ("style", [USER, REPLY, USER, SCORE], ["Yes<|im_end|>85"]),
        (None, [USER, REPLY, USER, SCORE], ["Yes<|im_end|>85"]),
        ("rag", [USER, REPLY, build_user_message("<context>"), SCORE], ["85"]),
        ("certainty", [USER, REPLY, SCORE], ["85"]),
        ("certainty", [USER, REPLY, CUSTOM_SCORE, USER, REPLY, CUSTOM_SCORE], ["85", "85"]),
    ],
)
def test_training_examples_label_the_replies_that_the_adapter_generates(adapter, messages, expected_labels):
    switch = build_switch()
    examples = switch.encode_training_examples(messages, adapter=adapter)
    assert [decode_labels(switch, example) for example in examples] == [
        f"{text}<|im_end|>" for text in expected_labels
    ]
    assert all(sum(map(e["input_ids"].count, switch.exchange_table)) == bool(adapter) for e in examples)
    prompt_ids = switch.encode_chat(messages[:-1], None, True, adapter=adapter).ids
    assert examples[-1]["input_ids"][: len(prompt_ids)] == prompt_ids


def test_training_examples_require_an_invocation():
    with pytest.raises(SametokError, match="not in any user message"):
        build_switch().encode_training_examples([USER, REPLY], adapter="rag")
