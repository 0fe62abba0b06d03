"""The formats of Mistral's tekken.json and SentencePiece files, which mistral-common implements.

Only `library` imports mistral-common, so a tokenizer is detected without that optional dependency.
"""

import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, override

from sametok.chat.context import ChatContext
from sametok.chat.formats.encoded import EncodedChat
from sametok.chat.formats.mistral.attribution import compute_turn_labels, find_dropped_fields
from sametok.chat.messages import copy_conversation
from sametok.chat.protocol import ChatFormat
from sametok.core.conversation import Conversation
from sametok.core.errors import SametokError
from sametok.core.spec import AddedToken

if TYPE_CHECKING:
    from sametok.chat.formats.mistral.library import TurnEncoder

_VERSION_SUFFIX_PATTERN = re.compile(r"\.model\.(v[1237])(?:m1)?\Z")
_V1_CHECKSUM = 0xB2E37C86  # the CRC-32 of the model, which has no control token that identifies it
_V2_TOKENS = ("[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[TOOL_CALLS]", "[TOOL_RESULTS]")
_VERSIONS_BY_TOKEN = {"[SYSTEM_PROMPT]": "v7", "[PREFIX]": "v3"}


def create_mistral_format(context: ChatContext) -> "MistralChatFormat | None":
    """Return the format of a tekken.json or of one of Mistral's SentencePiece models, or else None."""
    spec, tokens = context.spec, context.added_token_ids
    if spec.model.native is None:
        return None
    if spec.format == "tekken":
        return MistralChatFormat(context, spec.chat_options["version"])
    if spec.format != "sentencepiece":
        return None
    if zlib.crc32(spec.model.native) == _V1_CHECKSUM:
        return MistralChatFormat(context, "v1")
    if not all(token in tokens for token in _V2_TOKENS):
        return None
    if match := _VERSION_SUFFIX_PATTERN.search(spec.name):
        return MistralChatFormat(context, match[1])
    version = next((version for token, version in _VERSIONS_BY_TOKEN.items() if token in tokens), None)
    return MistralChatFormat(context, version)


class MistralChatFormat(ChatFormat):
    """Encodes conversations with mistral-common.

    Args:
        context: The tokenizer.
        version: The version of the format, such as "v3". None is either v2 or v3, which can have the same
            vocabulary, and differ only in tool calls and their results.
    """

    def __init__(self, context: ChatContext, version: str | None) -> None:
        self._context = context
        self._version = version

    @cached_property
    @override
    def control_tokens(self) -> Sequence[AddedToken]:
        return [token for token in self._context.spec.added_tokens if token.special]

    @cached_property
    def _encoder(self) -> "TurnEncoder":
        spec = self._context.spec
        try:
            from sametok.chat.formats.mistral.library import TurnEncoder
        except ImportError as error:
            raise SametokError(
                f"{spec.name} has no chat template, and its chat format requires mistral-common ({error}); "
                "install sametok[mistral], or pass a template with chat_template= or --template"
            ) from None
        return TurnEncoder(spec, self._version or "v3")

    @override
    def format_conversation(
        self, conversation: Conversation, allowed_tokens: frozenset[str] = frozenset()
    ) -> EncodedChat:
        context, conversation = self._context, copy_conversation(conversation)
        messages = conversation.messages
        if self._version is None and any(message.get("tool_calls") for message in messages):
            raise SametokError(
                f"{context.spec.name} fits Mistral's formats v2 and v3, whose tool calls differ; "
                "load it under the name tokenizer.model.v2 or tokenizer.model.v3"
            )
        allowed_ids = {token: context.added_token_ids[token] for token in allowed_tokens}
        turns = self._encoder.encode_turns(conversation, allowed_ids)
        ids = [token_id for turn in turns for token_id in turn.ids]
        labels = compute_turn_labels(turns, messages, context.token_bytes)
        return EncodedChat(context, conversation, ids, labels, find_dropped_fields(turns, messages))
