import json
import random
from decimal import Decimal
from itertools import permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator, validators

from sametok import Grammar, SametokError
from tests.grammar.schema.sampling import sample_text

SCALARS = [None, True, False, -1, 0, 1, 2, 3, 6, 1.5, -0.5, "", "a", "b", "ab", "ba", "é\n"]
KEYS = ["a", "b", "ab"]


def generate_value(rng, depth=0):
    sample = rng.random() + 0.3 * depth
    if sample < 0.4:
        return {key: generate_value(rng, depth + 1) for key in rng.sample(KEYS, rng.randint(0, 3 - depth))}
    if sample < 0.6:
        return [generate_value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return rng.choice(SCALARS)


def generate_schema(rng, depth=0):
    def generate_subschema():
        return generate_schema(rng, depth + 1)

    def generate_keys():
        return rng.sample(KEYS, rng.randint(1, 2))

    assertion_generators = {
        "type": lambda: rng.sample(
            ["object", "array", "string", "integer", "number", "null"], rng.randint(1, 2)
        ),
        "enum": lambda: [generate_value(rng, 1) for _ in range(4)],
        "const": lambda: generate_value(rng, 1),
        "required": generate_keys,
        "dependentRequired": lambda: {rng.choice(KEYS): generate_keys()},
        "pattern": lambda: rng.choice(["^a", "b$", "^[ab]*$"]),
        "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        "uniqueItems": lambda: True,
        **dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], lambda: rng.choice(SCALARS[3:11])
        ),
        **{
            bound + size: lambda: rng.randint(0, 2)
            for bound in ("min", "max")
            for size in ("Length", "Items", "Properties")
        },
    }
    applicator_generators = {
        **dict.fromkeys(
            ["allOf", "anyOf", "oneOf", "prefixItems"], lambda: [generate_subschema(), generate_subschema()]
        ),
        **dict.fromkeys(
            ["not", "items", "contains", "additionalProperties", "propertyNames"], generate_subschema
        ),
        **dict.fromkeys(["if", "then", "else", "unevaluatedProperties"], generate_subschema),
        **dict.fromkeys(
            ["properties", "dependentSchemas"], lambda: {key: generate_subschema() for key in generate_keys()}
        ),
        "patternProperties": lambda: {rng.choice(["^a", "^b", "b$"]): generate_subschema()},
    }
    if depth and rng.random() < 0.08:
        return rng.random() < 0.5
    schema = {}
    for _ in range(rng.randint(1, 3)):
        generators = applicator_generators if rng.random() < 0.75 - 0.3 * depth else assertion_generators
        keyword = rng.choice(list(generators))
        schema[keyword] = generators[keyword]()
    if "if" in schema:
        schema["then"] = generate_subschema()
    if "properties" in schema and rng.random() < 0.2:
        schema["properties"]["a"] = {"$ref": "#"}
    return schema


def list_serializations(value):
    """Return the JSON texts of `value`, with its properties in every order."""
    if isinstance(value, list):
        return [f"[{','.join(items)}]" for items in product(*map(list_serializations, value))]
    if isinstance(value, dict):
        members = [[f'"{key}":{text}' for text in list_serializations(item)] for key, item in value.items()]
        return [
            "{" + ",".join(order) + "}"
            for combination in product(*members)
            for order in permutations(combination)
        ]
    return [json.dumps(value, ensure_ascii=False)]


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_random_schema_agrees_with_jsonschema(seed):
    rng = random.Random(seed)
    schema = generate_schema(rng)
    validator = Draft202012Validator(schema)
    values = [*SCALARS, *(generate_value(rng) for _ in range(40))]
    try:
        grammar = Grammar.from_json_schema(schema)
    except SametokError as error:
        error_message = str(error)
    else:
        for value in values:
            assert any(map(grammar.matches, list_serializations(value))) == validator.is_valid(value), (
                schema,
                value,
            )
        for text in filter(None, (sample_text(grammar, rng) for _ in range(5))):
            assert validator.is_valid(json.loads(text)), (schema, text)
        return
    if "matches nothing" in error_message:
        assert not any(map(validator.is_valid, values)), schema
    else:
        assert "`" in error_message, (schema, error_message)


