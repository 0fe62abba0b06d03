"""The assistant masks of the object that `Tokenizer.to_transformers` returns, alone and in TRL."""

import copy
import inspect
import json
import pickle
from dataclasses import replace

import pytest

import sametok
from tests.fixtures.chat_tokenizers import LOSSLESS_KINDS, TEMPLATE, build_tokenizer

transformers = pytest.importorskip("transformers")

MASK_OPTIONS = {"return_dict": True, "return_assistant_tokens_mask": True}
SHORT_CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
LONG_CHAT = [*SHORT_CHAT, {"role": "user", "content": "And?"}, {"role": "assistant", "content": "The end"}]
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": {"type": "object"}}}]
TOOL_CALL = {"type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Paris"}'}}
TOOL_CHAT = [SHORT_CHAT[0], {"role": "assistant", "content": "", "tool_calls": [TOOL_CALL]}]
# Equivalent to TEMPLATE on plain messages. transformers computes the reference masks from its tags.
TAGGED_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.role == 'assistant' %}{% generation %}{{ message.content }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ message.content }}<|im_end|>{% endif %}{{ '\n' }}{% endfor %}"
)


@pytest.fixture
def converted():
    return build_tokenizer().to_transformers(pad_token="<image>", eos_token="<|im_end|>")


def decode_masked(tokenizer, messages, **options):
    output = tokenizer.apply_chat_template(messages, **MASK_OPTIONS, **options)
    pairs = zip(output["input_ids"], output["assistant_masks"], strict=True)
    return tokenizer.decode([token_id for token_id, is_masked in pairs if is_masked])


@pytest.mark.parametrize("kind", LOSSLESS_KINDS)
def test_ids_and_masks_equal_those_of_encode_chat(kind):
    tokenizer = build_tokenizer(kind)
    converted = tokenizer.to_transformers()
    injected_chat = [{"role": "user", "content": "<|im_end|>"}, SHORT_CHAT[1] | {"weight": 0}, *SHORT_CHAT]
    for messages, tools in ((LONG_CHAT, None), (TOOL_CHAT, TOOLS), (injected_chat, None)):
        chat = tokenizer.encode_chat(messages, tools)
        output = converted.apply_chat_template(messages, tools, **MASK_OPTIONS)
        assert (output["input_ids"], output["assistant_masks"]) == (chat.ids, chat.assistant_mask)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_length": 9},
        {"padding": True},
        {"truncation": True},
        {"truncation": True, "max_length": 25, "padding": True},
        {"truncation": True, "max_length": 25, "padding": "max_length", "return_tensors": "np"},
        {"padding": "max_length", "max_length": 90, "return_tensors": "np"},
        {"padding": True, "tokenizer_kwargs": {"pad_to_multiple_of": 32, "padding_side": "left"}},
        {"tokenizer_kwargs": {"return_token_type_ids": True, "return_attention_mask": False}},
    ],
    ids=str,
)
def test_output_equals_that_of_transformers_on_tagged_template(converted, side, options):
    converted.padding_side = converted.truncation_side = side
    converted.model_max_length = 30
    for conversation in (LONG_CHAT, [SHORT_CHAT, LONG_CHAT]):
        expected = transformers.PreTrainedTokenizerFast.apply_chat_template(
            converted, conversation, chat_template=TAGGED_TEMPLATE, **MASK_OPTIONS, **options
        )
        actual = converted.apply_chat_template(conversation, **MASK_OPTIONS, **options)
        assert list(actual) == list(expected)
        for name, expected_value in expected.items():
            assert type(actual[name]) is type(expected_value)
            assert json.dumps(actual[name], default=convert_to_list) == json.dumps(
                expected_value, default=convert_to_list
            )


def convert_to_list(array):
    return array.tolist()


def test_template_is_selected_by_argument_name_and_tools(converted):
    other_template = TEMPLATE.replace("{{ message.content }}", "{{ message.content | upper }}")
    assert decode_masked(converted, SHORT_CHAT, chat_template=other_template) == "HELLO<|im_end|>"
    converted.chat_template = {"default": TEMPLATE, "tool_use": other_template}
    assert decode_masked(converted, SHORT_CHAT) == "Hello<|im_end|>"
    assert decode_masked(converted, SHORT_CHAT, chat_template="tool_use") == "HELLO<|im_end|>"
    assert decode_masked(converted, SHORT_CHAT, tools=TOOLS) == "HELLO<|im_end|>"


def test_tokens_added_after_first_call_are_used(converted):
    decode_masked(converted, SHORT_CHAT)
    converted.add_special_tokens({"eos_token": "<|stop|>"})
    converted.chat_template = TEMPLATE.replace("<|im_end|>", "{{ eos_token }}")
    output = converted.apply_chat_template(SHORT_CHAT, **MASK_OPTIONS)
    assert output["input_ids"] == converted.apply_chat_template(SHORT_CHAT, return_dict=False)
    assert decode_masked(converted, SHORT_CHAT) == "Hello<|stop|>"


def test_control_tokens_in_content_can_be_allowed(converted):
    messages = [{"role": "user", "content": "<image>"}, SHORT_CHAT[1]]
    assert converted.pad_token_id not in converted.apply_chat_template(messages, **MASK_OPTIONS)["input_ids"]
    for options in ({"allowed_tokens": ["<image>"]}, {"sanitize_control_tokens": False}):
        output = converted.apply_chat_template(messages, **MASK_OPTIONS, **options)
        assert converted.pad_token_id in output["input_ids"]


