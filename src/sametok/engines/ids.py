"""Search and substitution in lists of token ids."""

from collections.abc import Mapping, Sequence
from itertools import chain


def find_affix_ids(inner_ids: list[int], all_ids: list[int]) -> tuple[list[int], list[int]] | None:
    """Return the ids before and after the first occurrence of `inner_ids` in `all_ids`, or None."""
    for start in range(len(all_ids) - len(inner_ids) + 1):
        end = start + len(inner_ids)
        if all_ids[start:end] == inner_ids:
            return all_ids[:start], all_ids[end:]
    return None


def replace_ids(ids: list[int], replacements: Mapping[int, Sequence[int]]) -> list[int]:
    """Return `ids` with each key of `replacements` expanded to its value.

    Most lists contain no such key, and are returned without a copy.
    """
    if replacements.keys().isdisjoint(ids):
        return ids
    # `zip(ids)` supplies the default for each look-up: a tuple of the id itself.
    return list(chain.from_iterable(map(replacements.get, ids, zip(ids))))
