r"""Translation of Python and JavaScript regular expressions into the syntax of Rust's `regex` crate.

The syntaxes mostly agree. Where they differ, Rust often gives a pattern another meaning without an error:
it reads `[a&&b]` as an intersection. It also rejects `[\d-x]` and an unescaped `{`.
"""

import re
from collections.abc import Mapping

from sametok.core.errors import SametokError

# The members of the shorthand classes (\d, \w, \s) whose meaning in Rust is different.
JAVASCRIPT_SHORTHANDS = {"d": "0-9", "w": "0-9A-Za-z_"}
PYTHON_SHORTHANDS = {"d": "0-9", "w": r"\p{L}\p{N}_", "s": r"\s\x1c-\x1f"}

_ESCAPE = r"\\(?:[pPxu]\{[^{}]*\}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
_QUANTIFIER = r"[*+?]|\{(?:[0-9]+,?[0-9]*|,[0-9]*)\}"
_CHARACTER_CLASS = r"\[\^?\]?(?:\\.|[^\]\\])*+(?P<closing_bracket>\])?"
_TOKEN = re.compile(rf"{_ESCAPE}|{_CHARACTER_CLASS}|(?:{_QUANTIFIER})\+?|\(\?|.", re.DOTALL)
_SHORTHAND = r"\\[dDwWsS]|\\[pP]\{[^{}]*\}"
# A shorthand class, a character, or a range of characters.
_CLASS_MEMBER = re.compile(rf"({_SHORTHAND})|({_ESCAPE}|.)(?:-(?!{_SHORTHAND})({_ESCAPE}|.))?", re.DOTALL)
_REPLACEMENTS = {"(": "(?:", r"\Z": r"\z", r"\0": r"\x00", "{": r"\{", "/": r"\x2f", "\n": r"\n", "\r": r"\r"}


def translate_regex(pattern: str, shorthands: Mapping[str, str]) -> str:
    """Return `pattern` in Rust syntax. `shorthands` is `PYTHON_SHORTHANDS` or `JAVASCRIPT_SHORTHANDS`."""

    def translate_token(match: re.Match[str]) -> str:
        token = match[0]
        if token == "\\" or (token[0] == "[" and not match["closing_bracket"]):
            raise SametokError(f"the pattern ends with the unterminated {token[:20]!r}; close or escape it")
        if token[0] == "[":
            opening = "[^" if token.startswith("[^") else "["
            return opening + _CLASS_MEMBER.sub(translate_class_member, token[len(opening) : -1]) + "]"
        if token[0] in "*+?{" and len(token) > 1:
            if token.endswith("+"):
                raise SametokError(f"the pattern has the possessive quantifier {token!r}; remove its last +")
            return token.replace("{,", "{0,")
        return _REPLACEMENTS.get(token) or (translate_atom(token) if token[0] == "\\" else token)

    def translate_class_member(match: re.Match[str]) -> str:
        # Inside a character class, \b is a backspace.
        return "-".join(r"\x08" if atom == r"\b" else translate_atom(atom) for atom in match.groups() if atom)

    def translate_atom(atom: str) -> str:
        """Translate one character or one escape sequence."""
        if len(atom) == 1 or (len(atom) == 2 and not (atom.isascii() and atom[1].isalnum())):
            return _format_hex_escape(atom[-1])
        if members := shorthands.get(atom[1].lower()):
            return f"[{members}]" if atom[1].islower() else f"[^{members}]"
        return _REPLACEMENTS.get(atom, atom)

    return _TOKEN.sub(translate_token, pattern) or "(?:)"


def escape_regex(text: str) -> str:
    """Return a Rust pattern that matches exactly `text`."""
    return "".join(
        character if character.isascii() and character.isalnum() else _format_hex_escape(character)
        for character in text
    )


def _format_hex_escape(character: str) -> str:
    return f"\\x{{{ord(character):x}}}"
