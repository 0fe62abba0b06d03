"""A llama-server that sametok did not start."""

from typing import Any, TypedDict

from sametok.runtimes.llama_cpp.session import LlamaServerSession
from sametok.runtimes.protocol import Session
from sametok.runtimes.remote_client import RemoteClient


class _TokenizeResponse(TypedDict):
    tokens: list[int]


class _DetokenizeResponse(TypedDict):
    content: str


class _ApplyTemplateResponse(TypedDict):
    prompt: str


_RESPONSE_TYPES_BY_PATH = {
    "/tokenize": _TokenizeResponse,
    "/detokenize": _DetokenizeResponse,
    "/apply-template": _ApplyTemplateResponse,
}


def create_remote_session(client: RemoteClient, model_id: str | None) -> Session:
    """Return a session on the llama-server of `client`.

    Requests omit `model_id`, because a server that routes among several models would load the named one.
    """

    def post_json(path: str, body: Any) -> Any:
        return client.request_json(path, body, _RESPONSE_TYPES_BY_PATH.get(path, dict[str, Any]))

    return LlamaServerSession(post_json)
