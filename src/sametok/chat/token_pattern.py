"""A regular expression that matches any of a set of tokens."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from sametok.core.sequences import get_common_prefix_length

# `re` compiles nested groups recursively, so the trie becomes a flat alternation below this depth.
_MAX_TRIE_DEPTH = 8


def compile_token_pattern(tokens: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches the longest of `tokens`, or nothing if there are none.

    The pattern is a trie, so a search for thousands of tokens is little slower than one for ten.
    """
    sorted_tokens = sorted(set(tokens))
    if not sorted_tokens:
        return re.compile(r"(?!)")
    return re.compile("|".join(_build_alternatives(sorted_tokens, _MAX_TRIE_DEPTH)))


def _build_alternatives(sorted_tokens: list[str], remaining_depth: int) -> Iterator[str]:
    if not remaining_depth:
        yield from map(re.escape, sorted(sorted_tokens, key=len, reverse=True))
        return
    for _, group in groupby(filter(None, sorted_tokens), key=lambda token: token[0]):
        tokens = list(group)
        if len(tokens) == 1:
            yield re.escape(tokens[0])
            continue
        # The tokens are sorted, so all of them share the common prefix of the first and the last.
        prefix_length = get_common_prefix_length(tokens[0], tokens[-1])
        suffixes = [token[prefix_length:] for token in tokens]
        alternatives = "|".join(_build_alternatives(suffixes, remaining_depth - 1))
        yield f"{re.escape(tokens[0][:prefix_length])}(?:{alternatives})"
    if "" in sorted_tokens:
        yield ""
