"""Guarded text: plain text in which only the control tokens that were sampled as ids are intact.

The patterns of a response template spell control tokens out. Where the model spelled one with ordinary
tokens, a guard character after its first character prevents a match.
"""

from typing import Any

import regex

from sametok.chat.parsing.marked_text import MarkedTextCodec
from sametok.chat.token_pattern import compile_token_pattern

_GUARD = "\udfff"  # a surrogate, which no decoded text contains


class TextGuard:
    """Converts between marked text and guarded text."""

    def __init__(self, codec: MarkedTextCodec) -> None:
        self._codec = codec
        self._markers = {content: marker for marker, content in codec.contents.items() if len(content) > 1}
        self._token_pattern = compile_token_pattern(self._markers)
        self._partial_pattern = regex.compile(f"(?:{self._token_pattern.pattern}){_GUARD}")

    def guard_text(self, marked_text: str) -> str:
        """Return the guarded text of `marked_text`."""
        text = self._token_pattern.sub(lambda match: match[0][0] + _GUARD + match[0][1:], marked_text)
        return _GUARD.join(map(self._codec.unmark_text, text.split(_GUARD)))

    def mark_text(self, guarded_text: str) -> str:
        """Return the marked text of `guarded_text`."""
        return self._token_pattern.sub(lambda match: self._markers[match[0]], guarded_text).replace(
            _GUARD, ""
        )

    def find_undecided_offset(self, marked_text: str) -> int:
        """Return the offset from which `marked_text` may still become a spelled-out control token."""
        match = self._partial_pattern.search(marked_text, partial=True)
        return match.start() if match else len(marked_text)


def remove_guards(value: Any) -> Any:
    """Return `value` without guards in any of its strings."""
    if isinstance(value, dict):
        return {remove_guards(key): remove_guards(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(remove_guards, value))
    return value.replace(_GUARD, "") if isinstance(value, str) else value
