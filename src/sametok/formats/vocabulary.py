"""Vocabulary parsing that several formats share."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from operator import itemgetter
from typing import Annotated

import msgspec

# Vocabularies are sequences indexed by id, so one huge id in a file would allocate gigabytes.
MAX_TOKEN_ID = 2**21
TokenId = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKEN_ID)]


def invert_token_ids(ids: Mapping[str, int]) -> list[str | None]:
    """Return the keys of `ids` indexed by their id, with None for each unused id."""
    tokens: list[str | None] = [None] * (max(ids.values(), default=-1) + 1)
    for token, token_id in ids.items():
        tokens[token_id] = token
    return tokens


def parse_merge_pairs(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Return the merge in each of `lines`, which have the form "left right"."""
    return map(itemgetter(0, 2), map(str.partition, lines, repeat(" ")))
