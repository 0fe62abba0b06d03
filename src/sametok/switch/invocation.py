"""Retokenization of a prompt so that an adapter's invocation has exactly the ids that it was trained with.

The search and the edit work on token ids and their bytes, so the text of the prompt never changes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from sametok.chat.encoder import Chat
from sametok.chat.encoding import Encoding, Span
from sametok.chat.jinja.render import RenderResult
from sametok.core.errors import SametokError
from sametok.switch.adapters import Adapter
from sametok.switch.custom_role import apply_custom_role
from sametok.switch.placement import (
    Placement,
    find_content_spans,
    find_header_spans,
    find_placement,
    find_reply_opening,
)

# Where each kind of invocation is expected, and the remedy if it is missing.
_LOCATIONS: dict[Placement, str] = {
    "content": "any user message or system message; add it to one",
    "opening": "the opening of the last assistant turn; "
    "pass add_generation_prompt=True, or use encode_training_examples",
    "header": "any role header; add a message with that role, or pass add_generation_prompt=True",
    "content_or_header": "any user message, system message or role header; add it to one",
}


class MissingInvocationError(SametokError):
    """The part of a prompt in which an invocation belongs does not contain it."""


def align_invocation(chat: Chat, adapter: Adapter) -> tuple[Chat, int]:
    """Return `chat` with `adapter.invocation_ids` at the last invocation, and the index of their first id.

    Raises:
        MissingInvocationError: If the part of the prompt where the invocation belongs does not contain it.
    """
    encoder = chat.source.encoder
    placement = find_placement(adapter, encoder, chat.source.rendering.request)
    if placement == "header":
        chat = apply_custom_role(chat, adapter)
    encoding = chat.source.encoding
    spans = _find_candidate_spans(chat.source.rendering, adapter, placement)
    token_bytes = encoder.token_bytes
    offsets = sorted({0, len(chat.text)}.union(*spans))
    floor_indices, ceiling_indices = token_bytes.locate_offsets(encoding, offsets)
    invocation_bytes = token_bytes.decode_bytes(adapter.invocation_ids)
    for start, end in reversed(spans):
        token_range = slice(floor_indices[start], ceiling_indices[end])
        byte_offset = token_bytes.decode_bytes(encoding.ids[token_range]).rfind(invocation_bytes)
        if byte_offset >= 0:
            encoding, index = _splice_invocation(chat, token_range, byte_offset, adapter.invocation_ids)
            return Chat(chat.text, list(encoding.ids), replace(chat.source, encoding=encoding)), index
    raise MissingInvocationError(
        f"adapter {adapter.name}: its invocation {adapter.invocation!r} is not in {_LOCATIONS[placement]}"
    )


def _find_candidate_spans(rendered: RenderResult, adapter: Adapter, placement: Placement) -> list[Span]:
    """Return the spans that may contain the invocation, in ascending priority."""
    if placement == "opening":
        return [find_reply_opening(rendered)]
    header_spans = [] if placement == "content" else find_header_spans(rendered, adapter.invocation or "")
    return header_spans if placement == "header" else header_spans + find_content_spans(rendered)


def _splice_invocation(
    chat: Chat, token_range: slice, start_byte: int, invocation_ids: Sequence[int]
) -> tuple[Encoding, int]:
    """Insert `invocation_ids` in place of the equal bytes at `start_byte` of the tokens in `token_range`.

    A word that shares a token with the invocation is encoded again. Returns the new encoding, and the index
    of the first id of the invocation.
    """
    encoder, encoding = chat.source.encoder, chat.source.encoding
    token_bytes = encoder.token_bytes
    control_token_encoder = encoder.get_control_token_encoder(chat.source.rendering.request.template)
    ids = encoding.ids[token_range]
    decoded_bytes = token_bytes.decode_bytes(ids)
    end_byte = start_byte + len(token_bytes.decode_bytes(invocation_ids))
    boundaries = list(accumulate((len(token_bytes[token_id]) for token_id in ids), initial=0))
    first, stop = bisect_right(boundaries, start_byte) - 1, bisect_left(boundaries, end_byte)

    def is_inside_word(index: int) -> bool:
        """Return whether the boundary before `ids[index]` splits a word."""
        return (
            0 < index < len(ids)
            and control_token_encoder.token_ids.isdisjoint(ids[index - 1 : index + 1])
            and not token_bytes[ids[index]][:1].isspace()
        )

    while boundaries[first] < start_byte and is_inside_word(first):
        first -= 1
    while boundaries[stop] > end_byte and is_inside_word(stop):
        stop += 1
    encode_text = control_token_encoder.encode_untrusted_text
    prefix_ids = token_bytes.encode_fragment(decoded_bytes[boundaries[first] : start_byte], encode_text)
    suffix_ids = token_bytes.encode_fragment(decoded_bytes[end_byte : boundaries[stop]], encode_text)
    replacement_ids = [*prefix_ids, *invocation_ids, *suffix_ids]
    first, stop = first + token_range.start, stop + token_range.start
    invocation_index = first + len(prefix_ids)
    if replacement_ids == encoding.ids[first:stop]:
        return encoding, invocation_index

    def compute_offsets() -> list[Span]:
        offsets = encoding.get_offsets()
        max_end = offsets[stop - 1][1]
        replacement_offsets = [
            (min(start, max_end - 1), min(end, max_end))
            for start, end in token_bytes.compute_spans(replacement_ids, offsets[first][0])
        ]
        return [*offsets[:first], *replacement_offsets, *offsets[stop:]]

    spliced_ids = [*encoding.ids[:first], *replacement_ids, *encoding.ids[stop:]]
    return Encoding(chat.text, spliced_ids, compute_offsets), invocation_index
