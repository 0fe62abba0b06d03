"""Tests for the options of `encode_chat`."""

import pickle
from dataclasses import replace
from itertools import compress

import pytest

import sametok
from sametok import SametokError
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import CONVERSATIONS, build_assistant_message, build_user_message

MESSAGES = CONVERSATIONS["turns"]


@pytest.mark.parametrize(("side", "kept_tokens"), [("right", slice(20)), ("left", slice(-20, None))])
def test_truncation_applies_to_ids_text_and_labels(side, kept_tokens):
    tokenizer = sametok.Tokenizer(
        replace(chat_tokenizers.build_tokenizer().spec, settings={"truncation_side": side})
    )
    full_chat, chat = (
        tokenizer.encode_chat(MESSAGES),
        tokenizer.encode_chat(MESSAGES, truncation=True, max_length=20),
    )
    for name in ("ids", "message_index", "assistant_mask"):
        assert getattr(chat, name) == getattr(full_chat, name)[kept_tokens]
    assert chat.text == tokenizer.decode(chat.ids) != full_chat.text
    for prompt in (chat, pickle.loads(pickle.dumps(chat))):
        with pytest.raises(SametokError, match="chat is truncated"):
            tokenizer.extend_chat(prompt, [], [])


@pytest.mark.parametrize(
    "options",
    [
        {"padding": True},
        {"return_tensors": "pt"},
        {"tokenize": False},
        {"max_length": 0},
        {"truncation": "x"},
    ],
)
def test_unsupported_option_is_rejected_by_name(options):
    with pytest.raises(SametokError, match=next(iter(options))):
        chat_tokenizers.build_tokenizer().encode_chat(MESSAGES, **options)


def test_options_that_describe_the_default_are_accepted():
    tokenizer = chat_tokenizers.build_tokenizer()
    chat = tokenizer.encode_chat(MESSAGES, tokenize=True, padding=False, return_tensors=None, max_length=999)
    assert chat == tokenizer.encode_chat(MESSAGES)


def test_blank_template_is_an_error():
    spec = replace(chat_tokenizers.build_tokenizer().spec, chat_templates={"default": "\n"})
    with pytest.raises(SametokError, match="the chat template 'default' is empty"):
        sametok.Tokenizer(spec).encode_chat(MESSAGES)


def test_zero_weight_removes_a_reply_from_the_mask():
    tokenizer = chat_tokenizers.build_tokenizer()
    chat = tokenizer.encode_chat([MESSAGES[0], MESSAGES[1] | {"weight": 0}, *MESSAGES[2:]])
    assert tokenizer.decode(compress(chat.ids, chat.assistant_mask)) == "A2<|im_end|>"
    with pytest.raises(SametokError, match="message 1: \"weight\" must be 0 or 1, got '0'"):
        tokenizer.encode_training_examples([MESSAGES[0], MESSAGES[1] | {"weight": "0"}])


@pytest.mark.parametrize("separator", [" ", ""])
def test_sentencepiece_text_has_one_prefix_space_whether_or_not_the_template_emits_it(separator):
    spec = chat_tokenizers.build_tokenizer("sentencepiece").spec
    tokenizer = sametok.Tokenizer(
        replace(spec, settings={}, engine_options={**spec.engine_options, "legacy": True})
    )
    template = "{% for m in messages %}<|im_start|>" + separator + "{{ m.content }}<|im_end|>{% endfor %}"
    start_id, end_id = map(tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))
    for content in ("Hello", "a <|im_end|>"):
        chat = tokenizer.encode_chat([build_user_message(content)], chat_template=template)
        assert chat.ids == [start_id, *tokenizer.encode(content, False, True), end_id]


def test_template_of_mistral_common_gives_its_ids(zoo):
    generator = pytest.importorskip("mistral_common.integrations.chat_templates.chat_templates")
    from mistral_common.tokens.tokenizers.base import TokenizerVersion

    template = generator.generate_chat_template(
        spm=True,
        tokenizer_version=TokenizerVersion.v3,
        image_support=False,
        audio_support=False,
        thinking_support=False,
        default_system_prompt=None,
        plain_thinking_support=False,
        use_special_token_variables=False,
        model_settings_fields=None,
        reasoning_effort_values=None,
        reasoning_effort_default=None,
    )
    tokenizer = sametok.load(zoo / "models/mistral-v3/tokenizer.model")
    chat = tokenizer.encode_chat(
        [build_user_message("Hi"), build_assistant_message("Hi")], chat_template=template
    )
    assert (chat.ids, chat.assistant_mask) == ([1, 3, 16127, 4, 16127, 2], [0, 0, 0, 0, 1, 1])
