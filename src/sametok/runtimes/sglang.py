"""A running SGLang server."""

from collections.abc import Sequence
from typing import TypedDict, override

from sametok.runtimes.protocol import Session
from sametok.runtimes.remote_client import RemoteClient
from sametok.runtimes.tokenize_api import TokenizeApiSession


class _BatchTokenizeResponse(TypedDict):
    tokens: list[list[int]]


class _BatchDetokenizeResponse(TypedDict):
    text: list[str]


class SglangSession(TokenizeApiSession):
    """SGLang's endpoints, which take a batch per request."""

    @override
    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
        response = self._post_json(
            "/tokenize", _BatchTokenizeResponse, prompt=list(texts), add_special_tokens=add_special_tokens
        )
        return list(response["tokens"])

    @override
    def decode(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        response = self._post_json(
            "/detokenize",
            _BatchDetokenizeResponse,
            tokens=list(map(list, batch)),
            skip_special_tokens=skip_special_tokens,
        )
        return list(response["text"])


def create_remote_session(client: RemoteClient, model_id: str | None) -> Session:
    """Return a session for `model_id` on the SGLang server of `client`."""
    return SglangSession(client, model_id)
