"""Tests of `sametok chat`."""

import json
import os

import pytest

import sametok
from tests.fixtures.conversations import build_assistant_message, build_user_message

MESSAGES = [build_user_message("Hi 你 <|im_end|>\x1b[2J"), build_assistant_message("Hello")]


@pytest.fixture
def conversation_path(tmp_path):
    path = tmp_path / "conversation.json"
    path.write_text(json.dumps(MESSAGES, indent=1, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    return path


def test_chat_groups_tokens_by_message_in_ascii_locale(cli, model_directory, conversation_path):
    output = cli(
        "chat", model_directory, conversation_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    ).stdout
    assert "\x1b" not in output
    assert [line[:14] for line in output.splitlines()[:4]] == [
        "-             ",
        "0 user        ",
        "1 assistant   ",
        "1 assistant  *",
    ]
    assert "* Hello <|im_end|>\n" in output


def test_chat_json_equals_encode_chat_result(cli, model_directory, conversation_path):
    chat = sametok.load(model_directory).encode_chat(MESSAGES, add_generation_prompt=True)
    output = json.loads(
        cli("chat", model_directory, conversation_path, "--json", "--add-generation-prompt").stdout
    )
    assert output == {key: getattr(chat, key) for key in ("text", "ids", "message_index", "assistant_mask")}


def test_chat_with_template_file_applies_variables_and_omits_unavailable_mask(cli, model_directory, tmp_path):
    (tmp_path / "t.jinja").write_text(
        "{{ a + 1 }} {{ b }} {{ c }} {{ tools }}\n", "utf-8-sig", newline="\r\n"
    )
    document = json.dumps({"messages": MESSAGES, "tools": [], "chat_template_kwargs": {"c": 3}})
    options = ("--template", tmp_path / "t.jinja", "--var", "a=1", "--var", "b=two", "--allow-dropped")
    result = cli("chat", model_directory, "-", "--json", *options, input=document)
    output = json.loads(result.stdout)
    assert (output["text"], output["assistant_mask"]) == ("2 two 3 []", None)
    assert "cannot tell exactly" in result.stderr


def test_chat_converts_dataset_to_ids_and_labels(cli, model_directory, tmp_path):
    token_override = {"messages": MESSAGES, "chat_template_kwargs": {"bos_token": "<|im_end|>"}}
    path = tmp_path / "data.jsonl"
    path.write_text(f"{json.dumps(MESSAGES)}\n\n{json.dumps(token_override)}\n", "utf-8-sig", newline="\r\n")
    first, second = map(json.loads, cli("chat", model_directory, path).stdout.splitlines())
    tokenizer = sametok.load(model_directory)
    assert first == second
    assert first["input_ids"] == tokenizer.encode_chat(MESSAGES).ids
    assert first["labels"][-3:] == [*tokenizer.encode("Hello<|im_end|>", False), -100]
    assert set(first["labels"][:-3]) == {-100}


def test_chat_lines_counts_rows_without_labels(cli, model_directory):
    rows = f'{json.dumps(MESSAGES)}\n[{{"role": "gpt", "content": "Hello"}}]'
    result = cli("chat", model_directory, "-", "--lines", input=rows)
    (example,) = map(json.loads, result.stdout.splitlines())
    assert f"rows: 2, examples: 1, tokens: {len(example['input_ids'])}," in result.stderr
    assert "in 1 of 2 rows" in result.stderr
    assert "line 2 is the first with a nonstandard role, 'gpt'" in result.stderr


def test_chat_lines_truncates_and_reports_it(cli, model_directory):
    (expected,) = sametok.load(model_directory).encode_training_examples(MESSAGES)
    max_length = len(expected["labels"]) - 2
    long_row = [build_user_message("Hi " * max_length), MESSAGES[1]]
    rows = f"{json.dumps({'messages': MESSAGES, 'tools': ''})}\n{json.dumps(long_row)}"
    result = cli("chat", model_directory, "-", "--lines", "--max-length", str(max_length), input=rows)
    assert json.loads(result.stdout) == {key: values[:max_length] for key, values in expected.items()}
    assert "truncated 1 of the examples, and removed 1" in result.stderr


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("", [], "standard input: is empty"),
        ('{"text": "Hi"}', [], '"messages"'),
        ('[{"role": "user", "content": "\\ud800"}]', [], "surrogate"),
        ("[]", ["--template", "missing.jinja"], "no chat template named 'missing.jinja'"),
        ("[]", ["--var", "x"], "NAME=VALUE"),
        ('[{"role": "user", "content": "a"}]\n[{', ["--lines"], "line 2: is not valid JSON"),
        (json.dumps({"system": "S", "messages": MESSAGES}), ["--lines"], 'line 1: the top-level "system"'),
        (json.dumps(MESSAGES[:1]), ["--lines"], "has no token to train on"),
        (
            json.dumps(MESSAGES),
            ["--lines", "--template", "{{ messages[0].content }}"],
            '"content" of message 1',
        ),
        ("\n[1]", ["--lines"], "error: standard input, line 2: message 0"),
        ("[]", ["--lines", "--template", "missing"], "error: standard input, line 1: "),
    ],
)
def test_chat_reports_invalid_input_in_one_line(cli, model_directory, data, options, message):
    result = cli("chat", model_directory, "-", *options, input=data)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr


@pytest.mark.parametrize("row", [[{"from": "human", "value": "Hi"}], [{"messages": MESSAGES}]])
def test_chat_rejects_message_without_role(cli, model_directory, row):
    result = cli("chat", model_directory, "-", "--lines", input=json.dumps(row))
    assert (result.returncode, result.stdout) == (2, "")
    assert 'line 1: message 0 has no "role"' in result.stderr


def test_chat_lines_gives_no_labels_to_message_with_zero_weight(cli, model_directory):
    row = [
        build_user_message("a"),
        build_assistant_message("Bad", weight=0),
        build_user_message("b"),
        build_assistant_message("Good", weight=1),
    ]
    labels = json.loads(cli("chat", model_directory, "-", "--lines", input=json.dumps(row)).stdout)["labels"]
    assert (
        sametok.load(model_directory).decode([label for label in labels if label != -100]) == "Good<|im_end|>"
    )
