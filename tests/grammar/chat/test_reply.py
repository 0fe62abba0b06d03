import pickle
import random

import pytest

import sametok
from sametok import Grammar, SametokError
from tests.fixtures.chat_tokenizers import build_tokenizer
from tests.fixtures.replies import USER_MESSAGE, build_call, build_template_tokenizer
from tests.grammar.chat.walks import (
    SCHEMAS_BY_NAME,
    assert_valid_reply,
    build_tools,
    list_phrases,
    sample_reply,
)

TOOLS = build_tools(SCHEMAS_BY_NAME)
CONTENT = Grammar.from_json_schema(
    {"properties": {"a": {"type": "integer"}}, "type": "object", "additionalProperties": False}
)
# Model-written templates. Each is the rendering of `calls`, the list of a message's functions.
CALLS_BY_SYNTAX = {
    "json": "{% for call in calls %}<tool_call>\n{{ call | tojson }}\n</tool_call>{% endfor %}",
    "bare json": "{{ calls[0] | tojson }}",
    "xml": (
        '{% for call in calls %}<tool_call><invoke name="{{ call.name }}">'
        "{% for key, value in call.arguments.items() %}<{{ key }}>"
        "{{ value if value is string else value | tojson }}"
        "</{{ key }}>{% endfor %}</invoke></tool_call>{% endfor %}"
    ),
    "python": (
        "<|calls|>[{% for call in calls %}{{ call.name }}({% for key, value in call.arguments.items() %}"
        "{{ key }}={{ value | tojson if value is string else value }}{{ ', ' if not loop.last }}{% endfor %})"
        "{{ ', ' if not loop.last }}{% endfor %}]<|end_calls|>"
    ),
    "bare python": (
        "[{% for call in calls %}{{ call.name }}({% for key, value in call.arguments.items() %}"
        "{{ key }}={{ '\"' + value + '\"' if value is string else value }}"
        "{{ ', ' if not loop.last }}{% endfor %}){{ ', ' if not loop.last }}{% endfor %}]"
    ),
}


