"""Adapters, and the ids that their control tokens replace."""

from dataclasses import dataclass

from sametok.chat.encoder import ChatEncoder
from sametok.chat.jinja.render import RenderRequest
from sametok.core.errors import SametokError


@dataclass(frozen=True)
class Adapter:
    """An adapter with its control token. The field names are keys of switch.json.

    Attributes:
        name: The name that selects the adapter.
        token: The text of the control token.
        id: The id of the control token.
        invocation: The text that activates the adapter, or None if it is active from the first token.
        invocation_ids: The ids of `invocation` with which the adapter was trained.
    """

    name: str
    token: str
    id: int
    invocation: str | None = None
    invocation_ids: tuple[int, ...] = ()


def encode_invocation(encoder: ChatEncoder, text: str) -> list[int]:
    """Return the ids of `text` in the middle of a prompt, where the tokenizer adds no prefix space."""
    ids = encoder.engine.encode(text)
    decoded_bytes = encoder.token_bytes.decode_bytes(ids)
    decoded_space_count = len(decoded_bytes) - len(decoded_bytes.lstrip(b" "))
    if decoded_space_count > len(text) - len(text.lstrip(" ")):
        try:
            return encoder.token_bytes.encode_fragment(decoded_bytes[1:], encoder.engine.encode)
        except SametokError:  # this tokenizer starts a new word there in every context
            pass
    return ids


def find_first_token_id(encoder: ChatEncoder, request: RenderRequest) -> int:
    """Return the first token of a prompt that is rendered with `request`."""
    probe = encoder.get_turn_delimiters(request).render_probe("user", add_generation_prompt=True)
    return encoder.engine.encode(probe.text)[0]
