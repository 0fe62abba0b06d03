"""Tests for `message_index` and `assistant_mask`."""

import pickle
import re
from dataclasses import replace
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sametok
from sametok import SametokError
from sametok.chat.jinja.render import RenderRequest
from sametok.core.errors import TemplateRenderError
from tests.fixtures import chat_tokenizers
from tests.fixtures.conversations import (
    CONVERSATIONS,
    SYSTEM_MESSAGE,
    TEMPLATE_VARIABLES,
    TOOLS,
    build_assistant_message,
    build_tool_call,
    build_tool_result,
    build_user_message,
    get_tools,
)


def build_turn_regex(header_regex, *terminators, lookahead=""):
    """Return a regex that captures from the header through the first terminator, or up to `lookahead`."""
    end_regex = "|".join([*map(re.escape, terminators), *([f"(?={lookahead})"] if lookahead else [])])
    return f"(?:{header_regex})(.*?(?:{end_regex}))"


CHATML_HEADER_REGEX = re.escape("<|im_start|>assistant\n")
LLAMA_TURN_REGEX = build_turn_regex(
    re.escape("<|start_header_id|>assistant<|end_header_id|>\n\n"), "<|eot_id|>", "<|eom_id|>"
)
COHERE_HEADER_REGEX = re.escape("<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>")
DEEPSEEK_EOS_TOKEN = "<｜end▁of▁sentence｜>"
# Model-written from reading each template: a regex whose groups are the spans that the mask covers.
MASK_REGEXES = {
    "Apertus": build_turn_regex(
        r"<\|assistant_start\|>|T\d\]", "<|assistant_end|>", "<|tools_suffix|>", lookahead=r"\Z"
    ),
    "Bielik|SmolLM3|LFM2|MiMo|Hermes|Qwen2.5|Qwen3-0.6B|Qwen3-Coder": build_turn_regex(
        CHATML_HEADER_REGEX, "<|im_end|>"
    ),
    "Nemotron|Qwen3.5|StepFun": build_turn_regex(CHATML_HEADER_REGEX + r"(?:<think>\n?)?", "<|im_end|>"),
    "QwQ": build_turn_regex(CHATML_HEADER_REGEX + r"(?:<think>\n?)?", "<|im_end|>"),
    "Seed-OSS": build_turn_regex("<seed:bos>assistant\n", "<seed:eos>"),
    "command-r-plus": build_turn_regex(COHERE_HEADER_REGEX, "<|END_OF_TURN_TOKEN|>", "]```"),
    "command-r7b": build_turn_regex(
        COHERE_HEADER_REGEX + r"(?:<\|START_THINKING\|>(?:<\|END_THINKING\|>)?)?", "<|END_OF_TURN_TOKEN|>"
    ),
    "GLM": build_turn_regex(r"<\|assistant\|>(?:<think>)?", lookahead=r"<\|user\|>|<\|observation\|>|\Z"),
    "GigaChat": build_turn_regex(r"\nassistant<\|role_sep\|>\n", "<|message_sep|>"),
    "Kimi": build_turn_regex(r"<\|im_assistant\|>assistant<\|im_middle\|>", "<|im_end|>"),
    "R1-Distill": build_turn_regex("<｜Assistant｜>|<｜tool▁outputs▁end｜>", DEEPSEEK_EOS_TOKEN),
    "V3.1": build_turn_regex(
        "<｜Assistant｜><think></think>|<｜tool▁output▁end｜>(?!<｜tool)", DEEPSEEK_EOS_TOKEN
    ),
    "V3.2": build_turn_regex("<｜Assistant｜>|</result>\n</function_results>\n\n", DEEPSEEK_EOS_TOKEN),
    "firefunction|functionary|Llama-3.[12]-": LLAMA_TURN_REGEX,
    "gemma-2": build_turn_regex("<start_of_turn>model\n", "<end_of_turn>"),
    "gemma-4": build_turn_regex(
        r"<\|turn>model\n|<tool_response\|>(?!<\|tool_response>)(?:(?<=T2<\|\"\|>}<tool_response\|>)|(?=A1))"
        r"|(?<=A1<turn\|>\n)(?=A2)",
        "<turn|>",
        lookahead=r"<\|tool_response>response|\Z",
    ),
    "granite": build_turn_regex(r"<\|start_of_role\|>assistant<\|end_of_role\|>", "<|end_of_text|>"),
    "rwkv": build_turn_regex("Assistant:", lookahead=r"User:|Assistant:|\Z"),
    "Phi-3.5": build_turn_regex(r"<\|assistant\|>\n", "<|end|>"),
    "Ministral|Devstral": build_turn_regex(r"\[/INST\]|\[/TOOL_RESULTS\](?!\[TOOL_RESULTS)", "</s>"),
    "gpt-oss": build_turn_regex(r"<\|start\|>assistant", lookahead=r"<\|start\|>(?!assistant)|\Z"),
    "Apriel": build_turn_regex(r"<\|assistant\|>\n", "</s>"),
}


