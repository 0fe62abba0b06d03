"""Escaping of text for display."""

from hypothesis import given
from hypothesis import strategies as st

from sametok.core.escape import escape_lines, escape_text
from sametok.visible import token_text


@given(st.text(st.characters()))
def test_escaped_text_is_printable(text):
    assert escape_text(text).isprintable()


def test_escape_lines_keeps_only_line_feeds_and_tabs():
    assert escape_lines("é\n\t\r\x1b\U000e0001") == "é\n\t\\r\\u001b\\U000e0001"


def test_token_text_shows_spaces_and_invalid_bytes():
    assert token_text(b" a\n\xe4") == "·a\\n\\xe4"
