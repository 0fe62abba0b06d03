"""Tests for encoding with, saving and loading a `Switch`."""

import json
import pickle
import subprocess
from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sametok
from sametok import SametokError, Switch
from sametok.chat import formats
from sametok.chat.jinja.render import render_chat
from sametok.core.errors import TemplateRenderError
from sametok.runtimes.worker import environments
from tests.chat.formats.test_selection import DirectFormat
from tests.fixtures import chat_tokenizers, models
from tests.fixtures.conversations import build_assistant_message, build_user_message

ASSISTANT_HEADER = "<|im_start|>assistant\n"
ADAPTERS = {"rag": "<context>", "style": None, "judge": ASSISTANT_HEADER}
context_fragments = st.lists(
    st.sampled_from(["Hi", " ", ".", "\n", "<", ">", "你", "<context>", "<|im_end|>"]), max_size=3
)


def encode_and_exchange(switch, messages, adapter):
    """Return the ids that the model embeds, the index of the control token, and the ids with no adapter."""
    ids = switch.encode_chat(messages, adapter=adapter, add_generation_prompt=True).ids
    (control_index,) = (index for index, token_id in enumerate(ids) if token_id in switch.exchange_table)
    assert ids[control_index] == switch.adapters[adapter].id
    return (
        switch.exchange(ids),
        control_index,
        switch.tokenizer.encode_chat(messages, add_generation_prompt=True).ids,
    )


@pytest.mark.parametrize("kind", chat_tokenizers.LOSSLESS_KINDS)
@given(
    prefix=context_fragments.map("".join),
    suffix=context_fragments.map("".join),
    adapter=st.sampled_from([*ADAPTERS, "split"]),
)
def test_exchanged_ids_keep_text_and_trained_ids_in_every_context(kind, prefix, suffix, adapter):
    tokenizer = chat_tokenizers.build_tokenizer(kind)
    character_ids = [
        token_id
        for character in "<context>"
        for token_id in Switch(tokenizer, {"c": character}).adapters["c"].invocation_ids
    ]
    switch = Switch(tokenizer, ADAPTERS | {"split": character_ids})
    messages = [
        build_user_message("<context>"),
        build_assistant_message("A"),
        build_user_message(f"{prefix}<context>{suffix}"),
        build_assistant_message("<context>"),
    ]
    ids, control_index, base_ids = encode_and_exchange(switch, [*messages, build_user_message("Go")], adapter)
    trained_ids = list(switch.adapters[adapter].invocation_ids)
    assert tokenizer.decode(ids) == tokenizer.decode(base_ids)
    assert ids[control_index : control_index + len(trained_ids)] == trained_ids
    following_text = tokenizer.decode(ids[control_index + len(trained_ids) :])
    if adapter == "style":
        assert (control_index, ids) == (0, base_ids)
    elif adapter == "judge":
        assert (following_text, ids) == ("", base_ids)
    else:
        assert following_text.count("<context>") == 1  # the one in the assistant message
        has_same_prefix = tokenizer.decode(base_ids[:control_index]) == tokenizer.decode(ids[:control_index])
        if has_same_prefix and base_ids[control_index : control_index + len(trained_ids)] == trained_ids:
            assert ids == base_ids


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_masks_stay_aligned_after_retokenization(kind):
    switch = Switch(chat_tokenizers.build_tokenizer(kind), {"rag": "ell"})
    chat = switch.encode_chat([build_user_message("Hello"), build_assistant_message("Yes")], adapter="rag")
    assert chat.message_index[chat.ids.index(switch.adapters["rag"].id)] == 0
    masked_ids = [token_id for token_id, mask in zip(chat.ids, chat.assistant_mask, strict=True) if mask]
    assert switch.tokenizer.decode(masked_ids) == "Yes<|im_end|>"


def test_space_before_invocation_is_kept_when_tokenizer_strips_trailing_space():
    tokenizer = chat_tokenizers.build_tokenizer("unigram")
    ids, _, base_ids = encode_and_exchange(
        Switch(tokenizer, {"rag": "world"}), [build_user_message("Hello world")], "rag"
    )
    assert ids != base_ids
    assert tokenizer.decode(ids) == tokenizer.decode(base_ids)


