"""Edits to the text of a JSON object."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sametok.repair.huggingface.json_text import REMOVED, set_json_keys

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)
JSON_OBJECTS = st.dictionaries(st.sampled_from(["a", "b", 'c"}', "é", ""]), JSON_VALUES)


@given(JSON_OBJECTS, JSON_OBJECTS, st.sampled_from([None, 2, 4, "\t"]))
def test_set_json_keys_preserves_other_values_and_key_order(document, changes, indent):
    result = set_json_keys(json.dumps(document, indent=indent).encode(), changes)
    assert list(json.loads(result).items()) == list((document | changes).items())


def test_set_json_keys_serializes_only_changed_values():
    original = '\ufeff{\r\n    "big": 1e+30,\r\n    "x" :  NaN,\r\n    "s": "\\u00e9"\r\n}\r\n'
    expected = original.replace("NaN", "[\r\n        1\r\n    ]").replace('9"', '9",\r\n    "y": "é"')
    assert set_json_keys(original.encode(), {"x": [1], "y": "é"}) == expected.encode()


@pytest.mark.parametrize("original", [None, b"{}\n"])
def test_set_json_keys_indents_new_or_empty_file(original):
    assert set_json_keys(original, {"a": "\ud800"}) == b'{\n  "a": "\\ud800"\n}\n'


def test_set_json_keys_changes_last_occurrence_of_duplicate_key():
    assert json.loads(set_json_keys(b'{"a": 1, "a": 2}', {"a": 3})) == {"a": 3}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [("a", b'{\n "b": 2,\n "c": 3\n}'), ("b", b'{\n "a": 1,\n "c": 3\n}'), ("cab", b"{\n}")],
)
def test_removed_key_leaves_other_lines_unchanged(keys, expected):
    data = set_json_keys(b'{\n "a": 1,\n "b": 2,\n "c": 3\n}', dict.fromkeys(keys, REMOVED))
    assert data.rstrip(b"\n}") == expected.rstrip(b"\n}")
    assert json.loads(data) == json.loads(expected)
