"""Sessions on a real llama-server that sametok starts."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from sametok import SametokError, engines
from sametok.core.cause import Cause
from sametok.core.conversation import Conversation
from sametok.core.spec import Component
from sametok.formats import gguf
from sametok.formats.source import resolve_source
from sametok.runtimes import RuntimeCallError
from sametok.runtimes.llama_cpp import process as llama_process
from sametok.runtimes.llama_cpp.runtime import LlamaCppRuntime
from tests.fixtures import gguf_models, models

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
CONVERSATION = Conversation([{"role": "user", "content": "Hello"}])
TEMPLATE_KEY = "tokenizer.chat_template"


@pytest.fixture
def create_source(tmp_path):
    def write_gguf(**metadata):
        directory = models.write_byte_level(tmp_path / "model")
        return resolve_source(
            gguf_models.convert_directory(directory, tmp_path / "petit modèle.gguf", **metadata)
        )

    return write_gguf


@pytest.fixture
def runtime(llama_server):
    return LlamaCppRuntime(llama_server)


def build_native_engine(source):
    return engines.build_engine(gguf.read_spec(source.file, source.label))


def get_process_state(pid):
    """Return the state code that `ps` prints: T if the process is stopped, Z if it has exited."""
    output = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return output.strip()[:1] or "Z"


def wait_for_state(pid, states):
    deadline = time.monotonic() + 20
    while get_process_state(pid) not in states and time.monotonic() < deadline:
        time.sleep(0.05)
    return get_process_state(pid) in states


def test_session_matches_native_engine(runtime, create_source):
    source = create_source()
    texts = ["", *models.CORPUS, "\0<|im_end|>", "zq7jx"] * 10
    with runtime.open_session(source) as session:
        assert session.encode([]) == []
        batch = session.encode(texts)
        assert batch == build_native_engine(source).encode_batch(texts)
        assert session.encode(texts[:3], add_special_tokens=True) == [[0, *ids] for ids in batch[:3]]
        assert session.decode(batch[:11]) == texts[:11]
        assert session.decode(batch[:12]) == texts[:12]  # the last text is the separator of a decode batch
        assert session.get_stop_ids() == {1, 3}
        assert session.capabilities.not_checked == ()
        assert not session.capabilities.can_skip_special_tokens


def test_prompt_has_one_bos_and_respects_generation_prompt_flag(runtime, create_source):
    source = create_source()
    completed_conversation = Conversation(
        [*CONVERSATION.messages, {"role": "assistant", "content": "Hi"}], add_generation_prompt=False
    )
    with runtime.open_session(source) as session:
        prompt = session.render_prompt(CONVERSATION)
        assert prompt.text == "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
        assert prompt.ids == [0, *build_native_engine(source).encode(prompt.text)]
        assert session.render_prompt(completed_conversation).text == f"{prompt.text}Hi<|im_end|>\n"


def test_invalid_template_fails_only_prompts(runtime, create_source):
    source = create_source(**{TEMPLATE_KEY: "{% if %}"})
    with runtime.open_session(source) as session:
        assert session.encode(["Hello"]) == build_native_engine(source).encode_batch(["Hello"])
        with pytest.raises(RuntimeCallError, match="Unexpected token") as error:
            session.render_prompt(CONVERSATION)
    assert error.value.cause == Cause(
        source.label, TEMPLATE_KEY, "stops llama-server from starting", component=Component.CHAT_TEMPLATES
    )


def test_rejected_request_reports_server_message(runtime, create_source):
    template = "{% if messages[0].content == 'No' %}{{ raise_exception('not that') }}{% endif %}"
    with runtime.open_session(create_source(**{TEMPLATE_KEY: template + models.CHAT_TEMPLATE})) as session:
        with pytest.raises(RuntimeCallError, match=r"^rejects the input: [^\n]{,20}not that$"):
            session.render_prompt(Conversation([{"role": "user", "content": "No"}]))
        assert "Hello" in session.render_prompt(CONVERSATION).text


@pytest.mark.parametrize(
    ("key", "value", "message", "component"),
    [
        ("pre", "nonesuch", "unknown pre-tokenizer type: 'nonesuch'", Component.PRE_TOKENIZER),
        ("merges", None, "cannot find .* merges", Component.MERGES),
        ("tokens", ["a", "a"], "GGML_ASSERT", Component.VOCABULARY),
        ("scores", [0.0], "out of array bounds", Component.SCORES),
        ("eos_token_id", "3", "wrong type", None),
    ],
)
def test_load_failure_names_gguf_key(runtime, create_source, key, value, message, component):
    with (
        pytest.raises(RuntimeCallError, match=f"fails to load the model: .*{message}") as error,
        runtime.open_session(create_source(**{key: value})),
    ):
        pass
    assert (error.value.cause.field, error.value.cause.component) == (f"tokenizer.ggml.{key}", component)


@requires_posix
@pytest.mark.parametrize(
    ("signal_name", "message"),
    [("SIGSEGV", "crashes: Segmentation fault"), ("SIGSTOP", "timed out after 1 s")],
)
@pytest.mark.parametrize("text_count", [1, 100], ids=["single", "concurrent"])
def test_server_restarts_after_crash_or_timeout(
    runtime, create_source, monkeypatch, signal_name, message, text_count
):
    texts = ["Hello"] * text_count
    with runtime.open_session(create_source()) as session:
        expected = session.encode(texts)
        pid = session.process.pid
        os.kill(pid, getattr(signal, signal_name))
        assert wait_for_state(pid, "TZ")
        with monkeypatch.context() as patch:
            patch.setattr(llama_process, "REQUEST_TIMEOUT_SECONDS", 1.0)
            with pytest.raises(RuntimeCallError, match=message):
                session.encode(texts)
        assert get_process_state(pid) == "Z"
        assert session.encode(texts) == expected


def test_user_llama_and_proxy_variables_have_no_effect(runtime, create_source, monkeypatch):
    variables = {"LLAMA_ARG_API_PREFIX": "/x", "LLAMA_API_KEY": "k", "LLAMA_ARG_CHAT_TEMPLATE": "llama2"}
    for name, value in (variables | {"http_proxy": "not a proxy://", "no_proxy": ""}).items():
        monkeypatch.setenv(name, value)
    with runtime.open_session(create_source()) as session:
        assert session.render_prompt(CONVERSATION).text.startswith("<|im_start|>")


def test_server_inherits_backend_variables_and_no_secrets(
    llama_server, create_source, write_shell_script, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "test-secret")
    monkeypatch.setenv("SAMETOK_API_KEY", "test-secret")
    monkeypatch.setenv("GGML_EXAMPLE", "1")
    script_body = f"env >> '{tmp_path}/variables'; exec '{llama_server}' \"$@\""
    runtime = LlamaCppRuntime(write_shell_script(tmp_path / "wrapper", script_body))
    with runtime.open_session(create_source()):
        assert runtime.id.version
    variables = (tmp_path / "variables").read_text()
    assert "GGML_EXAMPLE=1" in variables
    assert "test-secret" not in variables


def test_architecture_specific_behaviour_is_listed_as_not_checked(runtime, create_source):
    with runtime.open_session(create_source(**{"general.architecture": "jina-bert-v3"})) as session:
        (sentence,) = session.capabilities.not_checked
    assert "<mask>" in sentence


@requires_posix
def test_interrupt_leaves_no_process_or_file(runtime, create_source, tmp_path, monkeypatch):
    source, temporary_directory = create_source(), tmp_path / "temporary é"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    with pytest.raises(KeyboardInterrupt), runtime.open_session(source) as session:
        raise KeyboardInterrupt(pid := session.process.pid)
    assert get_process_state(pid) == "Z"
    assert list(temporary_directory.iterdir()) == []


@requires_posix
def test_server_exits_when_sametok_is_killed(llama_server, create_source, tmp_path):
    code = (
        "import os, sys; from sametok.formats.source import resolve_source\n"
        "from sametok.runtimes.llama_cpp.runtime import LlamaCppRuntime\n"
        "with LlamaCppRuntime().open_session(resolve_source(sys.argv[1])) as session:\n"
        "    print(session.process.pid, flush=True); os.kill(os.getpid(), 9)"
    )
    command = [sys.executable, "-c", code, create_source().file]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert wait_for_state(int(result.stdout), "Z")


def test_broken_executable_is_not_a_runtime_call_error(tmp_path, create_source, write_shell_script):
    script_body = "echo 'error while loading shared libraries: x.so'; exit 127"
    runtime = LlamaCppRuntime(write_shell_script(tmp_path / "broken", script_body))
    with pytest.raises(SametokError, match=r"x\.so"):
        _ = runtime.id
    with (
        pytest.raises(SametokError, match=r"cannot start: x\.so") as error,
        runtime.open_session(create_source()),
    ):
        pass
    assert not isinstance(error.value, RuntimeCallError)


def test_runtime_accepts_gguf_by_content(create_source, tmp_path):
    blob_path = Path(create_source().file).rename(tmp_path / "sha256-0")
    paths = [blob_path, tmp_path / "model", tmp_path / "model/tokenizer.json"]
    assert [LlamaCppRuntime().accepts_source(resolve_source(path)) for path in paths] == [True, False, False]