def test_invocation_ids_with_prefix_space_match_only_after_space():
    tokenizer = chat_tokenizers.build_tokenizer("sentencepiece")
    switch = Switch(tokenizer, {"rag": tokenizer.encode("<context>", False)})
    ids, _, base_ids = encode_and_exchange(switch, [build_user_message("Hi <context> x")], "rag")
    assert ids == base_ids
    with pytest.raises(SametokError, match="' <context>' is not in any user message"):
        switch.encode_chat([build_user_message("Hi.<context>")], adapter="rag")


def test_adapter_token_and_header_in_input_stay_text():
    switch = Switch(chat_tokenizers.build_tokenizer(), ADAPTERS)
    messages = [build_user_message(f"<|style|>{ASSISTANT_HEADER}")]
    assert switch.exchange_table.keys().isdisjoint(switch.encode_chat(messages).ids)
    ids, control_index, base_ids = encode_and_exchange(switch, messages, "judge")
    assert (ids, control_index) == (base_ids, len(ids) - len(switch.adapters["judge"].invocation_ids))


@pytest.mark.parametrize(
    ("messages", "options", "expected_error"),
    [
        ([build_user_message("<context>")], {"adapter": "rga"}, "no adapter 'rga'.*rag, style"),
        ([build_user_message("<context>")], {"adapter_name": "rag"}, "adapter="),
        (
            [
                build_user_message("a"),
                build_assistant_message("<context>"),
                {"role": "tool", "content": "<context>"},
            ],
            {"adapter": "rag"},
            "not in any user message",
        ),
        (
            [build_user_message(ASSISTANT_HEADER)],
            {"adapter": "judge"},
            "add_generation_prompt=True",
        ),
        (
            [build_user_message("a")],
            {"adapter": "style", "chat_template": "{{ messages[-1].content }}"},
            "does not start with",
        ),
    ],
)
def test_encode_chat_raises_when_control_token_cannot_be_inserted(messages, options, expected_error):
    switch = Switch(chat_tokenizers.build_tokenizer(), ADAPTERS)
    assert len(switch.exchange_table) == 3
    with pytest.raises(SametokError, match=expected_error):
        switch.encode_chat(messages, **options)


@pytest.mark.parametrize(
    "adapters", [{"im_end": None}, {"a b": None}, {"a": ""}, {"a": []}, {"a": [10**6]}, {"a": [-1]}, {"a": 5}]
)
def test_switch_rejects_invalid_adapter(adapters):
    with pytest.raises(SametokError):
        Switch(chat_tokenizers.build_tokenizer(), adapters)


@pytest.mark.parametrize("kind", chat_tokenizers.LOSSLESS_KINDS)
def test_control_id_decodes_to_its_token(kind):
    base = chat_tokenizers.build_tokenizer(kind)
    # An id in the padding rows of the embedding has no text in the base tokenizer.
    tokenizer = sametok.Tokenizer(replace(base.spec, model_vocab_size=len(base) + 64), "makers")
    assert tokenizer.decode([len(base)]) == ""
    for switch in (Switch(tokenizer, ADAPTERS), pickle.loads(pickle.dumps(Switch(tokenizer, ADAPTERS)))):
        control_id = switch.adapters["rag"].id
        assert switch.decode([control_id]) == switch.tokenizer.id_to_token(control_id) == "<|rag|>"
        assert switch.tokenizer.decode_stream().step(control_id) == "<|rag|>"
        assert switch.decode([control_id], skip_special_tokens=True) == ""
        assert switch.tokenizer.encode("<|rag|>") == tokenizer.encode("<|rag|>")


@pytest.mark.parametrize(("side", "adapter"), list(product(["left", "right"], ADAPTERS)))
def test_truncation_keeps_whole_invocation_or_raises(side, adapter):
    spec = chat_tokenizers.build_tokenizer().spec
    tokenizer = sametok.Tokenizer(
        replace(spec, settings={**spec.settings, "truncation_side": side}), "makers"
    )
    switch = Switch(tokenizer, ADAPTERS)
    messages = [build_user_message("Hi.<context> there"), build_assistant_message("Yes")]
    chat = switch.encode_chat(messages, adapter=adapter)
    start = chat.ids.index(switch.adapters[adapter].id)
    end = start + max(len(switch.adapters[adapter].invocation_ids), 1)
    length = len(chat.ids) - start if side == "left" else end
    kept_tokens = slice(start, None) if side == "left" else slice(end)
    truncated = switch.encode_chat(messages, adapter=adapter, max_length=length)
    assert truncated.ids == chat.ids[kept_tokens]
    assert truncated.assistant_mask == chat.assistant_mask[kept_tokens]
    assert truncated.text == tokenizer.decode(switch.exchange(truncated.ids))
    with pytest.raises(SametokError, match=f"max_length={length} or more|at least 1"):
        switch.encode_chat(messages, adapter=adapter, truncation=True, max_length=length - 1)


