"""Removal of the objects in which model APIs wrap a JSON Schema.

A wrapper has no keyword that restricts instances, so as a schema it would accept any value.
"""

from collections.abc import Mapping
from typing import Any

from sametok.core.errors import SametokError
from sametok.grammar.schema.document import RESTRICTING_KEYWORDS

_ARGUMENT_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_SCHEMA_KEYS = ("function", "json_schema", "schema", *_ARGUMENT_SCHEMA_KEYS)
_WRAPPER_TYPES = (None, "function", "custom", "json_schema", "json_object")
_NO_ARGUMENTS = {"type": "object", "additionalProperties": False}


def unwrap_schema(schema: Any) -> Any:
    """Return the schema inside a response format or a tool definition, or else `schema` itself."""
    if not isinstance(schema, Mapping) or schema.get("type") not in _WRAPPER_TYPES:
        return schema
    if (schema.keys() & RESTRICTING_KEYWORDS) - {"type"}:
        return schema
    key = next((key for key in _SCHEMA_KEYS if schema.get(key) is not None), None)
    if key == "function" and isinstance(schema[key], Mapping):
        return unwrap_schema({**schema[key], "type": "function"})
    if key == "json_schema" and isinstance(schema[key], Mapping) and "name" in schema[key]:
        return unwrap_schema({"type": "json_schema", **schema[key]})
    if key in _ARGUMENT_SCHEMA_KEYS and isinstance(schema[key], Mapping):
        return _convert_argument_schema(schema[key])
    if key is not None:
        return unwrap_schema(schema[key])
    if schema.get("type") == "json_schema":
        raise SametokError('the response format of type "json_schema" has no "schema"; add one')
    return {"function": _NO_ARGUMENTS, "json_object": {"type": "object"}}.get(schema.get("type", ""), schema)


def _convert_argument_schema(parameters: Mapping[str, Any]) -> Any:
    """Return the schema of a tool's arguments, which are an object even if `parameters` does not say so."""
    if not parameters:
        return _NO_ARGUMENTS
    return parameters if "type" in parameters else {**parameters, "type": "object"}