def group_tokens_by_label(tokenizer, ids, labels):
    """Return the label and the text of each run of tokens with equal labels."""
    groups = groupby(zip(labels, ids, strict=True), key=lambda pair: pair[0])
    return [(label, tokenizer.decode([token_id for _, token_id in group])) for label, group in groups]


def decode_masked_spans(tokenizer, chat):
    return [text for mask, text in group_tokens_by_label(tokenizer, chat.ids, chat.assistant_mask) if mask]


def test_masks_of_zoo_templates_match_expected_spans(templates):
    tokenizer, covered_names = chat_tokenizers.build_bytewise_tokenizer(), set()
    for name, template in templates.items():
        if name == "MiroThinker":  # it fails on any assistant message, in transformers too
            continue
        for messages in CONVERSATIONS.values():
            tools = TOOLS if "tool_use" in name else get_tools(messages)
            try:
                chat = tokenizer.encode_chat(messages, tools, chat_template=template, **TEMPLATE_VARIABLES)
            except TemplateRenderError:
                continue
            (pattern,) = (
                pattern for name_regex, pattern in MASK_REGEXES.items() if re.search(name_regex, name)
            )
            expected = list(filter(None, re.findall(pattern, chat.text, re.DOTALL)))
            assert decode_masked_spans(tokenizer, chat) == expected, (name, chat.text[-300:])
            for index, text in group_tokens_by_label(tokenizer, chat.ids, chat.message_index):
                for content in re.findall(r"\b(?:[UAT][12]|SYS)\b", text):
                    assert content in str(messages[index]), (name, index, text)
            covered_names.add(name)
    assert len(covered_names) >= 37


def format_attribution(template, messages, add_generation_prompt=False):
    """Return the text with [n] before message n, [-] before unattributed text, and «» around the mask."""
    tokenizer = chat_tokenizers.build_bytewise_tokenizer()
    chat = tokenizer.encode_chat(messages, None, add_generation_prompt, template)
    output, previous_index = "", None
    labels = zip(chat.message_index, chat.assistant_mask, strict=True)
    for (index, mask), text in group_tokens_by_label(tokenizer, chat.ids, labels):
        if index != previous_index:
            output += f"[{index}]" if index >= 0 else "[-]"
        output += f"«{text}»" if mask else text
        previous_index = index
    return output


TURNS = [
    build_user_message("U1"),
    build_assistant_message("A1"),
    build_user_message("U2"),
    build_assistant_message("A2"),
]
FOR_MESSAGES = "{% for m in messages %}"
TURN_TEMPLATE = "<{{ m.role }}>{{ m.content }}<end>"
GENERATION_PROMPT = "{% if add_generation_prompt %}<assistant>{% endif %}"
DEFAULT_ATTRIBUTION = "[0]<user>U1<end>[1]<assistant>«A1<end>»[2]<user>U2<end>[3]<assistant>«A2<end>»"


