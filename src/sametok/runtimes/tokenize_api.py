"""The common part of the /tokenize API that OpenAI-compatible servers such as vLLM and SGLang provide."""

import json
from typing import Any, TypedDict, override

from sametok.core.conversation import Conversation, convert_arguments
from sametok.runtimes.protocol import Capabilities, Prompt, RuntimeCallError, Session
from sametok.runtimes.remote_client import RemoteClient


class TokenizeResponse(TypedDict):
    """The response of /tokenize for one text or conversation."""

    tokens: list[int]


def _format_arguments(arguments: object) -> str:
    """Return `arguments` as the JSON text that the API requires. The server parses it for the template."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


class TokenizeApiSession(Session):
    """A session whose /tokenize accepts chat messages. Subclasses implement `encode` and `decode`.

    Args:
        client: The connection to the server.
        model_id: The model that each request names, or None if the server lists no model.
    """

    def __init__(self, client: RemoteClient, model_id: str | None) -> None:
        self._client = client
        self._model_fields = {} if model_id is None else {"model": model_id}
        self._has_rendered_chat = False

    @property
    @override
    def capabilities(self) -> Capabilities:
        return Capabilities(not_checked=("Stop ids, which the server does not report.",))

    @override
    def render_prompt(self, conversation: Conversation) -> Prompt | None:
        """Return the prompt for `conversation`. The server returns only ids, so the text is decoded."""
        request = convert_arguments(conversation, _format_arguments).to_request()
        try:
            token_ids = self._post_json("/tokenize", TokenizeResponse, **request)["tokens"]
        except RuntimeCallError:
            if self._has_rendered_chat:
                raise
            return None  # the model has no template, or this release does not accept `messages`
        self._has_rendered_chat = True
        return Prompt(self.decode([token_ids])[0], token_ids)

    @override
    def get_stop_ids(self) -> None:
        return None

    def _post_json(self, path: str, response_type: Any, **fields: object) -> Any:
        return self._client.request_json(path, {**self._model_fields, **fields}, response_type)
