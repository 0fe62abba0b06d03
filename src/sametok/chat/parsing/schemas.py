"""The schemas of the tools, which type the arguments that a call's syntax does not type."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from sametok.chat.parsing.format import JsonType

_JSON_TYPES: dict[type, JsonType] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}
# Tool definitions in data sets often have Python's type names.
_TYPE_ALIASES = {python_type.__name__: json_type for python_type, json_type in _JSON_TYPES.items()}


def get_json_type(value: object) -> JsonType:
    """Return the JSON Schema type of `value`."""
    return _JSON_TYPES.get(type(value), "string")


class ToolSchemas:
    """The tools of a prompt, which are read on first use."""

    def __init__(self, tools: Iterable[Any] | None) -> None:
        self._tools = tools or ()

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the parameters of each tool, by name."""
        functions = (tool.get("function", tool) for tool in self._tools if isinstance(tool, Mapping))
        return {
            str.__str__(function["name"]): function.get("parameters") or function.get("input_schema") or {}
            for function in functions
            if isinstance(function, Mapping) and isinstance(function.get("name"), str)
        }

    def get_argument_types(self, name: str, key: str) -> set[str]:
        """Return the types that tool `name` declares for the argument `key`, or an empty set."""
        root = self.parameters.get(name)
        types: set[str] = set()
        for parameters in _iterate_subschemas(root, root):
            properties = parameters.get("properties")
            is_declared = isinstance(properties, Mapping) and key in properties
            argument = (
                parameters["properties"][key] if is_declared else parameters.get("additionalProperties")
            )
            for schema in _iterate_subschemas(argument, root):
                types.update(_iterate_types(schema))
        return types | {"integer"} if "number" in types else types


def is_value_of_types(value: object, types: set[str]) -> bool:
    """Return whether `value` has one of the JSON Schema `types`."""
    is_whole_float = isinstance(value, float) and value.is_integer()
    return get_json_type(value) in types or (is_whole_float and "integer" in types)


def _iterate_types(schema: Mapping[str, Any]) -> Iterator[str]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    declared = schema.get("type")
    if isinstance(values, list):
        yield from map(get_json_type, values)
    else:
        for name in declared if isinstance(declared, list) else [declared]:
            if isinstance(name, str):
                yield _TYPE_ALIASES.get(name, name)
    if schema.get("nullable") is True:
        yield "null"


def _iterate_subschemas(schema: Any, root: Any) -> Iterator[Mapping[str, Any]]:
    """Yield `schema`, and the schemas that it combines or refers to."""
    pending, visited = [schema], set()
    while pending:
        schema = pending.pop()
        if not isinstance(schema, Mapping) or id(schema) in visited:
            continue
        visited.add(id(schema))
        yield schema
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(schema.get(keyword), list):
                pending += schema[keyword]
        if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
            target = root
            for segment in reference.split("/")[1:]:
                key = segment.replace("~1", "/").replace("~0", "~")
                target = target.get(key) if isinstance(target, Mapping) else None
            pending.append(target)
