"""The HTTP client for local and remote inference servers."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3 import exceptions

from sametok.core.errors import SametokError

_LOOPBACK_HOST = re.compile(r"localhost|127(\.\d+){3}|::1")
_DEFAULT_HEADERS = {
    "Content-Type": "application/json",
    "User-Agent": "sametok",
    # An idle keep-alive connection occupies one of llama-server's few HTTP threads.
    "Connection": "close",
}


class HttpConnectionError(SametokError):
    """A request received no complete response. The message may quote the URL or the server."""


class HttpTimeoutError(HttpConnectionError):
    """A request received no response within its timeout."""


class HttpResponse(NamedTuple):
    """The status code and the undecoded body of a response."""

    status: int
    body: bytes


class HttpClient:
    """Sends JSON requests to one server.

    It never retries and never follows a redirect, so `headers` reach only that server. The proxy variables
    of the environment apply unless the host is a loopback address.

    Args:
        base_url: The prefix of every request URL, without credentials.
        headers: Additional headers for every request.
        max_response_bytes: Longer bodies are truncated. None reads the whole body.
        max_connection_count: The largest number of concurrent requests.

    Raises:
        SametokError: If the proxy variable for `base_url` is invalid.
    """

    def __init__(
        self,
        base_url: str,
        headers: Mapping[str, str],
        *,
        max_response_bytes: int | None = None,
        max_connection_count: int = 1,
    ) -> None:
        self._base_url = base_url
        self._headers = {**_DEFAULT_HEADERS, **headers}
        self._max_response_bytes = max_response_bytes
        self._max_connection_count = max_connection_count
        self._pool_manager = _create_pool_manager(base_url, max_connection_count)

    def send_request(self, path: str, body: bytes | None, timeout: float) -> HttpResponse:
        """POST `body` to `path`, or GET `path` if `body` is None.

        Raises:
            HttpTimeoutError: If the server is silent for `timeout` seconds.
            HttpConnectionError: If the connection fails or the response is malformed.
        """
        try:
            with self._pool_manager.urlopen(
                "GET" if body is None else "POST",
                self._base_url + path,
                body=body,
                headers=self._headers,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            ) as response:
                return HttpResponse(response.status, response.read(self._max_response_bytes))
        except (exceptions.HTTPError, OSError, ValueError) as error:
            # urllib3's NewConnectionError inherits from its TimeoutError, so test the socket's own error.
            socket_error = _find_socket_error(error)
            if isinstance(socket_error, TimeoutError):
                raise HttpTimeoutError(f"timed out after {timeout:.0f} s") from None
            raise HttpConnectionError(str(socket_error or error)) from None

    def send_concurrent_requests(
        self, path: str, bodies: Sequence[bytes], timeout: float
    ) -> list[HttpResponse]:
        """POST each of `bodies` on its own connection, and return the responses in the same order."""
        if len(bodies) == 1:
            return [self.send_request(path, bodies[0], timeout)]
        executor = ThreadPoolExecutor(self._max_connection_count)
        try:
            return list(executor.map(lambda body: self.send_request(path, body, timeout), bodies))
        finally:
            # After an error or Ctrl-C, do not wait for the other requests to time out.
            executor.shutdown(wait=False, cancel_futures=True)


def _find_socket_error(error: BaseException | None) -> OSError | None:
    """Return the `OSError` that urllib3 wrapped in `error`, if there is one."""
    while error is not None and not isinstance(error, OSError):
        wrapped_errors = (argument for argument in error.args if isinstance(argument, BaseException))
        error = error.__cause__ or next(wrapped_errors, None)
    return error


def _create_pool_manager(url: str, max_connection_count: int) -> urllib3.PoolManager:
    proxy_url = _find_proxy_url(url)
    if proxy_url is None:
        return urllib3.PoolManager(maxsize=max_connection_count)
    try:
        credentials = urllib3.util.parse_url(proxy_url).auth
        proxy_headers = urllib3.make_headers(proxy_basic_auth=credentials and unquote(credentials))
        return urllib3.ProxyManager(proxy_url, proxy_headers=proxy_headers, maxsize=max_connection_count)
    except ValueError:
        # The value is not quoted, because it may contain a password.
        variable_name = f"{urlsplit(url).scheme.upper()}_PROXY"
        raise SametokError(
            f"{variable_name} is not an http:// or https:// URL; correct it, or add the host to NO_PROXY"
        ) from None


def _find_proxy_url(url: str) -> str | None:
    url_parts = urlsplit(url)
    if _LOOPBACK_HOST.fullmatch(url_parts.hostname or ""):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxy_url = getproxies().get(url_parts.scheme)
    if not proxy_url or proxy_bypass(url_parts.netloc):
        return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"
