"""Resolution of local paths, and of Hub ids against a mock Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

import sametok
from sametok.formats.source import resolve_source
from tests.fixtures import gguf_models, models

COMMIT = "a" * 40
WEIGHTS = bytes(20_000_000)
VALID_TOKEN = "hf_valid"


@dataclass(frozen=True)
class RequestRecord:
    kind: str  # "listing", "metadata", "range" or "file"
    authorization: str | None
    time: float


class MockHub(ThreadingHTTPServer):
    """A Hub, or a storage host, with configurable failures."""

    def __init__(self, repos):
        super().__init__(("127.0.0.1", 0), MockHubHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = repos
        self.requests = []
        self.sent_byte_count = 0
        self.pending_errors = {}  # by request kind: the (status, headers) of the next responses
        self.range_faults = []  # for the next range responses: "short", "disconnect" or "ignore"
        self.redirects = {}  # by request kind: the URL of a storage host
        self.invalid_token_headers = {"X-Error-Message": "Invalid credentials in Authorization header"}


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server = self.server
        parts = unquote(self.path).partition("?")[0].removeprefix("/api/models").strip("/").split("/", 4)
        if len(parts) < 4:  # an endpoint that sametok does not need
            return self.send_body(404, b"", {})
        _, repo, route, revision, *file = parts
        kind, authorization = self.classify_request(route), self.headers["Authorization"]
        server.requests.append(RequestRecord(kind, authorization, time.monotonic()))
        if authorization not in (None, f"Bearer {VALID_TOKEN}"):
            return self.send_body(401, b"", server.invalid_token_headers)
        if server.pending_errors.get(kind):
            status, headers = server.pending_errors[kind].pop(0)
            return self.send_body(status, b"", headers)
        files = server.repos.get(repo)
        if files is None:
            return self.send_body(404, b"", {"X-Error-Code": "RepoNotFound"})
        if revision not in ("main", COMMIT):
            return self.send_body(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if kind == "listing":
            listing = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
            return self.send_body(200, json.dumps(listing).encode(), {})
        if repo == "gated":
            return self.send_body(403, b"", {"X-Error-Code": "GatedRepo"})
        return self.send_file(kind, files[file[0]])

    def classify_request(self, route):
        if route == "revision":
            return "listing"
        if self.command == "HEAD":
            return "metadata"
        return "range" if "Range" in self.headers else "file"

    def send_file(self, kind, data):
        etag = hashlib.sha1(data[:100_000]).hexdigest()
        headers = {"X-Repo-Commit": COMMIT, "ETag": etag}
        if storage_url := self.server.redirects.get(kind):
            link = {
                "Location": storage_url + self.path,
                "X-Linked-Size": str(len(data)),
                "X-Linked-Etag": etag,
            }
            return self.send_body(302, b"", headers | link)
        fault = self.server.range_faults.pop(0) if kind == "range" and self.server.range_faults else None
        if kind != "range" or fault == "ignore":
            return self.send_body(200, data, headers)
        start, end = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = data[start : end + 1]
        if fault == "disconnect":
            headers["Content-Length"] = str(len(body))
        return self.send_body(206, body[:100] if fault else body, headers)

    def send_body(self, status, body, headers):
        self.send_response(status)
        for key, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # the client closes the connection when it has the header
                self.wfile.write(body)
                self.server.sent_byte_count += len(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def run_mock_hub(repos):
    with MockHub(repos) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def model_directory(tmp_path):
    return models.write_byte_level(tmp_path / "local")


@pytest.fixture
def expected_output(model_directory):
    return f"{sametok.load(model_directory).encode('Hello')}\n"


@pytest.fixture
def hub(model_directory, tmp_path):
    files = {path.name: path.read_bytes() for path in model_directory.iterdir()}
    gguf = gguf_models.convert_directory(model_directory, tmp_path / "m.gguf").read_bytes() + WEIGHTS
    tensors = json.dumps({"lm_head.weight": {"shape": [777, 8]}}).encode()
    safetensors = len(tensors).to_bytes(8, "little") + tensors + WEIGHTS
    repos = {
        "model": files | {"model.safetensors": safetensors, "../x.tiktoken": WEIGHTS},
        "nested": {f"tokenizer/{name}": data for name, data in files.items()},
        "gated": files,
        "ggufs": {
            "mmproj.gguf": WEIGHTS,
            "q4/m-00001-of-00002.gguf": gguf,
            "q4/m-00002-of-00002.gguf": WEIGHTS,
        },
    }
    with run_mock_hub(repos) as server:
        yield server


@pytest.fixture
def hub_environment(hub, tmp_path):
    """The environment of a process that uses `hub`. The Hub client reads it once, at import."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "HUGGING"))}
    return inherited | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")}


