"""Tests for `select_chat_format`, with a format that produces ids without a template."""

import pickle
from dataclasses import replace
from itertools import compress

import pytest

import sametok
from sametok.chat import formats
from sametok.chat.formats.encoded import EncodedChat
from sametok.chat.formats.jinja import JinjaChatFormat
from sametok.chat.messages import copy_conversation
from sametok.chat.protocol import ChatFormat, TokenLabels
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import CONVERSATIONS, build_user_message


class DirectFormat(ChatFormat):
    """Encodes each header and each content separately."""

    control_tokens = ()

    def __init__(self, context):
        self.context = context

    def format_conversation(self, conversation, allowed_tokens=frozenset()):
        conversation, encode = copy_conversation(conversation), self.context.engine.encode
        tokens = []
        for index, message in enumerate(conversation.messages):
            tokens += [(token_id, index, 0) for token_id in encode(f"<|im_start|>{message['role']}\n")]
            content_ids = encode(message.get("content", ""), True) + encode("<|im_end|>")
            tokens += [(token_id, index, int(message["role"] == "assistant")) for token_id in content_ids]
        if conversation.add_generation_prompt:
            tokens += [(token_id, -1, 0) for token_id in encode("<|im_start|>assistant\n")]
        ids, *labels = map(list, zip(*tokens, strict=True))
        return EncodedChat(self.context, conversation, ids, TokenLabels(*labels))


@pytest.mark.parametrize(
    "create_format", [DirectFormat, lambda context: JinjaChatFormat(context, chat_tokenizers.TEMPLATE)]
)
def test_builtin_format_supports_masks_pickle_extension_and_training(monkeypatch, create_format):
    monkeypatch.setattr(formats, "BUILTIN_FORMATS", [lambda context: None, create_format])
    tokenizer = sametok.Tokenizer(replace(chat_tokenizers.build_tokenizer().spec, chat_templates={}))
    chat = tokenizer.encode_chat(CONVERSATIONS["turns"])
    reply_ids = list(compress(chat.ids, chat.assistant_mask))
    assert tokenizer.decode(reply_ids) == "A1<|im_end|>A2<|im_end|>"
    (example,) = tokenizer.encode_training_examples(CONVERSATIONS["turns"])
    assert (example["input_ids"], [label for label in example["labels"] if label >= 0]) == (
        chat.ids,
        reply_ids,
    )

    prompt = pickle.loads(pickle.dumps(tokenizer.encode_chat([build_user_message("U1")], None, True)))
    expected = tokenizer.encode_chat(CONVERSATIONS["turns"][:3], None, True)
    for sampled_text in ("A1", "A1<|im_end|>"):
        actual = tokenizer.extend_chat(
            prompt, tokenizer.encode(sampled_text, False), [build_user_message("U2")]
        )
        assert (actual, actual.message_index[len(prompt.ids) :]) == (
            expected,
            expected.message_index[len(prompt.ids) :],
        )
