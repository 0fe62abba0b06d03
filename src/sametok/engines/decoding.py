"""Lossless decoding for every format, of complete id lists and of streams."""

import codecs
from collections.abc import Iterable, Sequence
from operator import index, itemgetter

from sametok.core.errors import SametokError
from sametok.core.spec import Spec
from sametok.engines.token_bytes import TokenBytesTable

_LOOKUPS_PER_CACHE_INSERT = 30  # caching one token takes as long as looking up this many ids


class Decoder:
    """A decoder that caches the bytes of each token on first use. `skipped_ids` decode to nothing."""

    def __init__(self, spec: Spec, token_table: TokenBytesTable, skipped_ids: Iterable[int] = ()) -> None:
        self._spec_name = spec.name
        self._token_table = token_table
        # Unused ids and embedding padding rows have no text, but are valid because a model can sample them.
        self._id_count = max(token_table.size, spec.model_vocab_size or 0)
        # Bytes are stored as Latin-1 strings, because `str.join` is the fastest way to concatenate.
        self._latin1_cache: dict[int, str] = dict.fromkeys(skipped_ids, "")
        self._repeated_lookup_count = 0
        self.text_cache: dict[int, str] = {}  # shared by streams: the tokens that end on a character boundary
        self.leading_space_count = token_table.leading_space_count
        self.trailing_space_count = token_table.trailing_space_count

    def decode_bytes(self, ids: Sequence[int]) -> bytes:
        """Return the bytes of `ids`, without the leading and trailing spaces that encoding added."""
        if not ids:
            return b""
        try:
            # For a single id, `itemgetter` returns a str, which `join` leaves unchanged.
            latin1_text = "".join(itemgetter(*ids)(self._latin1_cache))
        except KeyError:
            self._populate_cache(ids)
            latin1_text = "".join(itemgetter(*ids)(self._latin1_cache))
        for _ in range(self.leading_space_count):
            latin1_text = latin1_text.removeprefix(" ")
        for _ in range(self.trailing_space_count):
            latin1_text = latin1_text.removesuffix(" ")
        return latin1_text.encode("latin-1")

    def get_latin1_text(self, token_id: int) -> str:
        """Return the bytes of the valid `token_id` as a Latin-1 string."""
        if token_id not in self._latin1_cache:
            self._latin1_cache[token_id] = (self._token_table.get_text_bytes(token_id) or b"").decode(
                "latin-1"
            )
        return self._latin1_cache[token_id]

    def validate_id(self, token_id: int) -> int:
        """Return `token_id` as an int, or raise `SametokError` if it is not an integer in range."""
        try:
            token_id = index(token_id)
        except TypeError:
            raise SametokError(f"a token id must be an integer, got {type(token_id).__name__}") from None
        if not 0 <= token_id < self._id_count:
            raise SametokError(
                f"{self._spec_name}: has no id {token_id}; valid ids are 0 to {self._id_count - 1}"
            )
        return token_id

    def _populate_cache(self, ids: Sequence[int]) -> None:
        """Cache the missing `ids`, or the whole vocabulary once cache misses have cost as much as that.

        Rare ids keep appearing, and every miss costs a second pass over `ids`.
        """
        table = self._token_table
        required_ids = set(ids)
        self._repeated_lookup_count += len(ids)
        if self._repeated_lookup_count > _LOOKUPS_PER_CACHE_INSERT * table.size:
            required_ids.update(range(table.size))
        missing_ids = required_ids.difference(self._latin1_cache)
        are_valid = (
            set(map(type, missing_ids)) == {int}
            and min(missing_ids) >= 0
            and max(missing_ids) < self._id_count
        )
        # The vocabulary is faster to read in id order.
        sorted_ids = sorted(missing_ids if are_valid else map(self.validate_id, missing_ids))
        token_bytes = table.list_bytes(sorted_ids, table.get_text_bytes)
        latin1_texts = [(data or b"").decode("latin-1") for data in token_bytes]
        self._latin1_cache.update(zip(sorted_ids, latin1_texts, strict=True))


class DecodeStream:
    """An incremental decoder, created by `Tokenizer.decode_stream`. It is not thread-safe.

    The strings that `step` and `flush` return concatenate to the result of `Tokenizer.decode`.
    """

    __slots__ = (
        "_can_use_fast_path",
        "_decoder",
        "_leading_space_count",
        "_pending_bytes",
        "_pending_spaces",
        "_text_cache",
    )

    def __init__(self, decoder: Decoder, prompt_ids: Iterable[int] = ()) -> None:
        self._decoder = decoder
        self._text_cache = decoder.text_cache
        self._leading_space_count = decoder.leading_space_count  # still to be stripped
        self._pending_bytes = b""  # an incomplete UTF-8 sequence
        self._pending_spaces = ""  # stripped if the text ends here
        self._can_use_fast_path = False
        for token_id in prompt_ids:
            self.step(token_id)

    def step(self, id: int) -> str:
        """Decode the next token.

        Args:
            id: The token id.

        Returns:
            The text that the token completes. It is empty while a character is incomplete.

        Raises:
            SametokError: `id` is not an integer, or is out of range.
        """
        try:
            text = self._text_cache.get(id) if self._can_use_fast_path else None
        except TypeError:  # unhashable; `_decode_token` reports it
            text = None
        return self._decode_token(id) if text is None else text

    def flush(self) -> str:
        """End the stream.

        Returns:
            The remaining text: U+FFFD if the ids end inside a character, and otherwise an empty string.
        """
        text = ""
        if self._pending_bytes:
            text = self._pending_spaces + self._pending_bytes.decode(errors="replace")
        self._pending_bytes, self._pending_spaces = b"", ""
        return text

    def _decode_token(self, token_id: int) -> str:
        token_id = self._decoder.validate_id(token_id)
        data = self._pending_bytes + self._decoder.get_latin1_text(token_id).encode("latin-1")
        text, consumed_count = codecs.utf_8_decode(data, "replace", False)
        if not self._pending_bytes and consumed_count == len(data):
            self._text_cache[token_id] = text
        self._pending_bytes = data[consumed_count:]
        while self._leading_space_count and text:
            self._leading_space_count = self._leading_space_count - 1 if text[0] == " " else 0
            text = text.removeprefix(" ")
        if trailing_space_count := self._decoder.trailing_space_count:
            text = self._pending_spaces + text
            end = max(len(text.rstrip(" ")), len(text) - trailing_space_count)
            text, self._pending_spaces = text[:end], text[end:]
        self._can_use_fast_path = not (
            self._pending_bytes or self._leading_space_count or trailing_space_count
        )
        return text