@pytest.fixture
def run_encode(cli, hub_environment, tmp_path):
    def run_encode(name, **variables):
        return cli("encode", name, "Hello", "--ids", env=hub_environment | variables, cwd=tmp_path)

    return run_encode


def assert_one_line_error(result, message):
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert message in result.stderr


@pytest.mark.parametrize(
    "name", ["org/model", "org/nested/tokenizer@main", "org/ggufs", "org/ggufs/q4/m-00002-of-00002.gguf"]
)
def test_hub_id_downloads_no_weights_and_then_works_offline(hub, run_encode, expected_output, name):
    assert run_encode(name).stdout == expected_output
    assert hub.sent_byte_count < len(WEIGHTS) / 10
    assert run_encode(name, HF_HUB_OFFLINE="1").stdout == expected_output


def test_embedding_row_count_is_read_without_downloading_weights(hub, hub_environment, tmp_path):
    script = (
        "from sametok.formats.huggingface.embedding import read_embedding_row_count;"
        "from sametok.formats.source import resolve_source;"
        "print(read_embedding_row_count(resolve_source('org/model'))[0])"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], env=hub_environment, cwd=tmp_path, capture_output=True
    )
    assert result.stdout.split() == [b"777"], result.stderr
    assert hub.sent_byte_count < len(WEIGHTS) / 10


