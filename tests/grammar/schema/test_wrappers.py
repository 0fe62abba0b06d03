import json

import pytest
from pydantic import BaseModel

from sametok import Grammar, SametokError

SCHEMA = {
    "properties": {"city": {"$ref": "#/$defs/name"}},
    "$defs": {"name": {"type": "string"}},
    "required": ["city"],
    "type": "object",
}


class Location(BaseModel):
    city: str


@pytest.mark.parametrize(
    "wrapper",
    [
        {"name": "f", "strict": True, "schema": SCHEMA},
        {"name": "f", "schema": Location},
        {"name": "f", "description": "", "parameters": SCHEMA},
        {"name": "f", "parameters": {"properties": {"city": {"type": "string"}}, "required": ["city"]}},
        {"name": "f", "input_schema": SCHEMA},
        {"name": "f", "inputSchema": SCHEMA},
        {"type": "function", "function": {"name": "f", "parameters": SCHEMA}},
        {"type": "function", "name": "f", "parameters": SCHEMA},
        {"type": "json_schema", "json_schema": {"name": "f", "schema": SCHEMA}},
        {"type": "json_schema", "name": "f", "schema": SCHEMA},
        json.dumps({"type": "json_object", "schema": SCHEMA}),
    ],
)
def test_wrapped_schema_is_enforced(wrapper):
    grammar = Grammar.from_json_schema(wrapper)
    texts = ('{"city": "Paris"}', "42", "{}", '{"city": 1}')
    assert list(map(grammar.matches, texts)) == [True, False, False, False]


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": "function", "function": {"name": "f"}}, ["{}"]),
        ({"name": "f", "parameters": {}}, ["{}"]),
        ({"type": "json_object"}, ["{}", '{"a": 1}']),
        ({"type": "integer", "name": "f", "schema": SCHEMA}, ["42"]),
        ({"enum": [42], "parameters": SCHEMA}, ["42"]),
        ({"title": "anything"}, ["42", "{}", '{"a": 1}']),
    ],
)
def test_schema_without_wrapped_schema(schema, expected):
    assert list(filter(Grammar.from_json_schema(schema).matches, ("42", "{}", '{"a": 1}'))) == expected


def test_response_format_without_schema_raises():
    with pytest.raises(SametokError, match='has no "schema"'):
        Grammar.from_json_schema({"type": "json_schema", "json_schema": {"name": "f"}})