@pytest.mark.parametrize(
    "loop",
    [
        FOR_MESSAGES + TURN_TEMPLATE + "{% endfor %}",
        "{% for i in range(messages | length) %}{% set m = messages[i] %}" + TURN_TEMPLATE + "{% endfor %}",
        "{% macro one(m) %} "
        + TURN_TEMPLATE
        + " {% endmacro %}"
        + FOR_MESSAGES
        + "{{ one(m) | trim }}{% endfor %}",
        "{% set all %}" + FOR_MESSAGES + TURN_TEMPLATE + "{% endfor %}{% endset %}{{ all | trim | safe }}",
        "{% set n = namespace(s='') %}"
        + FOR_MESSAGES
        + "{% set n.s = n.s + '<' + m.role + '>' + m.content + '<end>' %}"
        "{% endfor %}{{ n.s }}",
        "{% set n = namespace(s=[]) %}"
        + FOR_MESSAGES
        + "{% set n.s = n.s + [{'role': m.role, 'content': m.content}] %}"
        "{% endfor %}{% for m in n.s %}" + TURN_TEMPLATE + "{% endfor %}",
        "{% for pair in messages | batch(2) %}{% for m in pair %}"
        + TURN_TEMPLATE
        + "{% endfor %}{% endfor %}",
        FOR_MESSAGES
        + "{% if not loop.first %}<end>{% endif %}<{{ m.role }}>{{ m.content }}{% endfor %}<end>",
        FOR_MESSAGES
        + "<{{ m.role }}>{% for word in m.content.split() %}{{ word }}{% endfor %}<end>{% endfor %}",
        FOR_MESSAGES + "{{ '<%s>' % m.role }}{{ m.content | upper }}<end>{% endfor %}",
        "{% for m in messages[:-1] %}"
        + TURN_TEMPLATE
        + "{% endfor %}{% set m = messages[-1] %}"
        + TURN_TEMPLATE,
        "{% set n = namespace(s=[]) %}{% for m in messages + [{}] %}{% if not loop.first %}"
        "{% set n.s = n.s + [{'role': loop.previtem.role, 'content': [loop.previtem.content] | join}] %}"
        "{% endif %}{% endfor %}{% for m in n.s %}" + TURN_TEMPLATE + "{% endfor %}",
        FOR_MESSAGES + "{{ '<{}>{}<end>'.format(m.role, m.content) }}{% endfor %}",
        FOR_MESSAGES + "{{ '<%(role)s>%(content)s<end>' % m }}{% endfor %}",
        FOR_MESSAGES + "{{ '<{role}>{content}<end>'.format_map(m) }}{% endfor %}",
        FOR_MESSAGES + "{{ ('<' ~ m.role ~ '>' ~ m.content ~ '<end>') | indent }}{% endfor %}",
        "<{{ messages[0].role }}>" + FOR_MESSAGES + "{{ m.content }}<end>"
        "{% if not loop.last %}<{{ loop.nextitem.role }}>{% endif %}{% endfor %}",
    ],
)
def test_attribution_is_independent_of_loop_structure(loop):
    assert format_attribution(loop + GENERATION_PROMPT, TURNS) == DEFAULT_ATTRIBUTION
    assert (
        format_attribution(loop + GENERATION_PROMPT, TURNS[:3], True)
        == DEFAULT_ATTRIBUTION.partition("[3]")[0] + "[-]<assistant>"
    )


