"""Escaping of untrusted text for display in a terminal or a report."""

_SHORT_ESCAPES = {"\n": "\\n", "\t": "\\t", "\r": "\\r"}


def escape_text(text: str) -> str:
    """Return `text` on one line, with control, format and unassigned characters escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape_character(char) for char in text)


def escape_lines(text: str) -> str:
    """Return `text` escaped as by `escape_text`, except that line feeds and tabs are kept."""
    return "".join(char if char in "\n\t" else escape_text(char) for char in text)


def _escape_character(character: str) -> str:
    if character in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[character]
    code_point = ord(character)
    if 0xDC80 <= code_point <= 0xDCFF:  # an undecodable byte, as "surrogateescape" represents it
        return f"\\x{code_point - 0xDC00:02x}"
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"
