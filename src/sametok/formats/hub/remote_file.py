"""Sequential reading of the start of a large file on the Hub, by range requests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub as hf
from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status  # type: ignore[attr-defined]

from sametok.formats.hub.errors import retry_request

# The timeout for connecting and for each read, not for the whole transfer.
REQUEST_TIMEOUT_SECONDS = 60
# One request of this size covers a typical safetensors header. Later requests grow the buffer by half, which
# limits both the number of requests and the tensor data that is downloaded needlessly.
_MIN_RANGE_BYTES = 256 << 10
_CHUNK_BYTES = 64 << 10
# A response with fewer bytes than requested is resumed, up to this many requests in total.
_MAX_RANGE_ATTEMPT_COUNT = 3


class RemoteFile:
    """A forward-only binary stream over `file` in the Hub repository `repo`, at `commit`.

    `HfFileSystem` is not used because it downloads the whole file if the server ignores the Range header.
    Use this class inside `translate_hub_errors`.

    Attributes:
        buffer: The leading bytes of the file that have been downloaded.
    """

    def __init__(self, repo: str, file: str, commit: str) -> None:
        hub_url = hf.hf_hub_url(repo, file, revision=commit)
        metadata = retry_request(partial(hf.get_hf_file_metadata, hub_url, timeout=REQUEST_TIMEOUT_SECONDS))
        if metadata.size is None:
            raise ConnectionError(f"the server did not report the size of {file}; check HF_ENDPOINT")
        self._url, self._size = metadata.location, metadata.size
        # The Hub redirects large files to a storage host, which must not receive the user's token. If a
        # later response redirects to another origin, the session removes the Authorization header itself.
        is_hub_origin = urlsplit(hub_url)[:2] == urlsplit(self._url)[:2]
        self._headers = build_hf_headers(token=None if is_hub_origin else False)
        self._headers["Accept-Encoding"] = "identity"
        self._position = 0
        self.buffer = bytearray()

    def read(self, size: int) -> bytes:
        """Return the next `size` bytes. Fewer are returned only at the end of the file."""
        start = self._position
        self._position = min(start + size, self._size)
        if self._position > len(self.buffer):
            prefetch_size = max(self._position, len(self.buffer) * 3 // 2, _MIN_RANGE_BYTES)
            self._fill_buffer(min(prefetch_size, self._size))
        return bytes(self.buffer[start : self._position])

    def _fill_buffer(self, size: int) -> None:
        for _ in range(_MAX_RANGE_ATTEMPT_COUNT):
            retry_request(partial(self._request_range, size))
            if len(self.buffer) >= size:
                return
        raise ConnectionError(f"the server sent {len(self.buffer):,} of {size:,} bytes; try again")

    def _request_range(self, end: int) -> None:
        headers = self._headers | {"Range": f"bytes={len(self.buffer)}-{end - 1}"}
        with _open_response(self._url, headers) as (response, iterate_body):
            hf_raise_for_status(response)
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                self.buffer.clear()  # the server ignored the range, so the body starts at offset 0
            for chunk in iterate_body(_CHUNK_BYTES):
                self.buffer += chunk
                if (
                    len(self.buffer) > end
                ):  # a body that ends at `end` is drained, so the connection is reused
                    break


@contextmanager
def _open_response(
    url: str, headers: dict[str, str]
) -> Iterator[tuple[Any, Callable[[int], Iterator[bytes]]]]:
    """Yield the streamed response to a GET in the Hub client's session, and its body iterator function."""
    session: Any = get_session()
    if callable(session.stream):
        with session.stream("GET", url, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS) as response:
            yield response, response.iter_bytes
    else:  # huggingface-hub 0.x uses requests instead of httpx
        with session.get(url, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS, stream=True) as response:
            yield response, response.iter_content