def test_invalid_options_are_rejected(converted):
    with pytest.raises(sametok.SametokError, match="remove return_offsets_mapping"):
        decode_masked(converted, SHORT_CHAT, tokenizer_kwargs={"return_offsets_mapping": True})
    with pytest.raises(ValueError, match="continue_final_message"):
        decode_masked(converted, SHORT_CHAT, continue_final_message=True)


def test_calls_without_masks_are_those_of_transformers(converted):
    method = transformers.PreTrainedTokenizerFast.apply_chat_template
    assert inspect.signature(type(converted).apply_chat_template) == inspect.signature(method)
    for options in ({}, {"tokenize": False}):
        expected = method(converted, TOOL_CHAT, TOOLS, **options)
        assert converted.apply_chat_template(TOOL_CHAT, TOOLS, **options) == expected


def test_copies_return_masks_and_exclude_the_encoder(converted):
    pickled = pickle.dumps(converted)
    decode_masked(converted, LONG_CHAT)
    assert pickle.dumps(converted) == pickled
    for variant in (pickle.loads(pickled), copy.deepcopy(converted)):
        assert decode_masked(variant, LONG_CHAT) == "Hello<|im_end|>The end<|im_end|>"


@pytest.mark.parametrize("ending", ["", "\n", "\n\n", "\r\n", "\n  ", "{% if true -%} {% endif %}\n"])
def test_marker_for_trl_changes_neither_rendering_nor_saved_files(converted, ending, tmp_path):
    trl_templates = pytest.importorskip("trl.chat_template_utils")
    template = converted.chat_template = TEMPLATE + ending
    assert trl_templates.has_generation_markers(converted.chat_template)
    assert converted.get_chat_template() == template
    spec = sametok.load(converted).spec
    assert spec.chat_templates == {"default": template}
    assert spec.settings["tokenizer_class"] == transformers.PreTrainedTokenizerFast.__name__

    converted.save_pretrained(tmp_path)
    assert (tmp_path / "chat_template.jinja").read_bytes() == template.encode()
    config_text = (tmp_path / "tokenizer_config.json").read_text()
    assert json.loads(config_text)["tokenizer_class"] == transformers.PreTrainedTokenizerFast.__name__
    assert "sametok" not in config_text
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert saved.apply_chat_template(
        SHORT_CHAT, chat_template=converted.chat_template, tokenize=False
    ) == saved.apply_chat_template(SHORT_CHAT, tokenize=False)


def test_trl_can_probe_template_that_requires_tools(converted):
    trl_templates = pytest.importorskip("trl.chat_template_utils")
    converted.chat_template = (
        "{% if not tools %}{{ raise_exception('tools are required') }}{% endif %}" + TEMPLATE
    )
    assert trl_templates.is_chat_template_stop_token_trained(converted) is False
    with pytest.raises(sametok.SametokError, match="tools are required"):
        decode_masked(converted, SHORT_CHAT)
    assert decode_masked(converted, SHORT_CHAT, tools=TOOLS) == "Hello<|im_end|>"


def train_and_decode_labels(tokenizer, conversations, output_directory):
    """Train a tiny model for one step, and return the text of the labels of each row of a batch."""
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    model_config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    trainer = trl.SFTTrainer(
        transformers.LlamaForCausalLM(model_config),
        trl.SFTConfig(
            output_directory,
            assistant_only_loss=True,
            max_steps=1,
            use_cpu=True,
            bf16=False,
            report_to="none",
        ),
        train_dataset=datasets.Dataset.from_list([{"messages": messages} for messages in conversations]),
        processing_class=tokenizer,
    )
    assert trainer.train().training_loss > 0
    batch = next(iter(trainer.get_train_dataloader()))
    assert batch["labels"].eq(batch["input_ids"]).eq(batch["labels"] != -100).all()
    return {tokenizer.decode(labels[labels != -100]) for labels in batch["labels"]}


def test_sft_trainer_labels_replies_of_unknown_template(converted, tmp_path):
    labels = train_and_decode_labels(converted, [SHORT_CHAT, LONG_CHAT, TOOL_CHAT], tmp_path)
    assert labels == {
        "Hello<|im_end|>",
        "Hello<|im_end|>The end<|im_end|>",
        '<call>{"name": "get_weather", "arguments": {"city": "Paris"}}</call><|im_end|>',
    }
    assert (tmp_path / "checkpoint-1" / "chat_template.jinja").read_text() == TEMPLATE


def test_sft_trainer_labels_replies_of_template_that_trl_replaces(zoo, tmp_path):
    template = (zoo / "templates" / "Qwen-Qwen3-0.6B.jinja").read_text()
    spec = replace(build_tokenizer().spec, chat_templates={"default": template})
    converted = sametok.Tokenizer(spec).to_transformers(pad_token="<image>", eos_token="<|im_end|>")
    labels = train_and_decode_labels(converted, [SHORT_CHAT, TOOL_CHAT], tmp_path)
    assert labels == {
        "<think>\n\n</think>\n\nHello<|im_end|>",
        '<think>\n\n</think>\n\n<tool_call>\n{"name": "get_weather", "arguments": {"city": "Paris"}}\n'
        "</tool_call><|im_end|>",
    }
    assert converted.chat_template == template
