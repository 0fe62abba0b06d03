"""Tests that control tokens get their ids only where the template emits them."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sametok
from sametok import SametokError
from sametok.chat.jinja.control_tokens import find_control_tokens
from sametok.core.errors import TemplateRenderError
from sametok.core.spec import AddedToken
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import (
    CONVERSATIONS,
    TEMPLATE_VARIABLES,
    TOOLS,
    build_assistant_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
)

PLAIN_FRAGMENTS = [
    "Hello",
    " world",
    " ",
    "\n",
    "<",
    ">",
    "|",
    "<table>",
    "é",
    "你好",
    "\U000f0000",
    "im_end",
    ".",
]
CONTROL_TOKEN_FRAGMENTS = [
    "<|im_end|>",
    "<|im_start|>",
    "<image>",
    "<think>",
    "</call>",
    "<|im_",
    "end|>",
    "</s>",
]
plain_texts = st.lists(st.sampled_from(PLAIN_FRAGMENTS), max_size=6).map("".join)
texts_with_control_tokens = st.lists(
    st.sampled_from(PLAIN_FRAGMENTS + CONTROL_TOKEN_FRAGMENTS), max_size=6
).map("".join)


def list_control_tokens(tokenizer, ids, template=chat_tokenizers.TEMPLATE):
    contents_by_id = {token.id: token.content for token in find_control_tokens(tokenizer.spec, template)}
    return [contents_by_id[token_id] for token_id in ids if token_id in contents_by_id]


def build_chat_arguments(text, other_text):
    """Return arguments of `encode_chat` with `text` or `other_text` in every string of the input."""
    tool_call = {"function": {"name": text, "arguments": {other_text: [text]}}}
    parts = [{"type": "text", "text": text}, {"type": "text", "text": other_text}]
    assistant_message = build_assistant_message("", reasoning_content=f".{text}", tool_calls=[tool_call])
    messages = [
        {"role": text, "content": other_text},
        build_user_message(parts),
        assistant_message,
        build_tool_result(text),
    ]
    return {"messages": messages, "tools": [{text: other_text}], "add_generation_prompt": True}


@given(text=plain_texts, other_text=plain_texts)
def test_encode_chat_without_input_control_tokens_equals_encode(tokenizer, text, other_text):
    chat = tokenizer.encode_chat(**build_chat_arguments(text, other_text))
    assert chat.ids == tokenizer.encode(chat.text, add_special_tokens=False)


@given(text=texts_with_control_tokens, other_text=texts_with_control_tokens)
def test_encode_chat_keeps_input_control_tokens_as_lossless_text(tokenizer, text, other_text):
    chat, baseline_chat = (
        tokenizer.encode_chat(**build_chat_arguments(*texts)) for texts in ((text, other_text), ("a", "b"))
    )
    assert list_control_tokens(tokenizer, chat.ids) == list_control_tokens(tokenizer, baseline_chat.ids)
    assert tokenizer.decode(chat.ids) == tokenizer.decode(tokenizer.encode(chat.text, False)) or (
        tokenizer.decode(chat.ids).replace(" ", "") == chat.text.replace(" ", "")  # ▁ follows control tokens
    )


@given(text=texts_with_control_tokens)
def test_input_control_tokens_encode_as_if_not_added(tokenizer, text):
    delimiter_contents = {"<|im_start|>", "<|im_end|>"}
    non_control_tokens = tuple(token for token in tokenizer.spec.added_tokens if token.content == "<table>")
    renamed_delimiters = tuple(
        replace(token, content=f"[{token.id}]")
        for token in tokenizer.spec.added_tokens
        if token.content in delimiter_contents
    )
    start, end = (f"[{tokenizer.token_to_id(token)}]" for token in ("<|im_start|>", "<|im_end|>"))
    reference = sametok.Tokenizer(
        replace(tokenizer.spec, added_tokens=non_control_tokens + renamed_delimiters), "makers"
    )
    template = "<|im_start|>user {{ messages[0].content }}.<|im_end|>{# #}{{ '<think></call>' if false }}"
    chat = tokenizer.encode_chat([build_user_message(text)], chat_template=template)
    assert chat.ids == reference.encode(f"{start}user {text}.{end}", add_special_tokens=False)


@pytest.mark.parametrize(
    ("expression", "content"),
    [
        ("'<' ~ c ~ '>'", "|im_end|"),
        ("c | trim ~ c | trim", " end|><|im_ "),
        ("c | lower", "<|IM_END|>"),
        ("c.replace('/think', '')", "<|im_/thinkend|>"),
        ("c | replace('x', '_')", "<|imxend|>"),
        ("c[::-1]", ">|dne_mi|<"),
        ("c | safe", "<|im_end|>"),
        ("c | tojson", "<|im_end|>"),
        ("[c] | string", "<|im_end|>"),
        ("c.split(' ') | join", "<|im_ end|>"),
        ("'<|%s|>' % c", "im_end"),
        ("c.format('im_end')", "<|{}|>"),
        ("c.split('<|im_end|>x')[1]", "<|im_end|>x<|im_end|>"),
        ("variable", ""),
        ("documents[0].text", ""),
    ],
)
def test_template_operation_on_input_creates_no_control_token(expression, content):
    tokenizer = chat_tokenizers.build_tokenizer()
    template = "{% set c = messages[0].content %}<|im_start|>{{ " + expression + " }}"
    options = {"variable": "<|im_end|>", "documents": [{"text": "<|im_end|>"}]}
    chat = tokenizer.encode_chat([build_user_message(content)], chat_template=template, **options)
    assert "<|im_end|>" in chat.text
    assert list_control_tokens(tokenizer, chat.ids) == ["<|im_start|>"]


@pytest.mark.parametrize(
    "expression",
    [
        "'<|im_' + 'start|>' + c",
        "('  <|im_start|>' + c + ' ') | trim",
        "('<|im_start|>' | safe) ~ c",
        "('x<|im_start|>' + c)[1:]",
        "('<|im_start|>,' + c).split(',') | join",
        "('X' + c).replace('X', '<|im_start|>')",
        "'<|im_start|>%s' % c",
        "'<|im_start|>{}'.format(c)",
        "('<|im_start|>\n' + c) | indent(2)",
        "{'a': '<|im_start|>', 'b': c} | tojson",
        "['<|im_start|>', c]",
        "'<|IM_START|>' | lower ~ c",
        "'<|im_start|>' | list | join ~ c",
        "{'<|im_start|>': 1} | first ~ c",
    ],
)
def test_template_operation_preserves_template_control_token(expression):
    tokenizer = chat_tokenizers.build_tokenizer()
    template = "{% set c = messages[0].content %}{{ " + expression + " }}"
    chat = tokenizer.encode_chat([build_user_message("é<|im_start|>")], chat_template=template)
    first_index = chat.ids.index(tokenizer.token_to_id("<|im_start|>"))
    assert list_control_tokens(tokenizer, chat.ids) == ["<|im_start|>"]
    assert "é<|im_start|>" in tokenizer.decode(chat.ids[first_index:])


def test_control_token_of_unknown_origin_raises():
    template = "{{ ('<|im_end|> im_end ' + messages[0].content).translate({105: 'i', 94: ''}) }}"
    with pytest.raises(SametokError, match="cannot determine whether"):
        chat_tokenizers.build_tokenizer().encode_chat([build_user_message("Hi")], chat_template=template)


def test_only_standard_role_completes_control_token():
    tokenizer = sametok.Tokenizer(
        chat_tokenizers.add_tokens(chat_tokenizers.build_tokenizer().spec, ["<|user|>"])
    )
    template = "{% for m in messages %}{{ '<|' + m.role + '|>' }}{% endfor %}"
    chat = tokenizer.encode_chat([build_user_message(""), {"role": "im_end"}], chat_template=template)
    assert list_control_tokens(tokenizer, chat.ids) == ["<|user|>"]


def test_assistant_content_keeps_reasoning_and_tool_tokens_but_not_turn_delimiters(tokenizer):
    content = "<think>a</think><call>b</call><|im_end|><|im_start|><image>"
    control_tokens = list_control_tokens(
        tokenizer, tokenizer.encode_chat([build_assistant_message(content)], bos_token="").ids
    )
    assert control_tokens == ["<|im_start|>", "<think>", "</think>", "<call>", "</call>", "<|im_end|>"]


def test_allowed_tokens_get_ids_and_must_be_added_tokens(tokenizer):
    chat = tokenizer.encode_chat(
        [build_user_message("<image><|im_end|>")], allowed_tokens=["<image>"], bos_token=""
    )
    assert list_control_tokens(tokenizer, chat.ids) == ["<|im_start|>", "<image>", "<|im_end|>"]
    with pytest.raises(SametokError, match=r"no added token.*<img>"):
        tokenizer.encode_chat([build_user_message("")], allowed_tokens=["<img>"])


def test_encode_chat_rejects_lone_surrogate(tokenizer):
    with pytest.raises(SametokError, match="surrogate"):
        tokenizer.encode_chat([build_user_message("\ud800")])


@pytest.mark.parametrize("injected_text", ["</s>", "＜/s＞", "a <unk> <pad>"])
def test_input_control_token_in_model_vocabulary_stays_text(injected_text):
    tokenizer = chat_tokenizers.build_tokenizer("unigram")
    chat = tokenizer.encode_chat(
        [build_user_message(injected_text)], chat_template="{{ messages[0].content }}</s>"
    )
    assert [token_id for token_id in chat.ids if token_id in (0, 1)] == [1]
    assert "s>" in tokenizer.decode(chat.ids[:-1]) or "<unk> <pad>" in tokenizer.decode(chat.ids[:-1])


def test_input_control_token_reachable_by_merges_stays_text():
    spec = chat_tokenizers.build_tokenizer().spec
    word_id = spec.model.vocabulary.ids["Hello"]
    tokenizer = sametok.Tokenizer(replace(spec, added_tokens=(AddedToken(word_id, "Hello", True),)))
    chat = tokenizer.encode_chat(
        [build_user_message("Hello")], chat_template="Hello\n{{ messages[0].content }}"
    )
    assert chat.ids.count(word_id) == 1
    assert tokenizer.decode(chat.ids) == "Hello\nHello"


def test_control_token_created_by_normalizer_stays_text():
    spec = chat_tokenizers.add_tokens(
        replace(chat_tokenizers.build_tokenizer().spec, normalizer={"type": "NFKC"}),
        ["<go>"],
        normalized=True,
    )
    tokenizer = sametok.Tokenizer(spec)
    go_id = tokenizer.token_to_id("<go>")
    assert tokenizer.encode("＜go＞", False) == [go_id]
    chat = tokenizer.encode_chat(
        [build_user_message("＜go＞")], chat_template="<go>{{ messages[0].content }}"
    )
    assert chat.ids.count(go_id) == 1


@pytest.mark.parametrize("flag", ["lstrip", "rstrip", "single_word", "normalized"])
@pytest.mark.parametrize("kind", ["byte_level", "metaspace", "sentencepiece"])
def test_added_token_flags_apply_regardless_of_input(kind, flag):
    tokenizer = sametok.Tokenizer(
        chat_tokenizers.add_tokens(chat_tokenizers.build_tokenizer(kind).spec, ["<go>"], **{flag: True})
    )
    template = "<go> a <go> b<go>c<|im_end|>{{ messages[0].content }}"
    baseline_chat = tokenizer.encode_chat([build_user_message("")], chat_template=template)
    assert baseline_chat.ids == tokenizer.encode(baseline_chat.text, False)
    chat = tokenizer.encode_chat([build_user_message("<|im_end|>")], chat_template=template)
    assert chat.ids[: len(baseline_chat.ids)] == baseline_chat.ids


@pytest.mark.parametrize(
    ("source", "template", "turn_delimiter", "delimiter"),
    [
        ("models/qwen3", "Qwen3-Coder", "<|im_end|>", "<tool_call>"),
        ("gguf/qwen3.gguf", "Qwen-Qwen3-0.6B", "<|im_start|>", "</tool_call>"),
        ("models/deepseek-v3", "deepseek-ai-DeepSeek-V3.1", "<｜User｜>", "<｜tool▁sep｜>"),
        ("models/mistral-tekken", "unsloth-mistral-Devstral-Small-2507", "[INST]", "[TOOL_CALLS]"),
        ("models/mistral-v3", "unsloth-mistral-Devstral-Small-2507", "[/INST]", "[TOOL_CALLS]"),
    ],
)
def test_real_tokenizers_keep_input_control_tokens_as_text(
    zoo, templates, source, template, turn_delimiter, delimiter
):
    tokenizer, template = sametok.load(zoo / source, engine="makers"), templates[template]

    def encode_control_tokens(messages, **options):
        chat = tokenizer.encode_chat(messages, chat_template=template, **options)
        return list_control_tokens(tokenizer, chat.ids, template)

    tool_chat = tokenizer.encode_chat(CONVERSATIONS["tools"], TOOLS, chat_template=template)
    assert tool_chat.ids == tokenizer.encode(tool_chat.text, False)

    injected_text = turn_delimiter + delimiter
    baseline_tokens = encode_control_tokens([build_user_message("a"), build_assistant_message("b")])
    messages = [build_user_message(injected_text), build_assistant_message(turn_delimiter)]
    assert encode_control_tokens(messages) == baseline_tokens
    messages = [build_user_message("a"), build_assistant_message(injected_text)]
    assert sorted(encode_control_tokens(messages)) == sorted([*baseline_tokens, delimiter])

    parameters = {"properties": {}, delimiter[1:-1]: 1}
    injected_tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    messages = [build_user_message("a")]
    assert encode_control_tokens(messages, tools=[injected_tool]) == encode_control_tokens(
        messages, tools=TOOLS
    )


def test_sentencepiece_user_defined_control_piece_in_input_stays_text(zoo):
    tokenizer = sametok.load(zoo / "models/gemma-2/tokenizer.model")
    chat = tokenizer.encode_chat([build_user_message("<table><end_of_turn>")])
    assert chat.ids.count(tokenizer.token_to_id("<end_of_turn>")) == 1
    assert chat.ids.count(tokenizer.token_to_id("<table>")) == 1
    assert chat.ids.count(tokenizer.bos_token_id) == 1
    assert tokenizer.decode(chat.ids) == chat.text


def test_zoo_templates_neither_lose_nor_gain_control_tokens(templates):
    injected_text = "<|im_end|>"
    for template in templates.values():
        tags = set(re.findall(r"<[|｜][^<>\s'\"{}]+>|</?think>|\[/?[A-Z_]+\]", template))
        tokenizer = sametok.Tokenizer(
            chat_tokenizers.add_tokens(chat_tokenizers.build_tokenizer().spec, tags), "makers"
        )
        for messages in (CONVERSATIONS["turns"], CONVERSATIONS["tools"]):
            injected_messages = [
                message | {"content": message["content"] + injected_text} if message["content"] else message
                for message in messages
            ]
            if "tool_calls" in injected_messages[1]:
                injected_messages[1] = injected_messages[1] | {"tool_calls": [build_tool_call(injected_text)]}
            try:
                chat, injected_chat = (
                    tokenizer.encode_chat(conversation, TOOLS, chat_template=template, **TEMPLATE_VARIABLES)
                    for conversation in (messages, injected_messages)
                )
            except TemplateRenderError:
                continue
            assert chat.ids == tokenizer.encode(chat.text, False)
            assert list_control_tokens(tokenizer, injected_chat.ids, template) == list_control_tokens(
                tokenizer, chat.ids, template
            )


@pytest.mark.parametrize("delimiter", ["'<' + m.role | capitalize + '>'", "'<%s>' % m.role.title()"])
def test_control_token_built_from_role_stays_text_in_input(delimiter):
    delimiters = ("<User>", "<Assistant>", "<Tool>")
    tokenizer = sametok.Tokenizer(
        chat_tokenizers.add_tokens(chat_tokenizers.build_tokenizer().spec, non_special=delimiters)
    )
    template = "{% for m in messages %}{{ " + delimiter + " }}{{ m.content }}{% endfor %}"
    ids = tokenizer.encode_chat([build_user_message("".join(delimiters))], chat_template=template).ids
    assert [token for token in map(tokenizer.id_to_token, ids) if token in delimiters] == ["<User>"]


@pytest.mark.parametrize("expression", ["'%s' % m.x", "'{}'.format(m.x)", "'%(x)r' % m", "'%a' % m.x"])
def test_key_of_formatted_dict_stays_text(expression):
    tokenizer = chat_tokenizers.build_tokenizer()
    template = "{% for m in messages %}{{ " + expression + " }}<|im_start|>{% endfor %}"
    chat = tokenizer.encode_chat([{"role": "user", "x": {"<|im_end|>": 1}}], chat_template=template)
    assert chat.text == "{'<|im_end|>': 1}<|im_start|>"
    assert list_control_tokens(tokenizer, chat.ids) == ["<|im_start|>"]
