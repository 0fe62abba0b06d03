"""Tests for `encode_training_examples`."""

from dataclasses import replace
from itertools import compress, groupby

import pytest

import sametok
from sametok import SametokError
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import (
    CONVERSATIONS,
    TEMPLATE_VARIABLES,
    TOOLS,
    build_assistant_message,
    build_user_message,
)


def build_template(reply, prompt=""):
    return (
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}" + reply + "{% else %}"
        "{{ m.content }}{% endif %}<|im_end|>{% endfor %}{% if add_generation_prompt %}<assistant>"
    ) + (prompt + "{% endif %}")


def format_examples(tokenizer, messages, **options):
    """Return the text of each example, with «» around the labels."""
    texts = []
    for example in tokenizer.encode_training_examples(messages, **options):
        pairs = list(zip(example["input_ids"], example["labels"], strict=True))
        assert all(label in (token_id, -100) for token_id, label in pairs)
        runs = [
            (is_label, tokenizer.decode([token_id for token_id, _ in run]))
            for is_label, run in groupby(pairs, key=lambda pair: pair[1] >= 0)
        ]
        texts.append("".join(f"«{text}»" if is_label else text for is_label, text in runs))
    return texts


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            build_template("{{ m.content }}"),
            ["<user>U1<|im_end|><assistant>«A1<|im_end|>»<user>U2<|im_end|><assistant>«A2<|im_end|>»"],
        ),
        (  # earlier reasoning is removed
            build_template("{{ m.reasoning_content if loop.last }}{{ m.content }}"),
            [
                "<user>U1<|im_end|><assistant>«R1A1<|im_end|>»",
                "<user>U1<|im_end|><assistant>A1<|im_end|><user>U2<|im_end|><assistant>«R2A2<|im_end|>»",
            ],
        ),
        (  # the prompt opens a reasoning block that no rendered reply has
            build_template("{{ m.content }}", "<think>"),
            [
                "<user>U1<|im_end|><assistant><think>«R1</think>A1<|im_end|>»",
                "<user>U1<|im_end|><assistant>A1<|im_end|><user>U2<|im_end|><assistant><think>"
                "«R2</think>A2<|im_end|>»",
            ],
        ),
    ],
)
def test_each_reply_is_trained_once_on_its_served_prompt(template, expected):
    tokenizer = chat_tokenizers.build_tokenizer()
    assert format_examples(tokenizer, CONVERSATIONS["reasoning"], chat_template=template) == expected


def test_reply_does_not_merge_with_the_last_token_of_its_prompt():
    tokenizer = chat_tokenizers.build_tokenizer()
    template = build_template("He{{ m.content }}", "He")
    assert len(tokenizer.encode("Hello", False)) == 1
    messages = [build_user_message("U1"), build_assistant_message("llo")]
    assert format_examples(tokenizer, messages, chat_template=template) == [
        "<user>U1<|im_end|><assistant>He«llo<|im_end|>»"
    ]


def test_labels_end_in_a_stop_id_that_starts_the_next_turn():
    spec = chat_tokenizers.add_tokens(
        chat_tokenizers.build_tokenizer().spec, ("<|user|>", "<|assistant|>", "<|tool|>")
    )
    stop_ids = tuple(map(spec.get_token_id, ("<|user|>", "<|tool|>")))
    template = (
        "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}"
        "{% for call in m.tool_calls %}{{ call.function.name }}{% endfor %}{% endfor %}"
        "{{ '<|assistant|>' if add_generation_prompt }}"
    )
    tokenizer = sametok.Tokenizer(replace(spec, stop_ids=stop_ids, chat_templates={"default": template}))
    assert format_examples(tokenizer, CONVERSATIONS["tools"]) == [
        "<|user|>U1<|assistant|>«weather<|tool|>»T1<|assistant|>«A1<|user|>»U2<|assistant|>«A2<|user|>»"
    ]
    assert format_examples(tokenizer, CONVERSATIONS["tools"][:2]) == [
        "<|user|>U1<|assistant|>«weather<|tool|>»"
    ]


def test_final_tool_call_that_is_emitted_after_the_loop_keeps_its_delimiters():
    template = (
        "{% set ends_in_call = messages[-1].tool_calls %}"
        "{% for m in messages[:-1] if ends_in_call %}<{{ m.role }}>{{ m.content }}<|im_end|>{% endfor %}"
        "{% for m in messages if not ends_in_call %}<{{ m.role }}>{{ m.content }}<|im_end|>{% endfor %}"
        "{% if ends_in_call %}<assistant><call>{% for call in messages[-1].tool_calls %}"
        "{{ call.function.name }}{% endfor %}</call><|im_end|>{% endif %}"
        "{{ '<assistant>' if add_generation_prompt }}"
    )
    examples = format_examples(
        chat_tokenizers.build_tokenizer(), CONVERSATIONS["tools"][:2], chat_template=template
    )
    assert examples == ["<user>U1<|im_end|><assistant>«<call>weather</call><|im_end|>»"]


def test_examples_without_labels_are_omitted(tokenizer):
    messages = CONVERSATIONS["turns"]
    chat = tokenizer.encode_chat(messages)
    prompt_length = chat.assistant_mask.index(1)
    assert tokenizer.encode_training_examples(messages[:1]) == []
    assert tokenizer.encode_training_examples(messages, max_length=prompt_length) == []
    assert tokenizer.encode_training_examples(messages, max_length=prompt_length + 1) == [
        {
            "input_ids": chat.ids[: prompt_length + 1],
            "labels": [-100] * prompt_length + [chat.ids[prompt_length]],
        }
    ]


def test_zoo_templates_train_each_reply_once_after_its_served_prompt(templates):
    tokenizer, covered_names = chat_tokenizers.build_bytewise_tokenizer(), set()
    for name, template in templates.items():
        options = {"tools": TOOLS, "chat_template": template, **TEMPLATE_VARIABLES}
        for messages in (CONVERSATIONS["reasoning"], CONVERSATIONS["tools"]):
            try:
                tokenizer.encode_chat(messages, **options)
            except SametokError:
                continue
            examples = tokenizer.encode_training_examples(messages, **options)
            for index in (index for index, message in enumerate(messages) if message["role"] == "assistant"):
                prompt_ids = tokenizer.encode_chat(
                    messages[:index], add_generation_prompt=True, **options
                ).ids
                length = len(prompt_ids)
                matches = [example for example in examples if example["input_ids"][:length] == prompt_ids]
                assert sum(example["labels"][length] >= 0 for example in matches) == 1, (name, index)
            labels = [label for example in examples for label in example["labels"]]
            text = tokenizer.decode(compress(labels, (label >= 0 for label in labels)))
            assert (text.count("A1"), text.count("A2"), text.count("U2")) == (1, 1, 0), name
            covered_names.add(name)
    assert len(covered_names) >= 37