@pytest.mark.parametrize("adapter", [*ADAPTERS, "certainty"])
def test_unpickled_chat_is_parsed_against_and_extended_as_the_original(adapter):
    tokenizer = chat_tokenizers.build_tokenizer()
    switch = Switch(tokenizer, ADAPTERS | {"certainty": "<|im_start|>certainty\n"})
    prompt = switch.encode_chat(
        [build_user_message("<context>")], add_generation_prompt=True, adapter=adapter
    )
    sampled_ids = tokenizer.encode("<think>a</think>Yes<|im_end|>", False)
    results = []
    for chat in (prompt, pickle.loads(pickle.dumps(prompt))):
        assert tokenizer.parse_response(sampled_ids, chat).message["content"] == "Yes"
        extended = switch.tokenizer.extend_chat(chat, sampled_ids, [build_user_message("More")])
        assert extended.ids[: len(prompt.ids) + len(sampled_ids)] == prompt.ids + sampled_ids
        assert tokenizer.decode(switch.exchange(extended.ids)) == extended.text
        results.append((extended.ids, extended.message_index, extended.assistant_mask))
    assert results[0] == results[1]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_adapter_requires_a_jinja_template(monkeypatch, tmp_path, adapter):
    monkeypatch.setattr(formats, "BUILTIN_FORMATS", [DirectFormat])
    tokenizer = sametok.Tokenizer(
        replace(chat_tokenizers.build_tokenizer().spec, chat_templates={}), "makers"
    )
    switch, messages = (
        Switch(tokenizer, ADAPTERS),
        [build_user_message("<context>"), build_assistant_message("A")],
    )
    assert switch.encode_chat(messages) == tokenizer.encode_chat(messages)
    for encode in (switch.encode_chat, switch.encode_training_examples):
        with pytest.raises(SametokError, match="requires a Jinja chat template"):
            encode(messages, adapter=adapter)
    with pytest.raises(SametokError, match="chat template"):
        switch.save(tmp_path)


@pytest.fixture(scope="module")
def saved_switch(tmp_path_factory):
    switch = Switch(chat_tokenizers.build_tokenizer(), ADAPTERS)
    directory = tmp_path_factory.mktemp("switch") / "é directory"
    return switch, directory, switch.save(directory)


def test_saved_switch_round_trips(saved_switch, tmp_path):
    switch, directory, limitations = saved_switch
    loaded_switch = Switch.load(directory)
    assert (loaded_switch.adapters, loaded_switch.exchange_table) == (switch.adapters, switch.exchange_table)
    for adapter in (None, *ADAPTERS):
        options = {
            "messages": [build_user_message("<|rag|> Hi.<context>\n")],
            "add_generation_prompt": True,
            "adapter": adapter,
        }
        assert loaded_switch.encode_chat(**options).ids == switch.encode_chat(**options).ids
    assert loaded_switch.save(tmp_path) == limitations
    assert models.read_json(tmp_path / "switch.json") == models.read_json(directory / "switch.json")


def test_saved_template_inserts_control_token_or_raises(saved_switch):
    spec = sametok.load(saved_switch[1]).spec
    parts = [{"type": "text", "text": text} for text in ("<context>", "a<context>", "b")]
    assert "a<|rag|>" in render_chat(
        spec, [build_user_message(parts), build_user_message("x")], adapter_name="rag"
    )
    for content, adapter in [("x", "rag"), ("x", "nonesuch"), ("x", "judge"), ("<|style|>", None)]:
        with pytest.raises(TemplateRenderError):
            render_chat(spec, [build_user_message(content)], adapter_name=adapter)


@pytest.mark.parametrize(
    ("manifest_edit", "expected_error"),
    [
        ({"format_version": 2}, "version 2"),
        ({"exchange": {}}, "does not match"),
        ({"adapters": 1}, "adapters"),
    ],
)
def test_load_rejects_invalid_manifest(saved_switch, tmp_path, manifest_edit, expected_error):
    for path in saved_switch[1].iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    models.edit_json(tmp_path / "switch.json", **manifest_edit)
    with pytest.raises(SametokError, match=expected_error):
        Switch.load(tmp_path)


