"""Construction of character classes for `re`."""

import re
from collections.abc import Iterable
from itertools import groupby


def build_character_class(characters: Iterable[str], negated: bool = False) -> str:
    """Return a pattern that matches one of `characters`, or any other character if `negated`."""
    # Within a run of consecutive code points, the code point minus the index is constant.
    groups = groupby(enumerate(sorted(set(characters))), lambda item: ord(item[1]) - item[0])
    runs = ([character for _, character in group] for _, group in groups)
    ranges = "".join(f"{re.escape(run[0])}-{re.escape(run[-1])}" for run in runs)
    if not ranges:  # `re` has no syntax for an empty class
        return r"[\s\S]" if negated else r"[^\s\S]"
    return f"[^{ranges}]" if negated else f"[{ranges}]"
