import json

import pytest

from sametok import SametokError
from sametok.grammar.schema import load_schema, simplify_schema
from sametok.grammar.schema.validation import InvalidJsonError, describe_violation


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (
            {"type": "string", "maxLength": 1},
            [r'"\u00e9"', r'"\ud83d\ude00"', r'"\/"', r'"\ud800"'],
            ['"ab"'],
        ),
        ({"pattern": "^é.$"}, [r'"\u00e9\u0000"', '"é\x7f"'], [r'"\u00e8a"']),
        ({"minimum": 0, "maximum": 1}, ["1e-05", "1E0", "-0.0", " \t1\n\n"], ["1e1", "-1e-9", "1e999"]),
        ({"type": "integer", "minimum": 0}, ["1.0", "1e30", str(10**30)], ["1e-1", "true"]),
        ({"multipleOf": 0.01}, ["4.06", "406e-2"], ["4.061"]),
        ({"enum": [1, {"a": 1, "b": [2]}]}, ["1.0", '{"b": [2.0], "a": 1}'], ["true", '{"a": 1}']),
        ({"properties": {"a": {"type": "null"}}}, [r'{"b": 1, "\u0061": null}'], [r'{"\u0061": 1}']),
        ({"items": {"enum": [1, True]}, "uniqueItems": True}, ["[true, 1.0]"], ["[1, 1.0]"]),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, ['{"c": 1, "b": 1}'], ['{"b": 1, "a": 1}']),
        ({"format": "date-time"}, ['"1998-12-31T23:59:60Z"'], ['"1998-12-31T22:59:60Z"']),
        ({"format": "uri-reference"}, ['"//[::1]/a"'], ['"a b"']),
    ],
)
def test_validation_ignores_serialization(schema, valid, invalid):
    assert [text for text in valid + invalid if describe_violation(schema, text) is None] == valid


@pytest.mark.parametrize("text", ["NaN", '{"a": 1,}', "", "1 2"])
def test_malformed_json_raises(text):
    with pytest.raises(InvalidJsonError):
        describe_violation({}, text)


def test_validation_agrees_with_zoo_labels(zoo):
    test_count = 0
    for path in sorted((zoo / "schemas").iterdir()):
        case = json.loads(path.read_bytes())
        schema = load_schema(case["schema"])
        try:
            simplify_schema(schema)
        except SametokError:
            continue
        for test in case.get("tests", []):
            violation = describe_violation(schema, json.dumps(test["data"], sort_keys=True))
            assert (violation is None) == test["valid"], (path.name, violation)
            test_count += 1
    assert test_count > 100