@pytest.mark.parametrize(
    ("name", "variables", "message"),
    [
        ("org/gated", {}, "is gated"),
        ("org/absent", {}, "no such file or directory, and no such model on the Hub"),
        ("org/model@v9", {}, "no such revision"),
        ("org/model/model.safetensors", {}, "is not a tokenizer file"),
        ("org/model", {"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE is set"),
    ],
)
def test_rejected_hub_id_gives_one_line_error(run_encode, name, variables, message):
    assert_one_line_error(run_encode(name, **variables), message)


def test_unreachable_hub_gives_request_error(hub, run_encode):
    hub.shutdown()
    hub.server_close()
    assert_one_line_error(run_encode("org/model"), "no cached copy, and the Hub request failed")


@pytest.mark.parametrize("fault", ["short", "disconnect"])
def test_truncated_range_response_is_reported_as_failed_download(hub, run_encode, expected_output, fault):
    hub.range_faults = [fault] * 10
    result = run_encode("org/ggufs")
    assert_one_line_error(result, "org/ggufs: the download failed")
    assert "GGUF" not in result.stderr
    hub.range_faults = []
    assert run_encode("org/ggufs").stdout == expected_output  # no partial header was cached


@pytest.mark.parametrize("faults", [["short"], ["ignore"], ["short", "ignore"]])
def test_short_or_ignored_range_still_gives_the_header(hub, run_encode, expected_output, faults):
    hub.range_faults = list(faults)
    assert run_encode("org/ggufs").stdout == expected_output
    assert hub.sent_byte_count < len(WEIGHTS) / 10


@pytest.mark.parametrize(
    ("kind", "status"),
    [("listing", 429), ("listing", 503), ("metadata", 429), ("range", 429), ("range", 503)],
)
def test_transient_error_is_retried_after_requested_delay(hub, run_encode, expected_output, kind, status):
    hub.pending_errors[kind] = [(status, {"Retry-After": "2"})]  # longer than the default delay
    result = run_encode("org/ggufs")
    assert (result.stdout, result.stderr) == (expected_output, "")
    first, retry, *_ = (request.time for request in hub.requests if request.kind == kind)
    assert retry - first > 1.9


@pytest.mark.parametrize(("kind", "status"), [("metadata", 429), ("file", 429), ("file", 503)])
def test_transient_error_in_file_download_is_retried(hub, run_encode, expected_output, kind, status):
    hub.pending_errors[kind] = [(status, {"Retry-After": "0"})]
    assert run_encode("org/model").stdout == expected_output


@pytest.mark.parametrize(("retry_after", "request_count"), [("0", 3), ("3600", 1)])
def test_retries_are_limited_in_count_and_delay(hub, run_encode, retry_after, request_count):
    hub.pending_errors["range"] = [(429, {"Retry-After": retry_after})] * 10
    assert_one_line_error(run_encode("org/ggufs"), "the download failed: HTTP 429")
    assert [request.kind for request in hub.requests].count("range") == request_count


def test_cached_copy_is_used_instead_of_retrying(hub, run_encode, expected_output):
    run_encode("org/ggufs")
    hub.requests.clear()
    hub.pending_errors["listing"] = [(503, {"Retry-After": "30"})]
    assert (run_encode("org/ggufs").stdout, len(hub.requests)) == (expected_output, 1)


@pytest.mark.parametrize("name", ["org/model", "org/ggufs"])
def test_token_is_not_sent_if_implicit_token_is_disabled(hub, run_encode, expected_output, name):
    assert run_encode(name, HF_TOKEN=VALID_TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="1").stdout == expected_output
    assert {request.authorization for request in hub.requests} == {None}


@pytest.mark.parametrize("redirected_kind", ["metadata", "range"])
def test_token_is_sent_to_hub_but_not_to_storage_host(hub, run_encode, expected_output, redirected_kind):
    with run_mock_hub(hub.repos) as storage:
        hub.redirects[redirected_kind] = storage.url
        assert run_encode("org/ggufs", HF_TOKEN=VALID_TOKEN).stdout == expected_output
    assert {request.authorization for request in hub.requests} == {f"Bearer {VALID_TOKEN}"}
    assert {request.authorization for request in storage.requests if request.kind == "range"} == {None}


@pytest.mark.parametrize("headers", [{}, {"X-Error-Code": "RepoNotFound"}])
def test_invalid_token_is_not_reported_as_missing_file(hub, run_encode, headers):
    hub.invalid_token_headers |= headers
    result = run_encode("org/ggufs", HF_TOKEN="hf_invalid")
    assert_one_line_error(result, "the Hub rejected the access token")
    assert "no such" not in result.stderr
    assert "hf_invalid" not in result.stderr


def test_anonymous_401_is_reported_as_missing_model(hub, run_encode):
    hub.pending_errors["listing"] = [(401, {"X-Error-Code": "RepoNotFound"})]
    assert_one_line_error(run_encode("org/model"), "no such model on the Hub")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("models/gema", "if you mean the Hub id, write models/gema@main"),
        ("gpt2", "a Hub id has the form org/name"),
        ("./a/b", "no such file or directory$"),
        ("org/name/../../x", "not a path inside a Hub repository"),
        ("org/name@../x", "not a branch"),
        ("", "is empty"),
    ],
)
def test_invalid_name_is_rejected_before_any_request(tmp_path, monkeypatch, name, message):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sametok.SametokError, match=message):
        resolve_source(name)


def test_symlink_in_hub_cache_keeps_its_directory_and_repo(tmp_path):
    snapshot = models.write_byte_level(tmp_path / "models--org--name/snapshots" / COMMIT)
    blob = (snapshot / "tokenizer.json").rename(tmp_path / "blob")
    try:
        (snapshot / "tokenizer.json").symlink_to(blob)
    except OSError:
        pytest.skip("needs symbolic links")
    source = resolve_source(snapshot / "tokenizer.json")
    assert (source.label, source.directory, source.repo) == ("org/name/tokenizer.json", snapshot, "org/name")
