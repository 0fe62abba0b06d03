"""Comparison of strings and lists."""

from bisect import bisect_left
from collections.abc import Sequence


def get_common_prefix_length[Items: Sequence[object]](first: Items, second: Items) -> int:
    """Return the number of leading items that are equal in two sequences of the same type.

    Slices are compared in C, so bisection is faster than a Python loop over the items.
    """
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])