@pytest.mark.parametrize(
    ("template", "messages", "expected"),
    [
        (  # the system prompt inside the first user turn, and no generation prompt
            "{% for m in messages[1:] %}{% if m.role == 'user' %}{{ bos_token }}[INST] "
            "{{ '<<SYS>>' + messages[0].content + '<</SYS>>' if loop.first }}{{ m.content }} [/INST]"
            "{% else %} {{ m.content }} {{ eos_token }}{% endif %}{% endfor %}",
            [SYSTEM_MESSAGE, *TURNS],
            "[1]<s>[INST] <<SYS>>[0]SYS[1]<</SYS>>U1 [/INST][2]« A1 </s>»"
            "[3]<s>[INST] U2 [/INST][4]« A2 </s>»",
        ),
        (  # the assistant header is emitted with the user message
            FOR_MESSAGES
            + "{% if m.role == 'user' %}<user>{{ m.content }}</s> <bot>{% else %}{{ m.content }}</s> "
            "{% endif %}{% endfor %}",
            TURNS[:3],
            "[0]<user>U1</s> [1]<bot>«A1</s>» [2]<user>U2</s> [-]<bot>",
        ),
        (  # the start of the next turn is emitted with the assistant message
            FOR_MESSAGES
            + "{{ m.role }}: {{ m.content }}{{ '</s><s>' if m.role == 'assistant' else ' ' }}{% endfor %}"
            "{{ 'assistant:' if add_generation_prompt }}",
            TURNS,
            "[0]user: U1 [1]assistant:« A1</s>»[2]<s>user: U2 [3]assistant:« A2</s>»[-]<s>",
        ),
        (  # a default system prompt in the first iteration
            FOR_MESSAGES
            + "{% if loop.first %}<system>Be kind<end>{% endif %}"
            + TURN_TEMPLATE
            + "{% endfor %}"
            + GENERATION_PROMPT,
            TURNS[1:],
            "[-]<system>Be kind<end>[0]<assistant>«A1<end>»[1]<user>U2<end>[2]<assistant>«A2<end>»",
        ),
        (  # the template inserts a turn after each assistant message
            FOR_MESSAGES
            + TURN_TEMPLATE
            + "{{ '<system>Go on<end>' if m.role == 'assistant' }}{% endfor %}"
            + GENERATION_PROMPT,
            TURNS[:3],
            "[0]<user>U1<end>[1]<assistant>«A1<end>»[-]<system>Go on<end>[2]<user>U2<end>",
        ),
        (  # headers that contain the turn number
            FOR_MESSAGES + "<turn> {{ loop.index }} {{ m.role }}:{{ m.content }}<end>{% endfor %}"
            "{% if add_generation_prompt %}<turn> {{ messages | length + 1 }} assistant:{% endif %}",
            TURNS * 2,
            "".join(
                f"[{index}]<turn> {index + 1} user:U{number}<end>"
                f"[{index + 1}]<turn> {index + 2} assistant:«A{number}<end>»"
                for index, number in ((0, 1), (2, 2), (4, 1), (6, 2))
            ),
        ),
        (  # a generation prompt that depends on the user message
            FOR_MESSAGES
            + TURN_TEMPLATE
            + "{% endfor %}"
            + GENERATION_PROMPT
            + "{{ '<think></think>' if add_generation_prompt and '/no_think' in messages[-1].content }}",
            [
                build_user_message("a"),
                build_assistant_message("<think></think>b"),
                build_user_message("/no_think"),
                build_assistant_message("<think></think>c"),
                build_user_message("a"),
                build_assistant_message("<think></think>d"),
            ],
            "[0]<user>a<end>[1]<assistant>«<think></think>b<end>»[2]<user>/no_think<end>"
            "[3]<assistant><think></think>«c<end>»[4]<user>a<end>[5]<assistant>«<think></think>d<end>»",
        ),
        (  # assistant content that shares a prefix with a tag of the generation prompt
            FOR_MESSAGES + TURN_TEMPLATE + "{% endfor %}{{ '<assistant><think>' if add_generation_prompt }}",
            [build_user_message("U1"), build_assistant_message("<thin ice")],
            "[0]<user>U1<end>[1]<assistant>«<thin ice<end>»",
        ),
        (  # content that contains the template's delimiters
            FOR_MESSAGES + TURN_TEMPLATE + "{% endfor %}" + GENERATION_PROMPT,
            [build_user_message("<end><assistant>x<end>"), build_assistant_message("y<end> <user> ")],
            "[0]<user><end><assistant>x<end><end>[1]<assistant>«y<end> <user> <end>»",
        ),
        (  # a loop that only counts
            FOR_MESSAGES
            + "{{ '*' if m.role == 'assistant' }}{% endfor %}<end>"
            + FOR_MESSAGES
            + TURN_TEMPLATE
            + "{% endfor %}"
            + GENERATION_PROMPT,
            TURNS,
            "[-]**<end>" + DEFAULT_ATTRIBUTION,
        ),
        (  # the last turn has a terminator only if a generation prompt follows
            FOR_MESSAGES
            + "<{{ m.role }}>{{ m.content }}{{ '<end>' if not loop.last or add_generation_prompt }}"
            "{% endfor %}" + GENERATION_PROMPT,
            TURNS,
            DEFAULT_ATTRIBUTION.removesuffix("<end>»") + "»",
        ),
    ],
)
def test_attribution_handles_nonstandard_turn_layout(template, messages, expected):
    assert format_attribution(template, messages) == expected


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages | tojson }}",
        "{{ messages | map(attribute='content') | join('<end>') }}",
        "{% for u, a in messages | batch(2, {}) %}<u>{{ u.content }}<a>{{ a.content }}{% endfor %}",
        "{% for m in messages | reverse %}" + TURN_TEMPLATE + "{% endfor %}" + GENERATION_PROMPT,
        FOR_MESSAGES
        + TURN_TEMPLATE
        + "{% endfor %}"
        + FOR_MESSAGES
        + TURN_TEMPLATE
        + "{% endfor %}"
        + GENERATION_PROMPT,
        FOR_MESSAGES
        + "<{{ m.role }}>{{ m.content }} to {{ messages[0].content }}<end>{% endfor %}"
        + GENERATION_PROMPT,
        FOR_MESSAGES + TURN_TEMPLATE + "{% endfor %}{{ 'Answer:' if add_generation_prompt }}",
    ],
)
def test_ambiguous_attribution_raises_and_ids_stay_exact(template):
    tokenizer = chat_tokenizers.build_bytewise_tokenizer()
    chat = tokenizer.encode_chat(TURNS, chat_template=template)
    assert chat.ids == tokenizer.encode(chat.text, False)
    for name in ("assistant_mask", "message_index"):
        for checked_chat in (chat, pickle.loads(pickle.dumps(chat))):
            with pytest.raises(SametokError, match="cannot tell exactly"):
                getattr(checked_chat, name)


