"""Whole outputs of the commands. After an intended change, run pytest --force-regen and review the diff."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.fixtures import gguf_models, models

STORED = Path(__file__).with_name("stored")
CHECKS = {
    "identical": ["model", "copy", "--files-only"],
    "faulty_copy": ["model", "faulty", "--files-only", "--corpus", "corpus.txt"],
    "gguf": ["model", "faulty.gguf", "--files-only", "--ignore", "double-bos"],
    "lock": ["model.lock", "faulty", "--files-only"],
    "version_range": ["truncating", "--runtime", "tokenizers>=0.22.1,<=0.22.2"],
}
COMMANDS = {
    "fix_directory": ["fix", "faulty", "--like", "model", "--runtime", "tokenizers==0.22.2"],
    "fix_in_place": ["fix", "truncating", "--runtime", "tokenizers==0.22.2", "--in-place"],
    "convert": ["convert", "faulty.gguf", "-o", "converted"],
    "lock": ["lock", "model"],
    "show": ["show", "model"],
    "encode": ["encode", "model", "Hello 1234\n"],
    "chat": ["chat", "model", "conversation.json"],
    "chat_json": ["chat", "model", "conversation.json", "--json"],
    "rules": ["rule"],
}


@pytest.fixture
def run_command(cli, tmp_path):
    """Return a function that runs sametok beside the test models and returns its status and output."""
    for name in ("model", "copy", "faulty", "truncating"):
        shutil.copytree(STORED / "model", tmp_path / name)
    shutil.copy(STORED / "model.lock", tmp_path)
    tokenizer = models.read_json(tmp_path / "model/tokenizer.json")
    tokenizer["pre_tokenizer"]["pretokenizers"].insert(0, {"type": "Digits", "individual_digits": True})
    tokenizer["added_tokens"][2]["rstrip"] = True
    models.write_json(tmp_path / "faulty/tokenizer.json", tokenizer)
    models.edit_json(tmp_path / "faulty/generation_config.json", eos_token_id=[1])
    template = models.CHAT_TEMPLATE.replace("message.role", "message.role | upper")
    models.edit_json(tmp_path / "faulty/tokenizer_config.json", chat_template=template)
    truncation = {"direction": "Right", "max_length": 64, "strategy": "LongestFirst", "stride": 0}
    models.edit_json(tmp_path / "truncating/tokenizer.json", truncation=truncation)
    gguf_models.convert_directory(tmp_path / "model", tmp_path / "faulty.gguf", pre="gpt-2")
    (tmp_path / "corpus.txt").write_text("Hello, the year is 1234.\n", encoding="utf-8")
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "123"}]
    models.write_json(tmp_path / "conversation.json", messages)

    def run(*arguments):
        result = cli(*arguments, cwd=tmp_path)
        assert result.stderr == ""
        return result.returncode, mask_interpreter_paths(result.stdout)

    return run


def mask_interpreter_paths(text):
    return re.sub(r'[^\s">]+/environments/[^\s"<]+', "PYTHON", text)


@pytest.mark.parametrize("name", CHECKS)
def test_check_output(name, run_command, file_regression, tmp_path):
    status, terminal = run_command("check", *CHECKS[name], "--html", "report.html")
    json_status, report = run_command("check", *CHECKS[name], "--json")
    assert status == json_status == (0 if json.loads(report)["ok"] else 1)
    html = mask_interpreter_paths((tmp_path / "report.html").read_text(encoding="utf-8"))
    html = re.sub(r"<style>.*</style>", "<style></style>", html, flags=re.DOTALL)
    for extension, output in ((".txt", terminal), (".json", report), (".html", html)):
        file_regression.check(output, encoding="utf-8", extension=extension, basename=f"check_{name}")


@pytest.mark.parametrize("name", COMMANDS)
def test_command_output(name, run_command, file_regression):
    status, output = run_command(*COMMANDS[name])
    file_regression.check(f"{output}\nexit status {status}\n", encoding="utf-8", basename=name)