def build_prompt(syntax="json", kind="byte_level", tools=TOOLS, messages=(USER_MESSAGE,), **options):
    template = (
        "{{ tools | tojson }}{% for message in messages %}<|im_start|>{{ message.role }}\n"
        "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>\n{% endif %}"
        "{{ message.content }}{% if message.tool_calls %}"
        "{% set calls = message.tool_calls | map(attribute='function') | list %}"
        f"{CALLS_BY_SYNTAX[syntax]}"
        "{% endif %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    tokenizer = build_template_tokenizer(template, kind)
    return tokenizer, tokenizer.encode_chat(messages, tools, **options or {"add_generation_prompt": True})


def accepts_reply(tokenizer, grammar, text):
    matcher = grammar.matcher(tokenizer)
    token_ids = tokenizer.encode(text + "<|im_end|>", add_special_tokens=False)
    return all(map(matcher.try_advance, token_ids)) and matcher.is_complete


def sample_messages(tokenizer, prompt, content, tool_choice, count):
    grammar, rng = Grammar.from_chat(tokenizer, prompt, content, tool_choice), random.Random(0)
    phrases, messages = list_phrases(tokenizer, prompt), []
    for _ in range(20 * count):
        if token_ids := sample_reply(grammar.matcher(tokenizer), phrases, rng):
            messages.append(assert_valid_reply(tokenizer, prompt, token_ids, SCHEMAS_BY_NAME))
        if len(messages) == count:
            return messages
    pytest.fail(f"only {len(messages)} of the random walks stopped")


@pytest.mark.parametrize("kind", ["byte_level", "metaspace"])
@pytest.mark.parametrize("syntax", CALLS_BY_SYNTAX)
def test_random_walks_parse_and_follow_tool_choice(syntax, kind):
    tokenizer, prompt = build_prompt(syntax, kind)
    sample_messages(tokenizer, prompt, None, "auto", 8)
    for message in sample_messages(tokenizer, prompt, CONTENT, "auto", 8):
        assert bool(message["tool_calls"]) != CONTENT.matches(message["content"])
    for message in sample_messages(tokenizer, prompt, None, "required", 4):
        assert (bool(message["tool_calls"]), message["content"]) == (True, "")
    for message in sample_messages(tokenizer, prompt, None, "none", 4):
        assert not message["tool_calls"]
    for name in SCHEMAS_BY_NAME:
        for message in sample_messages(tokenizer, prompt, None, name, 3):
            assert [call["function"]["name"] for call in message["tool_calls"]] == [name]


@pytest.mark.parametrize("has_control_tokens", [True, False])
def test_random_walks_parse_under_zoo_templates(zoo, has_control_tokens):
    template_count = 0
    for path in sorted((zoo / "templates").iterdir()):
        tokenizer = build_template_tokenizer(
            path.read_text(encoding="utf-8"), "byte_level", has_control_tokens
        )
        try:
            prompt = tokenizer.encode_chat([USER_MESSAGE], TOOLS, add_generation_prompt=True)
            tokenizer.create_response_parser(prompt)
        except SametokError:
            continue
        template_count += 1
        for tool_choice in ("auto", "search", "search.tree"):
            sample_messages(tokenizer, prompt, None, tool_choice, 1)
    assert template_count >= 25


@pytest.mark.parametrize("syntax", CALLS_BY_SYNTAX)
@pytest.mark.parametrize(
    ("name", "arguments", "is_valid"),
    [
        ("search", {"query": "a <b>, (c)\n", "limit": 3, "is_exact": True, "cursor": 77}, True),
        ("search", {"query": "", "limit": 20, "limit_unit": "page size", "cursor": "2-1"}, True),
        (
            "search.tree",
            {"node": {"id": None, "children": [{"id": 1}]}, "point": [1.5, "x"], "labels": {"k": "v"}},
            True,
        ),
        ("ping", {}, True),
        ("search", {"query": "a", "limit": 21}, False),
        ("search", {"query": "a"}, False),
        ("search", {"query": "a", "limit": 1, "code": "ad-1"}, False),
        ("ping", {"undeclared": 1}, False),
        ("unknown", {}, False),
    ],
)
def test_grammar_accepts_rendered_call_only_if_valid(syntax, name, arguments, is_valid):
    tokenizer, prompt = build_prompt(syntax)
    message = {
        "role": "assistant",
        "content": "",
        "reasoning_content": "Hm.",
        "tool_calls": [build_call(name, arguments)],
    }
    reply = tokenizer.encode_chat([USER_MESSAGE, message], TOOLS).text[len(prompt.text) :]
    grammar = Grammar.from_chat(
        tokenizer, prompt, tool_choice="auto" if name in SCHEMAS_BY_NAME else "required"
    )
    assert accepts_reply(tokenizer, grammar, reply.removesuffix("<|im_end|>\n")) == is_valid


def test_key_value_arguments_are_in_any_order_without_duplicates():
    names = [f"p{index}" for index in range(70)]
    schema = {"properties": {name: {"type": "integer"} for name in names}, "required": ["p1"]}
    tokenizer, prompt = build_prompt("bare python", tools=build_tools({"f": schema}))
    grammar = Grammar.from_chat(
        tokenizer, prompt, tool_choice={"type": "function", "function": {"name": "f"}}
    )
    replies = ["[f(p2=1, p1=1, p69=1)]", "[f(p1=1, p1=1)]", "[f(p2=1)]"]
    assert [accepts_reply(tokenizer, grammar, reply) for reply in replies] == [True, False, False]


def test_content_may_start_like_unmarked_call():
    tokenizer, prompt = build_prompt("bare json")
    content = Grammar.from_json_schema({"properties": {"name": {"type": "string"}}, "type": "object"})
    for grammar in (Grammar.from_chat(tokenizer, prompt), Grammar.from_chat(tokenizer, prompt, content)):
        for reply in ('{"name": "Ada"}', '{"age": 1}', '{"name": "ping", "arguments": {}}'):
            assert accepts_reply(tokenizer, grammar, reply)


@pytest.mark.parametrize(
    "content",
    [Grammar.from_choices(["yes"]), Grammar.from_regex("ye?s"), Grammar.from_gbnf('root ::= "yes" <[0]>?')],
)
def test_content_grammar_follows_free_reasoning(content):
    tokenizer, prompt = build_prompt(tools=None)
    grammar = pickle.loads(
        pickle.dumps(Grammar.from_chat(tokenizer, pickle.loads(pickle.dumps(prompt)), content))
    )
    replies = ["yes", "<think>no?</think>\nyes", "<think>no?</think>\nno", "<think>yes"]
    assert [accepts_reply(tokenizer, grammar, reply) for reply in replies] == [True, True, False, False]


def test_grammar_continues_prefill():
    messages = [USER_MESSAGE, {"role": "assistant", "content": "The answer is"}]
    tokenizer, prompt = build_prompt(messages=messages, continue_final_message=True)
    grammar = Grammar.from_chat(tokenizer, prompt)
    replies = [" 4", '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>', "<think>a</think>\n4"]
    assert [accepts_reply(tokenizer, grammar, reply) for reply in replies] == [True, True, False]


def test_token_spans_arguments_and_delimiter(zoo):
    tokenizer = sametok.load(zoo / "models/qwen3")
    prompt = tokenizer.encode_chat([USER_MESSAGE], TOOLS, add_generation_prompt=True, enable_thinking=False)
    call = '{"name": "search", "arguments": {"query": "a", "limit": 1, "code": "ab-1"}}'
    reply = f"<tool_call>\n{call}\n</tool_call>"
    assert tokenizer.encode('"}}\n')[0] in tokenizer.encode(reply)
    assert accepts_reply(tokenizer, Grammar.from_chat(tokenizer, prompt, tool_choice="required"), reply)


def test_invalid_arguments_raise():
    tokenizer, prompt = build_prompt()
    unsupported_tools = build_tools({"f": {"properties": {"a": {"type": "array", "uniqueItems": True}}}})
    for arguments, message in [
        ((tokenizer, prompt, None, "any"), "tool_choice must be .*'search'.* got 'any'"),
        ((tokenizer, prompt, {"type": "object"}), "content must be a Grammar"),
        ((tokenizer, prompt.ids), "prompt must be a Chat"),
        ((build_tokenizer("metaspace"), prompt), "prompt was encoded by"),
        ((*build_prompt(tools=None), None, "required"), "prompt has no tools"),
        (build_prompt(tools=unsupported_tools), "the tool 'f': `uniqueItems`"),
    ]:
        with pytest.raises(SametokError, match=message):
            Grammar.from_chat(*arguments)


def test_json_arguments_are_in_any_order_and_finite():
    tokenizer, prompt = build_prompt("bare json")
    grammar = Grammar.from_chat(tokenizer, prompt, tool_choice="required")
    replies = [
        f'{{"name": "search.tree", "arguments": {{\n  "point": [{number}],\n  "node": {{"id": 1}}\n}}}}'
        for number in ("1e-05", "-2.5E+99", "1e999")
    ]
    assert [accepts_reply(tokenizer, grammar, reply) for reply in replies] == [True, True, False]
