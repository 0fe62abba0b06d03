"""The HTTP client, against servers that each test starts on the loopback interface."""

import base64
import os
import re
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sametok.core.errors import SametokError
from sametok.runtimes import http
from sametok.runtimes.http import HttpClient, HttpConnectionError, HttpTimeoutError


class EchoServer(ThreadingHTTPServer):
    """Returns each request's body, once `concurrent_request_count` requests are pending."""

    def __init__(self, concurrent_request_count=1):
        super().__init__(("127.0.0.1", 0), EchoHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.barrier = threading.Barrier(concurrent_request_count)
        self.requests = []


class EchoHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        self.server.barrier.wait(20)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(run_server, monkeypatch):
    server = run_server(EchoServer())
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//user:open%20sesame@"))
    return server


@pytest.fixture
def loopback_as_remote(monkeypatch):
    monkeypatch.setattr(http, "_LOOPBACK_HOST", re.compile("no host"))


def test_concurrent_requests_overlap_and_keep_their_order(run_server):
    server = run_server(EchoServer(concurrent_request_count=4))
    bodies = [b"1", b"2", b"3", b"4"]
    responses = HttpClient(server.url, {}, max_connection_count=4).send_concurrent_requests("/", bodies, 30)
    assert responses == [(200, body) for body in bodies]


def test_response_is_truncated_to_limit(run_server):
    client = HttpClient(run_server(EchoServer()).url, {}, max_response_bytes=3)
    assert client.send_request("/", b"123456", 30).body == b"123"
    assert client.send_request("/", b"ab", 30).body == b"ab"


def test_silent_server_raises_timeout_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = HttpClient(f"http://127.0.0.1:{listener.getsockname()[1]}", {})
        with pytest.raises(HttpTimeoutError, match=r"^timed out after 0 s$"):
            client.send_request("/", None, 0.1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_refused_connection_is_not_a_timeout():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # without listen(), Linux refuses connections
        client = HttpClient(f"http://127.0.0.1:{reserved_socket.getsockname()[1]}", {})
        with pytest.raises(HttpConnectionError, match="refused") as error:
            client.send_request("/", None, 30)
    assert not isinstance(error.value, HttpTimeoutError)


def test_loopback_request_bypasses_proxy(run_server, proxy):
    server = run_server(EchoServer())
    HttpClient(server.url, {}).send_request("/x", b"1", 30)
    assert (server.requests, proxy.requests) == ([("/x", None)], [])


@pytest.mark.usefixtures("loopback_as_remote")
def test_remote_request_uses_proxy_unless_host_is_excluded(run_server, proxy, monkeypatch):
    server = run_server(EchoServer())
    HttpClient(server.url, {}).send_request("/x", b"1", 30)
    authorization = "Basic " + base64.b64encode(b"user:open sesame").decode()
    assert (server.requests, proxy.requests) == ([], [(f"{server.url}/x", authorization)])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    HttpClient(server.url, {}).send_request("/y", b"1", 30)
    assert server.requests == [("/y", None)]


@pytest.mark.usefixtures("loopback_as_remote")
def test_invalid_proxy_error_omits_its_password(proxy, monkeypatch):
    monkeypatch.setenv("http_proxy", proxy.url.replace("http://", "ftp://user:sesame@"))
    with pytest.raises(SametokError, match=r"^HTTP_PROXY is not an http") as error:
        HttpClient(proxy.url, {})
    assert "sesame" not in str(error.value)
