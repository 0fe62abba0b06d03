"""The request loop of a Python worker. It runs in the environment under test, not in sametok's.

It must stay valid Python 3.8 and use only the standard library. Its one argument is the path of an
adapter: a file with the same constraints that defines `RequestHandler`, whose methods are the requests.

The protocol, which a worker in any language can implement:

- The worker first writes the line "sametok". The client ignores any earlier output.
- A request is one line of JSON: [method, arguments].
- A reply is one line of JSON with "size" and at most one of "value" and "error", then `size` raw bytes.
- An error is {"kind", "message"}. "kind" is a value of `client.WorkerErrorKind`.

A method that returns bytes has them sent as raw bytes, and one that returns an iterator of id lists has
them sent in the format of `pack_id_lists`. An exception can choose its "kind" with `worker_error_kind`.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

MEMORY_LIMIT_BYTES = 8 << 30


def pack_id_lists(id_lists: Iterable[list[int]]) -> bytes:
    """Return the length of each list, followed by all the ids, as native C ints."""
    lengths, all_ids = array("i"), array("i")
    for token_ids in id_lists:
        lengths.append(len(token_ids))
        all_ids.extend(token_ids)
    return (lengths + all_ids).tobytes()


def describe_error(error: BaseException) -> dict[str, str]:
    """Return the "error" object of a reply."""
    default_kind = "missing_package" if isinstance(error, ImportError) else "exception"
    return {
        "kind": getattr(error, "worker_error_kind", default_kind),
        "message": f"{type(error).__name__}: {error}",
    }


def handle_request(handler: Any, method: str, arguments: list[Any]) -> tuple[dict[str, Any], bytes]:
    """Call `method` of `handler`, and return the JSON part and the raw bytes of the reply."""
    try:
        value = getattr(handler, method)(*arguments)
        if isinstance(value, Iterator):
            value = pack_id_lists(value)
    except BaseException as error:  # noqa: BLE001 (a Rust panic does not inherit from Exception)
        return {"error": describe_error(error)}, b""
    return ({}, value) if isinstance(value, bytes) else ({"value": value}, b"")


def block_network_access(event: str, arguments: object) -> None:
    """Reject socket use. A model's config can name a file by URL, which some libraries fetch even offline."""
    if event in ("socket.getaddrinfo", "socket.connect"):
        raise PermissionError("sametok blocks network access while it runs a model's tokenizer")


def main() -> None:
    # Move the pipes to private descriptors, so that a library's print() or input() cannot corrupt them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with suppress(ImportError, ValueError, OSError):  # not every platform has this limit
        resource = import_module("resource")
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    sys.addaudithook(block_network_access)
    replies.write(b"\nsametok\n")
    replies.flush()
    handler = runpy.run_path(sys.argv[1])["RequestHandler"]()
    for line in requests:
        reply, payload = handle_request(handler, *json.loads(line))
        replies.write(json.dumps({**reply, "size": len(payload)}, default=str).encode() + b"\n")
        replies.write(payload)
        replies.flush()


if __name__ == "__main__":
    main()