def test_zoo_schemas_accept_no_invalid_instance(zoo):
    paths, passed_count = sorted((zoo / "schemas").iterdir()), 0
    for path in paths:
        case = json.loads(path.read_bytes())
        tests = [
            (json.dumps(test["data"], ensure_ascii=False), test["valid"]) for test in case.get("tests", [])
        ]
        try:
            grammar = Grammar.from_json_schema(case["schema"])
            results = [(grammar.matches(text), valid) for text, valid in tests]
        except SametokError:
            continue
        assert (True, False) not in results, path.name
        if (False, True) not in results:
            passed_count += 1
        if text := sample_text(grammar, random.Random(0), max_length=200):
            # As floats, 4.06 is not a multiple of 0.01.
            schema = json.loads(path.read_bytes(), parse_float=Decimal)["schema"]
            validators.validator_for(schema)(schema).validate(json.loads(text, parse_float=Decimal))
    assert passed_count / len(paths) > 0.93


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"oneOf": [{"maximum": 5}, {"minimum": 3}]}, ["2", "5.5"], ["3", "5", "null"]),
        ({"type": "string", "not": {"enum": ["a", "ab"]}}, ['""', '"b"', '"abc"'], ['"a"', '"ab"']),
        ({"dependencies": {"a": ["b"]}}, ["{}", '{"a":1,"b":2}', '{"b":2}'], ['{"a":1}']),
        ({"format": "color"}, ['"anything"'], []),
        ({"format": "date"}, ['"2024-02-29"', '"2000-02-29"'], ['"2023-02-29"', '"1900-02-29"']),
        ({"format": "uri-reference"}, ['"../a?b#c"', '"http://a/b"'], ['"a b"']),
        ({"pattern": r"^[^a&&b]\d$"}, ['"c1"'], ['"a1"', '"&1"', '"c١"']),
        ({"properties": {"a": {"type": "null"}}}, ['{"a":null,"b":1}'], [r'{"a":null,"\u0061":1}']),
        ({"items": {"enum": [1, 2]}, "uniqueItems": True}, ["[2,1]", "[]"], ["[1,1]"]),
        ({"propertyNames": {"pattern": "^x"}}, ['{"xa":1}'], ['{"a":1}']),
        ({"$ref": "#n", "$defs": {"x": {"$anchor": "n", "type": "null"}}}, ["null"], ["1"]),
        ({"exclusiveMinimum": 1, "maximum": 1.5}, ["1.001", "1.5"], ["1", "1.0"]),
        ({"minimum": -0.5, "exclusiveMaximum": 0}, ["-0.1"], ["-0", "0"]),
        ({"type": "number", "minimum": -(2**63), "maximum": 1e308}, ["1.5", "-99999999999"], []),
        (
            {"patternProperties": {".*": {"$ref": "#"}}, "properties": {"a": {"$ref": "#"}}},
            ['{"a":{"b":1}}'],
            [],
        ),
        ({"minimum": 1, "exclusiveMinimum": True}, ["1.5"], ["1"]),
        ({"type": "integer", "maximum": 2**53 + 3}, [str(2**53 - 100)], [str(2**53 + 4)]),
        ('\ufeff{"type": "null"}\r\n', ["null"], ["1"]),
    ],
)
def test_rewritten_keyword_matches_only_valid_texts(schema, valid, invalid):
    grammar = Grammar.from_json_schema(schema)
    assert [text for text in [*valid, *invalid] if grammar.matches(text)] == valid


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"items": {"type": "string"}, "uniqueItems": True}, "`uniqueItems`"),
        ({"properties": {"a": {"not": {"pattern": "x"}}}}, "`not` at #/properties/a cannot be enforced"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "`oneOf` at #"),
        ({"type": "object", "minProperties": 2}, "`minProperties`"),
        ({"pattern": "(?=a)"}, "`pattern` at # cannot be enforced"),
        ({"format": "regex"}, "`format`"),
        ({"$ref": "https://example.invalid/a.json"}, "outside the schema"),
        ({"$ref": "#/nowhere"}, "not in the schema"),
        ({"$ref": "#"}, "circular reference"),
        ({"type": "text"}, "`type` at # cannot be 'text'"),
        ({"required": True}, "`required` at # cannot be"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "matches nothing"),
        (
            {"dependencies": {f"a{index}": [f"b{index}"] for index in range(40)}},
            "`dependencies` combine into too many",
        ),
        ('{"items":' * 5000 + "{}" + "}" * 5000, "nested too deeply"),
        ("{", "not JSON"),
        ([1], "must be an object"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_unsupported_schema_error_names_keyword_or_reason(schema, message):
    with pytest.raises(SametokError, match=message):
        Grammar.from_json_schema(schema)


def test_whitespace_parameter_controls_allowed_formatting():
    value, schema = {"a": [1, {"b": 2}]}, {"type": "object"}
    assert all(
        Grammar.from_json_schema(schema).matches(json.dumps(value, indent=indent))
        for indent in (None, 0, 4, "\t")
    )
    compact = Grammar.from_json_schema(schema, whitespace="")
    assert compact.matches(json.dumps(value, separators=",:"))
    assert not compact.matches(json.dumps(value))


INFINITE_SCHEMAS = [
    {"type": "object", "properties": {"a": {"$ref": "#/$defs/x"}}, "required": ["a"]},
    {"type": "object", "additionalProperties": {"$ref": "#/$defs/x"}, "minProperties": 1},
    {"type": "array", "items": {"$ref": "#/$defs/x"}, "minItems": 1},
]


@pytest.mark.parametrize("infinite_schema", INFINITE_SCHEMAS)
def test_infinitely_nested_value_has_no_valid_prefix(infinite_schema):
    reference, definitions = {"$ref": "#/$defs/x"}, {"$defs": {"x": infinite_schema}}
    with pytest.raises(SametokError, match="infinite nesting"):
        Grammar.from_json_schema(reference | definitions)
    schema = {"type": "object", "properties": {"p": reference, "q": {"anyOf": [reference, {"type": "null"}]}}}
    grammar = Grammar.from_json_schema(schema | definitions)
    assert grammar.matches('{"q":null}')
    assert not any(map(grammar.matches_prefix, ['{"p"', '{"q":{', '{"q":[']))
