"""Alignment of token ids with text, based on the bytes of each token."""

import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise, product

from sametok.chat.encoding import Encoding, Span
from sametok.core.errors import SametokError
from sametok.core.pipeline import flatten_steps
from sametok.core.spec import Spec
from sametok.engines.token_bytes import TokenBytesTable

_NON_MERGING_CHARACTER = "\U0010fffd"  # a private-use code point that merges with no neighbour


class TokenBytesCache(dict[int, bytes]):
    """The bytes of each token id, decoded on first use. An unknown id raises `SametokError`.

    Attributes:
        adds_prefix_space: Whether the tokenizer adds a space before a text.
    """

    def __init__(self, spec: Spec) -> None:
        self._model_name = spec.name
        self._table = TokenBytesTable(spec)
        self.adds_prefix_space = bool(self._table.leading_space_count)
        forms = [step["type"] for step in flatten_steps(spec.normalizer) if step["type"].startswith("NF")]
        self._normalize_text = partial(unicodedata.normalize, forms[0]) if forms else str

    def __missing__(self, token_id: int) -> bytes:
        token_bytes = self._table.get_bytes(token_id)
        if token_bytes is None:
            raise SametokError(f"{self._model_name} has no token with id {token_id}")
        self[token_id] = token_bytes
        return token_bytes

    def decode_bytes(self, ids: Sequence[int]) -> bytes:
        """Return the concatenated bytes of `ids`, including any prefix space."""
        return b"".join(map(self.__getitem__, ids))

    def compute_spans(self, ids: Sequence[int], start: int) -> list[Span]:
        """Return the character span of each token, given that the text of `ids` begins at `start`."""
        # Each byte that is not a UTF-8 continuation byte starts a character.
        lengths = (sum(byte & 0xC0 != 0x80 for byte in self[token_id]) for token_id in ids)
        return list(pairwise(accumulate(lengths, initial=start)))

    def encode_fragment(self, fragment: bytes, encode_text: Callable[[str], list[int]]) -> list[int]:
        """Return ids whose bytes are exactly `fragment`, for use in the middle of a prompt.

        A tokenizer may add a space before a text or strip one after it, so `fragment` is also encoded
        between other characters, whose tokens are then dropped.

        Raises:
            SametokError: If no encoding has token boundaries at both ends of `fragment`.
        """
        text = fragment.decode(errors="ignore")
        for suffix, prefix in product(("", _NON_MERGING_CHARACTER), ("", "\n", "0", _NON_MERGING_CHARACTER)):
            ids = encode_text(prefix + text + suffix)
            boundaries = list(accumulate((len(self[token_id]) for token_id in ids), initial=0))
            start = self.decode_bytes(ids).rfind(fragment)
            end = start + len(fragment)
            if start in boundaries and end in boundaries:
                return ids[boundaries.index(start) : boundaries.index(end)]
        raise SametokError(
            f"{self._model_name} cannot encode {text!r} separately from its context; "
            "add a line break next to it"
        )

    def locate_offsets(self, encoding: Encoding, offsets: list[int]) -> tuple[dict[int, int], dict[int, int]]:
        """Map character `offsets` to token indices of `encoding`.

        Args:
            encoding: A text with its ids.
            offsets: Sorted offsets, of which the first is 0 and the last is the length of the text.

        Returns:
            Two dicts keyed by offset: the number of tokens that end at or before it, and the number of
            tokens that start before it. They differ if the offset is inside a token.
        """
        import numpy as np

        token_bytes = list(map(self.__getitem__, encoding.ids))
        decoded_bytes = b"".join(token_bytes)
        substrings = [encoding.text[start:end] for start, end in pairwise(offsets)]
        substring_bytes = list(map(str.encode, substrings))
        if decoded_bytes != b"".join(substring_bytes):
            substring_bytes = [self._normalize_text(substring).encode() for substring in substrings]
        if decoded_bytes == b"".join(substring_bytes):  # byte offsets are much cheaper than the engine's
            positions = list(accumulate(map(len, substring_bytes), initial=0))
            token_lengths = np.fromiter(map(len, token_bytes), np.int64, len(token_bytes))
            ends = token_lengths.cumsum()
            starts = ends - token_lengths
        else:  # the tokenizer changed the text in another way, so only the engine has the alignment
            positions = offsets
            starts, ends = np.array(encoding.get_offsets(), np.int64).reshape(-1, 2).T
            # An added prefix space has an empty span, and belongs to the text that follows it.
            ends = np.minimum(np.maximum(ends, starts + 1), offsets[-1])
        return (
            dict(zip(offsets, ends.searchsorted(positions, "right").tolist(), strict=True)),
            dict(zip(offsets, starts.searchsorted(positions).tolist(), strict=True)),
        )
