"""Requests to a server that sametok did not start, with rate limits and redaction of credentials."""

import base64
import json
import os
import re
import threading
from http import HTTPStatus
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit, urlunsplit

import msgspec

from sametok.core.errors import CheckSkippedError, RequestLimitError, SametokError
from sametok.runtimes.http import HttpClient, HttpConnectionError, HttpResponse
from sametok.runtimes.protocol import RuntimeCallError

API_KEY_VARIABLE = "SAMETOK_API_KEY"

# The server may be in production, so a whole check must be a negligible load.
MAX_REQUEST_COUNT = 300
MAX_REQUEST_BYTES = 64 * 1024
MAX_RESPONSE_BYTES = 4 * 2**20
REQUEST_TIMEOUT_SECONDS = 20.0

_MAX_QUOTED_LENGTH = 200  # characters of a server's error that a message quotes
_OVERLOAD_STATUSES = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
# Users often paste the URL of the OpenAI-compatible API. The tokenize endpoints are at the root.
_OPENAI_PATH_SUFFIX = re.compile(r"(/v1(/chat)?(/completions)?)?/*$")


class RemoteClient:
    """Sends one request at a time, caches every response, and stops permanently after a fatal error.

    Attributes:
        url: The base URL without credentials or query, which is safe to display.
    """

    def __init__(self, url: str) -> None:
        url_parts = _parse_url(url)
        base_path = _OPENAI_PATH_SUFFIX.sub("", url_parts.path)
        self.url = urlunsplit((url_parts.scheme, url_parts.netloc.rpartition("@")[2], base_path, "", ""))
        self._query_suffix = f"?{url_parts.query}" if url_parts.query else ""

        api_key = _read_api_key()
        username, password = unquote(url_parts.username or ""), unquote(url_parts.password or "")
        headers, basic_credentials = {}, ""
        if username or password:
            basic_credentials = base64.b64encode(f"{username}:{password}".encode()).decode()
            headers["Authorization"] = f"Basic {basic_credentials}"
        elif api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        query_values = [parameter.rpartition("=")[2] for parameter in url_parts.query.split("&")]
        secrets = {api_key, basic_credentials, username, password, *query_values, *map(unquote, query_values)}
        # Longest first, because one secret may contain another.
        self._secrets = sorted(secrets - {""}, key=len, reverse=True)

        self._http_client = HttpClient(self.url, headers, max_response_bytes=MAX_RESPONSE_BYTES)
        self._response_cache: dict[tuple[str, bytes | None], HttpResponse] = {}
        self._fatal_error: str | None = None
        self._lock = threading.Lock()

    def request_json(self, path: str, body: object, response_type: Any) -> Any:
        """POST `body` to `path`, or GET `path` if `body` is None, and parse the response as `response_type`.

        Raises:
            RuntimeCallError: If the server rejects the request or the response has another type.
            RequestLimitError: If the request would exceed the limit on count or size.
            CheckSkippedError: If the server is unreachable or overloaded, redirects or rejects the API key.
        """
        request = (path, None if body is None else json.dumps(body, default=dict).encode())
        with self._lock:
            if request not in self._response_cache:
                self._response_cache[request] = self._send_request(*request)
        response = self._response_cache[request]
        if response.status != HTTPStatus.OK:
            response_text = " ".join(response.body.decode(errors="replace").split())
            raise RuntimeCallError(
                f"rejects the request to {path} with HTTP status {response.status}: "
                f"{self.redact_secrets(response_text)[:_MAX_QUOTED_LENGTH]}"
            )
        try:
            return msgspec.json.decode(response.body, type=response_type)
        except (ValueError, RecursionError):
            raise RuntimeCallError(f"returns an unexpected response for {path}") from None

    def redact_secrets(self, text: str) -> str:
        """Return `text` with each credential, verbatim or JSON-escaped, replaced by asterisks."""
        for secret in self._secrets:
            json_escaped = json.dumps(secret)[1:-1]
            for variant in (json_escaped.replace("/", "\\/"), json_escaped, secret):
                text = text.replace(variant, "***")
        return text

    def _send_request(self, path: str, body: bytes | None) -> HttpResponse:
        if self._fatal_error:
            raise CheckSkippedError(self._fatal_error)
        if len(self._response_cache) >= MAX_REQUEST_COUNT:
            raise RequestLimitError(f"a remote server is sent at most {MAX_REQUEST_COUNT} requests")
        if len(body or b"") > MAX_REQUEST_BYTES:
            raise RequestLimitError(
                f"a remote server is sent no request over {MAX_REQUEST_BYTES // 1024} KiB"
            )
        try:
            response = self._http_client.send_request(
                path + self._query_suffix, body, REQUEST_TIMEOUT_SECONDS
            )
        except HttpConnectionError as error:
            details = self.redact_secrets(str(error))[:_MAX_QUOTED_LENGTH]
            reason: str | None = f"does not respond ({details}); check that the server is running"
        else:
            reason = _describe_fatal_status(response.status)
        if reason:
            self._fatal_error = f"{self.url} {reason}"
            raise CheckSkippedError(self._fatal_error)
        return response


def _parse_url(url: str) -> SplitResult:
    # The URL is not quoted, because a malformed one can have a password in any component.
    error = SametokError("a server URL must have the form http://host:8000; percent-encode any password")
    try:
        url_parts = urlsplit(url)
        _ = url_parts.port  # raises if the port is not a number
    except ValueError:
        raise error from None
    has_misplaced_credentials = "@" in url_parts.path + url_parts.query + url_parts.fragment
    if not url_parts.hostname or url_parts.scheme not in ("http", "https") or has_misplaced_credentials:
        raise error
    return url_parts


def _read_api_key() -> str:
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise SametokError(
            f"{API_KEY_VARIABLE} has characters that are invalid in an HTTP header; set it to the key alone"
        )
    return api_key


def _describe_fatal_status(status: int) -> str | None:
    """Return the reason to send no further request after `status`, or None if requests can continue."""
    if 300 <= status < 400:
        return f"redirects (HTTP status {status}), and sametok follows no redirect; pass the final URL"
    if status == HTTPStatus.UNAUTHORIZED:
        return f"requires a valid API key; set {API_KEY_VARIABLE}"
    if status in _OVERLOAD_STATUSES:
        return f"is busy or not ready (HTTP status {status}); retry later"
    return None