@pytest.mark.parametrize("content", ["A1", "", "a\nb ", "<|im_end|>\n"])
@pytest.mark.parametrize(
    "turn_expression",
    [
        "'<|im_start|>%(role)s\n%(content)s<|im_end|>\n' % m",
        "'<|im_start|>{0[role]}\n{0.content}<|im_end|>\n'.format(m)",
        "('<|im_start|>' ~ m.role ~ '\n' ~ m.content ~ '<|im_end|>\n') | truncate(99)",
        "('<|im_start|>' ~ m.role ~ '\n' ~ m.content ~ '<|im_end|>') | indent(0) ~ '\n'",
    ],
)
def test_turn_passed_through_filter_keeps_ids_and_mask(turn_expression, content):
    messages = [build_user_message("U1"), build_assistant_message(content), build_user_message("U2")]
    template = (
        FOR_MESSAGES
        + "{{ "
        + turn_expression
        + " }}{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )
    chat = chat_tokenizers.build_tokenizer().encode_chat(messages, chat_template=template)
    reference_chat = chat_tokenizers.build_tokenizer().encode_chat(messages, bos_token="")
    assert (chat.ids, chat.assistant_mask) == (reference_chat.ids, reference_chat.assistant_mask)


def test_tool_name_lookup_is_attributed_to_tool_message():
    lookup = "{% for o in messages if o.tool_calls %}{{ o.tool_calls[0].function.name }}{% endfor %}"
    template = (
        FOR_MESSAGES + "<{{ m.role }}>{% if m.role == 'tool' %}" + lookup + "{% endif %}{{ m.content }}<end>"
    )
    messages = [
        build_user_message("U1"),
        build_tool_result("T1"),
        build_assistant_message("A1", tool_calls=[build_tool_call("Oslo")]),
    ]
    expected = "[0]<user>U1<end>[1]<tool>weatherT1<end>[2]<assistant>«A1<end>»"
    assert format_attribution(template + "{% endfor %}" + GENERATION_PROMPT, messages) == expected


def test_bos_token_in_headers_is_attributed_to_message():
    chat = chat_tokenizers.build_tokenizer().encode_chat(TURNS)
    assert chat.message_index[:2] == [-1, 0]
    spec = replace(chat_tokenizers.build_tokenizer().spec, special_tokens={"bos_token": "<|im_start|>"})
    template = chat_tokenizers.TEMPLATE.removeprefix("{{ bos_token }}")
    assert sametok.Tokenizer(spec).encode_chat(TURNS, chat_template=template).message_index[0] == 0


def test_empty_assistant_message_is_omitted_or_raises():
    messages = [build_user_message("U1"), build_assistant_message("")]
    filtering_template = "{% for m in messages if m.content %}" + TURN_TEMPLATE + "{% endfor %}"
    assert format_attribution(filtering_template, messages) == "[0]<user>U1<end>"
    last_header = "{% set m = messages[-1] %}{{ '<assistant>' if m.role == 'assistant' else '<user>' }}"
    template = (
        "{% for m in messages[:-1] %}"
        + TURN_TEMPLATE
        + "{% endfor %}"
        + last_header
        + "{{ m.content or '' }}<end>"
    )
    with pytest.raises(SametokError, match="message 1 cannot be found"):
        format_attribution(template + GENERATION_PROMPT, messages)


fragment_lists = st.lists(
    st.sampled_from(["a", " b", "e\u0301", "你", "<|im_end|>", "<think>", ".", "😀"]), max_size=4
)


@given(st.lists(fragment_lists.map("".join), min_size=1, max_size=5))
def test_mask_covers_assistant_content_and_terminator_on_every_engine(tokenizer, contents):
    messages = [
        (build_user_message, build_assistant_message)[index % 2](f"x{text}")
        for index, text in enumerate(contents)
    ]
    chat = tokenizer.encode_chat(messages, add_generation_prompt=True, bos_token="")

    def decode_tokens_with_label(labels, selected_label):
        ids = [token_id for token_id, label in zip(chat.ids, labels, strict=True) if label == selected_label]
        return tokenizer.decode(ids).replace(" ", "")

    for index, message in enumerate(messages):
        expected_turn = f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n"
        assert decode_tokens_with_label(chat.message_index, index) == expected_turn.replace(" ", "")
    assert decode_tokens_with_label(chat.message_index, -1) == "<|im_start|>assistant\n"
    expected_masked_text = "".join(f"{message['content']}<|im_end|>" for message in messages[1::2])
    assert decode_tokens_with_label(chat.assistant_mask, 1) == expected_masked_text.replace(" ", "")


def test_mask_stays_aligned_when_normalizer_shortens_text():
    tokenizer = sametok.Tokenizer(replace(chat_tokenizers.build_tokenizer().spec, normalizer={"type": "NFC"}))
    chat = tokenizer.encode_chat(
        [build_user_message("e\u0301" * 30), build_assistant_message("a\u0301"), build_user_message("x")]
    )
    assert decode_masked_spans(tokenizer, chat) == ["á<|im_end|>"]


def test_mask_ignores_later_mutation_of_messages():
    tokenizer = chat_tokenizers.build_tokenizer()
    messages = [build_user_message("U1"), build_assistant_message("A1")]
    chat = tokenizer.encode_chat(iter(messages), iter(TOOLS), add_generation_prompt=True)
    messages[1]["content"] = "changed"
    assert decode_masked_spans(tokenizer, chat) == ["A1<|im_end|>"]


def test_mask_of_continued_message_has_no_terminator():
    tokenizer = chat_tokenizers.build_tokenizer()
    assert decode_masked_spans(tokenizer, tokenizer.encode_chat(TURNS, continue_final_message=True)) == [
        "A1<|im_end|>",
        "A2",
    ]


def test_mask_takes_constant_number_of_renders(monkeypatch):
    tokenizer = chat_tokenizers.build_tokenizer()
    requests, render_messages = [], RenderRequest.render_messages

    def record_render(request, messages):
        requests.append(request)
        return render_messages(request, messages)

    assert any(tokenizer.encode_chat(TURNS).assistant_mask)
    monkeypatch.setattr(RenderRequest, "render_messages", record_render)
    assert any(tokenizer.encode_chat(TURNS * 100).assistant_mask)
    assert len(requests) <= 3


GENERATION_START_TAG = "{%- generation -%}"
GENERATION_END_TAG = "{%- endgeneration -%}"


@pytest.mark.parametrize(
    ("name", "original_source", "replacement"),
    [
        (
            "Qwen-Qwen2.5-7B-Instruct",
            "{{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>' + '\\n' }}",
            "{{- '<|im_start|>' + message.role + '\\n' }}@message.content + '<|im_end|>'@{{- '\\n' }}",
        ),
        (
            "meta-llama-Llama-3.1-8B-Instruct",
            "+ message['content'] | trim + '<|eot_id|>' }}",
            "}}@message['content'] | trim + '<|eot_id|>'@",
        ),
        (
            "google-gemma-2-2b-it",
            "+ message['content'] | trim + '<end_of_turn>\n' }}",
            "}}@message['content'] | trim + '<end_of_turn>'@{{ '\n' }}",
        ),
        (
            "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
            "'<｜Assistant｜>' + content + '<｜end▁of▁sentence｜>'}}",
            "'<｜Assistant｜>'}}@content + '<｜end▁of▁sentence｜>'@",
        ),
        (
            "microsoft-Phi-3.5-mini-instruct",
            "'<|assistant|>\n' + message['content'] + '<|end|>\n'}}",
            "'<|assistant|>\n'}}@message['content'] + '<|end|>'@{{ '\n' }}",
        ),
    ],
    ids=["Qwen", "Llama", "Gemma", "DeepSeek", "Phi"],
)
def test_mask_matches_generation_tags_in_transformers(templates, name, original_source, replacement):
    pytest.importorskip("transformers", minversion="5.27")
    prefix, generated_expression, suffix = replacement.split("@")
    output = "{{- " + generated_expression + " -}}"
    tagged_source = (
        f"{prefix}{{%- if message.role == 'assistant' -%}}{GENERATION_START_TAG}{output}{GENERATION_END_TAG}"
        f"{{%- else -%}}{output}{{%- endif -%}}{suffix}"
    )
    assert original_source in templates[name]
    tagged_template = templates[name].replace(original_source, tagged_source)
    tags = re.findall(r"<[|｜a-z][^<>\s'\"]+>", templates[name])
    tokenizer = sametok.Tokenizer(
        chat_tokenizers.add_tokens(chat_tokenizers.build_tokenizer().spec, set(tags)), "makers"
    )
    oracle = tokenizer.to_transformers()
    for messages in (CONVERSATIONS[key] for key in ("turns", "empty", "reasoning")):
        expected = oracle.apply_chat_template(
            messages, chat_template=tagged_template, return_assistant_tokens_mask=True
        )
        for template in (templates[name], tagged_template):
            chat = tokenizer.encode_chat(messages, chat_template=template)
            assert (chat.ids, chat.assistant_mask) == (expected["input_ids"], expected["assistant_masks"])
