"""Remote servers. llama-server is real; vLLM and SGLang are mocks that enforce their request schemas."""

import base64
import json
import socket
import subprocess
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest
from tokenizers import Tokenizer

from sametok.core.conversation import Conversation
from sametok.core.errors import CheckSkippedError, RequestLimitError, SametokError
from sametok.formats.gguf.header import read_model_header
from sametok.formats.gguf.stub import write_stub_gguf
from sametok.runtimes import RuntimeId, parse_runtime
from sametok.runtimes.process import spawn_process
from sametok.runtimes.remote import MAX_INPUT_LENGTH
from sametok.runtimes.remote_client import MAX_REQUEST_COUNT
from tests.fixtures import gguf_models, models

API_KEY = "sk-only/for-this-test"
TEXTS = ["Hello world", "", " a\n\n2", "<|im_end|>你好"]
CONVERSATION = Conversation([{"role": "user", "content": "Hi"}])
RENDERED_TEXT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


class Request(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    model: str


class VllmTokenizeRequest(Request):
    prompt: str
    add_special_tokens: bool = True


class SglangTokenizeRequest(Request):
    prompt: str | list[str]
    add_special_tokens: bool = True


class ChatTokenizeRequest(Request):
    messages: list[dict]
    tools: list[dict] | None = None
    add_generation_prompt: bool = True


class VllmDetokenizeRequest(Request):
    tokens: list[int]


class SglangDetokenizeRequest(Request):
    tokens: list[int | list[int]]
    skip_special_tokens: bool = True


class MockServer(ThreadingHTTPServer):
    def __init__(self, program, tokenizer):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.program = program
        self.owned_by = program
        self.tokenizer = tokenizer
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # (path, Authorization header, body)
        self.forced_response = None  # (status, headers, body) for every request

    def build_response(self, path, body):
        is_vllm = self.program == "vllm"
        if path == "/v1/models":
            return {"data": [{"id": "served", "owned_by": self.owned_by}]}
        if path == ("/version" if is_vllm else "/server_info"):
            return {"version": "0.9.1"}
        if path == "/tokenize" and "messages" in body:
            assert msgspec.convert(body, ChatTokenizeRequest).messages == CONVERSATION.messages
            return {"tokens": self.tokenizer.encode(RENDERED_TEXT).ids}
        if path == "/tokenize":
            request = msgspec.convert(body, VllmTokenizeRequest if is_vllm else SglangTokenizeRequest)
            is_batch = isinstance(request.prompt, list)
            id_lists = [
                self.tokenizer.encode(text, add_special_tokens=request.add_special_tokens).ids
                for text in (request.prompt if is_batch else [request.prompt])
            ]
            return {"tokens": id_lists if is_batch else id_lists[0], "max_model_len": 512}
        if path == "/detokenize" and is_vllm:
            request = msgspec.convert(body, VllmDetokenizeRequest)
            return {"prompt": self.tokenizer.decode(request.tokens, skip_special_tokens=False)}
        if path == "/detokenize":
            request = msgspec.convert(body, SglangDetokenizeRequest)
            return {"text": self.tokenizer.decode_batch(request.tokens, request.skip_special_tokens)}
        return None


class MockHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        try:
            response = self.server.build_response(self.path.partition("?")[0], body)
        except (msgspec.ValidationError, AssertionError):
            response = None
        status, headers, text = self.server.forced_response or (
            200 if response else 400,
            {},
            json.dumps(response),
        )
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return models.write_byte_level(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def tokenizer(model_directory):
    return Tokenizer.from_file(str(model_directory / "tokenizer.json"))


@pytest.fixture
def start_mock_server(run_server, tokenizer, monkeypatch):
    monkeypatch.setenv("SAMETOK_API_KEY", API_KEY)
    return lambda program="vllm": run_server(MockServer(program, tokenizer))


def assert_session_matches(session, tokenizer):
    assert session.capabilities.is_remote
    assert session.capabilities.max_input_length == MAX_INPUT_LENGTH
    for add_special_tokens in (False, True):
        expected = [tokenizer.encode(text, add_special_tokens=add_special_tokens).ids for text in TEXTS]
        assert session.encode(TEXTS, add_special_tokens) == expected
    assert session.decode(session.encode(TEXTS)) == TEXTS
    assert session.render_prompt(CONVERSATION).ids == tokenizer.encode(RENDERED_TEXT).ids


def connect_when_ready(url, process):
    while True:
        assert process.poll() is None
        try:
            [runtime] = parse_runtime(url)
            return runtime
        except SametokError as error:
            if "does not respond" not in str(error) and "not ready" not in str(error):
                raise
        time.sleep(0.05)


def test_real_llama_server_matches_tokenizer_and_requires_api_key(
    llama_server, model_directory, tokenizer, tmp_path, monkeypatch
):
    gguf_path = gguf_models.convert_directory(model_directory, tmp_path / "vocabulary.gguf")
    write_stub_gguf(read_model_header(gguf_path, gguf_path.name), tmp_path / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [llama_server, "-m", tmp_path / "model.gguf", "--port", str(port), "--threads", "1"]
    monkeypatch.setenv("SAMETOK_API_KEY", API_KEY)
    with spawn_process(
        command, {"LLAMA_API_KEY": API_KEY}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        runtime = connect_when_ready(f"{url}/v1/", process)
        assert runtime.id.label.startswith("llama.cpp b")
        assert runtime.path == url
        assert_session_matches(runtime.session, tokenizer)
        assert not runtime.session.capabilities.can_skip_special_tokens
        assert runtime.session.capabilities.list_chat_rewrites is not None
        assert tokenizer.token_to_id("<|im_end|>") in runtime.session.get_stop_ids()
        monkeypatch.delenv("SAMETOK_API_KEY")
        with pytest.raises(SametokError, match="set SAMETOK_API_KEY"):
            parse_runtime(url)


@pytest.mark.parametrize(("program", "name"), [("vllm", "vLLM"), ("sglang", "SGLang")])
@pytest.mark.parametrize("is_behind_gateway", [False, True])
def test_server_is_identified_and_matches_tokenizer(
    start_mock_server, tokenizer, program, name, is_behind_gateway
):
    server = start_mock_server(program)
    server.owned_by = "gateway" if is_behind_gateway else program
    [runtime] = parse_runtime(server.url)
    assert runtime.id == RuntimeId(name, "0.9.1", server.url)
    assert runtime.id.label == f"{name} 0.9.1 at {server.url}"
    assert_session_matches(runtime.session, tokenizer)
    assert {authorization for _, authorization, _ in server.requests} == {f"Bearer {API_KEY}"}


def test_input_length_and_request_count_are_limited(start_mock_server):
    server = start_mock_server()
    session = parse_runtime(server.url)[0].session
    with pytest.raises(RequestLimitError, match="longer"):
        session.encode(["a" * 30_000])
    with pytest.raises(RequestLimitError, match="requests"):
        session.encode([str(number) for number in range(1000)])
    assert len(server.requests) == MAX_REQUEST_COUNT
    assert max(len(str(body)) for *_, body in server.requests) < 100


def test_client_stops_after_fatal_http_error(start_mock_server):
    server = start_mock_server()
    session = parse_runtime(server.url)[0].session
    server.forced_response = (429, {"Retry-After": "0"}, "")
    request_count = len(server.requests)
    for text in "xyz":
        with pytest.raises(CheckSkippedError, match="busy"):
            session.encode([text])
    assert len(server.requests) == request_count + 1


def test_client_does_not_follow_redirect(start_mock_server):
    server, redirect_target = start_mock_server(), start_mock_server()
    server.forced_response = (307, {"Location": f"{redirect_target.url}/v1/models"}, "")
    with pytest.raises(SametokError, match="redirects"):
        parse_runtime(server.url)
    assert redirect_target.requests == []


def test_credentials_are_sent_but_redacted_from_labels_and_errors(start_mock_server):
    server = start_mock_server()
    [runtime] = parse_runtime(server.url.replace("//", "//someone:open%20sesame@") + "?token=swordfish")
    assert server.requests[0][:2] == (
        "/v1/models?token=swordfish",
        "Basic " + base64.b64encode(b"someone:open sesame").decode(),
    )
    assert (runtime.id.label, runtime.path) == (f"vLLM 0.9.1 at {server.url}", server.url)
    server.forced_response = (400, {}, f"bad {API_KEY}, open sesame, swordfish")
    with pytest.raises(SametokError, match=r"bad \*\*\*, \*\*\*, \*\*\*$"):
        runtime.session.encode(["b"])


@pytest.mark.parametrize("url", ["http://me:sesame/x@", "me:sesame@host:80", "file://me:sesame@host/x"])
def test_malformed_url_error_omits_password(url):
    with pytest.raises(SametokError) as error:
        parse_runtime(url)
    assert "sesame" not in str(error.value)


def test_unsupported_server_is_rejected(start_mock_server):
    server = start_mock_server()
    server.forced_response = (200, {}, "<html>Welcome</html>")
    with pytest.raises(SametokError, match=r"is not a supported server \(llama\.cpp, SGLang, vLLM\)"):
        parse_runtime(server.url)


def test_check_reports_difference_without_credentials(start_mock_server, model_directory, cli, tmp_path):
    server = start_mock_server()
    pipeline = models.read_json(model_directory / "tokenizer.json")
    server.tokenizer = Tokenizer.from_str(json.dumps(pipeline | {"normalizer": {"type": "Lowercase"}}))
    url = server.url.replace("//", "//someone:sesame@")
    result = cli("check", model_directory, "--runtime", url, "--json", "--html", tmp_path / "report.html")
    assert result.returncode == 1
    assert json.loads(result.stdout)["comparisons"][0]["verdict"] == "differs"
    output = result.stdout + result.stderr + (tmp_path / "report.html").read_text(encoding="utf-8")
    assert API_KEY not in output
    assert "sesame" not in output
