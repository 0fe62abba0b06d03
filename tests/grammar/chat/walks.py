"""Random walks under the grammar of a reply."""

import json
import re

import jsonschema

from sametok.chat.parsing import get_response_format, parse_response

SCHEMAS_BY_NAME = {
    "search": {
        "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "minimum": 1, "maximum": 20},
            "limit_unit": {"type": "string", "enum": ["page", "page size", "7"]},
            "is_exact": {"type": "boolean"},
            "code": {"type": "string", "pattern": "^[a-c]{2}-[0-9]$"},
            "cursor": {
                "anyOf": [
                    {"type": "string", "maxLength": 4},
                    {"type": "integer", "minimum": 50},
                    {"type": "null"},
                ]
            },
        },
        "required": ["limit", "query"],
    },
    "search.tree": {
        "properties": {
            "node": {"$ref": "#/$defs/node"},
            "point": {
                "type": "array",
                "prefixItems": [{"type": "number"}, {"const": "x"}],
                "items": {"type": "boolean"},
                "minItems": 1,
                "maxItems": 3,
            },
            "labels": {"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": 2},
            "host": {"type": "string", "format": "ipv4"},
        },
        "required": ["node"],
        "$defs": {
            "node": {
                "type": "object",
                "properties": {
                    "id": {"type": ["integer", "null"]},
                    "children": {"type": "array", "items": {"$ref": "#/$defs/node"}},
                },
                "required": ["id"],
                "additionalProperties": False,
            }
        },
    },
    "ping": {"properties": {}},
}
_PUNCTUATION = ('"', "'", "}", "]", ")", ",", ":", "\n", " ", "1", "null", "true", "{", "[")


def build_tools(schemas_by_name):
    """Return tool definitions with the annotations that the strictest templates require."""
    tools = []
    for name, schema in schemas_by_name.items():
        properties = {key: {"description": key, **value} for key, value in schema["properties"].items()}
        parameters = {"type": "object", "required": [], **schema, "properties": properties}
        tools.append(
            {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}
        )
    return tools


def list_phrases(tokenizer, prompt):
    """Return ids that end a value or a part of a reply. Uniform sampling would hardly ever spell them."""
    description = repr(get_response_format(prompt))
    texts = {text.replace("\\n", "\n") for text in re.findall(r"'([^']*[^'\w][^']*)'[,)]", description)}
    if "'</', <Slot.KEY" in description:
        texts |= {f"</{key}>" for schema in SCHEMAS_BY_NAME.values() for key in schema["properties"]}
    byte_ids = {tokenizer.token_bytes(token_id): token_id for token_id in range(min(len(tokenizer), 1000))}
    phrases = [
        [byte_ids.get(bytes([byte]), 0) for byte in text.encode()] for text in [*sorted(texts), *_PUNCTUATION]
    ]
    return phrases + [
        [int(token_id)] for token_id in sorted(set(re.findall(r"(?<=[ ({])\d+(?=[,)}])", description)))
    ]


def sample_reply(matcher, phrases, rng, max_length=1000):
    """Return the ids of a random walk, or None if it has not stopped after `max_length` ids."""
    while len(matcher.ids) < max_length:
        allowed_ids = matcher.allowed_ids()
        # The longer a walk is, the more often it tries a phrase, most of which end something.
        for token_id in rng.choice(phrases) if rng.random() < 0.5 + len(matcher.ids) / 200 else ():
            if not matcher.try_advance(token_id):
                break
            allowed_ids = None
        if allowed_ids is not None:
            matcher.advance(rng.choice(allowed_ids))
        if matcher.is_stopped:
            return matcher.ids
    return None


def assert_valid_reply(tokenizer, prompt, ids, schemas_by_name):
    """Assert that `ids` parse, and that the arguments of their calls are valid. Return the message."""
    response, text = parse_response(prompt, ids), tokenizer.decode(ids, skip_special_tokens=False)
    assert response.status == "complete", text
    for call in response.message["tool_calls"]:
        arguments, schema = call["function"]["arguments"], schemas_by_name[call["function"]["name"]]
        validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
        assert validator.is_valid(arguments), (text, json.dumps(arguments))
        assert arguments.keys() <= schema["properties"].keys(), text
    return response.message
