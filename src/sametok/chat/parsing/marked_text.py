"""Marked text: decoded ids in which each control token is one character that no text can contain.

The markers are surrogate code points, which UTF-8 decoding never produces. A control token that the model
spelled out with ordinary tokens therefore never matches a delimiter.
"""

import re
from codecs import getincrementaldecoder
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from sametok.chat.parsing.format import Delimiter, Pattern, Slot

MARKER_RANGE = "\ud800-\udfff"
MARKER_PATTERN = re.compile(f"[{MARKER_RANGE}]")
_FIRST_MARKER = 0xD800
# The last surrogates stand for slots while a format is derived.
_MAX_MARKER_COUNT = 0x800 - len(Slot)
SLOT_MARKERS = {slot: chr(_FIRST_MARKER + _MAX_MARKER_COUNT + index) for index, slot in enumerate(Slot)}
_SLOTS_BY_MARKER = {marker: slot for slot, marker in SLOT_MARKERS.items()}
_PART_PATTERN = re.compile(f"[{MARKER_RANGE}]|[^{MARKER_RANGE}]+")


class MarkedTextCodec:
    """Converts between ids, marked text, plain text and the delimiters of a format.

    Args:
        token_bytes: The bytes of each token.
        control_ids: The control tokens, most important first. Those beyond the number of markers are text.

    Attributes:
        markers: The marker of each control id.
        contents: The text of each marker's token.
    """

    def __init__(self, token_bytes: Mapping[int, bytes], control_ids: Sequence[int]) -> None:
        self.token_bytes = token_bytes
        self.markers = {
            token_id: chr(_FIRST_MARKER + index)
            for index, token_id in enumerate(control_ids[:_MAX_MARKER_COUNT])
        }
        self.contents = {
            marker: token_bytes[token_id].decode(errors="replace")
            for token_id, marker in self.markers.items()
        }
        self._ids = {marker: token_id for token_id, marker in self.markers.items()}
        self._token_texts = dict(self.markers)  # grows by each token that is valid UTF-8 by itself

    def decode_ids(self, ids: Sequence[int]) -> str:
        """Return the marked text of `ids`, with U+FFFD for invalid UTF-8."""
        with suppress(KeyError):
            return "".join(map(self._token_texts.__getitem__, ids))
        decoder = MarkedTextDecoder(self)
        return "".join(map(decoder.decode_id, ids)) + decoder.flush()

    def get_token_text(self, token_id: int) -> str | None:
        """Return the marked text of a token, or None if it is not valid UTF-8 by itself."""
        if token_id not in self._token_texts:
            try:
                self._token_texts[token_id] = self.token_bytes[token_id].decode()
            except UnicodeDecodeError:
                return None
        return self._token_texts[token_id]

    def unmark_text(self, text: str) -> str:
        """Return `text` with each marker replaced by the text of its token."""
        return text if text.isascii() else MARKER_PATTERN.sub(lambda match: self.contents[match[0]], text)

    def join_parts(self, parts: Iterable[str | int | Slot]) -> str:
        """Return the marked text of a delimiter or a pattern."""
        return "".join(
            part
            if isinstance(part, str)
            else SLOT_MARKERS[part]
            if isinstance(part, Slot)
            else self.markers[part]
            for part in parts
        )

    def split_delimiter(self, text: str) -> Delimiter:
        """Return the delimiter whose marked text is `text`."""
        return tuple(self._ids.get(part, part) for part in _PART_PATTERN.findall(text))

    def split_pattern(self, text: str) -> Pattern:
        """Return the pattern whose marked text is `text`."""
        parts = self.split_delimiter(text)
        return tuple(_SLOTS_BY_MARKER.get(part, part) if isinstance(part, str) else part for part in parts)


class MarkedTextDecoder:
    """Decodes one id at a time, and buffers an incomplete character."""

    def __init__(self, codec: MarkedTextCodec) -> None:
        self._codec = codec
        self._decoder = getincrementaldecoder("utf-8")("replace")
        self._has_pending_bytes = False

    def decode_id(self, token_id: int) -> str:
        """Return the marked text that `token_id` completes."""
        text = self._codec.get_token_text(token_id)
        if text is None:
            self._has_pending_bytes = True
            return self._decoder.decode(self._codec.token_bytes[token_id])
        return self.flush() + text if self._has_pending_bytes and text else text

    def flush(self) -> str:
        """Return U+FFFD if a character is incomplete."""
        self._has_pending_bytes = False
        return self._decoder.decode(b"", final=True)
