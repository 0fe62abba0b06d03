"""Tests for the regular expression that matches a set of tokens."""

import re

from hypothesis import given
from hypothesis import strategies as st

from sametok.chat.token_pattern import compile_token_pattern


@given(st.lists(st.text("ab<", min_size=1, max_size=14), max_size=30), st.text("ab<", max_size=40))
def test_token_pattern_matches_longest_token(tokens, text):
    naive_pattern = "|".join(sorted(tokens, key=len, reverse=True)) or "(?!)"
    assert compile_token_pattern(tokens).findall(text) == re.findall(naive_pattern, text)