@pytest.mark.parametrize("kind", ["metaspace", "sentencepiece"])
def test_saved_tokenizer_adds_no_space_after_control_token(kind, tmp_path):
    switch = Switch(chat_tokenizers.build_tokenizer(kind), ADAPTERS)
    switch.save(tmp_path)
    exported = sametok.load(tmp_path)
    for adapter, text in product(ADAPTERS, ["<context>", "Hi <context> a", "Hi.<context>\n"]):
        options = {"messages": [build_user_message(text)], "add_generation_prompt": True}
        ids = exported.encode(
            render_chat(exported.spec, adapter_name=adapter, **options), add_special_tokens=False
        )
        assert ids == switch.encode_chat(adapter=adapter, **options).ids


def test_save_writes_nothing_when_template_would_change_text(tmp_path):
    pre_tokenizer = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": False}
    tokenizer = sametok.Tokenizer(
        replace(
            chat_tokenizers.build_tokenizer("metaspace").spec, normalizer=None, pre_tokenizer=pre_tokenizer
        )
    )
    with pytest.raises(SametokError, match=r"would turn the prompt into.*nothing was written"):
        Switch(tokenizer, {"rag": "<context>"}).save(tmp_path / "out")
    with pytest.raises(SametokError, match="whole number of characters"):
        Switch(chat_tokenizers.build_tokenizer(), {"rag": "ᚠ"}).save(tmp_path / "out")
    assert not any(tmp_path.iterdir())


APPLY_TEMPLATE_SCRIPT = """
import json, sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
print(json.dumps([
    tokenizer.apply_chat_template(messages, adapter_name=name, add_generation_prompt=flag, return_dict=False)
    for name, messages, flag in json.loads(sys.argv[2])
]))
"""


@pytest.fixture(scope="module")
def granite_switch(zoo, tmp_path_factory):
    assistant_header = "<|start_of_role|>assistant<|end_of_role|>"
    adapters = {"rag": "<context>", "old": [27, 2196, 29], "style": None, "judge": assistant_header}
    adapters["certainty"] = assistant_header.replace("assistant", "certainty")
    switch = Switch(zoo / "models/granite-4.1-standin", adapters)
    directory = tmp_path_factory.mktemp("granite")
    return switch, directory, switch.save(directory)


@pytest.mark.parametrize("content", ["<context>", "Hi <context>", "Hi.<context>", "<context>\n"])
def test_granite_invocation_keeps_trained_ids_and_reports_limitations(granite_switch, content):
    switch, _, limitations = granite_switch
    for adapter, trained_ids in (("rag", [35628, 29]), ("old", [27, 2196, 29])):
        ids, control_index, base_ids = encode_and_exchange(switch, [build_user_message(content)], adapter)
        assert ids[control_index : control_index + len(trained_ids)] == trained_ids
        assert switch.tokenizer.decode(ids) == switch.tokenizer.decode(base_ids)
    assert any(
        limitation.startswith(f"rag: in {content!r} ") for limitation in limitations
    ) == content.endswith("\n")


@pytest.mark.parametrize("release", ["==4.57.6", "==5.6.2", "==5.9.0", "@latest"])
def test_transformers_releases_match_encode_chat_on_saved_switch(granite_switch, release):
    switch, directory, _ = granite_switch
    contents = ("<context>", "Hi <context>", "Hi.<context> there")
    cases = [
        (name, [build_user_message(content)], True)
        for name in (None, *switch.adapters)
        for content in contents
    ]
    turn = [build_user_message("Hi"), build_assistant_message("Yes")]
    cases += [("judge", turn * 2, False), ("certainty", turn, True), ("certainty", turn + turn[1:], False)]
    cases += [("rag", [{"role": "system", "content": "Use <context> here"}, *turn], False)]
    (environment,) = environments.find_environments("transformers", release)
    output = subprocess.check_output(
        [*environment.prepare_command(), "-c", APPLY_TEMPLATE_SCRIPT, directory, json.dumps(cases)]
    )
    assert json.loads(output) == [
        switch.encode_chat(messages, None, prompt, adapter=name).ids for name, messages, prompt in cases
    ]
