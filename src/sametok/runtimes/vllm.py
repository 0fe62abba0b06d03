"""A running vLLM server."""

from collections.abc import Sequence
from typing import TypedDict, override

from sametok.core.errors import CheckSkippedError
from sametok.runtimes.protocol import Session
from sametok.runtimes.remote_client import RemoteClient
from sametok.runtimes.tokenize_api import TokenizeApiSession, TokenizeResponse


class _DetokenizeResponse(TypedDict):
    prompt: str


class VllmSession(TokenizeApiSession):
    """vLLM's endpoints, which take one input per request."""

    @override
    def encode(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[list[int]]:
        responses = (
            self._post_json("/tokenize", TokenizeResponse, prompt=text, add_special_tokens=add_special_tokens)
            for text in texts
        )
        return [response["tokens"] for response in responses]

    @override
    def decode(self, batch: Sequence[Sequence[int]], skip_special_tokens: bool = False) -> list[str]:
        if skip_special_tokens:
            raise CheckSkippedError("vLLM's /detokenize cannot skip special tokens")
        return [
            self._post_json("/detokenize", _DetokenizeResponse, tokens=list(token_ids))["prompt"]
            for token_ids in batch
        ]


def create_remote_session(client: RemoteClient, model_id: str | None) -> Session:
    """Return a session for `model_id` on the vLLM server of `client`."""
    return VllmSession(client, model_id)
