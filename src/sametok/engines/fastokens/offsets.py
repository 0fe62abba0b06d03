"""Character offsets computed from token ids, for the pipelines that fastokens runs."""

from itertools import accumulate, compress, count

from sametok.core.gc import pause_gc
from sametok.core.pipeline import PREPEND_STEP, flatten_steps
from sametok.core.spec import Spec
from sametok.engines.protocol import Span
from sametok.engines.token_bytes import TokenBytesTable


def can_derive_offsets(spec: Spec) -> bool:
    """Return whether the ids determine the offsets. They do not if spans absorb or trim whitespace."""
    has_stripping_token = any(token.lstrip or token.rstrip for token in spec.added_tokens)
    return not has_stripping_token and not spec.settings.get("offset_trimming")


class OffsetCalculator:
    """A calculator of the native engine's offsets. A token with part of a character covers all of it."""

    def __init__(self, spec: Spec) -> None:
        self._token_table = TokenBytesTable(spec)
        self._added_ids = frozenset(token.id for token in spec.added_tokens)
        self._prefixes_every_segment = PREPEND_STEP in flatten_steps(spec.normalizer)
        self._prefixes_first_segment = any(
            step["type"] == "Metaspace" for step in flatten_steps(spec.pre_tokenizer)
        )
        # The length of the span that the native engine reports for a token that is only the prefix space.
        self._prefix_span_length = 1 if spec.engine == "tokenizers" else 0
        # Caches by token id.
        self._latin1_texts: dict[int, str] = {}  # the token's bytes
        self._char_counts: dict[int, int] = {}  # how many characters start in the token
        self._starts_mid_character: dict[int, bool] = {}

    def compute_offsets(self, text: str, ids: list[int]) -> list[Span] | None:
        """Return the span of each of `ids`, or None unless they decode to `text` apart from prefix spaces."""
        for token_id in set(ids).difference(self._latin1_texts):
            data = self._token_table.get_bytes(token_id) or b""
            continuation_mask = [byte & 0xC0 == 0x80 for byte in data]
            self._starts_mid_character[token_id] = any(continuation_mask[:1])
            self._char_counts[token_id] = continuation_mask.count(False)
            # Stored last, because it tells other threads that the id is cached.
            self._latin1_texts[token_id] = data.decode("latin-1")
        latin1_texts = list(map(self._latin1_texts.__getitem__, ids))
        char_counts = list(map(self._char_counts.__getitem__, ids))
        prefixed_indices = self._find_prefixed_indices(text, ids)
        for index in prefixed_indices:
            if not latin1_texts[index].startswith(" "):
                return None
            latin1_texts[index] = latin1_texts[index][1:]
            char_counts[index] -= 1
        if "".join(latin1_texts).encode("latin-1") != text.encode():
            return None
        boundaries = list(accumulate(char_counts, initial=0))
        # Most tokens start where the previous one ends, and then the two spans share that int object.
        starts = [
            boundary - 1 if is_mid_character else boundary
            for boundary, is_mid_character in zip(
                boundaries, map(self._starts_mid_character.get, ids), strict=False
            )
        ]
        with pause_gc():
            offsets = list(zip(starts, boundaries[1:], strict=True))
        for index in prefixed_indices:
            if not char_counts[index]:
                offsets[index] = (boundaries[index], boundaries[index] + self._prefix_span_length)
        return offsets

    def _find_prefixed_indices(self, text: str, ids: list[int]) -> list[int]:
        """Return the indices of the tokens that start with a prefix space, which is not in `text`."""
        if self._prefixes_every_segment:
            indices = [0, *compress(count(1), map(self._added_ids.__contains__, ids))]
        else:
            indices = [0] if self._prefixes_first_segment and not text.startswith(" ") else []
        return [index for index in indices if index < len(ids) and ids[index] not in self._added_ids]
